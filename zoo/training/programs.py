"""A phase's functions, compiled once for the mesh.

Runs that differ only in their seeds may share them, each in a lane of `vmap`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zoo.console import say
from zoo.recipe import Batch, Clock, Metrics, Tree
from zoo.runs import evaluation
from zoo.training.feed import Feed
from zoo.training.operations import count_flops, crawls_in_a_loop
from zoo.training.plan import Plan

INIT_STREAM, STEP_STREAM = 0, 1  # every key is a function of (seed, stream, number)


def key_for(seed: Any, stream: int, number: Any) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stream), number)


class Programs:
    """Compiles in the background from the moment it is made. Each method waits for its part.

    `together` is the states of all the runs as one tree, or the state of the only one.
    """

    def __init__(
        self,
        plans: Sequence[Plan],
        feed: Feed,
        index: int,
        state: Tree,
        starting: bool,
        step_only: bool = False,
    ) -> None:
        """`state` is one run's: the previous phase's if this one is `starting`, or else its own."""
        plan = plans[0]
        self._plan, self._feed, self._index = plan, feed, index
        self._phase, self._seeds = plan.recipe.phases[index], [p.record.seed for p in plans]
        placement, lanes = plan.placement, len(plans)
        compiler = ThreadPoolExecutor()  # XLA frees the GIL, so it works while Python traces on

        if starting:
            arguments = state, np.int32(0), feed.sample
            init = jax.jit(self._init)  # so that learning its shapes traces nothing twice
            state = init.eval_shape(*arguments)
        if starting and not step_only:
            sharded = placement.jit(init, out_shardings=jax.tree.map(placement.sharding, state))
            self._compiled_init = compiler.submit(sharded.lower(*arguments).compile)
        self.shapes = together = placement.abstract(state)
        if uncut := placement.uncut(self.shapes):
            say(
                f"{uncut:.0%} of the state is matrices that stay whole on every device: "
                f"--fsdp {plan.settings.fsdp} divides none of their axes."
            )
        if lanes > 1:
            together = placement.abstract(jax.eval_shape(_stack, [self.shapes] * lanes))

        shardings = jax.tree.map(lambda leaf: leaf.sharding, together), placement.replicated
        advance = placement.jit(self._advance, donate_argnums=0, out_shardings=shardings)
        timing, feed.most = np.zeros(4 + lanes, np.int32), feed.limit
        traced = advance.trace(together, feed.shapes(), timing)
        may_choose = plan.settings.steps_per_dispatch is None and feed.most > 1
        if may_choose and placement.compute.platform == "cpu" and crawls_in_a_loop(traced.jaxpr):
            feed.most = 1
            traced = advance.trace(together, feed.shapes(), timing)
        self._compiled_advance = compiler.submit(traced.lower().compile)

        if not step_only:
            weights = placement.abstract(jax.eval_shape(self._phase.weights, self.shapes))
            self._evaluation = evaluation.OverBatches(self._phase.evaluate, placement)
            batch = feed.rows(plan.record.micro_batch)
            lowered = self._evaluation.program.lower(weights, batch, np.int32(0))
            self._compiled_evaluate = compiler.submit(lowered.compile)
        compiler.shutdown(wait=False)

        self.flops = count_flops(traced.jaxpr)  # of one step of all the runs
        if plan.recipe.flops:
            self.flops = plan.recipe.flops * plan.record.batch_size * lanes

    def wait(self) -> Any:
        """Returns the compiled step."""
        return self._compiled_advance.result()

    def init(self, previous: Tree, lane: int = 0) -> Tree:
        seed, plan = np.int32(self._seeds[lane]), self._plan
        state = self._compiled_init.result()(previous, seed, self._feed.sample)
        start = plan.start if self._index == 0 else None
        return start.graft(self._phase, state, plan.placement) if start else state

    def join(self, states: Sequence[Tree]) -> Tree:
        return states[0] if len(states) == 1 else self._plan.placement.jit(_stack)(states)

    def state_of(self, together: Tree, lane: int) -> Tree:
        return together if len(self._seeds) == 1 else self._pick(together, np.int32(lane))

    def advance(
        self, together: Tree, step: int, count: int, clock: Clock
    ) -> tuple[Tree, Mapping[str, Array]]:
        """Starts `count` steps and does not wait. A metric's [i, lane] is of step `step + i`."""
        timing = np.array([step, count, *clock, *self._seeds], np.int32)
        return self.wait()(together, self._feed.inputs(step, count), timing)

    def evaluate(self, weights: Tree, name: str, periodic: bool = False) -> evaluation.Evaluation:
        self._evaluation.program = self._compiled_evaluate.result()
        split = self._plan.data.splits[name]
        indices = split.periodic() if periodic else split.in_order()
        return self._evaluation.evaluate(weights, split, indices, self._plan.record.micro_batch)

    def calibrated(self, weights: Tree, validation: evaluation.Evaluation) -> Tree:
        recipe = self._plan.recipe
        if recipe.calibrate is None or self._phase is not recipe.phases[-1]:
            return weights
        return jax.tree.map(self._plan.placement.put, recipe.calibrate(weights, validation.outputs))

    @functools.cached_property
    def _pick(self) -> Callable[[Tree, Any], Tree]:
        return self._plan.placement.jit(lambda tree, lane: jax.tree.map(lambda x: x[lane], tree))

    def _init(self, previous: Tree, seed: Array, sample: Batch) -> Tree:
        return self._phase.init(previous, key_for(seed, INIT_STREAM, self._index), sample)

    def _advance(self, together: Tree, inputs: Tree, timing: Array) -> tuple[Tree, Metrics]:
        (first, count, first_in_phase, phase_steps), seeds = timing[:4], timing[4:]

        def step(i: Any, together: Tree) -> tuple[Tree, Metrics]:
            def one(state: Tree, lane: Any) -> tuple[Tree, Metrics]:
                batch = self._feed.batch(inputs, i, lane)
                key = key_for(seeds[lane], STEP_STREAM, first + i)
                return self._phase.step(state, batch, key, Clock(first_in_phase + i, phase_steps))

            if len(seeds) == 1:
                together, metrics = one(together, 0)
            else:
                together, metrics = jax.vmap(one)(together, jnp.arange(len(seeds)))
            return together, {name: jnp.float32(x).reshape(-1) for name, x in metrics.items()}

        if self._feed.most == 1:
            together, metrics = step(0, together)
            return together, {name: values[None] for name, values in metrics.items()}

        def body(i: Array, carry: tuple[Tree, Metrics]) -> tuple[Tree, Metrics]:
            together, metrics = traced_step(i, carry[0])
            return together, {name: carry[1][name].at[i].set(metrics[name]) for name in metrics}

        traced_step = jax.jit(step)  # so that learning the metrics' names traces nothing twice
        names = traced_step.eval_shape(count, together)[1]
        rows = {name: jnp.zeros((self._feed.most, len(seeds))) for name in names}
        # The count is traced: a dispatch that is cut short runs the same program.
        return jax.lax.fori_loop(0, count, body, (together, rows))


def _stack(states: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)
