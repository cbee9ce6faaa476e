"""A table's rows become features: standardised numbers, and one unit for each value of a text."""

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from zoo.console import say
from zoo.data import cells, files
from zoo.data.cells import CellOptions, Habits
from zoo.data.classes import ClassOptions, ClassSpec, Labels, describe, divide, warn_of_repeats
from zoo.data.columns import (
    FRACTION,
    MAX_VALUES,
    Column,
    ColumnOptions,
    encode,
    fit_columns,
    in_order,
    look_up,
)
from zoo.data.sheets import SUFFIXES, Sheet, read_csv
from zoo.data.splits import Data, Rows, digest, for_validation, most_held_out
from zoo.errors import Refusal, some
from zoo.recipe import Batch

NO_LABEL = {"", "n/a", "#n/a", "nan", "null", "?"}


@dataclass(frozen=True)
class TableOptions(ClassOptions, ColumnOptions):
    """A `Config` inherits these flags if its model takes tables."""

    label: str | None = None
    """The column of a table that holds each row's class."""


@dataclass(frozen=True, kw_only=True)
class TableSpec(ClassSpec):
    """Batches hold `row`, float32 [batch, columns], and `label`.

    In `row` a blank number is NaN, and a text is its index in the column's `values`, or else -1.
    """

    columns: tuple[Column, ...]
    label: str | None = None  # the name of its column
    habits: Habits = field(default=Habits(), compare=False)  # of the training file
    kind: str = "tables"
    unit: ClassVar[str] = "rows"
    reads: ClassVar[tuple[str, ...]] = ("row",)

    def features(self, rows: Float[Array, "batch columns"]) -> Float[Array, "batch features"]:
        """Standardised numbers with 0 for a blank, then which were blank, then one-hot texts."""
        rows, sizes = jnp.asarray(rows), [len(column.values) for column in self.columns]
        numeric, blank = self._each("kind") != "text", jnp.isnan(rows)
        mean, std = (self._each(name).astype(np.float32) for name in ("mean", "std"))
        # No weight has learned what a change in a constant column means.
        standard = jnp.where(blank | self._each("is_constant"), 0, (rows - mean) / std)
        column, value = (
            np.repeat(range(len(sizes)), sizes),
            np.concatenate([*map(np.arange, sizes)]),
        )
        parts = standard[:, numeric], blank[:, self._each("has_blanks")], rows[:, column] == value
        return jnp.concatenate(parts, -1, jnp.float32)

    def novelties(self, rows: Float[Array, "batch columns"]) -> Float[Array, "batch"]:
        """How many cells are of a sort that training never had, and so that `features` hides."""
        blank = jnp.isnan(rows) & ~self._each("has_blanks")
        changed = (abs(rows) > 1e-6 * abs(self._each("offset"))) & self._each("is_constant")
        unknown = (rows < 0) & (self._each("kind") == "text") & ~self._each("has_others")
        return (blank | changed | unknown).sum(-1, jnp.float32)

    def _each(self, name: str) -> np.ndarray:
        return np.array([getattr(column, name) for column in self.columns])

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
        return Rows({"row": self.read(sheet, options)[0]})

    def read(self, sheet: Sheet, options: CellOptions) -> tuple[np.ndarray, Habits]:
        kinds = dict(zip(self.names_in(sheet), self._each("kind").tolist(), strict=True))
        parsed, habits = cells.parse(sheet, kinds, options, self.habits)
        given = [values for _, values in parsed.values()]
        rows = encode(self.columns, given)
        for column, values, codes in zip(self.columns, given, rows.T, strict=True):
            if column.kind == "text" and (new := np.flatnonzero(codes < 0)).size:
                say(
                    f"{len(new):,} rows of {sheet.source} have a {column.name!r} that training saw "
                    f"once or never, such as {str(values[new[0]])!r}. It is unknown."
                )
        return rows, habits

    def names_in(self, sheet: Sheet) -> list[str]:
        """What `sheet` calls each of the columns."""
        if not sheet.named and len(sheet.columns) == len(self.columns):
            return list(sheet.columns)
        return [sheet.require(column.name, "which the model needs") for column in self.columns]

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

    def with_validation(self, other: "Table") -> "Table":
        return Table({**self.parts, "val": for_validation(other.parts)})

    def prepare(
        self, options: TableOptions, spec: TableSpec | None = None, like: TableSpec | None = None
    ) -> Data:
        """The splits of a new run, perhaps for weights trained on `like`, or of a stored `spec`."""
        sheets, labels, classes = take_labels(self.parts, options)
        splits = divide(labels, classes, options)
        is_new, encoded = spec is None, {}
        if spec is None:
            sheet, trains = sheets["train"], splits["train"][1]
            label = sheet.find(options.label) if options.label else None
            fields = {"label": label, **describe(labels["train"][trains], classes, options)}
            if like:
                _check_inherited_columns(sheet, like, label, options)
                columns, (encoded["train"], habits) = like.columns, like.read(sheet, options)
            else:
                columns, encoded["train"], habits = fit_columns(sheet, trains, label, options)
            spec = TableSpec(columns=columns, habits=habits, **fields)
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
        sheets, labels, classes = take_labels({"test": most_held_out(self.parts)}, options)
        known = spec.classes if spec.normal is None else (spec.normal,)
        found = look_up(np.array(classes, np.dtypes.StringDType()), known)
        classes = tuple(known[i] if i >= 0 else c for i, c in zip(found, classes, strict=True))
        rows = spec.inputs(sheets["test"], options).arrays
        return Rows({**rows, "label": spec.relabel(labels["test"], classes)})


