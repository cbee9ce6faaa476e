"""What labelled images and rows share: their classes, and which of them are held out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from jaxtyping import Int
from msgspec import Meta

from zoo.console import say
from zoo.data.sheets import is_missing
from zoo.errors import Refusal, some
from zoo.layers.anomalies import VERDICTS

Labels = Int[np.ndarray, "examples"]  # indices into some classes; all zero where there are none


@dataclass(frozen=True)
class ClassOptions:
    val_fraction: Annotated[float, Meta(gt=0, lt=1)] = 0.1
    """The part of each class that is held out for validation, unless the data has its own."""


@dataclass(frozen=True)
class AnomalyOptions:
    """A `Config` inherits these flags if its model can learn one class and flag the rest."""

    normal: str | None = None
    """Train on this class alone, and call what is unlike it an anomaly."""
    false_alarms: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    """With --normal: the share of normal validation examples that the threshold may flag."""


@dataclass(frozen=True, kw_only=True)
class ClassSpec:
    """A batch's `label` indexes `classes`, which are empty if the data has no labels."""

    classes: tuple[str, ...]
    # They follow from the data's digest, so they are no part of a run's identity.
    counts: tuple[int, ...] = field(default=(), compare=False)  # of each class, in training
    normal: str | None = None  # the data's own name for the first of `VERDICTS`

    def require_classes(self, alternative: str = "") -> None:
        if len(self.classes) < 2:
            has = f"only {self.classes[0]!r}" if self.classes else "no labels"
            problem = f"A classifier needs two classes or more. This data has {has}."
            raise Refusal(f"{problem} {self.how_to_label()}{alternative}")

    def how_to_label(self) -> str:
        raise NotImplementedError

    def about_classes(self) -> str:
        if self.normal is not None:
            return f", of which {self.normal} is normal"
        return f", classes {some(self.classes)}" if self.classes else ", without labels"

    def relabel(self, labels: Labels, classes: Sequence[str]) -> Labels:
        """Labels go by name, so a part may lack a class, but may not add one."""
        if not self.classes:
            return np.zeros(len(labels), np.int32)
        if not classes:
            raise Refusal(
                "This data has no labels to score against. `zoo predict` takes such data. "
                + self.how_to_label()
            )
        if self.normal is not None:
            if self.normal not in classes:
                say(f"None of these is of the normal class, {self.normal!r}: all are anomalies.")
            return np.array([name != self.normal for name in classes], np.int32)[labels]
        index = {name: i for i, name in enumerate(self.classes)}
        ours = np.array([index.get(name, -1) for name in classes], np.int32)[labels]
        if strangers := [repr(classes[i]) for i in np.unique(labels[ours < 0])]:
            raise Refusal(
                f"The held-out examples have classes that training lacks: {some(strangers)}. "
                f"Remove or rename them. Training has {some(self.classes, 10)}."
            )
        return ours


def number_labels(
    given: Mapping[str, Any], counts: Mapping[str, int]
) -> tuple[dict[str, Labels], tuple[str, ...]]:
    """Each part's names or whole numbers as indices, and the classes. None is no labels."""
    if all(labels is None for labels in given.values()):
        return {part: np.zeros(counts[part], np.int32) for part in given}, ()
    arrays = {part: check_labels(labels, counts[part], part) for part, labels in given.items()}
    values = np.unique(np.concatenate(list(arrays.values())))
    return {k: values.searchsorted(y) for k, y in arrays.items()}, tuple(map(str, values))


def check_labels(given: Any, count: int, part: str) -> np.ndarray:
    labels = np.asarray(given)
    if labels.shape not in ((count,), (count, 1)):
        raise Refusal(
            f"The {part} data has {count:,} examples but labels of shape {labels.shape}. "
            "Give one label per example."
        )
    labels = labels.ravel()
    if labels.dtype.kind not in "iub":  # as objects, since NumPy would spell a NaN among names
        cells = np.asarray(given, object).ravel()
        if blank := [row for row, label in enumerate(cells) if is_missing(label)]:
            raise Refusal(
                f"{len(blank):,} {part} examples have no label: those at {some(blank)}. "
                "Label them, or leave them out."
            )
    if labels.dtype.kind == "f":
        if (odd := labels[~np.isfinite(labels) | (labels != labels.round())]).size:
            raise Refusal(f"The {part} labels must be names or whole numbers, unlike {odd[0]}.")
        return labels.astype(np.int64)
    return labels if labels.dtype.kind in "iubU" else np.array(labels.tolist(), str)


