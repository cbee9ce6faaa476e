"""What the cells of a column mean: numbers as people write them, dates, or text."""

import contextlib
import datetime
import functools
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from zoo.console import say
from zoo.data.files import EncodingOptions
from zoo.data.sheets import Sheet, plain
from zoo.errors import Refusal, some

Kind = Literal["number", "date", "text"]

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "\u2013", "\u2014", "."}
SAMPLE = 1000  # cells of a column that decide its kind and its decimal mark
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?=$|,? \d)")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
    r"oct(ober)?|(nov|dec)(ember)?)\.?"
)
_OTHER_DATE = re.compile(
    rf"(?i)(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?\.?[- ]{_MONTH},?[- ](\d\d){{1,2}}|"
    rf"{_MONTH}[- ](\d\d?,? )?\d{{4}}|(?P<month_and_year>{_MONTH}-\d\d$))($|,?[ T]\d)"
)
_TOTAL = re.compile(r"(?i)(grand )?(total(s|e)?|totaal|sum(me|a)?|somme|gesamt(summe)?):?")
_EPOCH = datetime.datetime(1970, 1, 1)


@dataclass(frozen=True)
class CellOptions(EncodingOptions):
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a table that leaves it open, as 1,234 does."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 has its day or its month first, in a table that leaves it open."""
    case: Literal["ignore", "keep"] | None = None
    """Whether cells that differ only in letter case are one value. None: words are; Aa asks."""


@dataclass(frozen=True)
class Habits:
    """How a file was written. They settle what a later file with its separator leaves open."""

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None


def parse(
    sheet: Sheet, kinds: Mapping[str, Kind | None], options: CellOptions, usual: Habits
) -> tuple[dict[str, tuple[Kind, np.ndarray]], Habits]:
    """Each named column as text, or as numbers with NaN for a blank. None: find its kind.

    A column's own cells decide its decimal mark or its order of day and month. Where they leave
    it open, `options` do, then the other columns, then what is `usual`.
    """
    samples = {
        name: _sample(sheet.columns[name])
        for name, kind in kinds.items()
        if kind != "text" and _is_text(sheet.columns[name])
    }
    found = {name: kind or _kind(samples.get(name, ())) for name, kind in kinds.items()}
    marks = {k: _marks(sheet.columns[k], samples[k]) for k in samples if found[k] == "number"}
    orders = {k: _orders(sheet, k) for k in samples if found[k] == "date"}
    alike = usual if usual.separator == sheet.separator else Habits()
    habits = Habits(
        sheet.separator,
        options.decimal or _shared(marks.values(), alike.decimal),
        options.date_order or _shared(orders.values(), alike.date_order),
    )

    parsed = {}
    for name, kind in found.items():
        values = cells = sheet.columns[name]
        if kind == "text":
            values = as_text(cells)
        elif name in orders:
            values = _dates(sheet, name, _date_order(sheet, name, orders[name], habits))
        elif name in marks:
            values = _numbers(sheet, name, _decimal(sheet, name, marks[name], habits, usual))
        elif kind == "date" and not np.isnan(cells).all():
            raise _not_a(sheet, name, ~np.isnan(cells), "a date")
        if kind != "text" and (huge := np.abs(values) > np.float32(1e30)).any():
            raise _not_a(sheet, name, huge, "a number of a usable size")
        parsed[name] = kind, values
    return parsed, habits


def without_totals(sheet: Sheet) -> Sheet:
    """Drops a last row that says Total and holds the sum of a column."""

    def adds_up(cells: list[str], decimal: str) -> bool:
        if not (total := _number(cells[-1], decimal)):
            return False
        above = sum(_number(cell, decimal) or 0 for cell in cells[:-1])
        return math.isclose(total, above, rel_tol=1e-3)  # the cells may be rounded

    columns = sheet.columns.values()
    says_so = any(_TOTAL.fullmatch(cells[-1]) and cells[-1] not in cells[:-1] for cells in columns)
    if not (says_so and any(adds_up(cells.tolist(), mark) for cells in columns for mark in ".,")):
        return sheet
    say(f"Leaving out {sheet.where(-1)} of {sheet.source}, which holds totals.")
    return sheet[np.arange(len(sheet) - 1)]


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


class Evidence(NamedTuple):
    """What a column shows of its decimal mark, or of its order of day and month."""

    proves: str | None
    open_cells: list[str]  # that could be read in both ways


