"""ln Z by annealed importance sampling (Salakhutdinov and Murray 2008)."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zoo.models.rbm.machine import RBM, Visible


def temperatures(count: int) -> np.ndarray:
    """β from 0 to 1. Of 21 parts, one lies below 0.5, ten below 0.9 and ten above."""
    parts = np.linspace(0, 21, count + 1)
    return np.interp(parts, [0, 1, 11, 21], [0, 0.5, 0.9, 1]).astype(np.float32)


def log_partition(rbm: RBM, base: Array, key: Array, chains: Visible, count: int) -> Array:
    """Two estimates of ln Z, on a path from independent visibles with the biases `base`.

    The first anneals towards the machine. It tends to be too low, which flatters the model.
    The second goes back from `chains`, and tends to be too high if they are the machine's samples.
    """

    def at(beta: Array) -> RBM:
        b = (1 - beta) * base + beta * rbm.b
        return replace(rbm, b=b, c=beta * rbm.c, beta=beta, dtype=None)

    def log_ratio(key: Array, v: Visible, betas: np.ndarray) -> Array:
        """ln(Z_last/Z_first): the log of the mean weight."""

        def anneal(carry: tuple[Visible, Array], step: Any) -> tuple[Any, None]:
            (v, log_weight), (key, old, new) = carry, step
            log_weight += at(old).free_energy(v) - at(new).free_energy(v)
            return (at(new).sweep(key, v), log_weight), None

        steps = jax.random.split(key, count), betas[:-1], betas[1:]
        (_, log_weight), _ = jax.lax.scan(anneal, (v, jnp.zeros(len(v))), steps)
        return jax.nn.logsumexp(log_weight) - math.log(len(v))

    visibles = (
        len(base) * math.log(2 * math.pi) / 2 if rbm.gaussian else jax.nn.softplus(base).sum()
    )
    log_Z0, betas = visibles + len(rbm.c) * math.log(2), temperatures(count)
    first, forth, back = jax.random.split(key, 3)
    with jax.default_matmul_precision("highest"):
        independent = at(jnp.zeros(())).sweep(first, chains)
        ratios = log_ratio(forth, independent, betas), -log_ratio(back, chains, betas[::-1])
    return log_Z0 + jnp.stack(ratios)
