"""A grid of Gaussian filters, through which DRAW reads a patch of an image or writes one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Images = Float[Array, "batch channels height width"]
Patches = Float[Array, "batch channels N N"]


class Window(NamedTuple):
    centre: Float[Array, "batch 2"]  # row and column, in pixels from 0
    stride: Float[Array, "batch"]  # δ
    variance: Float[Array, "batch"]  # σ²
    gain: Float[Array, "batch"]  # γ

    @classmethod
    def of(cls, five: Float[Array, "batch 5"], size: tuple[int, int], N: int) -> "Window":
        """Zeros give a grid that spans the image."""
        sides, scales = jnp.array(size), jnp.exp(five[:, 2:].clip(-10, 10))
        centre = (sides + 1) / 2 * (five[:, :2] + 1) - 1
        stride = (max(size) - 1) / max(1, N - 1) * scales[:, 0]
        return cls(centre, stride, scales[:, 1], scales[:, 2])

    def filters(self, axis: int, N: int, side: int) -> Float[Array, "batch N side"]:
        means = self.centre[:, axis, None] + (jnp.arange(N) - (N - 1) / 2) * self.stride[:, None]
        distance = jnp.arange(side) - means[..., None]
        F = jnp.exp(-jnp.square(distance) / (2 * self.variance[:, None, None]))
        return F / (F.sum(-1, keepdims=True) + 1e-4)  # one that has left the image fades out

    def read(self, x: Images, N: int) -> Patches:
        Fy, Fx = (self.filters(axis, N, side) for axis, side in enumerate(x.shape[2:]))
        patch = jnp.einsum("biy,bcyx,bjx->bcij", Fy, x, Fx)
        return self.gain[:, None, None, None] * patch  # γ·F_y·x·F_xᵀ

    def write(self, w: Patches, size: tuple[int, int]) -> Images:
        Fy, Fx = (self.filters(axis, w.shape[-1], side) for axis, side in enumerate(size))
        w /= self.gain[:, None, None, None]
        return jnp.einsum("biy,bcij,bjx->bcyx", Fy, w, Fx)  # F_yᵀ·w·F_x / γ
