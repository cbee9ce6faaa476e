"""What keeps a wide autoencoder from merely copying its input."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.layers.tied import times
from zoo.models._rows import Rows


def contraction(W: Float[Array, "values units"], slopes: Rows) -> Float[Array, "batch"]:
    """‖∂h/∂x‖² = Σ_j h′_j²·Σ_i W_ij², where a sigmoid's slope h′ is h·(1 − h)."""
    return jnp.sum(jnp.square(slopes) * jnp.square(W).sum(0), -1)


def pooled(responses: Rows, pool: int, epsilon: float = 1e-4) -> Float[Array, "batch pools"]:
    """√(ε + H·(Wx)²), where H adds up each `pool` neighbours."""
    return jnp.sqrt(epsilon + jnp.square(responses).reshape(len(responses), -1, pool).sum(-1))


class RICA(nn.Module):
    """Reconstruction ICA (Le et al. 2011): tied linear filters, whose pools should be sparse."""

    inputs: int
    width: int
    pool: int = 1
    dtype: jnp.dtype | None = None

    def setup(self) -> None:
        raw = self.param("kernel", nn.initializers.normal(0.1), (self.inputs, self.width))
        # A fixed length, or filters would die to escape the penalty. At this one WWᵀ can be I.
        length = min(1, self.inputs / self.width) ** 0.5
        self.W = length * raw / jnp.linalg.norm(raw, axis=0)

    def __call__(self, x: Rows) -> Float[Array, "batch pools"]:
        return pooled(times(x, self.W, self.dtype), self.pool)

    def error(self, x: Rows) -> Float[Array, "batch"]:
        """‖WWᵀx − x‖²"""
        return jnp.square(times(times(x, self.W, self.dtype), self.W.T, self.dtype) - x).sum(-1)
