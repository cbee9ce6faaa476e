"""Whether a model's codes help: a linear probe on them, beside shallow learners on the input."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from zoo import options
from zoo.console import say
from zoo.data.classes import chosen
from zoo.data.splits import Rows, Split
from zoo.errors import Refusal

MOST_LABELS = 10_000  # an SVM's time grows with their square
MOST_VALUES = 2**27  # in the labelled examples together
CHUNK_VALUES = 2**23  # of held-out examples at a time
FOLDS = 3
HELD_OUT = 0.2  # of other data that has no validation part


def divided(content: Any, settings: Any, spec: Any) -> Mapping[str, Split]:
    """Other data, read as that of `spec` was, but with all of its own classes."""
    if spec.kind not in ("images", "tables"):
        raise Refusal(f"On other data, --probe takes images or tables, not {spec.kind}.")
    anew = {"val_fraction": HELD_OUT, "normal": None}
    anew = {name: x for name, x in anew.items() if hasattr(settings, name)}
    return content.prepare(options.override(settings, anew), like=spec).splits


def _learners() -> dict[str, tuple[Any, dict[str, list[Any]]]]:
    """Each with the settings that cross-validation on the labelled examples chooses among."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.svm import SVC

    linear = LogisticRegression(max_iter=200), {"C": [0.001, 0.01, 0.1, 1, 10]}
    return {
        "codes": linear,
        "logistic_regression": linear,
        "nearest_neighbours": (KNeighborsClassifier(1), {"n_neighbors": [1, 3, 5, 15]}),
        "svm": (SVC(), {"C": [1, 10]}),
        "random_forest": (RandomForestClassifier(random_state=0, n_jobs=-1), {}),
    }


def _fitted(learner: Any, grid: dict[str, list[Any]], x: np.ndarray, y: np.ndarray) -> Callable:
    from sklearn.base import clone
    from sklearn.model_selection import GridSearchCV

    mean, scale = x.mean(0), x.std(0).mean() + 1e-12  # one scale, or rare pixels would be inflated
    can_fold = np.unique(y, return_counts=True)[1].max() >= FOLDS
    model = GridSearchCV(learner, grid, cv=FOLDS) if grid and can_fold else clone(learner)
    # Of a setting that so few examples cannot try, and of the last digits of convergence.
    with warnings.catch_warnings(action="ignore"):
        model.fit((x - mean) / scale, y)
    return lambda others: model.predict((others - mean) / scale)


def measure(
    spec: Any, splits: Mapping[str, Split], embed: Callable[[Rows], np.ndarray], count: int
) -> dict[str, float]:
    """Each learner's accuracy on each held-out split, from the same `count` training labels."""
    train = splits["train"]
    if "label" not in train.arrays or len(present := np.unique(train.arrays["label"])) < 2:
        raise Refusal(
            "--probe needs training data with labels of two classes. Name it with --data."
        )
    if not len(present) <= count <= len(train):
        raise Refusal(
            f"--probe {count} must lie between the {len(present):,} classes and the "
            f"{len(train):,} training examples."
        )

    def raw(batch: Mapping[str, np.ndarray]) -> np.ndarray:
        if spec.kind == "tables":
            return np.asarray(spec.features(batch["row"]))
        parts = (batch[name].reshape(len(batch[name]), -1) for name in spec.reads)
        return np.concatenate([*parts], -1, dtype=np.float32)

    def views(split: Split, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        batch = split.take(indices)
        codes = embed(Rows({name: batch[name] for name in spec.reads}))
        return codes.reshape(len(codes), -1), raw(batch), batch["label"]

    size = max(x.shape[1] for x in views(train, np.arange(1))[:2])
    if count * size > MOST_VALUES:
        raise Refusal(f"With {size:,} values an example, --probe is at most {MOST_VALUES // size}.")
    say(f"Fitting five learners to {count:,} labels.")
    codes, inputs, labels = views(train, chosen(train.arrays["label"], count))
    guessers = {
        name: _fitted(*learner, codes if name == "codes" else inputs, labels)
        for name, learner in _learners().items()
    }
    metrics: dict[str, float] = {}
    for part, split in splits.items():
        if part == "train":
            continue
        hits, pieces = dict.fromkeys(guessers, 0), -(-len(split) * size // CHUNK_VALUES)
        for indices in np.array_split(split.in_order(), min(pieces, len(split))):
            codes, inputs, labels = views(split, indices)
            for name, guess in guessers.items():
                hits[name] += int(np.sum(guess(codes if name == "codes" else inputs) == labels))
        metrics |= {f"{part}/few_labels/{name}": n / len(split) for name, n in hits.items()}
        metrics[f"{part}/count"] = len(split)
    return metrics