def _shared(columns: Iterable[Evidence], otherwise: str | None) -> str | None:
    proven = {column.proves for column in columns if column.proves}
    return otherwise if not proven else proven.pop() if len(proven) == 1 else None


def _marks(cells: np.ndarray, sample: Iterable[str]) -> Evidence:
    def weigh(texts: Iterable[str]) -> Evidence:
        marked = [cell for cell in texts if "," in cell or "." in cell]
        fits = {cell: [m for m in ".," if _number(cell, m) is not None] for cell in marked}
        proofs = Counter(marks[0] for marks in fits.values() if len(marks) == 1)
        open_cells = [cell for cell, marks in fits.items() if len(marks) == 2]
        return Evidence(max(".,", key=proofs.__getitem__) if proofs else None, open_cells)

    if (evidence := weigh(sample)).proves:
        return evidence
    # The sample may have missed the few cells that matter.
    marked = (np.strings.find(cells, ",") >= 0) | (np.strings.find(cells, ".") >= 0)
    return weigh(cells[marked][: 10 * SAMPLE].tolist())


def _decimal(sheet: Sheet, name: str, marks: Evidence, habits: Habits, usual: Habits) -> str:
    if decimal := marks.proves or habits.decimal:
        return decimal
    # Where a point could group thousands, files are separated by semicolons.
    points_may_group = sheet.separator == ";" or usual.decimal == ","
    if cell := next((cell for cell in marks.open_cells if "," in cell or points_may_group), None):
        readings = f"be {_number(cell, '.'):g} or {_number(cell, ','):g}"
        fix = "Name the decimal mark with --decimal . or --decimal ,"
        raise Refusal(f"{_place(sheet, name, cell)} could {readings}. {fix}")
    return "."


def _orders(sheet: Sheet, name: str) -> Evidence:
    dates = list(
        filter(None, map(_NUMERIC_DATE.match, dict.fromkeys(sheet.columns[name].tolist())))
    )
    day_first, month_first = (next((d.string for d in dates if int(d[i]) > 12), "") for i in (1, 3))
    if day_first and month_first:
        raise Refusal(
            f"{_place(sheet, name, day_first)} has its day first, but {month_first!r} has its "
            "month first. Write them all in one way, such as 2024-03-25."
        )
    open_cells = [date.string for date in dates if int(date[1]) != int(date[3])]
    return Evidence("dmy" if day_first else "mdy" if month_first else None, open_cells)


def _date_order(sheet: Sheet, name: str, orders: Evidence, habits: Habits) -> str:
    if order := orders.proves or habits.date_order:
        return order
    # Those who write 01.02.2024 put the day first.
    if cell := next((cell for cell in orders.open_cells if "." not in cell[:3]), None):
        raise Refusal(
            f"{_place(sheet, name, cell)} could have its day or its month first. "
            "Add --date-order dmy or --date-order mdy."
        )
    return "dmy"


def _place(sheet: Sheet, name: str, cell: str) -> str:
    where = sheet.where(np.argmax(sheet.columns[name] == cell))
    return f"In {where} of {sheet.source}, column {name!r}, {cell!r}"


def _numbers(sheet: Sheet, name: str, decimal: str) -> np.ndarray:
    cells = sheet.columns[name]
    with contextlib.suppress(ValueError):  # plain numbers, all at once
        simple = cells if decimal == "." else np.strings.replace(cells, ".", "?")
        simple = simple if decimal == "." else np.strings.replace(simple, ",", ".")
        values, filled = np.full(len(cells), np.nan), cells != ""
        values[filled] = (simple if filled.all() else simple[filled]).astype(float)
        return values
    return _each_distinct(sheet, name, lambda cell: _number(cell, decimal), "a number")


def _dates(sheet: Sheet, name: str, order: str) -> np.ndarray:
    """Days since 1970."""
    from dateutil import parser

    def days(cell: str) -> float | None:
        try:
            date = datetime.datetime.fromisoformat(cell)
        except ValueError:
            numeric, other = _NUMERIC_DATE.match(cell), _OTHER_DATE.match(cell)
            if not (numeric or other):
                return None
            whole = f"1-{cell}" if other and other["month_and_year"] else cell  # Excel's Jan-22
            try:
                day_first = order == "dmy" and bool(numeric)
                date = parser.parse(whole, default=_EPOCH, ignoretz=True, dayfirst=day_first)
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
