"""Pairs, stories, passages, captions and recordings, from files as people save them."""

import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.helpers import save_images, stripes
from zoo import data
from zoo.data import inputs
from zoo.data.files import normalize
from zoo.data.lexicon import MARKS, Lexicon, LexiconOptions

PAIRS = [("Ein Hund läuft.", "A dog runs."), ('Er sagt "ja", oder?', 'He says "yes", right?')]
GERMAN, ENGLISH = ("\n".join(side) for side in zip(*PAIRS, strict=True))
TSV = "\n".join(map("\t".join, PAIRS))
QUOTED = 'Ein Hund läuft.{0}A dog runs.\n"Er sagt ""ja"", oder?"{0}"He says ""yes"", right?"\n'
STORY = "1 Mary went home.\n2 Where is Mary?\thome\t1\n3 Mary left.\n4 Is Mary home? \tNo\t3\n"


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def read(path, kind, **flags):
    return data.read(path, (kind,), data.KINDS[kind][0](**flags))


LEXICON = Lexicon.learn(["the cat [SEP] sat [PAD] the cat [SEP] [PAD]"], LexiconOptions())


@given(st.lists(st.text(max_size=8) | st.sampled_from(MARKS), max_size=5).map(" ".join))
def test_any_text_is_spelled_and_read_back_and_holds_no_mark(text):
    [tokens] = LEXICON.encode([text])
    assert LEXICON.decode(tokens) == " ".join(normalize(text).split())
    assert min(tokens, default=4) >= len(MARKS)


def test_a_blank_stands_for_just_its_word():
    [whole], blanked = LEXICON.encode(["cat the, cat"]), LEXICON.encode_blanks("cat [MASK], [MASK]")
    assert blanked == [whole[0], 1, whole[2], 1]


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("d", {"d/train.de": GERMAN, "d/train.en": ENGLISH + "\n\n", "d/README.md": "Hello"}),
        ("d", {"d/source.txt": "\ufeff" + GERMAN.replace("\n", " \r\n"), "d/target.txt": ENGLISH}),
        ("d", {"d/x.de-en.de.gz": gzip.compress(GERMAN.encode()), "d/x.de-en.en": ENGLISH}),
        ("a.src", {"a.src": GERMAN, "a.out": ENGLISH, "b.out": "Other"}),
        ("x.de-en.de", {"x.de-en.de": GERMAN, "x.de-en.en": ENGLISH}),
        ("a.tsv", {"a.tsv": TSV.replace("\n", "\t\r\n\r\n")}),
        ("a.tsv", {"a.tsv": f"Source\tTarget\n{TSV}"}),
        (
            "a.tsv",
            {"a.tsv": "target\tsource\tnote\n" + "".join(f"{y}\t{x}\t1\n" for x, y in PAIRS)},
        ),
        ("a.tsv", {"a.tsv": QUOTED.format("\t")}),
        ("deu.txt", {"deu.txt": TSV.replace("\n", "\tCC-BY\n") + "\tCC-BY"}),
        ("a.csv", {"a.csv": "German;English\n" + QUOTED.format(";")}),
    ],
)
def test_pairs_are_the_same_however_they_are_saved(path, files):
    write(files)
    assert read(path, "pairs").parts == {"train": PAIRS}


def test_pairs_have_a_direction_and_splits():
    write(
        {
            f"d/{part}.{k}": x
            for part in ("train", "test_2016")
            for k, x in {"de": GERMAN, "en": ENGLISH}.items()
        }
    )
    turned = [pair[::-1] for pair in PAIRS]
    assert read("d", "pairs", source="en").parts == {"train": turned, "test": turned}
    assert read("d/train.en", "pairs").parts == {"train": turned}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"d/a.de": "x\ny\nz", "d/a.en": "x\ny"}, "so line 3 has no partner"),
        ({"d/a.de": "x\n\nz", "d/a.en": "x\ny\nz"}, "Line 2 is empty in .*a.de"),
        ({"d/a.tsv": "one\ttwo\n\nthree four"}, "Line 3 of .* has 0 tabs"),
        ({"d/a.tsv": "one\ttwo\nthree\tfour\tfive"}, "Line 2 of .* has 2 tabs"),
        ({"d/a.de": "x", "d/a.en": "x", "d/a.fr": "x"}, "Choose two with --source and --target"),
        ({"d/train.de": "x", "d/train.en": "x", "d/val.de": "x"}, "val.de has no partner"),
        ({"d/a.de": "", "d/a.en": "x"}, "a.de is empty"),
        ({"d/a.de": "x", "d/a.en": "x", "d/b.csv": "a,b\nc,d"}, "both b.csv and parallel files"),
        ({"d/a.tsv": "id\tenglish\tgerman\n0\tdog\tHund"}, "Choose two"),
        ({"d/a.png": "x"}, "Found no two languages"),
    ],
)
def test_pairs_that_do_not_line_up_are_refused(files, message):
    write(files)
    with pytest.raises(zoo.Refusal, match=message):
        read("d", "pairs")


