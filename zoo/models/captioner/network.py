"""A ConvNet makes a grid of annotations, over which `zoo.layers.attentive.Decoder` looks."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from zoo.layers.attentive import Decoder, Encoded
from zoo.layers.convolution import Maps
from zoo.layers.linear import Linear
from zoo.models.convnet.networks import Network, ResNet

SMALL_GRID = 8  # the most places a side that the small encoder leaves

Seen = tuple[Encoded, tuple[int, ...]]  # with the height and width of the grid


class SmallGrid(Network):
    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> Maps:
        def layer(x: Maps, channels: int, size: int, stride: int) -> Maps:
            return nn.relu(self.norm(self.conv(x, channels, size, stride, padding="SAME"), train))

        x = layer(x.astype(self.dtype), channels := 16, size=4, stride=2)
        while max(x.shape[1:3]) > SMALL_GRID:
            x = layer(x, channels := min(2 * channels, 128), size=4, stride=2)
        return layer(x, 64, size=3, stride=1)


class ResNetGrid(ResNet):
    """A ResNet up to its pooling, with the same names for its weights."""

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> Maps:
        return self.maps(x.astype(self.dtype), train)


class Captioner(nn.Module):
    encoder: Network
    decoder: Decoder
    frozen: bool = False

    def __call__(
        self, images: Maps, previous: Int[Array, "batch captions time"], train: bool
    ) -> tuple[Float[Array, "rows time vocabulary"], Float[Array, "rows time height width"]]:
        """A row for each caption of each image: its words' logits, and where each looked."""
        return self.read(self.encode(images, train), previous, train)

    def read(self, seen: Seen, previous: Array, train: bool = False) -> tuple[Array, Array]:
        encoded, grid = seen
        each = jax.tree.map(lambda x: x.repeat(previous.shape[1], 0), encoded)
        logits, alpha = self.decoder(each, previous.reshape(-1, previous.shape[2]), train)
        return logits, alpha.reshape(*alpha.shape[:2], *grid)

    def describe(self, seen: Seen, **search: Any) -> Int[Array, "batch length"]:
        return self.decoder.search(seen[0], **search)

    @nn.compact
    def encode(self, images: Maps, train: bool) -> Seen:
        d, maps = self.decoder, self.encoder(images, train and not self.frozen)
        grid, a = maps.shape[1:3], Linear(d.features, dtype=d.dtype, name="annotations")(maps)
        # Convolutions are blind to place, and a caption may not be. These suit a grid of any size.
        places = jnp.dstack(jnp.meshgrid(*(jnp.linspace(-2, 2, n) for n in grid), indexing="ij"))
        a += nn.Dense(d.features, False, kernel_init=nn.initializers.zeros, name="places")(places)
        a = a.reshape(len(a), -1, d.features)
        # h_0 and c_0 = f_init(mean of the a_i)
        start = jnp.tanh(Linear(2 * d.units, dtype=d.dtype, name="start")(a.mean(1)))
        return Encoded(a, jnp.ones(a.shape[:2], bool), tuple(jnp.split(start, 2, -1))), grid
