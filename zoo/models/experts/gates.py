"""Stochastic binary gates, and two ways to learn through them (Bengio, Léonard, Courville 2013)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.special import logit
from jaxtyping import Float

Gates = Float[Array, "batch units"]


class Gated(nn.Module):
    """A small gater switches on a few units of a wide affine layer."""

    classes: int
    width: int  # of the gater
    units: int
    activity: float = 0.1
    straight_through: bool = True
    dropout: float = 0.0
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> dict[str, Array]:
        def affine(x: Array, units: int, name: str) -> Array:
            return nn.Dense(units, dtype=self.dtype, name=name)(x).astype(x.dtype)

        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        a = affine(jnp.tanh(affine(x, self.width, "gater")), self.units, "gates")
        a += logit(self.activity)  # so that the gates start at their target
        if train:
            g = jax.random.bernoulli(self.make_rng("gates"), nn.sigmoid(a)).astype(a.dtype)
        else:  # still hard: the likeliest gates open, as many as the target allows
            least = jax.lax.top_k(a, max(1, round(self.activity * self.units)))[0][:, -1:]
            g = (a >= least).astype(a.dtype)
        passed = g + (a - stop_gradient(a)) if train and self.straight_through else g  # ∂g/∂a = 1
        h = passed * affine(x, self.units, "units")
        logits = nn.Dense(self.classes, kernel_init=nn.initializers.zeros, name="head")(h)
        return {"logits": logits, "features": h, "drive": a, "gates": g}


def reinforce(a: Gates, g: Gates, losses: Float[Array, "batch"]) -> Array:
    """Zero, with the gradient (g − σ(a))·(L − baseline) in a, whose mean is that of E[L]."""
    baseline = (losses.sum() - losses) / max(1, len(losses) - 1)  # of the others, so with no bias
    estimate = stop_gradient((g - nn.sigmoid(a)) * (losses - baseline)[:, None])
    return jnp.sum(estimate * (a - stop_gradient(a)), -1).mean()
