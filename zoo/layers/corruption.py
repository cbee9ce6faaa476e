"""The corruptions q(x̃|x) that denoising models learn to undo (Vincent et al. 2010)."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from zoo.layers.noise import in_bulk

Noise = Literal["masking", "salt_and_pepper", "gaussian"]


def corrupt(key: Array, x: Array, noise: Noise, level: float) -> Array:
    """`level` is the chance that a value is hit, or the Gaussian's standard deviation."""
    key = in_bulk(key)
    if noise == "gaussian":
        return x + level * jax.random.normal(key, x.shape, x.dtype)
    draw = jax.random.uniform(key, x.shape)
    # Unlike dropout, nothing rescales the survivors. Below `level`, the draw is also the coin.
    replacement = 0 if noise == "masking" else (draw < level / 2).astype(x.dtype)
    return jnp.where(draw < level, replacement, x)


def cross_entropy(logits: Array, clean: Array) -> Array:
    """−x·ln σ(z) − (1 − x)·ln(1 − σ(z)), which is softplus(z) − x·z, and so always finite."""
    return jax.nn.softplus(logits) - clean * logits
