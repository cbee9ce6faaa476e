"""Sequences of many lengths train at a few fixed widths, all of them in one compiled step."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from zoo.recipe import Batch, Clock, Metrics, Phase, Tree


def by_length(phase: Phase, widths: Sequence[int], *padded: str) -> Phase:
    """Cuts the second axis of the arrays `padded` to the least width that holds every `length`.

    The data gives each batch examples of like length: see `zoo.data.splits.Ragged`.
    """

    def at(width: int, state: Tree, batch: Batch, key: Array, clock: Clock) -> tuple[Tree, Metrics]:
        return phase.step(state, {**batch, **{k: batch[k][:, :width] for k in padded}}, key, clock)

    def step(state: Tree, batch: Batch, key: Array, clock: Clock) -> tuple[Tree, Metrics]:
        exceeded = (batch["length"].max() > np.array(widths[:-1], np.int32)).sum()
        steps = [functools.partial(at, width) for width in widths]
        return jax.lax.switch(exceeded, steps, state, batch, key, clock)

    return dataclasses.replace(phase, step=step)
