"""One run's part in the loop: what it logs, which of its steps is best, and what it saves."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from zoo.errors import Diverged
from zoo.recipe import Tree
from zoo.runs.checkpoints import Position, Saver
from zoo.runs.evaluation import Evaluation, named
from zoo.runs.folder import Row, RunFolder
from zoo.training.log import Log
from zoo.training.plan import Plan
from zoo.training.programs import Programs
from zoo.training.progress import Stopwatch


@dataclass
class Member:
    plan: Plan
    folder: RunFolder
    saver: Saver
    stopwatch: Stopwatch
    position: Position = field(default_factory=Position)  # of the latest save
    state: Tree = None  # between phases; the loop has it during one
    validation: Evaluation | None = None  # the latest
    failure: Diverged | None = None
    log: Log = field(init=False)

    def count(self, step: int, metrics: Mapping[str, float]) -> None:
        self._check_finite(step, "train", metrics)
        self.log.add(metrics)

    def judge(
        self, programs: Programs, step: int, phase: int, state: Tree, speeds: Mapping[str, float]
    ) -> tuple[Row, float | None]:
        """Evaluates and logs. Returns the line, and its merit if it competes to be the best."""
        recipe = self.plan.recipe
        weights = recipe.phases[phase].weights(state)
        self.validation = programs.evaluate(weights, "val", periodic=True)
        self._check_finite(step, "val", self.validation.metrics)
        line = self.log.write(step, {**named("val", self.validation.metrics), **speeds})
        if recipe.select is None or phase < len(recipe.phases) - 1:
            return line, None
        return line, recipe.select.merit(line[recipe.select.metric])

    def save(self, programs: Programs, position: Position, state: Tree, evaluated: bool) -> None:
        weights = self.plan.recipe.phases[position.phase].weights(state)
        if evaluated and self.validation:
            weights = programs.calibrated(weights, self.validation)
        seconds = self.stopwatch.read()
        position = dataclasses.replace(position, unlogged=self.log.unlogged, seconds=seconds)
        self.log.sync()  # first: a checkpoint must never be ahead of the log
        try:
            self.saver.save(position, state, weights)
        except FloatingPointError as error:
            self._diverge(f"{error} is not finite", position.step)
        self.position = position

    def _check_finite(self, step: int, split: str, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if not math.isfinite(value):
                self._diverge(f"{split}/{name} is {value}", step)

    def _diverge(self, what: str, step: int) -> NoReturn:
        self.saver.wait()
        sound = self.saver.newest_first()
        kept = f"The checkpoint of step {sound[0]:,} is sound." if sound else "Nothing was saved."
        raise Diverged(
            f"Training diverged: {what} at step {step:,}. {kept}\n"
            "Try a lower --learning-rate, or some --warmup-steps."
        )
