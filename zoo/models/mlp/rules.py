"""Two ways to learn that came before backpropagation, and need no backward pass."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, Int

from zoo.layers.noise import in_bulk
from zoo.recipe import Tree


def perceptron_criterion(
    scores: Float[Array, "batch classes"], label: Int[Array, "batch"]
) -> Float[Array, "batch"]:
    """A step down its slope is Rosenblatt's rule: after a mistake, w_label += x, w_guess −= x."""
    guess, classes = scores.argmax(-1), scores.shape[-1]
    return jnp.sum(scores * (jax.nn.one_hot(guess, classes) - jax.nn.one_hot(label, classes)), -1)


def by_perturbation(
    loss: Callable[[Tree], Any], params: Tree, key: Array, *, size: float, trials: int
) -> tuple[Any, Tree]:
    """Moves every weight by ±`size` at once, and sees what that does to the loss.

    The estimate's mean is the gradient. Its variance grows with the number of weights.
    """
    w, unravel = ravel_pytree(params)

    def trial(total: Array, key: Array) -> tuple[Array, Any]:
        xi = jax.random.rademacher(in_bulk(key), w.shape, w.dtype)
        with jax.default_matmul_precision("highest"):  # or rounding would drown the difference
            above, below = loss(unravel(w + size * xi)), loss(unravel(w - size * xi))
        slope = (above[0] - below[0]) / (2 * size)  # (L(w + σξ) − L(w − σξ)) / 2σ
        return total + slope * xi / trials, optax.tree.add(above, below)

    keys = jax.random.split(jax.random.fold_in(key, 1), trials)
    gradient, results = jax.lax.scan(trial, jnp.zeros_like(w), keys)
    return jax.tree.map(lambda both: both.mean(0) / 2, results), unravel(gradient)
