"""The corruptions q(x̃|x) that denoising models learn to undo (Vincent et al. 2010)."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

Noise = Literal["masking", "salt_and_pepper", "gaussian"]


def corrupt(key: Array, x: Array, noise: Noise, level: float) -> Array:
    """`level` is the chance that a value is hit, or the Gaussian's standard deviation."""
    if noise == "gaussian":
        return x + level * jax.random.normal(key, x.shape, x.dtype)
    draw = jax.random.uniform(key, x.shape)
    # Unlike dropout, nothing rescales the survivors. Below `level`, the draw is also the coin.
    replacement = 0 if noise == "masking" else (draw < level / 2).astype(x.dtype)
    return jnp.where(draw < level, replacement, x)
