"""A table as it was saved: named columns of cells, from a CSV file or from Python."""

import collections
import contextlib
import csv
import datetime
import itertools
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.dtypes import StringDType

from zoo.console import say
from zoo.data import files
from zoo.errors import Refusal, some

SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")
SEPARATORS = "\t;|,"  # a comma comes last, since it also occurs in numbers
OPENING = 200  # rows that decide the separator and the header
UNNAMED = "If the first column has no name, start the header with a separator."  # as R's do not
CHUNK = 2**18  # cells that are held as Python objects at once


@dataclass(frozen=True)
class Sheet:
    source: str  # for messages
    columns: Mapping[str, np.ndarray]  # of stripped text, or of numbers with NaN for a blank
    lines: np.ndarray  # each row's line in the file, or its index in an array
    separator: str | None = None  # None unless it was a file
    named: bool = True  # False if the names are just the positions
    labels: np.ndarray | None = None  # where they did not come as a column

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: np.ndarray) -> "Sheet":
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, columns=columns, lines=self.lines[rows], labels=labels)

    def find(self, name: str) -> str | None:
        """The column of this name, in any letter case. An array's last column is also -1."""
        if name in self.columns:
            return name
        if not self.named and name == "-1":
            return list(self.columns)[-1]
        return next((own for own in self.columns if plain(own) == plain(name)), None)

    def require(self, name: str, why: str) -> str:
        if (found := self.find(name)) is None:
            raise Refusal(
                f"{self.source} has no column {name!r}, {why}. "
                f"Its columns are {some(list(map(repr, self.columns)), 20)}."
            )
        return found

    def where(self, row: Any) -> str:
        return f"{'line' if self.separator else 'row'} {self.lines[row]:,}"


def plain(name: str) -> str:
    return " ".join(name.casefold().split())


def from_python(table: Any, source: str = "The table") -> Sheet:
    """A pandas DataFrame, a dict of columns, a list of dicts, or an array of rows."""
    if isinstance(table, list | tuple) and table and all(isinstance(r, Mapping) for r in table):
        names = dict.fromkeys(name for row in table for name in row)
        table = {name: [row.get(name) for row in table] for name in names}
    named = isinstance(table, Mapping) or hasattr(table, "columns")
    if not named:
        rows = np.asarray(table, None if hasattr(table, "dtype") else object)
        if rows.ndim != 2:
            raise Refusal(
                f"A table needs the shape (rows, columns), with rows of one length. {source} has "
                f"{rows.shape}. For one row, pass [row]."
            )
        table = dict(enumerate(rows.T))
    columns = {str(name).strip(): _cells(cells) for name, cells in table.items()}
    _check_names([str(name).strip() for name in table], source)
    shapes = {cells.shape for cells in columns.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or not shape[0]:
        raise Refusal(f"{source} needs columns of one length, and at least one row.")
    return Sheet(source, columns, np.arange(shape[0]), named=named)


def _cells(given: Any) -> np.ndarray:
    cells = np.atleast_1d(np.asarray(given, None if hasattr(given, "dtype") else object))
    if cells.dtype.kind in "iuf":
        return cells
    if cells.dtype.kind == "m":
        return cells / np.timedelta64(1, "D")
    types = set(map(type, cells.ravel())) - {type(None)}
    if any(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in types):
        with contextlib.suppress(ValueError):
            return _cells(np.array([None if is_missing(x) else x for x in cells], "m8[us]"))
    if all(issubclass(kind, numbers.Real) and kind is not bool for kind in types):
        whole = all(issubclass(kind, numbers.Integral) for kind in types) and None not in cells
        with contextlib.suppress(OverflowError):
            return cells.astype(int if whole else float)
    text = np.array([_spell(cell) for cell in cells.ravel()], StringDType())
    return np.strings.strip(text).reshape(cells.shape)


def is_missing(cell: Any) -> bool:
    """As Python, NumPy and pandas each say it."""
    return not isinstance(cell, str) and str(cell) in ("None", "nan", "NaT", "<NA>")


def _spell(cell: Any) -> str:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return "" if is_missing(cell) else files.normalize(text)


def read_csv(path: Path, encoding: str, expected: Sequence[str] = ()) -> Sheet:
    """`expected` names columns that the header should have, which helps to find it."""
    if path.suffix.lower() in SPREADSHEETS:
        raise Refusal(f"{path} is not a CSV file. Save or export it as one.")
    text = files.decode(path, encoding)
    hint = re.match(r'"?sep=(.)"?\n', text)  # Excel's
    wanted = set(map(plain, expected))
    openings = {s: _opening(text, s) for s in (hint[1] if hint else SEPARATORS)}
    separator = max(openings, key=lambda s: _fitness(openings[s], wanted))
    if not (opening := openings[separator][bool(hint) :]):
        list(_rows(text, separator, path))  # which names a broken first row, if that is the cause
        raise Refusal(f"{path} is empty.")
    above = _find_header(opening, wanted)
    first, names = opening[above]
    if above:
        say(f"The header of {path} is on line {first}. Skipping what is above it.")
    if not wanted & set(map(plain, names)) and _is_data(names, opening[above + 1 :]):
        raise Refusal(
            f"Line {first} of {path} holds values where the names of the columns should be. "
            f"Add a header line. {UNNAMED}"
        )
    _check_names(list(filter(None, names)), path)

    pieces, lines = zip(*_body(text, separator, first, names, path), strict=True)
    columns = [np.concatenate([piece[i] for piece in pieces]) for i in range(len(names))]
    if unnamed := [i + 1 for i, name in enumerate(names) if not name and columns[i].any()]:
        say(f"Leaving out the columns of {path} that have no name: number {some(unnamed)}.")
    named = {name: cells for name, cells in zip(names, columns, strict=True) if name}
    sheet = Sheet(str(path), named, np.concatenate(lines), separator)
    if not len(sheet):
        raise Refusal(f"{path} has a header, {some(list(named))}, but no rows.")
    return sheet


Opening = list[tuple[int, list[str]]]  # the first rows that are not empty, each with its last line


def _reader(text: str, separator: str) -> Any:
    lines = (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))
    # Strict, or a quote that is never closed would swallow the rows after it.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _opening(text: str, separator: str) -> Opening:
    reader, rows = _reader(text, separator), []
    with contextlib.suppress(csv.Error):  # as the wrong separator may well cause
        for row in itertools.islice(filter(lambda r: "".join(r).strip(), reader), OPENING):
            rows.append((reader.line_num, [cell.strip() for cell in row]))
    return rows


