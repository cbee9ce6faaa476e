"""A table's rows become features: standardised numbers, and one unit for each value of a text."""

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from zoo.console import say
from zoo.data import cells
from zoo.data.cells import CellOptions, Kind
from zoo.data.classes import ClassOptions, ClassSpec, Labels, describe, divide, warn_of_repeats
from zoo.data.sheets import Sheet
from zoo.data.splits import Data, Rows, digest, most_held_out
from zoo.errors import Refusal, some
from zoo.recipe import Batch

MAX_VALUES = 100_000  # distinct ones in a text column, or classes in the label's
NO_LABEL = {"", "n/a", "#n/a", "nan", "null", "?"}
_IDENTIFIER = re.compile(r"(?i:id|index|row|no\.?|nr\.?|#|unnamed: 0|.*[ _]id)|.*[a-z](Id|ID)")


@dataclass(frozen=True)
class TableOptions(ClassOptions, CellOptions):
    """A `Config` inherits these flags if its model takes tables."""

    label: str | None = None
    """The column of a table that holds each row's class."""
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
    values: tuple[str, ...] = ()  # of a text

    def encode(self, parsed: np.ndarray) -> np.ndarray:
        if self.kind != "text":
            return parsed - np.float64(self.offset)
        return _look_up(parsed, self.values)


