"""Running a function over every example of a split, exactly once, in batches of one shape."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from zoo.data.splits import Indices, Split
from zoo.devices import Placement
from zoo.recipe import Batch, Mean, Outputs, Recipe, Tree

PER_CLASS = ("precision", "recall", "count")  # as in "test/recall/cat"
MOST_CLASSES = 30  # in a table


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    count: int  # of examples, or of tokens where the model counts those
    outputs: Outputs


def in_batches(
    run: Callable[[Batch, int], Tree],
    placement: Placement,
    split: Split,
    indices: Indices,
    size: int,
) -> Tree:
    """Of (batch, its number), one row per index. The last batch is filled with repeats."""
    count, results = len(indices), list[Tree]()
    batches = np.resize(indices, count + -count % size) if count % size else indices
    own = placement.own_rows(size) if placement.mesh.is_multi_process else slice(None)
    for number, rows in enumerate(batches.reshape(-1, size)[:, own]):
        results.append(run(placement.from_own_rows(split.take(rows)), number))
        # Stay just one batch ahead: a long queue fills a device's memory, and on several CPU
        # devices it can deadlock XLA's collectives.
        if number:
            results[-2] = jax.tree.map(np.asarray, results[-2])

    def join(*pieces: Any) -> np.ndarray:
        if pieces[0].ndim == 0:  # one value for all examples, as a `Mean` has for its weight
            return np.repeat(np.array(pieces), size)[:count]
        return np.concatenate([np.asarray(piece) for piece in pieces])[:count]

    return jax.tree.map(join, *results)


class OverBatches:
    """Runs (weights, batch, key) -> rows over a split. Fixed keys make it repeat exactly."""

    def __init__(self, function: Callable[[Tree, Batch, jax.Array], Tree], placement: Placement):
        def on_batch(weights: Tree, batch: Batch, number: jax.Array) -> Tree:
            return function(weights, batch, jax.random.fold_in(jax.random.key(0), number))

        shardings = None, placement.by_example(), placement.replicated
        self.program, self._placement = placement.jit(on_batch, in_shardings=shardings), placement

    def evaluate(
        self, weights: Tree, split: Split, indices: Indices, batch_size: int
    ) -> Evaluation:
        def run(batch: Batch, number: int) -> Tree:
            return self.program(weights, batch, np.int32(number))

        rows = in_batches(run, self._placement, split, indices, batch_size)
        means: dict[str, Any] = {name: row for name, row in rows.items() if isinstance(row, Mean)}
        counts = {name: mean.weight.sum(dtype=np.float64) for name, mean in means.items()}
        return Evaluation(
            {name: _average(means[name]) for name, count in counts.items() if count},
            int(max([len(indices), *counts.values()])),
            {name: row for name, row in rows.items() if name not in means},
        )


def _average(mean: Any) -> float:
    if mean.group is None:
        return float(mean.total.sum(dtype=np.float64) / mean.weight.sum(dtype=np.float64))
    totals, weights = (np.bincount(mean.group, x) for x in (mean.total, mean.weight))
    return float(np.mean(totals[weights > 0] / weights[weights > 0]))


def result_metrics(
    recipe: Recipe,
    weights: Tree,
    evaluations: Mapping[str, Evaluation],
    on_training: Callable[[], Evaluation] | None,
) -> dict[str, float]:
    """The metrics of a result: each split's means, whole-set scores and count.

    `on_training` evaluates the training split, where it is at hand, for a recipe with a probe.
    """
    probe = recipe.probe(on_training().outputs) if recipe.probe and on_training else None
    metrics: dict[str, float] = {}
    for split, evaluation in evaluations.items():
        scores = dict(recipe.score(weights, evaluation.outputs) if recipe.score else {})
        scores |= probe(evaluation.outputs) if probe else {}
        values = evaluation.metrics | {name: np.asarray(x).item() for name, x in scores.items()}
        metrics |= named(split, values | {"count": evaluation.count})
    return metrics


def named(split: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{split}/{name}": value for name, value in metrics.items()}


def by_class(metrics: Mapping[str, float]) -> tuple[dict[str, float], str, list[list[str]]]:
    """The overall metrics, then a title and rows for the last split's classes, header first."""
    overall, classes = {}, {}  # type: ignore[var-annotated]
    for name, value in metrics.items():
        split, measure, label = [*name.split("/", 2), None, None][:3]
        if measure in PER_CLASS and label is not None:
            classes.setdefault(split, {}).setdefault(label, {})[measure] = value
        else:
            overall[name] = value
    if not classes:
        return overall, "", []
    split, table = classes.popitem()
    worst = set(sorted(table, key=lambda label: table[label]["recall"])[:MOST_CLASSES])
    part = f", the {len(worst)} of {len(table):,} with the lowest recall" * (table.keys() > worst)
    rows = [[k, *(format_metric(table[k][m]) for m in PER_CLASS)] for k in table if k in worst]
    return overall, f"By class ({split}{part})", [["class", *PER_CLASS], *rows]


def format_metric(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