def _fitness(opening: Opening, wanted: set[str]) -> tuple[int, int, int]:
    """The right separator shows the expected names, and gives the most rows one width."""
    shown = max((len(wanted & set(map(plain, row))) for _, row in opening), default=0)
    widths = collections.Counter(len(row) for _, row in opening if len(row) > 1)
    return shown, max(widths.values(), default=0), len(opening)


def _find_header(opening: Opening, wanted: set[str]) -> int:
    """The first row that has the expected names, or else the first as full as the rows below."""
    rows = [row for _, row in opening]
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(rows) * 9 // 10]
    shown = [
        len(wanted & set(map(plain, row))) * (2 * n > usual)
        for row, n in zip(rows, filled, strict=True)
    ]
    if max(shown):
        return shown.index(max(shown))
    # An index column has no name.
    return next(i for i, row in enumerate(rows) if filled[i] + (not row[0]) >= usual)


def _is_data(first: Sequence[str], below: Opening) -> bool:
    """Whether a row is like those below it. Names may be numbers if they count, as years do."""
    is_number = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?").fullmatch
    numeric = list(filter(is_number, first))
    years = sorted({name for name in numeric if re.fullmatch(r"(19|20)\d\d", name)})
    if len(numeric) > 1 and numeric in (years, list(map(str, range(len(numeric))))):
        return False
    rows = [row for _, row in below if row != first]
    columns = [(name, cells) for name, *cells in zip(first, *rows, strict=False) if name and cells]
    above_numbers = [k for k, cells in columns if 2 * len([*filter(is_number, cells)]) > len(cells)]
    fits_in = any(is_number(name) or name in cells for name, cells in columns)
    return 2 * len(numeric) > len(first) or (fits_in and all(map(is_number, above_numbers)))


def _check_names(names: Sequence[str], source: object) -> None:
    if twice := [repr(name) for name, count in collections.Counter(names).items() if count > 1]:
        raise Refusal(f"{source} has two columns named {some(twice)}. Rename one.")


def _rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line that it starts on."""
    reader, line = _reader(text, separator), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise Refusal(
            f"Cannot read line {line:,} of {path}: {error}. Check its quotation marks."
        ) from None


def _body(
    text: str, separator: str, header: int, names: list[str], path: Path
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Chunks of cells, [columns, rows], and their lines. Empty rows and repeated headers go."""
    width, ragged = len(names), []
    needed = max(i for i, name in enumerate(names, 1) if name)
    rows = itertools.dropwhile(lambda row: row[0] <= header, _rows(text, separator, path))
    yield np.empty((width, 0), StringDType()), np.empty(0, int)
    while chunk := list(itertools.islice(rows, CHUNK // width + 1)):
        for line, row in chunk:
            if len(row) != width:
                if "".join(row[width:] if len(row) >= needed else row).strip():
                    ragged.append(f"line {line:,} has {len(row)}")
                row[:] = (row + [""] * width)[:width]
        cells = np.strings.strip(np.array([row for _, row in chunk], StringDType()))
        kept = (cells != "").any(1) & (cells != np.array(names, StringDType())).any(1)
        yield cells[kept].T, np.array([line for line, _ in chunk])[kept]
    if ragged:
        raise Refusal(
            f"The header of {path} has {needed} columns, but {len(ragged):,} rows do not: "
            f"{some(ragged, 5)}. Mend or remove them. A cell that holds {separator!r} needs "
            f"quotes. {UNNAMED}"
        )