def divide(
    labels: Mapping[str, Labels], classes: Sequence[str], options: ClassOptions
) -> dict[str, tuple[str, np.ndarray | slice]]:
    """For each split, the part of the source that it comes from, and which examples of it."""
    if "train" not in labels:
        raise Refusal(f"This data has only a {' and a '.join(labels)} part, no train.")
    train, normal = labels["train"], _normal(options)
    trains = np.ones(len(train), bool)
    if normal is not None:
        present = [classes[i] for i in np.unique(train)] if classes else []
        if normal not in present:
            has = f"has the classes {some(present, 10)}" if present else "has no labels"
            raise Refusal(f"--normal cannot be {normal!r}: the training data {has}.")
        trains = train == classes.index(normal)
    splits: dict[str, tuple[str, np.ndarray | slice]] = {k: (k, slice(None)) for k in labels}
    if "val" not in labels:
        held_out = stratified(train, options.val_fraction)
        if trains.mean() >= 0.5:  # anomalies are rare, and training has no use for them
            held_out |= ~trains
        splits["val"], trains = ("train", held_out), trains & ~held_out
    if not trains.all():
        splits["train"] = "train", trains
    part, rows = splits["val"]
    if normal is not None and classes.index(normal) not in labels[part][rows]:
        raise Refusal(f"No validation example is of the class {normal!r}. A threshold needs some.")
    return {name: splits[name] for name in ("train", "val", "test") if name in splits}


def describe(train: Labels, classes: Sequence[str], options: ClassOptions) -> dict[str, Any]:
    """The fields of a `ClassSpec`."""
    if (normal := _normal(options)) is not None:
        return {"classes": VERDICTS, "counts": (len(train), 0), "normal": normal}
    if not classes:
        return {"classes": ()}
    present, counts = np.unique(train, return_counts=True)
    return {"classes": tuple(classes[i] for i in present), "counts": tuple(counts.tolist())}


def warn_of_repeats(
    train: np.ndarray, val: np.ndarray, unit: str, name: Callable[[str, int], object]
) -> None:
    """`name` says what the user calls an example, given its split and its row."""
    held_out = {example.tobytes(): row for row, example in enumerate(val)}
    twins = {held_out.get(example.tobytes()): row for row, example in enumerate(train)}
    if pairs := [
        f"{name('val', v)} = {name('train', t)}" for v, t in twins.items() if v is not None
    ]:
        say(
            f"Warning: {len(pairs):,} validation {unit} are also training {unit}, which "
            f"flatters the validation score: {some(pairs)}."
        )


def chosen(labels: Labels, count: int) -> np.ndarray:
    """`count` examples at random, as evenly from the classes as their sizes allow."""
    order = np.random.RandomState(0).permutation(len(labels))
    by_class = order[np.argsort(labels[order], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[np.argsort(turn, kind="stable")[:count]])


def _normal(options: ClassOptions) -> str | None:
    return options.normal if isinstance(options, AnomalyOptions) else None


def stratified(labels: Labels, fraction: float) -> np.ndarray:
    """Marks `fraction` of each class, leaving at least one on each side. It ignores the seed."""
    order = np.random.RandomState(0).permutation(len(labels))
    by_class = order[np.argsort(labels[order], kind="stable")]
    held_out = np.zeros(len(labels), bool)
    for rows in np.split(by_class, np.bincount(labels).cumsum()[:-1]):
        held_out[rows[: min(max(1, round(fraction * len(rows))), len(rows) - 1)]] = True
    if not held_out.any():
        raise Refusal(
            "Every class has just one example, so none can be held out for validation. "
            "Give each class at least two."
        )
    return held_out
