"""What all classifiers share: how they are judged, above all when their classes are uneven."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int

from zoo.recipe import (
    Batch,
    Confusion,
    Evaluate,
    Figures,
    Mean,
    Objective,
    Outputs,
    Phase,
    Recipe,
    Tree,
)

ACCURACY = Objective("val/accuracy", "higher")
ERROR = Objective("val/error", "lower")
BALANCED_ACCURACY = Objective("val/balanced_accuracy", "higher")

# Ratios of the commonest class to the rarest, in training.
UNEVEN = 2  # from here on, plain accuracy would favour weights that neglect the rare classes
SKEWED = 10  # and from here on, training may never learn them at all


@dataclass(frozen=True)
class ClassifierOptions:
    """A `Config` inherits these flags if its model learns classes."""

    sampling: Literal["auto", "balanced", "natural"] = "auto"
    """balanced: train on every class equally often. auto: do so from a ratio of 10 to 1."""
    select: Literal["best", "last"] = "best"
    """Which weights are the result. On few validation examples, the best are only the luckiest."""


@dataclass(frozen=True)
class Judge:
    options: ClassifierOptions
    spec: Any  # with `classes`, and their `counts` in training
    objective: Objective = ERROR  # or ACCURACY: the one that the model's paper reports

    def __call__(
        self,
        losses: Float[Array, "batch"],
        scores: Float[Array, "batch classes"],
        label: Int[Array, "batch"],
    ) -> dict[str, Mean | Array]:
        """The rows of an evaluation. The guess is the class with the highest score."""
        guess = scores.argmax(-1)
        rows: dict[str, Mean | Array] = {"loss": Mean(losses), "label": label, "guess": guess}
        if self.objective == ERROR:
            rows["error"] = Mean(guess != label)
        else:
            rows["accuracy"] = Mean(guess == label)
        if self._ratio >= UNEVEN:
            rows["balanced_accuracy"] = Mean(guess == label, group=label)
        return rows

    @property
    def duties(self) -> dict[str, Any]:
        """The fields of a `Recipe` whose `predict` gives probabilities."""
        sampling = self.options.sampling
        objective = BALANCED_ACCURACY if self._ratio >= UNEVEN else self.objective
        return {
            "select": objective if self.options.select == "best" else None,
            "balanced": sampling == "balanced" or (sampling == "auto" and self._ratio >= SKEWED),
            "score": lambda _, outputs: report(
                outputs["label"], outputs["guess"], self.spec.classes
            ),
            "answer": self._answer,
        }

    def confusion(self, outputs: Outputs) -> Confusion:
        return Confusion(outputs["label"], outputs["guess"], self.spec.classes)

    def _answer(self, _: Tree, probabilities: np.ndarray) -> dict[str, Any]:
        named = dict(zip(self.spec.classes, probabilities.tolist(), strict=True))
        return {"label": self.spec.classes[probabilities.argmax()], "probabilities": named}

    @property
    def _ratio(self) -> float:
        return max(self.spec.counts, default=1) / min(self.spec.counts, default=1)


def classifier_recipe(
    options: ClassifierOptions,
    spec: Any,
    forward: Callable[[Tree, Batch], tuple[Array, Array]],
    train: Callable[[Evaluate], Phase],
    *,
    losses: Callable[[Array, Array], Array] = optax.softmax_cross_entropy_with_integer_labels,
    probabilities: Callable[[Array], Array] = jax.nn.softmax,
    figures: Figures = lambda *_: {},
    **others: Any,
) -> Recipe:
    """Of a net that learns in one phase. `forward` gives its class scores and its last features."""
    spec.require_classes()
    judge = Judge(options, spec)

    def evaluate(weights: Tree, batch: Batch, _: Array) -> dict[str, Mean | Array]:
        scores, label = forward(weights, batch)[0], batch["label"]
        return judge(losses(scores, label), scores, label)

    return Recipe(
        phases=[train(evaluate)],
        predict=lambda weights, batch: probabilities(forward(weights, batch)[0]),
        embed=lambda weights, batch: forward(weights, batch)[1],
        figures=lambda w, rows, key: {**figures(w, rows, key), "confusion": judge.confusion(rows)},
        **judge.duties | others,
    )


def report(
    label: Int[np.ndarray, "examples"], guess: Int[np.ndarray, "examples"], classes: Sequence[str]
) -> dict[str, float]:
    """Balanced accuracy is the mean recall. The baseline always guesses the commonest class."""
    counts, guesses, hits = (
        np.bincount(x, minlength=len(classes)) for x in (label, guess, label[guess == label])
    )
    recall, precision = hits / counts.clip(min=1), hits / guesses.clip(min=1)
    metrics: dict[str, Any] = {
        "accuracy": hits.sum() / len(label),
        "balanced_accuracy": recall[counts > 0].mean(),
        "majority_baseline": counts.max() / len(label),
    }
    for i in np.flatnonzero(counts + guesses).tolist():
        for name, values in {"precision": precision, "recall": recall, "count": counts}.items():
            metrics[f"{name}/{classes[i]}"] = values[i]
    return metrics
