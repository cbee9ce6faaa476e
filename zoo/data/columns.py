"""Which columns of a table are of use, and what the training rows say about each."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.console import say
from zoo.data import cells
from zoo.data.cells import CellOptions, Habits, Kind
from zoo.data.sheets import Sheet
from zoo.errors import Refusal, some

MAX_VALUES = 100_000  # distinct ones in a text column, or classes in the label's
FRACTION = re.compile(r"-?\d*[.,]0*[1-9]\d*")
IDENTIFIER = re.compile(r"(?i:id|index|row|no\.?|nr\.?|#|unnamed: 0|.*[ _]id)|.*[a-z](Id|ID)")


@dataclass(frozen=True)
class ColumnOptions(CellOptions):
    ignore: tuple[str, ...] = ()
    """Columns of a table to leave out."""
    text_columns: tuple[str, ...] = ()
    """Columns whose numbers are names, as postal codes are."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    offset: float = 0.0  # subtracted from a number before float32 could round its variation away
    mean: float = 0.0  # of the training rows, after that
    std: float = 1.0
    has_blanks: bool = False
    is_constant: bool = False  # a number that is always its `offset`
    values: tuple[str, ...] = ()  # of a text
    has_others: bool = False  # than those, once each

    def encode(self, parsed: np.ndarray) -> np.ndarray:
        if self.kind != "text":
            return parsed - np.float64(self.offset)
        return look_up(parsed, self.values)


def fit_columns(
    sheet: Sheet, trains: Any, label: str | None, options: ColumnOptions
) -> tuple[tuple[Column, ...], np.ndarray, Habits]:
    """The useful columns, described by the rows that `trains` picks, and all the rows."""
    ignored = {label} | {sheet.require(name, "which --ignore names") for name in options.ignore}
    texts = {sheet.require(name, "which --text-columns names") for name in options.text_columns}
    useless = {
        name: "only numbers the rows"
        for name, column in sheet.columns.items()
        if name not in ignored | texts
        and IDENTIFIER.fullmatch(name)
        and len(set(column.tolist())) == len(sheet)
        and not any(map(FRACTION.fullmatch, cells.as_text(column[:100]).tolist()))  # NO, the gas
    }
    kinds: dict[str, Kind | None] = {
        name: "text" if name in texts else None
        for name in sheet.columns
        if name not in ignored and name not in useless
    }
    columns, parsed, blanks = [], [], []
    every, habits = cells.parse(sheet, kinds, options, Habits())
    for name, (kind, values) in every.items():
        if kind == "text":
            column = _text_column(name, values[trains], options)
        else:
            column = _number_column(name, kind, values[trains])
            if (gaps := np.flatnonzero(np.isnan(values))).size and column:
                blanks.append(f"{len(gaps):,} in {name!r} from {sheet.where(gaps[0])} on")
        if column is None:
            useless[name] = "has no value twice" if kind == "text" else "is empty"
        else:
            columns.append(column)
            parsed.append(values)
    if useless:
        say(f"Leaving out {some([f'{name!r}, which {why}' for name, why in useless.items()], 10)}.")
    if blanks:
        say(f"A blank number counts as its column's mean, and is marked: {some(blanks)}.")
    if not columns:
        raise Refusal(f"{sheet.source} has no column to learn from: {some(list(sheet.columns))}.")
    return tuple(columns), encode(columns, parsed), habits


def encode(columns: Sequence[Column], parsed: Sequence[np.ndarray]) -> np.ndarray:
    pairs = zip(columns, parsed, strict=True)
    return np.array([column.encode(x).astype(np.float32) for column, x in pairs]).T.copy()


def _number_column(name: str, kind: Kind, values: np.ndarray) -> Column | None:
    known = values[~np.isnan(values)].astype(np.float64)
    if not known.size:
        return None
    has_blanks = len(known) < len(values)
    if known.min() == known.max():
        return Column(name, kind, known[0].item(), has_blanks=has_blanks, is_constant=True)
    mean, std = known.mean(), known.std()
    offset = float(f"{mean:.12g}") if abs(mean) > 1000 * std else 0.0
    # Rounded, so that a change in NumPy's summation order cannot change a run's identity.
    scale = float(f"{max(std, 1e-30):.5g}")
    centre = float(f"{round((mean - offset) / scale, 4) * scale:.9g}")
    return Column(name, kind, offset, centre, scale, has_blanks)


def _text_column(name: str, values: np.ndarray, options: CellOptions) -> Column | None:
    """Of the values that occur twice or more. A single row could only be learned by heart."""
    counts, merged = Counter(values.tolist()), Counter[str]()
    if max(counts.values()) < 2:
        return None
    if len(counts) > MAX_VALUES:
        raise Refusal(
            f"The column {name!r} has {len(counts):,} different texts. The limit is "
            f"{MAX_VALUES:,}. Leave it out with --ignore, or group its values."
        )
    for value, usual in cells.spellings(counts, name, options).items():
        merged[usual] += counts[value]
    repeated = in_order({value for value, count in merged.items() if count > 1})
    return Column(name, "text", values=repeated, has_others=len(repeated) < len(merged))


def in_order(values: set[str]) -> tuple[str, ...]:
    if all(re.fullmatch(r"-?\d+(\.\d+)?", value) for value in values):
        return tuple(sorted(values, key=lambda value: (float(value), value)))
    return tuple(sorted(values, key=lambda value: (cells.key(value), value)))


def look_up(texts: np.ndarray, values: Sequence[str]) -> np.ndarray:
    """Each text's index in `values`, as it is spelled or else in another way. Or else -1."""
    exact = {value: i for i, value in enumerate(values)}
    loose, listed = {cells.key(value): i for value, i in exact.items()}, texts.tolist()
    index = {text: exact.get(text, loose.get(cells.key(text), -1)) for text in set(listed)}
    return np.fromiter(map(index.__getitem__, listed), int, len(listed))
