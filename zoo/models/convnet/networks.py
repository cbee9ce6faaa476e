"""Four convolutional networks. Each maps standardised images of any size to class logits.

The three from ImageNet open by shrinking the image fourfold, which would leave nothing of a
digit. On images of up to `SMALL_SIDE` pixels they open at full resolution instead.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.layers.convolution import Convolve, Maps

SMALL_SIDE = 64
IMAGENET_RESNETS = {  # depth: blocks in each stage
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


class Network(nn.Module):
    """What all of them share: `features`, then dropout, then a linear head."""

    classes: int
    width: float = 1.0  # multiplies every hidden layer's channels
    dropout: float = 0.0
    dtype: Any = jnp.float32
    convolve: Convolve | None = None  # None is XLA's own

    @nn.compact
    def __call__(self, images: Maps, train: bool = False) -> Float[Array, "batch classes"]:
        x = self.drop(self.features(images.astype(self.dtype), train), train)
        self.sow("intermediates", "features", x.astype(jnp.float32))
        return self.logits(x)

    @nn.nowrap
    def features(self, x: Maps, train: bool) -> Float[Array, "batch features"]:
        raise NotImplementedError

    @nn.nowrap
    def logits(self, x: Float[Array, "batch features"]) -> Float[Array, "batch classes"]:
        return nn.Dense(self.classes, kernel_init=nn.initializers.zeros, name="head")(x)

    @nn.nowrap
    def channels(self, count: int) -> int:
        return max(1, round(count * self.width))

    @nn.nowrap
    def conv(self, x: Maps, channels: int, size: int, stride: int = 1, **options: Any) -> Maps:
        options = {"padding": size // 2, "use_bias": False, "kernel_init": _he_normal, **options}
        options |= {"dtype": self.dtype, "conv_general_dilated": self.convolve}
        return nn.Conv(self.channels(channels), (size, size), stride, **options)(x)

    @nn.nowrap
    def dense(self, x: Array, units: int, bias: bool) -> Array:
        return nn.Dense(self.channels(units), bias, self.dtype, kernel_init=_he_normal)(x)

    @nn.nowrap
    def norm(self, x: Array, train: bool) -> Array:
        """Batch norm (Ioffe and Szegedy 2015). Its statistics are float32 at any `dtype`."""
        return nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5, dtype=self.dtype)(x)

    @nn.nowrap
    def drop(self, x: Array, train: bool) -> Array:
        return nn.Dropout(self.dropout, deterministic=not train)(x)


class Small(Network):
    """LeNet's plan, with strides in place of pooling: the most accuracy per second on a CPU."""

    @nn.nowrap
    def features(self, x: Maps, train: bool) -> Array:
        def layer(x: Maps, channels: int, size: int, stride: int) -> Maps:
            padding = [(0, max(0, size - side)) for side in x.shape[1:3]]  # only a sliver needs any
            return nn.relu(self.norm(self.conv(x, channels, size, stride, padding=padding), train))

        x = layer(x, 16, size=5, stride=2)
        while max(x.shape[1:3]) > 8:
            x = layer(x, 48, size=4, stride=2)
        x = layer(x, 64, size=3, stride=1)
        return nn.relu(self.norm(self.dense(x.reshape(len(x), -1), 128, bias=False), train))


class AlexNet(Network):
    """Krizhevsky, Sutskever and Hinton 2012, as one tower instead of one per GPU."""

    @nn.nowrap
    def features(self, x: Maps, train: bool) -> Array:
        def layer(x: Maps, channels: int, size: int, stride: int = 1, **options: Any) -> Maps:
            return nn.relu(self.conv(x, channels, size, stride, use_bias=True, **options))

        def pool(x: Maps) -> Maps:
            padding = [(0, max(0, 3 - side)) for side in x.shape[1:3]]
            return nn.max_pool(x, (3, 3), strides=(2, 2), padding=padding)  # windows overlap

        x = layer(x, 96, 5) if is_small(x.shape[1:]) else layer(x, 96, 11, stride=4, padding=2)
        x = pool(local_response_norm(x))
        x = pool(local_response_norm(layer(x, 256, 5)))
        x = pool(layer(layer(layer(x, 384, 3), 384, 3), 256, 3))
        while max(x.shape[1:3]) > 7:  # past the paper's size, keep the dense layer's input bounded
            x = pool(x)
        x = self.drop(nn.relu(self.dense(x.reshape(len(x), -1), 4096, bias=True)), train)
        return nn.relu(self.dense(x, 4096, bias=True))


