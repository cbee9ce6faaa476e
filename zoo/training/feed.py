"""How batches reach the step: gathered on the device from data that lives there, or streamed."""

import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from zoo.data.splits import Order
from zoo.recipe import Batch, Tree
from zoo.runs.trained import SAMPLE_SIZE
from zoo.training.plan import Plan

READERS, READ_AHEAD = 4, 16  # Grain's threads, and the batches that they keep ready
DISPATCH_BYTES = 2**26  # of streamed batches, on one host


class Feed(ABC):
    """`inputs` runs on the host, and `batch` inside the step."""

    waited = 0.0  # seconds, for data that was not ready

    def __init__(self, plan: Plan) -> None:
        self.split = plan.data.splits["train"]
        self.most = self.limit = plan.cadence.dispatch  # steps in a dispatch: in this phase, in any
        self._placement, self._batch_size = plan.placement, plan.record.batch_size
        self.sample = self.split.take(Order(self.split, 0, SAMPLE_SIZE).batches(0)[0])

    def rows(self, *axes: int) -> Batch:
        """The shapes of a batch with these leading axes, the last of which runs over examples."""
        sharding = self._placement.by_example(len(axes) - 1)
        return {
            name: jax.ShapeDtypeStruct((*axes, *x.shape[1:]), x.dtype, sharding=sharding)
            for name, x in self.sample.items()
        }

    @abstractmethod
    def shapes(self) -> Tree:
        """Of what `inputs` returns."""

    @abstractmethod
    def inputs(self, step: int, count: int) -> Tree:
        """What a dispatch of `count` steps from `step` on needs."""

    @abstractmethod
    def batch(self, inputs: Tree, i: Any, lane: Any) -> Batch:
        """Of the dispatch's step `i`, for the seed in this `lane`."""

    def close(self) -> None:  # noqa: B027
        pass


class Resident(Feed):
    """Every device has all the data, so the host sends only indices."""

    def __init__(self, plan: Plan, seeds: Sequence[int]) -> None:
        super().__init__(plan)
        self._orders = [Order(self.split, seed, self._batch_size) for seed in seeds]

    def shapes(self) -> Tree:
        indices = np.zeros((len(self._orders), self.most, self._batch_size), np.int32)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._placement.replicated),
            (dict(self.split.arrays), indices),
        )

    def inputs(self, step: int, count: int) -> Tree:
        shape = self.most, self._batch_size
        indices = [np.resize(order.batches(step, count), shape) for order in self._orders]
        return self._arrays, np.array(indices, np.int32)

    def batch(self, inputs: Tree, i: Any, lane: Any) -> Batch:
        arrays, indices = inputs
        rows = jax.lax.with_sharding_constraint(indices[lane, i], self._placement.by_example())
        return self.split.gather(arrays, rows)

    @functools.cached_property
    def _arrays(self) -> dict[str, Array]:
        put, everywhere = self._placement.put, self._placement.replicated
        return {name: put(array, everywhere) for name, array in self.split.loaded().items()}


class Streamed(Feed):
    """Grain reads the same examples ahead of the step, and each host reads only its own."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._order, self._steps = (
            Order(self.split, plan.record.seed, self._batch_size),
            plan.record.steps,
        )
        self._own = self._placement.own_rows(self._batch_size)
        size = len(self._own) * sum(x[0].nbytes for x in self.sample.values())
        self.most = self.limit = max(1, min(self.most, DISPATCH_BYTES // size))
        self._batches: Any = None

    def shapes(self) -> Tree:
        return self.rows(self.most, self._batch_size)

    def inputs(self, step: int, count: int) -> Tree:
        """Steps must be asked for in order."""
        if self._batches is None:
            import grain

            steps = grain.MapDataset.range(step, self._steps)
            options = grain.ReadOptions(num_threads=READERS, prefetch_buffer_size=READ_AHEAD)
            self._batches = iter(steps.map(self._read).to_iter_dataset(options))
        began = time.perf_counter()
        batches = [next(self._batches) for _ in range(count)]
        self.waited += time.perf_counter() - began
        batches += batches[-1:] * (self.most - count)
        stacked = {name: np.stack([batch[name] for batch in batches]) for name in self.sample}
        return self._placement.from_own_rows(stacked, axis=1)

    def batch(self, inputs: Tree, i: Any, lane: Any) -> Batch:
        return {name: batches[i] for name, batches in inputs.items()}

    def close(self) -> None:
        if self._batches is not None:
            self._batches.close()

    def _read(self, step: int) -> Batch:
        return self.split.take(self._order.batches(step)[0, self._own])


def feed_for(plans: Sequence[Plan]) -> Feed:
    """Of runs that differ only in their seeds. Several must not be streamed."""
    plan = plans[0]
    return Streamed(plan) if plan.streams else Resident(plan, [p.record.seed for p in plans])
