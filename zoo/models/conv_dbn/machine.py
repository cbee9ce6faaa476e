"""A convolutional RBM with probabilistic max-pooling: of each block, at most one unit is on."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from zoo.layers.convolution import Convolve, Kernel, Maps
from zoo.layers.noise import in_bulk

Blocks = Float[Array, "batch rows columns units filters"]  # the units of a pool, side by side


@dataclass(frozen=True)
class ConvRBM:
    W: Kernel
    b: Float[Array, "channels"]
    c: Float[Array, "filters"]
    pool: int
    gaussian: bool = False  # visibles of unit variance
    dtype: Any = jnp.float32
    convolve: Convolve | None = None  # None is XLA's own

    def cropped(self, v: Maps) -> Maps:
        """Without the last rows and columns, if they would leave a block incomplete."""
        height, width = (n - (n - len(self.W) + 1) % self.pool for n in v.shape[1:3])
        return v[:, :height, :width]

    def up(self, v: Maps) -> Blocks:
        """W ⋆ v, at every place where the filter fits."""
        convolve, axes = self.convolve or lax.conv_general_dilated, ("NHWC", "HWIO", "NHWC")
        factors = v.astype(self.dtype), self.W.astype(self.dtype)
        y = convolve(*factors, (1, 1), "VALID", dimension_numbers=axes).astype(v.dtype)
        (batch, height, width, filters), p = y.shape, self.pool
        y = y.reshape(batch, height // p, p, width // p, p, filters).swapaxes(2, 3)
        return y.reshape(batch, height // p, width // p, p * p, filters)

    def down(self, h: Blocks) -> Maps:
        """The adjoint of `up`: each unit that is on adds its filter, where it stands."""
        sides = (n * self.pool + len(self.W) - 1 for n in h.shape[1:3])
        return jax.vjp(self.up, jnp.zeros((len(h), *sides, len(self.b)), h.dtype))[1](h)[0]

    def _log_normaliser(self, drive: Blocks) -> Blocks:
        """ln(1 + Σ_block exp I). The 1 is the state in which all are off."""
        return jax.nn.softplus(jax.nn.logsumexp(drive, 3, keepdims=True))

    def hidden(self, v: Maps) -> Blocks:
        drive = self.up(v) + self.c  # I
        return jnp.exp(drive - self._log_normaliser(drive))  # exp I / (1 + Σ_block exp I)

    def pooled(self, v: Maps) -> Maps:
        """The chance that each pool is on."""
        return self.hidden(self.cropped(v)).sum(3)

    def visible(self, h: Blocks) -> Maps:
        mean = self.down(h) + self.b
        return mean if self.gaussian else jax.nn.sigmoid(mean)

    def free_energy(self, v: Maps) -> Float[Array, "batch"]:
        own = jnp.square(v - self.b) / 2 if self.gaussian else -v * self.b
        return own.sum((1, 2, 3)) - self._log_normaliser(self.up(v) + self.c).sum((1, 2, 3, 4))


def one_of_each_block(key: Array, chances: Blocks) -> Blocks:
    """The chances lie end to end, and a uniform draw hits one of them, or falls beyond the last."""
    draw = jax.random.uniform(in_bulk(key), chances[:, :, :, 0].shape)
    units, start = [], jnp.zeros_like(draw)
    for chance in jnp.unstack(chances, axis=3):
        units.append((start <= draw) & (draw < start + chance))
        start += chance
    return jnp.stack(units, 3, dtype=chances.dtype)