def local_response_norm(a: Maps) -> Maps:
    """bⁱ = aⁱ / (k + α Σⱼ (aʲ)²)^β over n neighbouring channels; k, n, α, β = 2, 5, 1e-4, 0.75."""
    squares = jnp.pad(jnp.square(a.astype(jnp.float32)), [(0, 0)] * 3 + [(2, 2)])
    neighbours = sum(squares[..., j : j + a.shape[-1]] for j in range(5))
    return (a / (2 + 1e-4 * neighbours) ** 0.75).astype(a.dtype)


class Inception(Network):
    """GoogLeNet (Szegedy et al. 2015), with batch norm in place of its side classifiers."""

    # Channels of each module: 1x1, 3x3 reduce, 3x3, 5x5 reduce, 5x5, pool projection.
    STAGES = (
        ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
        (
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ),
        ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
    )

    @nn.nowrap
    def features(self, x: Maps, train: bool) -> Array:
        def layer(x: Maps, channels: int, size: int, stride: int = 1) -> Maps:
            return nn.relu(self.norm(self.conv(x, channels, size, stride), train))

        x = (
            layer(x, 64, 3)
            if is_small(x.shape[1:])
            else _max_pool(layer(x, 64, 7, stride=2), stride=2)
        )
        x = layer(layer(x, 64, 1), 192, 3)
        for stage in self.STAGES:
            x = _max_pool(x, stride=2)
            for ones, reduce3, threes, reduce5, fives, pooled in stage:
                branches = [
                    layer(x, ones, 1),
                    layer(layer(x, reduce3, 1), threes, 3),
                    layer(layer(x, reduce5, 1), fives, 5),
                    layer(_max_pool(x, stride=1), pooled, 1),
                ]
                x = jnp.concatenate(branches, axis=-1)
        return x.mean(axis=(1, 2))


class ResNet(Network):
    """He et al. 2016. The depth is one of `IMAGENET_RESNETS`, or 6n + 2 for the CIFAR family."""

    depth: int = 20
    shrink: bool = False  # even small images, as weights from ImageNet expect

    @nn.nowrap
    def features(self, x: Maps, train: bool) -> Array:
        return self.maps(x, train).mean(axis=(1, 2))

    @nn.nowrap
    def maps(self, x: Maps, train: bool) -> Maps:
        imagenet = self.depth in IMAGENET_RESNETS
        stages = IMAGENET_RESNETS.get(self.depth, (self.depth // 6,) * 3)
        channels = 64 if imagenet else 16
        if is_small(x.shape[1:]) and not self.shrink:
            x = nn.relu(self.norm(self.conv(x, channels, 3), train))
        else:
            x = _max_pool(nn.relu(self.norm(self.conv(x, channels, 7, stride=2), train)), stride=2)
        for stage, blocks in enumerate(stages):
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                x = self.block(x, channels * 2**stage, stride, train)
        return x

    @nn.nowrap
    def block(self, x: Maps, channels: int, stride: int, train: bool) -> Maps:
        """y = ReLU(x + F(x))"""
        imagenet = self.depth in IMAGENET_RESNETS

        def layer(x: Maps, channels: int, size: int, stride: int = 1) -> Maps:
            return self.norm(self.conv(x, channels, size, stride), train)

        if imagenet and self.depth >= 50:  # the bottleneck: narrow, filter, widen
            f = nn.relu(layer(nn.relu(layer(x, channels, 1)), channels, 3, stride))
            channels *= 4
            f = layer(f, channels, 1)
        else:
            f = layer(nn.relu(layer(x, channels, 3, stride)), channels, 3)

        if stride > 1 or x.shape != f.shape:
            if imagenet:  # the paper's option B: a projection
                x = layer(x, channels, 1, stride)
            else:  # option A: subsample, and fill the new channels with zeros
                x = x[:, ::stride, ::stride]
                x = jnp.pad(x, [(0, 0)] * 3 + [(0, f.shape[-1] - x.shape[-1])])
        return nn.relu(x + f)


_he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


def _max_pool(x: Maps, stride: int) -> Maps:
    return nn.max_pool(x, (3, 3), (stride, stride), padding=((1, 1), (1, 1)))


def is_small(image_shape: tuple[int, ...]) -> bool:
    return min(image_shape[:2]) <= SMALL_SIDE
