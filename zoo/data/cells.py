"""What the cells of a column mean: numbers as people write them, dates, or text."""

import contextlib
import datetime
import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from zoo.console import say
from zoo.data.files import EncodingOptions
from zoo.data.sheets import Sheet, plain
from zoo.errors import Refusal, some

Kind = Literal["number", "date", "text"]

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "\u2013", "\u2014", "."}
SAMPLE = 1000  # cells of a column that decide its kind and its decimal mark
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?=$|,? \d)")
_OTHER_DATE = re.compile(
    r"(?i)\d{4}([-/.])\d\d?\1\d\d?($|[ T]\d)|"
    r"(\d\d?\.?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ](\d\d?,? )?\d{2}"
)
_EPOCH = datetime.datetime(1970, 1, 1)


@dataclass(frozen=True)
class CellOptions(EncodingOptions):
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a table that leaves it open, as 1,234 does."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 has its day or its month first, in a table that leaves it open."""
    case: Literal["ignore", "keep"] | None = None
    """Whether cells that differ only in letter case are one value. None: words are; Aa asks."""


def parse(
    sheet: Sheet, kinds: Mapping[str, Kind | None], options: CellOptions
) -> dict[str, tuple[Kind, np.ndarray]]:
    """Each named column as text, or as numbers with NaN for a blank. None: find its kind."""
    samples = {
        name: _sample(sheet.columns[name])
        for name, kind in kinds.items()
        if kind != "text" and _is_text(sheet.columns[name])
    }
    found = {name: kind or _kind(samples.get(name, ())) for name, kind in kinds.items()}
    marks = {name: _marks(samples[name]) for name in samples if found[name] == "number"}
    shown = {mark for tally in marks.values() for mark in tally if mark in (".", ",")}

    parsed = {}
    for name, kind in found.items():
        cells = sheet.columns[name]
        if kind == "text":
            values = as_text(cells)
        elif not _is_text(cells):
            values = cells
        elif kind == "date":
            values = _dates(sheet, name, options)
        else:
            values = _numbers(sheet, name, _decimal(sheet, name, marks[name], shown, options))
        if kind != "text" and (huge := np.abs(values) > np.float32(1e30)).any():
            raise _not_a(sheet, name, huge, "a number of a usable size")
        parsed[name] = kind, values
    return parsed


def as_text(cells: np.ndarray) -> np.ndarray:
    if _is_text(cells):
        return cells
    text = cells.astype(np.dtypes.StringDType())
    text[np.isnan(cells)] = ""
    return text


def spellings(counts: Mapping[str, int], column: str, options: CellOptions) -> dict[str, str]:
    """For each value, the commonest of the ways in which the column spells it."""
    groups = defaultdict(list)
    for value in counts:
        groups[value if options.case == "keep" else key(value)].append(value)
    clashes = [
        group for group in groups.values() if len({v.casefold() for v in group}) < len(group)
    ]
    # Yes and yes are one answer, but Aa and AA are two genotypes, and a and A two letters.
    if clashes and options.case is None and all(len(group[0]) < 3 for group in clashes):
        raise Refusal(
            f"In the column {column!r}, {' and '.join(map(repr, clashes[0]))} differ only in "
            "letter case. Add --case ignore if they mean the same, or --case keep if they do not."
        )
    if merged := [" = ".join(map(repr, group)) for group in groups.values() if len(group) > 1]:
        say(f"In the column {column!r}, taking {some(merged)}.")
    usual = {k: max(sorted(group), key=counts.__getitem__) for k, group in groups.items()}
    return {value: usual[k] for k, group in groups.items() for value in group}


def key(value: str) -> str:
    """What is left of a value without its letter case, its spacing, a full stop or a ".0"."""
    bare = plain(unicodedata.normalize("NFKC", value))
    return re.sub(r"^(-?\d+)[.,]0+$|(?<=[^\W\d])\.$", r"\1", bare)


def _is_text(cells: np.ndarray) -> bool:
    return cells.dtype.kind == "T"


