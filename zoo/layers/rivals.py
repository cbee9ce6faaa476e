"""Training baselines or restarts beside a model, on the same batches and the same schedule."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from zoo.recipe import Batch, Clock, Metrics, Phase, Tree

RECENT_STEPS = 500  # about how many decide between restarts


def with_rivals(main: Phase, rivals: Mapping[str, Phase]) -> Phase:
    """`main` as it would run alone. The metric "error" of the rival "lstm" is "error/lstm".

    The weights are `main`'s Linen variables, with the rivals' in a collection "rivals".
    """
    if not rivals:
        return main
    phases = {"main": main, **rivals}

    def merged(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        return {
            metric if name == "main" else f"{metric}/{name}": value
            for name, row in rows.items()
            for metric, value in row.items()
        }

    def init(previous: Tree, key: Array, sample: Batch) -> Tree:
        return {name: phase.init(previous, key, sample) for name, phase in phases.items()}

    def step(state: Tree, batch: Batch, key: Array, clock: Clock) -> tuple[Tree, Metrics]:
        done = {name: phase.step(state[name], batch, key, clock) for name, phase in phases.items()}
        return {k: v[0] for k, v in done.items()}, merged({k: v[1] for k, v in done.items()})

    def weights(state: Tree) -> Tree:
        theirs = {name: phase.weights(state[name]) for name, phase in rivals.items()}
        return {**main.weights(state["main"]), "rivals": theirs}

    def evaluate(weights: Tree, batch: Batch, key: Array) -> dict[str, Any]:
        each = {"main": weights, **weights["rivals"]}
        return merged({k: phase.evaluate(each[k], batch, key) for k, phase in phases.items()})

    return Phase(main.name, init, step, weights, evaluate, main.share)


def best_of(phase: Phase, restarts: int, metric: str) -> Phase:
    """`phase` from several starting weights at once, of which the `winner` is evaluated.

    That is the one whose training `metric` has lately been lowest. No held-out data has a say.
    """

    def init(previous: Tree, key: Array, sample: Batch) -> Tree:
        earlier, keys = previous and previous["restarts"], jax.random.split(key, restarts)
        states = jax.vmap(phase.init, (0, 0, None))(earlier, keys, sample)
        return {"restarts": states, "recent": jnp.zeros(restarts)}

    def step(state: Tree, batch: Batch, key: Array, clock: Clock) -> tuple[Tree, Metrics]:
        states, metrics = jax.vmap(lambda own: phase.step(own, batch, key, clock))(
            state["restarts"]
        )
        recent = state["recent"] + (metrics[metric] - state["recent"]) / RECENT_STEPS
        return {"restarts": states, "recent": recent}, {k: x.mean() for k, x in metrics.items()}

    def weights(state: Tree) -> Tree:
        return {**phase.weights(state["restarts"]), "recent": state["recent"]}

    def evaluate(weights: Tree, batch: Batch, key: Array) -> Any:
        return phase.evaluate(winner(weights), batch, key)

    return Phase(phase.name, init, step, weights, evaluate, phase.share)


def winner(weights: Tree) -> Tree:
    """The Linen variables of the best restart."""
    stacked = {name: tree for name, tree in weights.items() if name != "recent"}
    return jax.tree.map(lambda x: jnp.asarray(x)[weights["recent"].argmin()], stacked)
