from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.helpers import python
from zoo.data import TextOptions, files, offline, tokenizers
from zoo.data.text import Text
from zoo.data.tokenizers import BytePairs, Characters

POEM = "".join(f"Café {n} is open;\nso come in.\n" for n in range(40))
BPE = BytePairs(*BytePairs.learn(POEM, 300))


def tokens(content, **options):
    Path("poem.txt").write_bytes(content)
    return zoo.load_data("poem.txt", **options)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (POEM.encode("utf-8-sig"), "utf-8"),
        (POEM.replace("\n", "\r\n").encode(), "utf-8"),
        (POEM.replace("\n", "\r").encode(), "utf-8"),
        (POEM.replace("é", "e\u0301").encode(), "utf-8"),
        (POEM.encode("cp1252"), "cp1252"),
        (POEM.replace("\n", "\r\n").encode("utf-16"), "utf-16"),
    ],
    ids=["bom", "crlf", "cr", "decomposed", "cp1252", "utf-16"],
)
def test_files_as_people_save_them_give_the_same_tokens(content, encoding):
    np.testing.assert_equal(tokens(content, encoding=encoding), tokens(POEM.encode()))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (POEM.encode("cp1252"), {}, r"poem.txt is not utf-8 text at byte 3\..*--encoding"),
        (POEM.encode("utf-16"), {}, "at byte 0"),
        ("plain".encode("utf-16-le"), {}, "byte 1 is zero"),
        (POEM.encode(), {"encoding": "klingon"}, "unknown encoding"),
        (b"", {}, "has 0 characters"),
        (b"", {"tokenizer": "bpe"}, "has 0 characters"),
        (b"x" * 300, {}, "has 30 tokens, and a context of 64 needs 65.*--context 29"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bad_texts_are_refused(content, options, message):
    with pytest.raises(zoo.Refusal, match=message):
        tokens(content, **options)


def test_a_text_past_the_limit_is_refused_unread():
    with Path("huge.txt").open("wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    with pytest.raises(zoo.Refusal, match="The limit for text and tables is 1 GiB"):
        zoo.load_data("huge.txt")


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_validation_is_the_last_tenth(tokenizer):
    data = Text(POEM).prepare(TextOptions(context=8, tokenizer=tokenizer))
    train, val = (data.spec.tokenizer.decode(s.arrays["tokens"]) for s in data.splits.values())
    assert train + val == POEM
    assert len(train) == int(0.9 * len(POEM))


def test_byte_pairs_are_learned_from_the_training_text_alone():
    spec = Text("abc " * 90 + "xyz " * 10).prepare(TextOptions(context=2, tokenizer="bpe")).spec
    assert "abc" in spec.vocabulary
    assert not {"xy", "yz"} & set(spec.vocabulary)


def test_byte_pairs_are_the_same_in_every_process():
    code = (
        "from zoo.data import offline, tokenizers\n"
        "print(ascii(tokenizers.BytePairs.learn(offline.python_docs().text, 2000)))"
    )
    assert python(code).stdout.strip() == ascii(BytePairs.learn(offline.python_docs().text, 2000))


@given(st.text(st.characters(codec="utf-8")))
def test_both_tokenizers_round_trip(anything):
    assert BPE.decode(BPE.encode(anything)) == anything
    characters = Characters(sorted(set(anything + " ")))
    assert characters.decode(characters.encode(anything)) == anything


def test_encoding_in_pieces_changes_no_token(monkeypatch):
    whole = BPE.encode(POEM)
    monkeypatch.setattr(tokenizers, "_PIECE", 64 * 10)
    np.testing.assert_array_equal(BPE.encode(POEM), whole)


def test_passages_that_leak_into_validation_are_reported(capsys):
    Text(("A long line. " * 10 + "\n") * 30).prepare(TextOptions())
    assert "passages of the validation text are also in the training" in capsys.readouterr().err


def test_the_offline_text_does_not_leak(capsys):
    assert len(zoo.load_data("python_docs")["train"]["tokens"]) > 250_000
    assert capsys.readouterr().err == ""
