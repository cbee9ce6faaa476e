import gzip
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import zoo
from zoo import cli, data
from zoo.data import TextOptions, archives, corpus, documents, preparing
from zoo.data.offline import python_docs
from zoo.data.splits import Order, Windows

TEXTS = [text.strip() for text in python_docs().text[:40_000].split("\n\n") if text.strip()]


def json_lines(texts):
    return "".join(json.dumps({"id": i, "text": t}) + "\n" for i, t in enumerate(texts)).encode()


def read(folder="tokens"):
    return data.read(folder, ("text",), None)


def decoded(folder="tokens"):
    found = read(folder)
    return found.spec.tokenizer.decode(found.tokens.load().tolist()).split("<|endoftext|>")


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(preparing, "SHARD_TOKENS", 1000)
    monkeypatch.setattr(preparing, "BATCH", 3000)
    monkeypatch.setattr(documents, "BLOCK", 777)


@pytest.fixture
def prepared(small_parts):
    Path("a.jsonl").write_bytes(json_lines(TEXTS))
    return zoo.prepare("a.jsonl", to="tokens", vocab_size=400)


@pytest.mark.usefixtures("small_parts")
def test_folders_globs_and_compressed_files_come_back_as_their_documents(capsys):
    Path("set/deep").mkdir(parents=True)
    book = "\n\n".join(TEXTS) + " café"
    Path("set/book.txt").write_bytes(
        ("\ufeff" + book[:-1] + "e\u0301").replace("\n", "\r\n").encode()
    )
    Path("set/cover.png").write_bytes(b"\x89PNG")
    Path("set/deep/c4.json.gz").write_bytes(gzip.compress(json_lines(TEXTS[:5])))
    Path("pile-0.jsonl.zst").write_bytes(archives.zstd.compress(json_lines(TEXTS[5:])))
    assert (
        cli.run(
            ["prepare", "set", "pile-*", "set/book.txt", "--to", "tokens", "--vocab-size", "400"]
        )
        == 0
    )
    assert f"in {len(TEXTS) + 1} documents" in capsys.readouterr().out
    assert decoded() == [book, *TEXTS, ""]
    manifest = read().tokens.manifest
    assert len(manifest.sha256) > 10
    for name, sha256 in manifest.sha256.items():
        assert hashlib.sha256(Path("tokens", name).read_bytes()).hexdigest() == sha256


def test_the_digest_is_of_the_tokens_and_not_of_their_shards(prepared, monkeypatch):
    monkeypatch.setattr(preparing, "SHARD_TOKENS", 2**20)
    again = zoo.prepare("a.jsonl", to="again", tokenizer="tokens/tokenizer.json")
    Path("b.jsonl").write_bytes(json_lines(TEXTS[::-1]))
    other = zoo.prepare("b.jsonl", to="other", tokenizer="tokens")
    assert prepared.digest == again.digest != other.digest


def test_mapped_shards_give_the_batches_of_one_array(prepared):
    splits = read().prepare(TextOptions(context=50)).splits
    whole = np.concatenate([np.fromfile(p, "<u2") for p in sorted(Path("tokens").glob("*.bin"))])
    cut = len(whole) - len(whole) // 10
    for split, tokens in zip(splits.values(), np.split(whole, [cut]), strict=True):
        np.testing.assert_array_equal(split.loaded()["tokens"], tokens)
        for rows in (split.in_order(), Order(split, 0, 300).batches(0)[0]):
            np.testing.assert_equal(split.take(rows), Windows({"tokens": tokens}, 50).take(rows))


def test_files_of_other_splits_stay_out_and_may_validate(capsys):
    Path("set").mkdir()
    Path("set/c4-train.00000.jsonl").write_bytes(json_lines(TEXTS[:50]))
    Path("set/c4-validation.00000.jsonl").write_bytes(json_lines(TEXTS[50:]))
    zoo.prepare("set", to="tokens", vocab_size=300)
    assert "--val-data" in capsys.readouterr().err
    assert decoded() == [*TEXTS[:50], ""]
    Path("books.txt").write_text("more")
    zoo.prepare(*sorted(Path("set").iterdir()), "books.txt", to="listed", tokenizer="tokens")
    assert decoded("listed") == [*TEXTS[:50], "more", ""]
    held_out = zoo.prepare("set/*valid*", to="val", tokenizer="tokens")
    splits = data.with_validation(read(), "tokens", "val", None)[0].prepare(TextOptions()).splits
    assert [len(s.arrays["tokens"]) for s in splits.values()] == [
        len(read().tokens),
        held_out.tokens,
    ]
    zoo.prepare("set/*valid*", to="foreign", vocab_size=300)
    with pytest.raises(zoo.Refusal, match="other tokens than the training data"):
        data.with_validation(read(), "tokens", "foreign", None)


def test_a_tokenizer_of_another_kind_travels_with_its_run():
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    special = {"special_tokens": ["<unk>", "</s>"], "unk_token": "<unk>", "show_progress": False}
    tokenizer.train_from_iterator(TEXTS, trainers.UnigramTrainer(vocab_size=200, **special))
    tokenizer.enable_truncation(8)
    tokenizer.save("theirs.json")
    Path("a.txt").write_text("the value " * 300)
    assert zoo.prepare("a.txt", to="tokens", tokenizer="theirs.json").end_of_document == 1
    run = zoo.train("transformer", preset="tiny", data="a.txt", tokenizer="theirs.json", steps=60)
    Path("theirs.json").unlink()
    [text] = zoo.load(run.path).sample(prompt="the", length=6, temperature=0)
    assert text.startswith("the value the")
    assert run.evaluate("tokens")["test/count"] == len(read().tokens) - 1
    with pytest.raises(zoo.Refusal, match="already tokenised"):
        zoo.train("transformer", data="tokens", tokenizer="bpe")


def test_a_broken_corpus_is_refused_and_an_unfinished_one_is_made_again(prepared):
    with pytest.raises(zoo.Refusal, match="already holds manifest"):
        zoo.prepare("a.jsonl", to="tokens")
    Path("tokens", corpus.shard_name(3)).write_bytes(b"cut")
    with pytest.raises(zoo.Refusal, match="does not have its 2,000 bytes"):
        read()
    Path("tokens", corpus.MANIFEST).unlink()
    with pytest.raises(zoo.Refusal, match="unfinished"):
        read()
    assert zoo.prepare("a.jsonl", to="tokens", vocab_size=400) == prepared


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "café".encode("cp1252"), "a.txt as utf-8.*--encoding"),
        ("a.txt", "hi".encode("utf-16-le"), "zero byte"),
        ("a.txt", b"", "no text"),
        ("a.jsonl.gz", gzip.compress(json_lines(TEXTS))[:999], "Cannot read a.jsonl.gz"),
        ("a.jsonl.zst", archives.zstd.compress(json_lines(TEXTS))[:999], "Cannot read a.jsonl.zst"),
        ("a.jsonl", b'{"text": "a"}\n{"text', "Line 2 of a.jsonl"),
        ("a.parquet", b"PAR1", "not text or JSON Lines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_sources_are_named(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(zoo.Refusal, match=message):
        zoo.prepare(name, to="tokens")
    assert not Path("tokens", corpus.MANIFEST).exists()