def test_the_tables_of_a_folder_share_one_direction():
    write({"d/train.csv": "en,de\ndog,Hund", "d/test.csv": "de,en\nKatze,cat"})
    assert read("d", "pairs").parts == {"train": [("dog", "Hund")], "test": [("cat", "Katze")]}


def test_other_files_are_read_in_the_direction_of_training():
    write({"train.de": GERMAN, "train.en": ENGLISH, "val/a.de": "Katze", "val/a.en": "cat"})
    write({"new.tsv": "id\tde\ten\n1\tKatze\tcat"})
    options = data.PairOptions()
    content, _ = data.with_validation(read("train.en", "pairs"), None, "val", options)
    assert content.parts["val"] == [("cat", "Katze")]
    spec = content.prepare(options).spec
    for other in ("val/a.de", "new.tsv"):
        assert data.read(other, ("pairs",), options, spec).parts == {"train": [("cat", "Katze")]}
    [(origins, rows)] = inputs.read(Path("new.tsv"), spec, options)
    assert (origins[0]["line"], spec.source.decode(rows.arrays["source"][0])) == (2, "cat")


def test_translations_of_one_sentence_are_held_out_together():
    sources = [f"s{i // 4}" for i in range(200)]
    splits = zoo.load_data((sources, [f"t{i}" for i in range(200)]), "pairs")
    train, val = ({row.tobytes() for row in splits[k]["source"]} for k in ("train", "val"))
    assert (len(train), len(val), train & val) == (45, 5, set())


def test_a_question_sees_the_facts_before_it_with_the_latest_first():
    write({"d/qa1_a_train.txt": STORY * 2, "d/qa1_a_test.txt": STORY.replace("\n", "\r\n\r\n")})
    options = data.StoryOptions(memory=3)
    prepared = read("d", "stories").prepare(options)
    spec, test = prepared.spec, prepared.splits["test"].arrays
    told = [list(map(spec.spell, facts)) for facts in test["facts"]]
    assert told == [["mary went home", "", ""], ["mary left", "mary went home", ""]]
    assert [spec.vocabulary[i] for i in test["answer"]] == ["home", "no"]
    assert (spec.tasks, len(prepared.splits["val"])) == (("qa1",), 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STORY + "6 Mary left.", "Line 5 of .* has the number 6, where 5 or 1"),
        (STORY + "Mary left.", "Line 5 of .* is not a numbered sentence"),
        (STORY + "5 Where is Mary? home 1", "Line 5 of .* is a question without an answer"),
        ("1 Mary left.", "has no questions"),
    ],
)
def test_broken_stories_are_refused(text, message):
    write({"a.txt": text})
    with pytest.raises(zoo.Refusal, match=message):
        read("a.txt", "stories")


@pytest.mark.parametrize(
    "text",
    [
        'text,label\n"Good, really",yes\nBad,no\nSo so,\n',
        'Sheet 1\n\nid;Label;Text\r\n1;yes;"Good,\nreally"\r\n2;no;Bad \r\n3;;So so\r\n',
        "mood\treview\nyes\tGood, really\nno\tBad\nN/A\tSo so\n",
    ],
)
def test_labelled_texts_are_the_same_however_they_are_saved(text):
    write({"a.csv": text})
    expected = [("Good, really", "yes"), ("Bad", "no"), ("So so", "")]
    assert read("a.csv", "passages").parts == {"train": expected}


def test_json_lines_have_labels_and_an_identifier_is_none():
    write(
        {"a.jsonl": '{"text": "Good", "label": 1}\n{"text": "So so"}', "a.csv": "id,text\n1,Good"}
    )
    assert read("a.jsonl", "passages").parts == {"train": [("Good", "1"), ("So so", "")]}
    assert read("a.csv", "passages").parts == {"train": [("Good", "")]}


def test_few_labels_are_spread_over_the_classes_and_all_texts_pretrain():
    texts = [f"text {i}" for i in range(100)]
    train = zoo.load_data((texts, ["a"] * 80 + ["b"] * 20), "passages", labels=6)["train"]
    distinct, first = np.unique(train["tokens"], axis=0, return_index=True)
    assert (len(distinct), train["label"][first].sum()) == (6, 3)
    assert len(np.unique(train["unlabelled"], axis=0)) == 90


@pytest.fixture
def photos():
    images, _ = stripes(2)
    save_images("d", images, ["images"] * 2)
    return images


