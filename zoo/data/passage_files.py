"""Passages from a table of texts and their labels, or from plain text."""

from pathlib import Path

import numpy as np

from zoo.console import say
from zoo.data import sheets, tables, text_files
from zoo.data.passages import Passage, PassageOptions, Passages, PassageSpec
from zoo.data.text import TextOptions
from zoo.errors import Refusal


def read(path: Path, options: PassageOptions, spec: PassageSpec | None) -> Passages:
    """A table, or a folder of one for each split. Anything else is running text."""
    if not (
        tables.files_in(path) if path.is_dir() else path.name.lower().endswith(sheets.SUFFIXES)
    ):
        if options.label:
            raise Refusal(f"--label names a column, but {path} is not a CSV file.")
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
    others = [name for name in first.columns if name != field]
    label = options.label or first.find("label") or (others[0] if len(others) == 1 else None)
    if others and not label:
        first.require("label", "which should hold the labels (see --label)")
    parts = {k: list(map(Passage, texts_in(sheet, field))) for k, sheet in found.items()}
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
