"""Text from a file, from a folder of files, or from JSON Lines."""

import mimetypes
from collections import defaultdict
from pathlib import Path

import msgspec

from zoo.console import say
from zoo.data import archives, files
from zoo.data.text import Text, TextOptions
from zoo.errors import Refusal, some

JSON_LINES = (".jsonl", ".ndjson")
CORPUS = ("", ".txt", ".tokens", ".raw", *JSON_LINES)  # unlike train.py, these can be splits
BETWEEN = "\n\n"  # documents
NOT_TEXT = (".pdf", ".doc", ".docx", ".odt", ".epub", ".xls", ".xlsx", ".npy", ".npz", ".webp")


def read(path: Path, options: TextOptions) -> Text:
    if not path.is_dir():
        return Text(_document(path, options))
    found = [where / name for where, names in files.walk(path) for name in names]
    endings = _not_text()
    paths = [file for file in found if not file.name.lower().endswith(endings)]
    if skipped := [file.relative_to(path) for file in sorted({*found} - {*paths})]:
        say(f"Skipping files of {path} that are not plain text: {some(skipped)}.")
    if not paths:
        raise Refusal(f"Found no text files under {path}.")
    files.check_text_size(sum(file.stat().st_size for file in paths), path)

    parts = defaultdict(list)
    for file in paths:
        top = Path(file.relative_to(path).parts[0])
        parts[files.part_of(top.name) if top.suffix.lower() in CORPUS else None].append(file)
    # Beside more than a README and a licence, train.txt is more likely to be about railways.
    if "train" in parts and len(parts) > 1 and len(parts.get(None, ())) <= 2:
        if others := [file.relative_to(path) for file in parts.pop(None, ())]:
            say(f"Not using these files of {path}, which belong to no split: {some(others)}.")
    else:
        parts = defaultdict(list, {"train": paths})
    texts = {
        str(part): BETWEEN.join(_document(file, options).strip("\n") for file in members)
        for part, members in parts.items()
    }
    return Text(texts.pop("train"), texts)


def _not_text() -> tuple[str, ...]:
    types = mimetypes.MimeTypes().types_map[True]  # Python's own table, and not the system's
    media = (end for end, kind in types.items() if kind.startswith(("image", "audio", "video")))
    return *NOT_TEXT, *archives.SUFFIXES, *media


def _document(path: Path, options: TextOptions) -> str:
    text = files.decode(path, options.encoding)
    if path.suffix.lower() not in JSON_LINES:
        return text
    documents, field = [], options.field
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            value = msgspec.json.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Refusal(
                f"Line {number:,} of {path} is not one whole JSON value: {error}."
            ) from None
        if isinstance(value, dict):
            strings = {key: text for key, text in value.items() if isinstance(text, str)}
            field = field or (next(iter(strings)) if len(strings) == 1 else "text")
            fields = {key.lower(): text for key, text in value.items()} | value
            value = fields.get(field, fields.get(field.lower(), ...))
            if value is None:  # null: a record without a text
                continue
            if not isinstance(value, str):
                raise Refusal(
                    f"Line {number:,} of {path} has no text in a field {field!r}. It has text in: "
                    f"{some(list(strings), 10) or 'none'}. Choose the field with --field."
                )
        if not isinstance(value, str):
            raise Refusal(f"Line {number:,} of {path} is neither an object nor a string.")
        documents.append(files.normalize(value).strip("\n"))
    return BETWEEN.join(filter(None, documents))
