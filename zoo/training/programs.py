"""A phase's functions, compiled once for the mesh. Batches are gathered on the device."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from zoo.data.splits import Order
from zoo.recipe import Batch, Clock, Metrics, Tree
from zoo.runs import evaluation
from zoo.runs.trained import SAMPLE_SIZE
from zoo.training.plan import Plan

INIT_STREAM, STEP_STREAM = 0, 1  # every key is a function of (seed, stream, number)


def key_for(seed: Any, stream: int, number: Any) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stream), number)


class Feed:
    """The training data on the devices, and which of it each step takes."""

    def __init__(self, plan: Plan) -> None:
        self.split = plan.data.splits["train"]
        self.arrays = jax.device_put(dict(self.split.arrays), plan.placement.replicated)
        self.order = Order(self.split, plan.record.seed, plan.record.batch_size)
        self.sample = self.split.take(Order(self.split, 0, SAMPLE_SIZE).batches(0)[0])


class Programs:
    """Compiles in the background from the moment it is made. Each method waits for its part."""

    def __init__(self, plan: Plan, feed: Feed, index: int, state: Tree, starting: bool) -> None:
        """`state` is the previous phase's if this one is `starting`, and otherwise its own."""
        self._plan, self._feed, self._index = plan, feed, index
        self._phase, self._seed = plan.recipe.phases[index], np.int32(plan.record.seed)
        self._most = plan.cadence.dispatch
        placement, self._batch_size = plan.placement, plan.record.batch_size
        compiler = ThreadPoolExecutor()  # XLA frees the GIL, so it works while Python traces on

        if starting:
            init = placement.jit(self._init).lower(state, self._seed, feed.sample)
            self._compiled_init, state = compiler.submit(init.compile), init.out_info
        state = placement.abstract(state)

        indices, timing = np.zeros((self._most, self._batch_size), np.int32), np.zeros(5, np.int32)
        advance = placement.jit(self._advance, donate_argnums=0)
        lowered = advance.lower(state, feed.arrays, indices, timing)
        self._compiled_advance = compiler.submit(lowered.compile)

        weights = placement.abstract(jax.eval_shape(self._phase.weights, state))
        evaluate = evaluation.over_batches(self._phase.evaluate, placement)
        lowered = evaluate.lower(weights, feed.split.take(indices[0]), np.int32(0))
        self._compiled_evaluate = compiler.submit(lowered.compile)
        compiler.shutdown(wait=False)

    def wait(self) -> None:
        self._compiled_advance.result()

    def init(self, previous: Tree) -> Tree:
        state = self._compiled_init.result()(previous, self._seed, self._feed.sample)
        start = self._plan.start
        return start.graft(self._phase, state) if start and self._index == 0 else state

    def advance(
        self, state: Tree, step: int, count: int, clock: Clock
    ) -> tuple[Tree, Mapping[str, Array]]:
        """Starts `count` steps and does not wait. Row i of each metric is of step `step + i`."""
        indices = np.resize(self._feed.order.batches(step, count), (self._most, self._batch_size))
        timing = np.array([self._seed, step, count, *clock], np.int32)
        return self._compiled_advance.result()(state, self._feed.arrays, indices, timing)

    def evaluate(self, weights: Tree, split: str) -> evaluation.Evaluation:
        function, splits = self._compiled_evaluate.result(), self._plan.data.splits
        return evaluation.evaluate(function, weights, splits[split], self._batch_size)

    def calibrated(self, weights: Tree, validation: evaluation.Evaluation) -> Tree:
        recipe = self._plan.recipe
        if recipe.calibrate is None or self._phase is not recipe.phases[-1]:
            return weights
        calibrated = recipe.calibrate(weights, validation.outputs)
        return jax.device_put(calibrated, self._plan.placement.replicated)

    def _init(self, previous: Tree, seed: Array, sample: Batch) -> Tree:
        return self._phase.init(previous, key_for(seed, INIT_STREAM, self._index), sample)

    def _advance(
        self, state: Tree, arrays: Batch, indices: Int[Array, "most batch"], timing: Array
    ) -> tuple[Tree, Metrics]:
        seed, first, count, first_in_phase, phase_steps = timing

        def step(i: Any, state: Tree) -> tuple[Tree, Metrics]:
            rows = jax.lax.with_sharding_constraint(indices[i], self._plan.placement.by_example)
            batch = self._feed.split.gather(arrays, rows)
            key = key_for(seed, STEP_STREAM, first + i)
            return self._phase.step(state, batch, key, Clock(first_in_phase + i, phase_steps))

        if self._most == 1:
            state, metrics = step(0, state)
            return state, {name: jnp.float32(value)[None] for name, value in metrics.items()}

        def body(i: Array, carry: tuple[Tree, Metrics]) -> tuple[Tree, Metrics]:
            state, metrics = traced_step(i, carry[0])
            return state, {name: carry[1][name].at[i].set(metrics[name]) for name in metrics}

        traced_step = jax.jit(step)  # so that learning the metrics' names traces nothing twice
        rows = {name: jnp.zeros(self._most) for name in traced_step.eval_shape(count, state)[1]}
        # The count is traced: a dispatch that is cut short runs the same program.
        return jax.lax.fori_loop(0, count, body, (state, rows))
