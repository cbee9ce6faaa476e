"""`zoo.train`: plan a run or a sweep of them, and carry it out."""

import time
from typing import Any

from zoo import cluster, models, options
from zoo.console import say
from zoo.runs.run import Run
from zoo.training import sweep
from zoo.training.advice import next_step
from zoo.training.job import carry_out
from zoo.training.plan import make_plan


def train(model: models.Named, *, preset: str | None = None, **options: Any) -> Any:
    """Trains `model`, or resumes it. `options` are the flags of `train.py`, with underscores.

    `data` may also be arrays or a table, (inputs, labels), or those under "train", "val", "test".
    Returns a `Run`, or with `seeds` or `sweep` a list of those that did not diverge.
    Raises `Refusal` for bad input, `Failure` if training fails and `Interrupted` on Ctrl-C.
    """
    return train_since(time.perf_counter(), model, preset, options)


def train_since(
    started: float, model: models.Named, preset: str | None, given: dict[str, Any]
) -> Run | list[Run]:
    """`train`, for a caller whose own start-up belongs in the run's seconds."""
    join(given)
    if given.get("seeds") is not None or given.get("sweep"):
        return sweep.train(model, preset, given, started)
    plan = cluster.together(lambda: make_plan(model, preset, given))
    [outcome] = carry_out([plan], started)
    if isinstance(outcome, Exception):
        raise outcome
    if advice := next_step(plan):
        say(advice)
    return outcome


def join(given: dict[str, Any]) -> None:
    names = options.names(cluster.ClusterOptions)
    cluster.join(options.parse(cluster.ClusterOptions, {k: given[k] for k in names if k in given}))
