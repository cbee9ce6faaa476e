"""Text from a file, from a folder of files, or from JSON Lines."""

import functools
import mimetypes
from collections import defaultdict
from collections.abc import Iterable, Iterator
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
NOT_TEXT += (".parquet", ".arrow", ".bin")  # type: ignore[assignment]


def read(path: Path, options: TextOptions) -> Text:
    if not path.is_dir():
        return Text(_joined(path, options))
    paths = list(map(Path, files.find(path, is_text, "plain text")))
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
        str(part): BETWEEN.join(_joined(file, options).strip("\n") for file in members)
        for part, members in parts.items()
    }
    return Text(texts.pop("train"), texts)


def is_text(name: str) -> bool:
    return not name.lower().endswith(_not_text())


@functools.cache
def _not_text() -> tuple[str, ...]:
    types = mimetypes.MimeTypes().types_map[True]  # Python's own table, and not the system's
    media = (end for end, kind in types.items() if kind.startswith(("image", "audio", "video")))
    return *NOT_TEXT, *archives.SUFFIXES, *media


def _joined(path: Path, options: TextOptions) -> str:
    return BETWEEN.join(text for _, text in documents(path, options))


def documents(path: Path, options: TextOptions) -> Iterator[tuple[int | None, str]]:
    """A file's one text, or each record of JSON Lines with its line."""
    text = files.decode(path, options.encoding)
    if path.suffix.lower() in JSON_LINES:
        yield from records(text.split("\n"), path, options.field)
    else:
        yield None, text


def records(lines: Iterable[str], path: object, field: str | None) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = msgspec.json.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Refusal(
                f"Line {number:,} of {path} is not one whole JSON value: {error}."
            ) from None
        if isinstance(record := value, dict):
            field = field or _default_field(record, path)
            fields = {key.lower(): text for key, text in record.items()} | record
            value = fields.get(field, fields.get(field.lower(), ...))
            if value is None:  # null: a record without a text
                continue
            if not isinstance(value, str):
                strings = [key for key, text in record.items() if isinstance(text, str)]
                raise Refusal(
                    f"Line {number:,} of {path} has no text in a field {field!r}. It has text in: "
                    f"{some(strings, 10) or 'none'}. Choose the field with --field."
                )
        if not isinstance(value, str):
            raise Refusal(f"Line {number:,} of {path} is neither an object nor a string.")
        if document := files.normalize(value).strip("\n"):
            yield number, document


def _default_field(record: dict[str, object], path: object) -> str:
    """text, or the only field that could hold any. A chat's is in its list, and not in its id."""
    possible = [key for key, value in record.items() if not isinstance(value, int | float)]
    if len(possible) != 1 or possible[0].lower() == "text":
        return "text"
    say(f"Taking the text of {path} from the field {possible[0]!r}.")
    return possible[0]
