"""DRAW's recurrence: read, encode, draw z, decode, and add to the canvas."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.models.draw.attention import Images, Window

Latents = Float[Array, "glimpses batch latents"]


class Trace(NamedTuple):
    """Of each glimpse, along a first axis."""

    canvas: Images  # logits
    z: Array
    divergence: Array  # KL(q(z_t | x, z_<t) ‖ N(0, I)), for each example
    window: Window | None  # through which it wrote


class Glimpse(nn.Module):
    shape: tuple[int, int, int]  # channels, height, width
    hidden: int
    latents: int
    read: int | None  # the side of the grid. None reads or writes the whole image.
    write: int | None
    dtype: Any = None

    @nn.compact
    def __call__(self, state: Any, noise: Array, x: Images | None) -> tuple[Any, Trace]:
        """Without an image x, the `noise` is z itself."""
        canvas, encoder, decoder = state
        z, divergence, batch = noise, jnp.zeros(len(noise)), len(noise)
        if x is not None:
            seen = jnp.concatenate([x, x - nn.sigmoid(canvas)], 1)  # the image, and its error
            if self.read:
                seen = self._window("reader", decoder[1], self.read).read(seen, self.read)
            given = jnp.concatenate([seen.reshape(batch, -1), decoder[1]], -1)
            encoder, h = self._lstm("encoder", encoder, given)
            mu, log_sigma = jnp.split(self._affine("posterior", h, 2 * self.latents), 2, -1)
            sigma = jnp.exp(log_sigma)
            z = mu + sigma * noise
            divergence = jnp.sum(mu**2 + sigma**2 - 2 * log_sigma - 1, -1) / 2
        decoder, h = self._lstm("decoder", decoder, z)
        channels, size, N = self.shape[0], self.shape[1:], self.write
        patch = (channels, N, N) if N else self.shape
        w = self._affine("patch", h, patch[0] * patch[1] * patch[2]).reshape(batch, *patch)
        window = self._window("writer", h, N) if N else None
        canvas += window.write(w, size) if window else w  # c_t = c_{t−1} + write(h_t)
        return (canvas, encoder, decoder), Trace(canvas, z, divergence, window)

    @nn.nowrap
    def _affine(self, name: str, h: Array, units: int) -> Array:
        small = nn.initializers.normal(0.01)
        return nn.Dense(units, dtype=self.dtype, kernel_init=small, name=name)(h).astype(h.dtype)

    @nn.nowrap
    def _window(self, name: str, h: Array, N: int) -> Window:
        return Window.of(self._affine(name, h, 5), self.shape[1:], N)

    @nn.nowrap
    def _lstm(self, name: str, state: Any, x: Array) -> tuple[Any, Array]:
        # Flax's cell joins eight kernels anew at every glimpse. This has them as one.
        cell, h = state
        gates = nn.Dense(4 * self.hidden, dtype=self.dtype, name=name)(jnp.concatenate([x, h], -1))
        write, keep, show, new = jnp.split(gates.astype(h.dtype), 4, -1)
        cell = nn.sigmoid(keep + 1) * cell + nn.sigmoid(write) * jnp.tanh(new)
        h = nn.sigmoid(show) * jnp.tanh(cell)
        return (cell, h), h


class DRAW(nn.Module):
    shape: tuple[int, int, int]  # channels, height, width
    hidden: int = 256
    latents: int = 100
    read: int | None = 2
    write: int | None = 5
    dtype: Any = None

    @nn.compact
    def __call__(self, noise: Latents, x: Images | None = None) -> Trace:
        """Encodes x with this standard normal noise, or without x decodes it as z."""
        batch = noise.shape[1]
        memory = (jnp.zeros((batch, self.hidden)),) * 2
        blank = self.param("canvas", nn.initializers.zeros, self.shape)  # c₀ is learned
        glimpses: Any = nn.scan(
            Glimpse,
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=(0, nn.broadcast),
        )
        settings = self.shape, self.hidden, self.latents, self.read, self.write, self.dtype
        start = jnp.broadcast_to(blank, (batch, *self.shape)), memory, memory
        return glimpses(*settings, name="glimpse")(start, noise, x)[1]
