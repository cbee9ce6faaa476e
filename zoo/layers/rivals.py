"""Training baselines beside a model, on the same batches and the same schedule."""

from collections.abc import Mapping
from typing import Any

from jax import Array

from zoo.recipe import Batch, Clock, Metrics, Phase, Tree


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
