"""CapsNet: a capsule is a vector whose length says whether a thing is there, and direction how."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from zoo.layers.convolution import Convolve

Images = Float[Array, "batch height width channels"]
Capsules = Float[Array, "batch classes dimensions"]

KERNEL = 9
PRIMARY_DIMENSIONS, CLASS_DIMENSIONS = 8, 16
SMALLEST_SIDE = 2 * KERNEL - 1


def length(s: Array) -> Array:
    """‖s‖, with a finite gradient at zero."""
    return jnp.sqrt(jnp.square(s).sum(-1) + 1e-12)


def squash(s: Array) -> Array:
    """v = s · ‖s‖ / (1 + ‖s‖²): the same direction, and a length below 1."""
    norm = length(s)[..., None]
    return s * norm / (1 + norm**2)


def route(
    votes: Float[Array, "children batch classes dimensions"], iterations: int
) -> tuple[Capsules, Float[Array, "children batch classes"]]:
    """Routing by agreement. Returns the parents v, and the couplings c that made them."""
    b = jnp.zeros_like(votes[..., 0], jnp.promote_types(votes.dtype, jnp.float32))
    for _ in range(iterations):
        c = jax.nn.softmax(b, axis=-1)  # each child shares itself out among the parents
        v = squash(jnp.sum(c[..., None] * votes, 0))  # s_j = Σ_i c_ij · û_j|i
        b += jnp.sum(votes * v, -1)  # b_ij += û_j|i · v_j
    return v, c


class StridedConv(nn.Module):
    """A 9x9 convolution of stride 2, as patches times a matrix.

    XLA finds a strided convolution's gradient over a zero-stuffed, padded map, which at this size
    is eleven times the arithmetic.
    """

    features: int
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Images) -> Images:
        rows, columns = (
            np.arange(0, side - KERNEL + 1, 2)[:, None] + np.arange(KERNEL) for side in x.shape[1:3]
        )
        examples = np.arange(len(x)).reshape(-1, 1, 1, 1, 1)
        x = x[examples, rows[:, None, :, None], columns[:, None, :]]
        return nn.DenseGeneral(self.features, (-3, -2, -1), dtype=self.dtype, name="patches")(x)


class Decoder(nn.Module):
    shape: tuple[int, int, int]
    dtype: Any = None

    @nn.compact
    def __call__(self, v: Capsules) -> Images:
        h = v.reshape(len(v), -1)
        for width in (512, 1024):
            h = nn.relu(nn.Dense(width, dtype=self.dtype)(h))
        logits = nn.Dense(math.prod(self.shape), dtype=self.dtype)(h)
        return nn.sigmoid(logits.astype(v.dtype)).reshape(-1, *self.shape)


class CapsNet(nn.Module):
    shape: tuple[int, int, int]
    classes: int
    channels: int = 256
    types: int = 32  # of primary capsule, at each position
    routing: int = 3
    dtype: Any = None
    convolve: Convolve | None = None

    def setup(self) -> None:
        how = {"dtype": self.dtype, "conv_general_dilated": self.convolve}
        self.features = nn.Conv(self.channels, (KERNEL, KERNEL), padding="VALID", **how)
        self.primary = StridedConv(self.types * PRIMARY_DIMENSIONS, self.dtype)
        positions = math.prod((side - SMALLEST_SIDE) // 2 + 1 for side in self.shape[:2])
        shape = positions * self.types, PRIMARY_DIMENSIONS, self.classes, CLASS_DIMENSIONS
        self.W = self.param("W", nn.initializers.normal(0.1), shape)
        self.head = Decoder(self.shape, self.dtype)

    def encode(self, images: Images) -> Capsules:
        """`images` lie between 0 and 1."""
        s = self.primary(nn.relu(self.features(images)))
        u = squash(s.reshape(len(s), -1, PRIMARY_DIMENSIONS).astype(self.W.dtype))
        votes = jnp.einsum("bip,ipjd->ibjd", u.astype(s.dtype), self.W.astype(s.dtype))  # û = W·u
        return route(votes, self.routing)[0]

    def decode(self, v: Capsules, chosen: Int[Array, "batch"] | None = None) -> Images:
        """Draws the `chosen` capsule alone: the label's in training, and otherwise the longest."""
        chosen = length(v).argmax(-1) if chosen is None else chosen
        return self.head(v * jax.nn.one_hot(chosen, self.classes)[..., None])

    def __call__(self, images: Images, chosen: Array | None = None) -> tuple[Capsules, Images]:
        v = self.encode(images)
        return v, self.decode(v, chosen)


def margin_loss(v: Capsules, labels: Int[Array, "batch"]) -> Float[Array, "batch"]:
    """Σ_k T_k·max(0, 0.9 − ‖v_k‖)² + ½·(1 − T_k)·max(0, ‖v_k‖ − 0.1)²"""
    T, norm = jax.nn.one_hot(labels, v.shape[1]), length(v)
    return jnp.sum(T * nn.relu(0.9 - norm) ** 2 + 0.5 * (1 - T) * nn.relu(norm - 0.1) ** 2, -1)


def loss(
    v: Capsules, drawn: Images, images: Images, labels: Array, reconstruction: float = 0.0005
) -> Float[Array, "batch"]:
    """The margin loss, plus a little of the squared error summed over the pixels."""
    return margin_loss(v, labels) + reconstruction * jnp.square(drawn - images).sum((1, 2, 3))
