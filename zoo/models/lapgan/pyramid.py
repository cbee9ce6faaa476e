"""The Laplacian pyramid, and a generator and a discriminator for each of its levels."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.layers.convolution import Convolve, Maps

Size = tuple[int, int]


def sizes(finest: Size, coarsest_side: int) -> list[Size]:
    """Of each level, from the coarsest. Each has half the sides of the next, rounded up."""
    found = [finest]
    while max(found[0]) > coarsest_side:
        found.insert(0, (-(-found[0][0] // 2), -(-found[0][1] // 2)))
    return found


def resized(images: Maps, size: Size) -> Maps:
    """Both `down` and `up`, in training and in sampling alike. Shrinking blurs first."""
    return jax.image.resize(images, (len(images), *size, images.shape[-1]), "linear")


def decomposed(images: Maps, levels: list[Size]) -> list[tuple[Maps, Maps]]:
    """(l_k, h_k) from the coarsest: l_k = up(down(I_k)) and h_k = I_k − l_k. The first l is 0."""
    pairs = []
    for size, coarser in zip(levels[:0:-1], levels[-2::-1], strict=True):
        smaller = resized(images, coarser)
        low = resized(smaller, size)
        pairs.append((low, images - low))
        images = smaller
    return [(jnp.zeros_like(images), images), *reversed(pairs)]


class Net(nn.Module):
    """Fully connected at the coarsest level, which has no image to refine. Else convolutional."""

    width: int
    side: int | None = None  # of the kernels. None: fully connected.
    dtype: Any = None
    convolve: Convolve | None = None

    @nn.nowrap
    def layer(self, x: Array, width: int, stride: int = 1, **options: Any) -> Array:
        options["dtype"] = self.dtype
        if self.side is None:
            return nn.Dense(width, **options)(x.reshape(len(x), -1))
        options |= {"padding": "SAME", "conv_general_dilated": self.convolve}
        return nn.Conv(width, (self.side, self.side), stride, **options)(x)


class Generator(Net):
    @nn.compact
    def __call__(self, z: Maps, low: Maps) -> Maps:
        """h̃ = G(z, l). The noise is one more plane of the image."""
        x = jnp.concatenate([low, z], -1) if self.side else z
        for _ in range(2):
            x = nn.relu(self.layer(x, self.width))
        h = self.layer(x, low.shape[-1] if self.side else low[0].size)
        return h.reshape(low.shape).astype(low.dtype)


class Discriminator(Net):
    @nn.compact
    def __call__(self, h: Maps, low: Maps) -> Float[Array, "batch"]:
        """The logit that the residual h is real, given l."""
        x = jnp.concatenate([low + h, h], -1) if self.side else h
        for width in (self.width, 2 * self.width if self.side else self.width):
            x = nn.leaky_relu(self.layer(x, width, stride=2), 0.2)
        return nn.Dense(1)(x.reshape(len(x), -1).astype(h.dtype))[:, 0]
