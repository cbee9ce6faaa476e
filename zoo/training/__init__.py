"""`zoo.train`: plan a run, claim its folder, run the loop and write the result."""

import contextlib
import dataclasses
import functools
import json
import time
from typing import Any

import jax

from zoo.console import say
from zoo.errors import Failure
from zoo.recipe import Model, Tree
from zoo.runs.checkpoints import Position, Saver
from zoo.runs.evaluation import result_metrics
from zoo.runs.folder import RunFolder
from zoo.runs.run import Run
from zoo.runs.trained import state_shapes
from zoo.training.log import Log
from zoo.training.loop import Ending, Loop
from zoo.training.plan import Plan, make_plan, next_step
from zoo.training.programs import Feed
from zoo.training.progress import Stopwatch
from zoo.training.resume import reconcile
from zoo.training.signals import StopRequest


def train(model: str | Model, *, preset: str | None = None, **options: Any) -> Run:
    """Trains `model`, or resumes it. `options` are the flags of `train.py`, with underscores.

    `data` may also be arrays or a table, (inputs, labels), or those under "train", "val", "test".
    Raises `Refusal` for bad input, `Failure` if training fails and `Interrupted` on Ctrl-C.
    """
    return train_since(time.perf_counter(), model, preset, options)


def train_since(
    started: float, model: str | Model, preset: str | None, options: dict[str, Any]
) -> Run:
    """`train`, for a caller whose own start-up belongs in the run's seconds."""
    plan = make_plan(model, preset, options)
    folder = RunFolder(plan.out)
    try:
        with folder.claim():
            plan = dataclasses.replace(plan, record=reconcile(folder, plan))
            _introduce(plan)
            restored = _train(plan, folder, Stopwatch(started))
    except OSError as error:
        raise Failure(
            f"Could not write in {folder.name}: {error}.\n"
            "Its checkpoints are intact. Fix the cause and run the same command again."
        ) from error
    if advice := next_step(plan):
        say(advice)
    return Run(folder, plan.record, plan.model, plan.placement, restored)


def _introduce(plan: Plan) -> None:
    record, splits = plan.record, plan.data.splits
    sizes = ", ".join(f"{len(split.in_order()):,} {name}" for name, split in splits.items())
    say(f"Model {record.model}, preset {record.preset}, on {plan.placement}.")
    say(f"Data {record.data or 'from arrays'}: {plan.data.spec}; {sizes} {plan.data.spec.unit}.")
    if len(splits["train"]) < record.batch_size:
        say(f"A batch of {record.batch_size} is larger than the data, so it repeats examples.")
    if plan.recipe.balanced:
        counts = plan.data.spec.counts or [1]
        say(
            f"The classes have {min(counts):,} to {max(counts):,} examples. Training takes each "
            "class equally often; --sampling natural would not."
        )
    if plan.start:
        say(plan.start.summary)
    say(f"Run folder {plan.out}")


def _train(plan: Plan, folder: RunFolder, stopwatch: Stopwatch) -> tuple[Position, Tree] | None:
    """Returns the weights of the result, unless the run had already finished."""
    feed, saver = Feed(plan), Saver(folder, plan.settings.keep)
    position, state = Position(), None
    if saver.notes or saver.damaged:
        position, state = saver.restore(
            "state",
            saver.newest_first(),
            lambda phase: plan.placement.abstract(state_shapes(plan.recipe, phase, feed.sample)),
        )
        if position.step == plan.record.steps and folder.read_result():
            say("This run is finished. --overwrite trains it again.")
            return None
        say(f"Resuming from step {position.step:,}.")
        stopwatch.add(position.seconds)
    folder.result.unlink(missing_ok=True)

    with StopRequest() as stop, saver, contextlib.closing(Log(folder, position)) as log:
        ending = Loop(plan, feed, saver, log, stopwatch, stop).run(position, state)
        stopwatch.switch("finish")
        return _finish(plan, folder, saver, ending, stopwatch)


def _finish(
    plan: Plan, folder: RunFolder, saver: Saver, ending: Ending, stopwatch: Stopwatch
) -> tuple[Position, Tree]:
    """Tests the best weights, draws the report and, last of all, writes the result."""
    from zoo.runs import report

    position, weights, validation = ending.position, ending.weights, ending.validation
    if saver.best_first()[0] != position.step:
        saver.wait()
        shapes, validation = plan.placement.abstract(weights), None
        competing = [
            s for s in saver.best_first() if saver.notes[s].position.phase == position.phase
        ]
        position, weights = saver.restore("weights", competing, lambda _: shapes)
    evaluations = {"val": validation or ending.programs.evaluate(weights, "val")}
    weights = ending.programs.calibrated(weights, evaluations["val"])
    if "test" in plan.data.splits:
        evaluations["test"] = ending.programs.evaluate(weights, "test")
    on_training = functools.partial(ending.programs.evaluate, weights, "train")
    metrics = result_metrics(plan.recipe, weights, evaluations, on_training)
    result: dict[str, Any] = {"model": plan.record.model, "step": position.step, "metrics": metrics}

    outputs, draw = [*evaluations.values()][-1].outputs, plan.recipe.figures
    figures = draw(weights, outputs, jax.random.key(0)) if draw else {}
    report.write(folder, plan.record, plan.model.card, result, figures)
    saver.wait()

    spent = stopwatch.read()
    seconds = {name: spent[name] for name in ("startup", "compile", "train")}
    seconds["total"] = sum(spent.values())
    result["seconds"] = {name: round(value, 3) for name, value in seconds.items()}
    folder.write(folder.result, json.dumps(result, indent=2).encode() + b"\n")
    return position, weights