def _sample(cells: np.ndarray) -> Counter[str]:
    filled = cells[cells != ""] if len(cells) < 4 * SAMPLE else cells
    sample = Counter(filled[:: len(filled) // SAMPLE + 1].tolist())
    if len(sample) < 2 and filled is cells:  # a column that is nearly all blank
        sample = Counter(cells[cells != ""][:SAMPLE].tolist())
    return Counter({cell: n for cell, n in sample.items() if cell.lower() not in MISSING})


def _kind(sample: Mapping[str, int] | tuple[()]) -> Kind:
    """A few words among numbers are mistakes, to be named later. Many make a column of codes."""
    if not sample:
        return "number"
    tests = {
        "number": lambda cell: _number(cell, ".") is not None or _number(cell, ",") is not None,
        "date": lambda cell: _NUMERIC_DATE.match(cell) or _OTHER_DATE.match(cell),
    }
    for kind, fits in tests.items():
        others = [cell for cell in sample if not fits(cell)]
        rare = 2 * sum(sample[cell] for cell in others) < sum(sample.values())
        if rare and len(others) <= max(3, len(sample) // 20):
            return kind  # type: ignore[return-value]
    return "text"


@functools.cache
def _number_pattern(decimal: str) -> re.Pattern[str]:
    group = rf"[{'.' if decimal == ',' else ','} \u00a0\u202f'\u2019]"
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d\d)*(?:{group}\d{{3}})+|\d*"
    unit = r"\s*(?:[$\u20ac\u00a3\u00a5\u20b9]|USD|EUR|GBP|CHF)?\s*"
    return re.compile(
        rf"(?P<open>\()?(?P<sign>[-+\u2212]?){unit}(?P<sign2>[-\u2212]?)(?P<whole>{whole})"
        rf"(?:[{decimal}](?P<fraction>\d*))?(?P<power>[eE][-+]?\d+)?{unit}(?P<percent>%?)"
        r"(?(open)\)|(?P<sign3>-?))"
    )


@functools.lru_cache(2**16)
def _number(cell: str, decimal: str) -> float | None:
    """Such as 1,234.50, $12, 7 %, or an accountant's (3) for -3. None for anything else."""
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return float(cell)
    match = len(cell) < 64 and _number_pattern(decimal).fullmatch(cell)
    if not match or not (match["whole"] or match["fraction"]):
        return None
    digits = re.sub(r"\D", "", match["whole"])
    value = float(f"0{digits}.{match['fraction'] or 0}{match['power'] or ''}")
    negative = match["open"] or match["sign2"] or match["sign3"] or match["sign"] not in ("", "+")
    return (-value if negative else value) / (100 if match["percent"] else 1)


def _marks(cells: Iterable[str]) -> Counter[str]:
    """How many cells prove each decimal mark. A cell that could have either counts as itself."""
    tally: Counter[str] = Counter()
    for cell in cells:
        if "," in cell or "." in cell:
            fitting = [mark for mark in ".," if _number(cell, mark) is not None]
            tally.update([cell] if len(fitting) == 2 else fitting)
    return tally


def _decimal(
    sheet: Sheet, name: str, marks: Counter[str], shown: set[str], options: CellOptions
) -> str:
    """By the column's own cells, or else by the marks `shown` in the others, or else as told."""
    cells = sheet.columns[name]
    if not (marks["."] or marks[","]):  # the sample may have missed the few cells that matter
        marked = (np.strings.find(cells, ",") >= 0) | (np.strings.find(cells, ".") >= 0)
        marks = _marks(cells[marked][: 10 * SAMPLE].tolist())
    if marks["."] or marks[","]:
        return max(".,", key=marks.__getitem__)
    if len(shown) == 1 or options.decimal:
        return next(iter(shown)) if len(shown) == 1 else str(options.decimal)
    # Where a point could group thousands, files are separated by semicolons.
    if open_cells := [cell for cell in marks if "," in cell or sheet.separator == ";"]:
        cell = open_cells[0]
        raise Refusal(
            f"In {sheet.where(np.argmax(cells == cell))} of {sheet.source}, column {name!r}, "
            f"{cell!r} could be {_number(cell, '.'):g} or {_number(cell, ','):g}. Name the decimal "
            "mark with --decimal . or --decimal ,"
        )
    return "."


def _numbers(sheet: Sheet, name: str, decimal: str) -> np.ndarray:
    cells = sheet.columns[name]
    with contextlib.suppress(ValueError):  # plain numbers, all at once
        simple = cells if decimal == "." else np.strings.replace(cells, ".", "?")
        simple = simple if decimal == "." else np.strings.replace(simple, ",", ".")
        values, filled = np.full(len(cells), np.nan), cells != ""
        values[filled] = (simple if filled.all() else simple[filled]).astype(float)
        return values
    return _each_distinct(sheet, name, lambda cell: _number(cell, decimal), "a number")


def _dates(sheet: Sheet, name: str, options: CellOptions) -> np.ndarray:
    """Days since 1970."""
    from dateutil import parser

    cells = sheet.columns[name]
    numeric = list(filter(None, map(_NUMERIC_DATE.match, set(cells.tolist()))))
    orders = {"dmy" for date in numeric if int(date[1]) > 12 or date[2] == "."}
    orders |= {"mdy" for date in numeric if int(date[3]) > 12}
    open_dates = sorted(date.string for date in numeric if int(date[1]) != int(date[3]))
    order = orders.pop() if len(orders) == 1 else options.date_order
    if open_dates and order is None:
        raise Refusal(
            f"In {sheet.where(np.argmax(cells == open_dates[0]))} of {sheet.source}, column "
            f"{name!r}, {open_dates[0]!r} could have its day or its month first. "
            "Add --date-order dmy or --date-order mdy."
        )

    def days(cell: str) -> float | None:
        try:
            date = datetime.datetime.fromisoformat(cell)
        except ValueError:
            if not (_NUMERIC_DATE.match(cell) or _OTHER_DATE.match(cell)):
                return None
            try:
                day_first = order == "dmy" and bool(_NUMERIC_DATE.match(cell))
                date = parser.parse(cell, default=_EPOCH, ignoretz=True, dayfirst=day_first)
            except (ValueError, OverflowError):
                return None
        return (date.replace(tzinfo=None) - _EPOCH) / datetime.timedelta(days=1)

    return _each_distinct(sheet, name, days, "a date")


def _each_distinct(
    sheet: Sheet, name: str, read: Callable[[str], float | None], what: str
) -> np.ndarray:
    cells = sheet.columns[name].tolist()
    values = {cell: np.nan if cell.lower() in MISSING else read(cell) for cell in set(cells)}
    if None in values.values():
        raise _not_a(sheet, name, np.array([values[cell] is None for cell in cells]), what)
    return np.fromiter(map(values.__getitem__, cells), float, len(cells))


def _not_a(sheet: Sheet, name: str, wrong: np.ndarray, what: str) -> Refusal:
    rows, cells = np.flatnonzero(wrong), sheet.columns[name]
    examples = some([f"{str(cells[row])[:40]!r} in {sheet.where(row)}" for row in rows[:3]])
    return Refusal(
        f"In the column {name!r} of {sheet.source}, {len(rows):,} of {len(cells):,} cells are not "
        f"{what}: {examples}. Mend or empty them, or train with that column in --text-columns "
        "or --ignore."
    )
