"""Poses are affine maps of the plane. An image and a template each span −1 to 1 both ways."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float


class Pose(NamedTuple):
    """The matrix [[a, b, x], [c, d, y], [0, 0, 1]], with each entry an array of the same shape.

    Six arrays rather than a last axis of 3 x 3, so that all the algebra is elementwise.
    """

    a: Array
    b: Array
    x: Array
    c: Array
    d: Array
    y: Array

    @classmethod
    def from_raw(cls, raw: Array, axis: int, similarity: bool = False) -> "Pose":
        """Six free numbers on `axis`: two scales, a rotation, a shear and a translation."""
        wide, tall, turn, shear, x, y = jnp.unstack(raw, axis=axis)
        wide, tall = jax.nn.sigmoid(wide) + 0.01, jax.nn.sigmoid(tall) + 0.01
        shear, x, y = jnp.tanh(5 * shear), jnp.tanh(5 * x), jnp.tanh(5 * y)
        cos, sin = jnp.cos(2 * jnp.pi * turn), jnp.sin(2 * jnp.pi * turn)
        if similarity:
            return cls(wide * cos, -wide * sin, x, wide * sin, wide * cos, y)
        c, d = tall * sin, tall * cos
        return cls(wide * cos + shear * c, shear * d - wide * sin, x, c, d, y)

    def __call__(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.a * x + self.b * y + self.x, self.c * x + self.d * y + self.y

    def __matmul__(self, other: "Pose") -> "Pose":
        x, y = self(other.x, other.y)
        a, b = self.a * other.a + self.b * other.c, self.a * other.b + self.b * other.d
        c, d = self.c * other.a + self.d * other.c, self.c * other.b + self.d * other.d
        return Pose(a, b, x, c, d, y)

    def inverse(self) -> "Pose":
        determinant = self.a * self.d - self.b * self.c
        a, b, c, d = (entry / determinant for entry in (self.d, -self.b, -self.c, self.a))
        return Pose(a, b, -a * self.x - b * self.y, c, d, -c * self.x - d * self.y)


def warp(
    maps: Float[Array, "channels parts side side"],
    pose: Pose,
    x: Float[Array, "#batch 1 pixels"],
    y: Float[Array, "#batch 1 pixels"],
) -> list[Float[Array, "batch parts pixels"]]:
    """Each part's maps, drawn at `pose` [batch, parts] and read at (x, y). Bilinear; 0 outside."""
    channels, parts, side, _ = maps.shape
    # A pose takes the template to the canvas, so each pixel looks itself up through the inverse.
    u, v = (
        (at + 1) * (side - 1) / 2 + 1  # in texels, from a border of zeros
        for at in Pose(*(entry[..., None] for entry in pose.inverse()))(x, y)
    )
    column, row = jnp.floor(u), jnp.floor(v)
    right, down = u - column, v - row

    # A table of every cell's four corners makes the lookup one gather, and its gradient one
    # scatter that skips the pixels outside. This is most of a training step.
    padded, cells = jnp.pad(maps, ((0, 0), (0, 0), (1, 1), (1, 1))), side + 1
    shifted = [padded[..., i : i + cells, j : j + cells] for i in (0, 1) for j in (0, 1)]
    table = jnp.stack(shifted, axis=1).reshape(4 * channels, -1).T
    inside = (row >= 0) & (row < cells) & (column >= 0) & (column < cells)
    cell = (np.arange(parts)[:, None] * cells + row.astype(int)) * cells + column.astype(int)
    found = table.at[jnp.where(inside, cell, len(table))].get(
        mode="fill", fill_value=0, wrap_negative_indices=False
    )
    corners = jnp.unstack(found, axis=-1)

    def blend(nw: Array, ne: Array, sw: Array, se: Array) -> Array:
        return (1 - down) * (nw + right * (ne - nw)) + down * (sw + right * (se - sw))

    return [blend(*corners[4 * i : 4 * i + 4]) for i in range(channels)]
