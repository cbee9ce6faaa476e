"""Passages from a table of texts and their labels, or from plain text."""

from pathlib import Path

import msgspec
import numpy as np

from zoo.console import say
from zoo.data import files, sheets, tables, text_files
from zoo.data.columns import IDENTIFIER
from zoo.data.passages import Passage, PassageOptions, Passages, PassageSpec
from zoo.data.text import TextOptions
from zoo.errors import Refusal, some


def read(path: Path, options: PassageOptions, spec: PassageSpec | None) -> Passages:
    """JSON Lines, a table, or a folder of tables by split. Anything else is running text."""
    if path.suffix.lower() in text_files.JSON_LINES:
        return _from_records(path, options)
    if not (
        tables.files_in(path) if path.is_dir() else path.name.lower().endswith(sheets.SUFFIXES)
    ):
        if options.label:
            raise Refusal(f"--label names a column, but {path} is not a CSV or JSON Lines file.")
        return Passages.of(
            text_files.read(path, TextOptions(options.encoding, field=options.field))
        )
    expected = [options.field or (spec and spec.field) or "text", options.label or "label"]
    found = {
        k: sheets.read_csv(file, options.encoding, expected)
        for k, file in tables.by_part(path).items()
    }
    first = next(iter(found.values()))
    field = text_column(first, options, spec)
    others = [name for name in first.columns if name != field and not IDENTIFIER.fullmatch(name)]
    label = options.label or first.find("label") or (others[0] if len(others) == 1 else None)
    if others and not label:
        say(f"Taking {path} to have no labels. To classify, name one of {some(others)} in --label.")
    parts = {k: list(map(Passage, texts_in(sheet, field))) for k, sheet in found.items()}
    if not all(any(text for text, _ in part) for part in parts.values()):
        raise Refusal(f"The column {field!r} of {path} has no text. Name another with --field.")
    if label:
        if label != options.label or field != options.field:
            say(f"Taking the text from the column {field!r}, and its class from {label!r}.")
        filled = {
            k: x[x.columns[name] != ""] if (name := x.find(label)) else x for k, x in found.items()
        }
        labelled, labels, classes = tables.take_labels(filled, tables.TableOptions(label=label))
        for name, sheet in labelled.items():
            for row, own in zip(
                found[name].lines.searchsorted(sheet.lines), labels[name], strict=True
            ):
                parts[name][row] = Passage(parts[name][row].text, classes[own])
        parts = {name: parts[name] for name in labelled}
    return Passages(parts, field)


def _from_records(path: Path, options: PassageOptions) -> Passages:
    lines, found = files.decode(path, options.encoding).split("\n"), []
    for number, text in text_files.records(lines, path, options.field):
        record = msgspec.json.decode(lines[number - 1])
        label = record.get(options.label or "label") if isinstance(record, dict) else None
        found.append(Passage(" ".join(text.split()), "" if label is None else str(label)))
    if not found or (options.label and not any(label for _, label in found)):
        raise Refusal(f"No line of {path} has a {options.label or 'text'!r}.")
    return Passages({"train": found})


def text_column(sheet: sheets.Sheet, options: PassageOptions, spec: PassageSpec | None) -> str:
    if options.field:
        return sheet.require(options.field, "which --field names")
    label = sheet.find(options.label or "label")
    sizes = {k: np.strings.str_len(x).sum() for k, x in sheet.columns.items() if k != label}
    if not sizes:
        sheet.require("text", "which should hold the texts")
    usual = (spec and spec.field and sheet.find(spec.field)) or sheet.find("text")
    return usual or max(sizes, key=sizes.__getitem__)


def texts_in(sheet: sheets.Sheet, field: str) -> list[str]:
    return [
        " ".join(x.split()) for x in sheet.columns[sheet.require(field, "which holds the texts")]
    ]
