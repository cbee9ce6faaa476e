from pathlib import Path

import pytest

import zoo
from zoo.data import TextOptions, text_files


def read(files, name="set", **flags):
    for path, content in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return text_files.read(Path(name), TextOptions(**flags))


def test_a_folder_is_its_files_in_order_without_clutter_or_pictures(capsys):
    files = {"set/b.md": "\ufefftwo\r\n", "set/a": "one", "set/c/test.py": "three\n"}
    found = read(files | {"set/.git/x": b"\0", "set/cover.PNG": b"\x89PNG"})
    assert (found.text, found.held_out) == ("one\n\ntwo\n\nthree", {})
    assert "cover.PNG" in capsys.readouterr().err


def test_a_file_that_does_not_decode_is_named():
    with pytest.raises(zoo.Refusal, match=r"b.txt is not utf-8 text at byte 3"):
        read({"set/a.txt": "tea", "set/b.txt": "café".encode("cp1252")})


def test_files_named_for_their_split_are_kept_apart():
    names = {"wiki.train.tokens": "abc" * 9, "valid/1.txt": "cab" * 3, "test.txt": "zab" * 3}
    found = read({f"set/{name}": text for name, text in (names | {"README": "hello"}).items()})
    data = found.prepare(TextOptions(context=4))
    decoded = [data.spec.tokenizer.decode(s.arrays["tokens"]) for s in data.splits.values()]
    assert sorted(decoded) == list(names.values())
    assert list(data.splits) == ["train", "val", "test"]


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        ('{"id": "x", "text": "one\\r\\n"}\r\n\r\n{"text": null}\n{"Text": "tw\\u00f6"}', {}),
        ('{"id": "x", "text": null}\n{"text": "one"}\n{"text": "twö"}', {}),
        ('"one"\n"two\u0308"\n', {}),
        ('{"n": 1, "body": "one"}\n{"n": 2, "body": "twö"}', {}),
        ('{"q": "?", "a": "one"}\n{"q": "?", "a": "twö"}', {"field": "a"}),
    ],
)
def test_json_lines(lines, flags):
    assert read({"a.jsonl": lines}, "a.jsonl", **flags).text == "one\n\ntwö"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('{"q": "?", "a": "!"}', "Line 1 .* has text in: q, a. Choose the field"),
        ('"one"\n{"text": "cut', "Line 2 .* not one whole JSON value"),
        ('{"id": "x", "messages": [{"content": "hi"}]}', "has text in: id. Choose the field"),
        ("[1]", "neither an object nor a string"),
    ],
)
def test_bad_json_lines_are_refused_by_line(lines, message):
    with pytest.raises(zoo.Refusal, match=message):
        read({"a.jsonl": lines}, "a.jsonl")