@dataclass(frozen=True, kw_only=True)
class TableSpec(ClassSpec):
    """Batches hold `row`, float32 [batch, columns], and `label`.

    In `row` a blank number is NaN, and a text is its index in the column's `values`, or else -1.
    """

    columns: tuple[Column, ...]
    label: str | None = None  # the name of its column
    kind: str = "tables"
    unit: ClassVar[str] = "rows"
    reads: ClassVar[tuple[str, ...]] = ("row",)

    def features(self, rows: Float[Array, "batch columns"]) -> Float[Array, "batch features"]:
        """Standardised numbers with 0 for a blank, then which were blank, then one-hot texts."""
        numeric = {i: column for i, column in enumerate(self.columns) if column.kind != "text"}
        mean, std, gaps = (
            np.array([getattr(column, name) for column in numeric.values()], np.float32)
            for name in ("mean", "std", "has_blanks")
        )
        x = jnp.asarray(rows)[:, np.array(list(numeric), int)]
        parts = [jnp.where(jnp.isnan(x), 0, (x - mean) / std), jnp.isnan(x[:, gaps > 0])]
        for i, column in enumerate(self.columns):
            if column.kind == "text":
                parts.append(jax.nn.one_hot(rows[:, i].astype(int), len(column.values)))
        return jnp.concatenate(parts, -1, jnp.float32)

    @property
    def width(self) -> int:
        """The number of `features`."""
        return sum(len(column.values) or 1 + column.has_blanks for column in self.columns)

    def how_to_label(self) -> str:
        names = some([repr(column.name) for column in self.columns], 20)
        if self.label:
            return f"The labels are taken from the column {self.label!r}."
        return f"Name the column of the classes with --label. The columns are {names}."

    def example(self, options: TableOptions) -> Batch:
        return {"row": np.zeros((1, len(self.columns)), np.float32), "label": np.zeros(1, np.int32)}

    def inputs(self, sheet: Sheet, options: CellOptions) -> Rows:
        """New rows, read as those of training were. Columns go by name, and others are ignored."""
        if not sheet.named and len(sheet.columns) == len(self.columns):
            names = list(sheet.columns)
        else:
            names = [sheet.require(c.name, "which the model needs") for c in self.columns]
        kinds = {name: column.kind for name, column in zip(names, self.columns, strict=True)}
        parsed = cells.parse(sheet, kinds, options)
        rows = self.encode([values for _, values in parsed.values()])
        for name, column, codes in zip(names, self.columns, rows.T, strict=True):
            if column.kind == "text" and (new := np.flatnonzero(codes < 0)).size:
                say(
                    f"{len(new):,} rows of {sheet.source} have a {column.name!r} that training saw "
                    f"once or never, such as {str(parsed[name][1][new[0]])!r}. It is unknown."
                )
        return Rows({"row": rows})

    def encode(self, parsed: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(self.columns, parsed, strict=True)
        return np.array([column.encode(x).astype(np.float32) for column, x in pairs]).T.copy()

    def __str__(self) -> str:
        kinds = Counter(column.kind for column in self.columns)
        listed = " and ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        return f"a table of {listed} columns{self.about_classes()}"


@dataclass(frozen=True)
class Table:
    parts: Mapping[str, Sheet]  # "train", and "val" and "test" where the source has them
    kind: ClassVar[str] = "tables"

    @functools.cached_property
    def digest(self) -> str:
        def content(column: np.ndarray) -> str | np.ndarray:
            return "\0".join(column.tolist()) if column.dtype.kind in "TU" else column

        return digest(
            piece
            for part, sheet in sorted(self.parts.items())
            for name, column in (*sheet.columns.items(), ("", sheet.labels))
            if column is not None
            for piece in (part, name, content(column))
        )

    def prepare(
        self, options: TableOptions, spec: TableSpec | None = None, like: TableSpec | None = None
    ) -> Data:
        """The splits of a new run, perhaps for weights trained on `like`, or of a stored `spec`."""
        sheets, labels, classes = _take_labels(self.parts, options)
        splits = divide(labels, classes, options)
        is_new, encoded = spec is None, {}
        if spec is None:
            sheet, trains = sheets["train"], splits["train"][1]
            label = sheet.find(options.label) if options.label else None
            fields = {"label": label, **describe(labels["train"][trains], classes, options)}
            if like:
                if label in [sheet.find(column.name) for column in like.columns] and label:
                    raise Refusal(f"The weights of --init-from take {label!r} as an input.")
                spec = TableSpec(columns=like.columns, **fields)
            else:
                columns, parsed = _fit_columns(sheet, trains, label, options)
                spec = TableSpec(columns=columns, **fields)
                encoded["train"] = spec.encode(parsed)
        for part in sheets.keys() - encoded.keys():
            encoded[part] = spec.inputs(sheets[part], options).arrays["row"]
        rows = {
            name: Rows({"row": encoded[part][i], "label": spec.relabel(labels[part][i], classes)})
            for name, (part, i) in splits.items()
        }
        if is_new:
            lines = {name: sheets[part].lines[i] for name, (part, i) in splits.items()}
            train, val = (rows[name].arrays["row"] for name in ("train", "val"))
            unit = "line" if sheets["train"].separator else "row"
            warn_of_repeats(train, val, "rows", lambda name, i: f"{unit} {lines[name][i]}")
        return Data(spec, rows)

    def as_test(self, options: TableOptions, spec: TableSpec) -> Rows:
        """Data that a run has not seen: its most held-out part, whole."""
        options = replace(options, label=options.label if spec.classes else None)
        sheets, labels, classes = _take_labels({"test": most_held_out(self.parts)}, options)
        known = spec.classes if spec.normal is None else (spec.normal,)
        found = _look_up(np.array(classes, np.dtypes.StringDType()), known)
        classes = tuple(known[i] if i >= 0 else c for i, c in zip(found, classes, strict=True))
        rows = spec.inputs(sheets["test"], options).arrays
        return Rows({**rows, "label": spec.relabel(labels["test"], classes)})


def _take_labels(
    parts: Mapping[str, Sheet], options: TableOptions
) -> tuple[dict[str, Sheet], dict[str, Labels], tuple[str, ...]]:
    """The rows that have a label, those labels as indices, and the classes."""
    if options.label is None and all(sheet.labels is None for sheet in parts.values()):
        return dict(parts), {k: np.zeros(len(sheet), np.int32) for k, sheet in parts.items()}, ()
    name, sheets, texts = options.label or "label", {}, {}
    for part, sheet in parts.items():
        if sheet.labels is None and part == "test" and len(parts) > 1 and not sheet.find(name):
            say(f"Not using {sheet.source}, which has no labels. `zoo predict` takes it.")
            continue
        given = sheet.labels
        if given is None:
            given = sheet.columns[sheet.require(name, "which should hold the labels")]
        text = cells.as_text(given)
        distinct = set(text.tolist())
        blanks = {value for value in distinct if value.lower() in NO_LABEL}
        if all(re.fullmatch(r"-?[\d.,]+", value) for value in distinct - blanks - {"NA", "-"}):
            blanks |= {"NA", "-"}  # among words they may be North America, or the opposite of +
        blank = np.isin(text, list(blanks))
        if blank.all():
            raise Refusal(f"The column {name!r} of {sheet.source} holds no labels.")
        if blank.any():
            where = some([sheet.where(row) for row in np.flatnonzero(blank)])
            say(f"Leaving out {blank.sum():,} rows of {sheet.source} that have no label: {where}.")
            sheet, text = sheet[~blank], text[~blank]
        sheets[part], texts[part] = sheet, text.tolist()

    counts = Counter(value for text in texts.values() for value in text)
    rows, lone = counts.total(), sum(count == 1 for count in counts.values())
    fractions = sum(bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", value)) for value in counts)
    if "train" in parts and (len(counts) > MAX_VALUES or fractions > 20 or 2 * lone > rows > 20):
        raise Refusal(
            f"The column {name!r} has {len(counts):,} different values in {rows:,} rows, so it "
            "holds amounts or identifiers, not classes. Group its values, or name another --label."
        )
    usual = cells.spellings(counts, name, options)
    if all(sheet.separator is None for sheet in sheets.values()):  # 1.0 in an array is the class 1
        usual = {value: re.sub(r"^(-?\d+)\.0$", r"\1", spelled) for value, spelled in usual.items()}
    classes = _in_order(set(usual.values()))
    position = {spelled: i for i, spelled in enumerate(classes)}
    index = {value: position[spelled] for value, spelled in usual.items()}
    return sheets, {k: np.array([index[v] for v in text]) for k, text in texts.items()}, classes


def _fit_columns(
    sheet: Sheet, trains: Any, label: str | None, options: TableOptions
) -> tuple[tuple[Column, ...], list[np.ndarray]]:
    """The useful columns, described by the rows that `trains` picks, and all their values."""
    ignored = {label} | {sheet.require(name, "which --ignore names") for name in options.ignore}
    texts = {sheet.require(name, "which --text-columns names") for name in options.text_columns}
    useless = {
        name: "only numbers the rows"
        for name, column in sheet.columns.items()
        if name not in ignored | texts
        and _IDENTIFIER.fullmatch(name)
        and len(set(column.tolist())) == len(sheet)
    }
    kinds: dict[str, Kind | None] = {
        name: "text" if name in texts else None
        for name in sheet.columns
        if name not in ignored and name not in useless
    }
    columns, parsed, blanks = [], [], []
    for name, (kind, values) in cells.parse(sheet, kinds, options).items():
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
    return tuple(columns), parsed


def _number_column(name: str, kind: Kind, values: np.ndarray) -> Column | None:
    known = values[~np.isnan(values)].astype(np.float64)
    if not known.size:
        return None
    mean, std = known.mean(), known.std() if known.min() < known.max() else 1
    offset = float(f"{mean:.12g}") if abs(mean) > 1000 * std else 0.0
    # Rounded, so that a change in NumPy's summation order cannot change a run's identity.
    scale = float(f"{max(std, 1e-30):.5g}")
    centre = float(f"{round((mean - offset) / scale, 4) * scale:.9g}")
    return Column(name, kind, offset, centre, scale, has_blanks=len(known) < len(values))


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
    return Column(name, "text", values=_in_order({v for v, count in merged.items() if count > 1}))


def _in_order(values: set[str]) -> tuple[str, ...]:
    if all(re.fullmatch(r"-?\d+(\.\d+)?", value) for value in values):
        return tuple(sorted(values, key=lambda value: (float(value), value)))
    return tuple(sorted(values, key=lambda value: (cells.key(value), value)))


def _look_up(texts: np.ndarray, values: Sequence[str]) -> np.ndarray:
    """Each text's index in `values`, as it is spelled or else in another way. Or else -1."""
    exact = {value: i for i, value in enumerate(values)}
    loose, listed = {cells.key(value): i for value, i in exact.items()}, texts.tolist()
    index = {text: exact.get(text, loose.get(cells.key(text), -1)) for text in set(listed)}
    return np.fromiter(map(index.__getitem__, listed), int, len(listed))