def read(path: Path, encoding: str, expected: Sequence[str]) -> Sheet:
    return cells.without_totals(read_csv(path, encoding, expected))


def files_in(folder: Path) -> list[str]:
    names = files.visible(path.name for path in folder.iterdir())
    return [name for name in names if name.lower().endswith(SUFFIXES)]


def by_part(path: Path) -> dict[str, Path]:
    """One file, or a folder with one, or with one for each split."""
    if not path.is_dir():
        return {"train": path}
    names = files_in(path)
    parts = [(part, path / name) for name in names if (part := files.part_of(name))]
    paths = dict(parts) if len(names) > 1 else {"train": path / names[0]}
    if not paths or len(paths) < len(parts):
        raise Refusal(
            f"{path} holds several tables: {some(names)}. Name one of them, or call them "
            "train.csv, val.csv and test.csv."
        )
    return paths


def take_labels(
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
    fractions = sum(bool(FRACTION.fullmatch(value)) for value in counts)
    if "train" in parts and (len(counts) > MAX_VALUES or fractions > 20 or 2 * lone > rows > 20):
        raise Refusal(
            f"The column {name!r} has {len(counts):,} different values in {rows:,} rows, so it "
            "holds amounts or identifiers, not classes. Group its values, or name another --label."
        )
    usual = cells.spellings(counts, name, options)
    if all(sheet.separator is None for sheet in sheets.values()):  # 1.0 in an array is the class 1
        usual = {value: re.sub(r"^(-?\d+)\.0$", r"\1", spelled) for value, spelled in usual.items()}
    classes = in_order(set(usual.values()))
    position = {spelled: i for i, spelled in enumerate(classes)}
    index = {value: position[spelled] for value, spelled in usual.items()}
    return sheets, {k: np.array([index[v] for v in text]) for k, text in texts.items()}, classes


def _check_inherited_columns(
    sheet: Sheet, like: TableSpec, label: str | None, options: TableOptions
) -> None:
    kinds = dict(zip(like.names_in(sheet), (column.kind for column in like.columns), strict=True))
    ignored = {label, *map(sheet.find, options.ignore)}
    retyped = [k for k in map(sheet.find, options.text_columns) if k and kinds.get(k) != "text"]
    if clashes := [f"{k!r} as a {kinds[k]}" for k in kinds if k in ignored or k in retyped]:
        raise Refusal(
            f"The weights of --init-from take {some(clashes)}, which --label, --ignore and "
            "--text-columns cannot change. For other columns, train without --init-from."
        )
    if others := [repr(k) for k in sheet.columns if k not in kinds and k not in ignored]:
        say(f"Leaving out {some(others, 10)}, which the weights of --init-from do not take.")
