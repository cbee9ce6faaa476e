"""The penalty that keeps sigmoid units mostly off."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def divergence(drive: Float[Array, "batch units"], target: float) -> Float[Array, "units"]:
    """KL(ρ ‖ ρ̂) between the target and each unit's mean activity ρ̂ = mean σ(drive)."""
    on, off = (jnp.log(jax.nn.sigmoid(x).mean(0) + 1e-12) for x in (drive, -drive))
    return target * (math.log(target) - on) + (1 - target) * (math.log1p(-target) - off)
