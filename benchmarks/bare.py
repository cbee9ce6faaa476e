"""A case's training step with no loop around it: no log, evaluation or checkpoint."""

import time
from typing import Any

import jax

from benchmarks.twins import Case
from zoo.recipe import Clock
from zoo.training.feed import feed_for
from zoo.training.plan import make_plan
from zoo.training.programs import Programs


class Bare:
    def __init__(self, case: Case, device: str, phase: int = 0) -> None:
        self.plan = make_plan(case.model, case.preset, {**case.flags, "device": device})
        self._feed = feed_for([self.plan])
        self._state, self._done = None, 0
        for index in range(phase + 1):  # each phase starts from the state of the one before
            self.programs = Programs([self.plan], self._feed, index, self._state, starting=True)
            self._state = self.programs.init(self._state)
        self.seconds_per_step(2)

    def seconds_per_step(self, steps: int) -> float:
        began, end = time.perf_counter(), self._done + steps
        metrics: Any = None
        while (count := min(self._feed.most, end - self._done)) > 0:
            clock, earlier = Clock(self._done, self.plan.record.steps), metrics
            self._state, metrics = self.programs.advance(self._state, self._done, count, clock)
            self._done += count
            jax.block_until_ready(earlier)
        jax.block_until_ready(metrics)
        return (time.perf_counter() - began) / steps
