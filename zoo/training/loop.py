"""The one training loop. It decides when to step, log, evaluate, save and stop."""

import math
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

import jax
import numpy as np

from zoo.console import say
from zoo.errors import Failure, Interrupted
from zoo.recipe import Clock, Tree
from zoo.runs.checkpoints import Position, Saver
from zoo.runs.evaluation import Evaluation, named
from zoo.training.log import Log
from zoo.training.plan import Plan
from zoo.training.programs import Feed, Programs
from zoo.training.progress import Display, Stopwatch
from zoo.training.signals import StopRequest

SAVE_SECONDS = 600  # the most work that a kill can cost, unless --save-every is given
DISPATCH_SECONDS = 0.5  # with two in flight, a signal waits about a second


@dataclass(frozen=True)
class Ending:
    """What the last phase leaves for the result, so that nothing is computed twice."""

    programs: Programs
    position: Position
    weights: Tree
    validation: Evaluation | None


@dataclass
class Loop:
    plan: Plan
    feed: Feed
    saver: Saver
    log: Log
    stopwatch: Stopwatch
    stop: StopRequest

    def run(self, position: Position, state: Tree) -> Ending:
        """Trains from `position`, whose `state` is None at step 0, to the end of the last phase."""
        spans, end = self.plan.record.phases, 0
        for index, span in enumerate(spans):
            start, end = end, end + span.steps
            if position.step >= end and index < len(spans) - 1:
                continue
            self.stopwatch.switch("compile")
            starting = position.step == start
            programs = Programs(self.plan, self.feed, index, state, starting)
            if starting:
                state = programs.init(state)
            phase = self.plan.recipe.phases[index]
            size = sum(leaf.size for leaf in jax.tree.leaves(phase.weights(state)))
            say(f"Phase {span.name}: {size:,} weights, steps {start + 1:,} to {end:,}.")
            programs.wait()
            self.stopwatch.switch("train")
            with Display(span.name, position.step, self.plan.record.steps).showing() as display:
                position, state, validation = self._train(
                    programs, display, index, range(start, end), position, state
                )
        return Ending(programs, position, phase.weights(state), validation)

    def _train(
        self,
        programs: Programs,
        display: Display,
        index: int,
        steps: range,
        position: Position,
        state: Tree,
    ) -> tuple[Position, Tree, Evaluation | None]:
        every, phase = self.plan.cadence, self.plan.recipe.phases[index]
        step, count, validation, saved_at = position.step, 1, None, time.monotonic()
        in_flight: deque[tuple[range, Mapping[str, jax.Array]]] = deque()

        while step < steps.stop:
            next_eval = min(steps.stop, _next_multiple(step, every.evaluate))
            next_save = min(steps.stop, _next_multiple(step, every.save or steps.stop))
            count = min(count, next_eval - step, next_save - step)
            clock = Clock(step - steps.start, len(steps))
            state, metrics = programs.advance(state, step, count, clock)
            in_flight.append((range(step + 1, step + count + 1), metrics))
            step += count

            stopping = self.stop.signal is not None and step < self.plan.record.steps
            overdue = step == next_eval or time.monotonic() - saved_at > SAVE_SECONDS
            saving = stopping or step == next_save or (overdue and not every.save)
            # The device stays one dispatch ahead of the host, except where the state is needed.
            while len(in_flight) > (0 if saving or step == next_eval else 1):
                self._record(display, *in_flight.popleft(), held_back=next_eval)

            merit, evaluated = None, step == next_eval
            if evaluated:
                validation = programs.evaluate(phase.weights(state), "val")
                merit = self._judge(display, step, index, validation)
            if saving or self.saver.is_best(merit):
                position = Position(step, index, merit, self.log.unlogged, self.stopwatch.read())
                weights = phase.weights(state)
                if evaluated and validation:
                    weights = programs.calibrated(weights, validation)
                self._save(position, state, weights)
                saved_at = time.monotonic()
            if stopping:
                self._interrupt(step)
            fitting = int(DISPATCH_SECONDS / display.seconds_per_step(step))
            count = max(1, min(fitting, 2 * count, every.dispatch))
        return position, state, validation

    def _record(
        self, display: Display, steps: range, metrics: Mapping[str, jax.Array], held_back: int
    ) -> None:
        """Waits for a dispatch and logs it. The line of step `held_back` awaits its evaluation."""
        rows = {name: np.asarray(values).tolist() for name, values in metrics.items()}
        for i, step in enumerate(steps):
            values = {name: row[i] for name, row in rows.items()}
            self._check_finite(step, "train", values)
            self.log.add(values)
            if step % self.plan.cadence.log == 0 and step != held_back:
                display.update(step, self.log.write(step, {}))

    def _judge(self, display: Display, step: int, index: int, result: Evaluation) -> float | None:
        """Logs an evaluation. Returns its merit if it competes for the best checkpoint."""
        self._check_finite(step, "val", result.metrics)
        metrics = self.log.write(step, named("val", result.metrics))
        display.update(step, metrics, evaluated=True)
        recipe = self.plan.recipe
        if recipe.select is None or index < len(recipe.phases) - 1:
            return None
        return recipe.select.merit(metrics[recipe.select.metric])

    def _save(self, position: Position, state: Tree, weights: Tree) -> None:
        try:
            self.saver.save(position, state, weights)
        except FloatingPointError as error:
            self._diverge(f"{error} is not finite", position.step)

    def _check_finite(self, step: int, split: str, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if not math.isfinite(value):
                self._diverge(f"{split}/{name} is {value}", step)

    def _diverge(self, what: str, step: int) -> NoReturn:
        sound = self.saver.newest_first()
        kept = f"The checkpoint of step {sound[0]:,} is sound." if sound else "Nothing was saved."
        raise Failure(
            f"Training diverged: {what} at step {step:,}. {kept}\n"
            "Try a lower --learning-rate, or some --warmup-steps."
        )

    def _interrupt(self, step: int) -> NoReturn:
        assert self.stop.signal
        self.saver.wait()
        command = self.plan.record.command
        how = f"To resume:\n  {command}" if command else "To resume, make the same call again."
        raise Interrupted(f"Stopped and saved at step {step:,}. {how}", self.stop.signal)


def _next_multiple(step: int, every: int) -> int:
    return (step // every + 1) * every