def coco(*annotations):
    images = [{"id": i, "file_name": f"00{i}.png"} for i in range(2)]
    notes = [{"image_id": i, "caption": caption} for i, caption in annotations]
    return json.dumps({"images": images, "annotations": notes})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("annotations/captions_train2017.json", "\ufeff" + coco((1, "B"), (0, "A, a\n"), (1, "C"))),
        ("captions.txt", 'image,caption\n000.png,"A, a"\n001.png,B\n001.png,C\n'),
        ("list.csv", "Text;File\r\nB;images\\001.png\r\nA,  a;images\\000.png\r\nC;001.png\r\n"),
    ],
)
def test_captions_are_the_same_however_they_are_saved(photos, name, text):
    write({f"d/{name}": text})
    for path in ("d", f"d/{name}"):
        [part] = read(path, "captions").parts.values()
        assert part.captions == [["A, a"], ["B", "C"]]
        np.testing.assert_array_equal(part.pixels, photos)


@pytest.mark.usefixtures("photos")
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "image,caption\n000.png,A\n007.png,B", "Line 3 of .* names 007.png, but there"),
        ("a.csv", "image,caption\n000.png,A\n001.png,", "Line 3 of .* has no caption"),
        ("a.csv", "000.png,A\n001.png,B", "header line"),
        ("a.json", coco((0, "A"), (5, "B")), "Annotation 2 of .* image_id 5"),
        ("a.json", "[]", "COCO's format"),
        ("notes.md", "", "Found no captions"),
    ],
)
def test_captions_that_do_not_line_up_are_refused(name, text, message):
    write({f"d/{name}": text})
    with pytest.raises(zoo.Refusal, match=message):
        read("d", "captions")


@pytest.mark.usefixtures("photos")
def test_a_missing_image_is_not_taken_from_another_folder():
    save_images("d", stripes(1)[0], ["more"])
    write({"d/a.csv": "image,caption\nC:\\old\\more\\000.png,A\nmore/001.png,B"})
    with pytest.raises(zoo.Refusal, match=r"Line 3 .* no such image"):
        read("d", "captions")


def record(name, rate=8000, channels=1, gain=0.5, seconds=0.3, **how):
    t = np.arange(round(seconds * rate)) / rate
    chirp = gain * np.sin(2 * np.pi * (300 + 3000 * t) * t) * np.hanning(len(t))
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, np.stack([chirp] * channels, 1), rate, **how)


def test_a_recording_is_the_same_however_it_is_saved():
    record("d/up/0.wav")
    record("d/up/1.WAV", rate=44_100, channels=2, subtype="PCM_24")
    record("d/up/2.flac", rate=16_000, gain=0.1)
    write({"d/up/.DS_Store": "", "d/up/notes.txt": ""})
    splits = zoo.load_data("d", "speech")
    first, *others = np.concatenate([part["frames"] for part in splits.values()]).astype(int)
    assert first.shape == (28, 40)
    assert [abs(x - first)[first > 128].max() <= 1 for x in others] == [True, True]


def test_the_spoken_digits_are_split_by_take_or_by_speaker():
    for name in (
        f"{d}_{who}_{take}" for d in "01" for who in ("ann", "anna") for take in (4, 5, 6)
    ):
        record(f"d/{name}.wav")
    sizes = {k: len(part["label"]) for k, part in zoo.load_data("d", "speech").items()}
    assert sizes == {"train": 6, "val": 2, "test": 4}
    splits = zoo.load_data("d", "speech", test_speaker="Ann")
    assert {k: len(part["label"]) for k, part in splits.items()} == {
        "train": 4,
        "val": 2,
        "test": 6,
    }
    with pytest.raises(zoo.Refusal, match="No recording has 'bob'"):
        zoo.load_data("d", "speech", test_speaker="bob")


def test_a_damaged_or_long_recording_is_named():
    record("d/a/long.wav", seconds=11)
    with pytest.raises(zoo.Refusal, match=r"long\.wav lasts 11 seconds"):
        read("d", "speech")
    write({"d/a/broken.wav": "RIFF"})
    with pytest.raises(zoo.Refusal, match=r"Cannot read .*broken\.wav as sound"):
        read("d", "speech")


def test_brown_loses_its_tags_and_keeps_each_document_in_one_part(monkeypatch):
    monkeypatch.setenv("ZOO_DATA", ".")
    Path("brown").mkdir()
    with zipfile.ZipFile("brown/brown.zip", "w") as archive:
        archive.writestr("brown/README", "Not a document")
        for i in range(10):
            archive.writestr(f"brown/c{'ak'[i // 5]}0{i}", f"\n\t{i}/2/cd ./.\n" * 45)
    parts = read("brown", "passages").parts
    assert parts["val"] == [(" ".join(["3/2 ."] * 20), "press")] * 2
    assert parts["test"] == [(" ".join(["8/2 ."] * 20), "fiction")] * 2
    assert read("brown", "text").text.startswith("0/2 . 0/2")
