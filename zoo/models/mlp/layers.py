"""The multilayer perceptron: rectifiers or maxout units, dropout, batch norm and max-norm."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.recipe import Tree


class MLP(nn.Module):
    classes: int
    widths: tuple[int, ...]
    dropout: float = 0.0
    input_dropout: float = 0.0
    batch_norm: bool = False
    dtype: Any = jnp.float32
    pieces: int = 1  # of each maxout unit. With one, the units are rectifiers.
    init_range: float | None = None  # None: He's normal, and zero in the head

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch features"], train: bool = False
    ) -> Float[Array, "batch classes"]:
        hidden_init, head_init = nn.initializers.he_normal(), nn.initializers.zeros
        if self.init_range:
            hidden_init = head_init = _uniform(self.init_range)
        # Dropout divides by the chance of staying while it trains, so nothing is scaled later.
        h = nn.Dropout(self.input_dropout, deterministic=not train)(x)
        for width in self.widths:
            units = width * self.pieces
            z = nn.Dense(units, not self.batch_norm, self.dtype, kernel_init=hidden_init)(h)
            if self.batch_norm:  # γ·(z − μ)/σ + β, whose β stands in for b
                z = nn.BatchNorm(not train, momentum=0.9, dtype=self.dtype)(z)
            h = nn.Dropout(self.dropout, deterministic=not train)(activate(z, self.pieces))
        self.sow("intermediates", "features", h.astype(jnp.float32))
        return nn.Dense(self.classes, kernel_init=head_init, name="head")(h)


def activate(z: Float[Array, "batch pieces*units"], pieces: int) -> Float[Array, "batch units"]:
    """max(0, z), or maxout: the largest of a unit's affine pieces, with no rectifier after it."""
    return nn.relu(z) if pieces == 1 else z.reshape(len(z), pieces, -1).max(1)


def max_norm(params: Tree, radius: float) -> Tree:
    """Brings each unit's incoming weights, a column of its kernel, back onto a ball."""

    def projected(w: Array) -> Array:
        return w * (radius / jnp.maximum(radius, jnp.linalg.norm(w, axis=0))) if w.ndim == 2 else w

    return jax.tree.map(projected, params)


def _uniform(limit: float) -> Any:
    return lambda key, shape, dtype: jax.random.uniform(key, shape, dtype, -limit, limit)
