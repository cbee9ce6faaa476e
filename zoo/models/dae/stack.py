"""The denoising autoencoder, and a stack of them."""

import itertools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.layers.corruption import cross_entropy
from zoo.layers.finetuning import SIGMOID_INIT
from zoo.layers.tied import times
from zoo.models._rows import Rows


class Autoencoder(nn.Module):
    inputs: int
    width: int
    tied: bool = True
    squared: bool = False  # a linear decoder and squared error, for inputs beyond 0 to 1
    activation: Callable[[Array], Array] = nn.sigmoid
    dtype: Any = None
    kernel_init: Any = SIGMOID_INIT

    def setup(self) -> None:
        self.W = self.param("kernel", self.kernel_init, (self.inputs, self.width))
        self.b = self.param("bias", nn.initializers.zeros, (self.width,))
        self.c = self.param("decoder_bias", nn.initializers.zeros, (self.inputs,))
        shape = self.width, self.inputs
        self.back = self.W.T if self.tied else self.param("decoder", self.kernel_init, shape)

    def encode(self, x: Rows) -> Rows:
        return self.activation(times(x, self.W, self.dtype) + self.b)  # h = σ(Wx + b)

    def decode(self, h: Rows) -> Rows:
        z = self._drive(h)
        return z if self.squared else nn.sigmoid(z)  # z = σ(Wᵀh + c)

    def __call__(self, noisy: Rows) -> Rows:
        return self.decode(self.encode(noisy))

    def loss(self, noisy: Rows, clean: Rows) -> Float[Array, "batch"]:
        """How badly the noisy input predicts the clean one, summed over its values."""
        z = self._drive(self.encode(noisy))
        if self.squared:
            return jnp.square(z - clean).sum(-1)
        return cross_entropy(z, clean).sum(-1)

    def _drive(self, h: Rows) -> Rows:
        return times(h, self.back, self.dtype) + self.c


class Stack(nn.Module):
    """Autoencoders `layers_0`, `layers_1`... Each takes the code of the one below."""

    inputs: int
    widths: tuple[int, ...]
    tied: bool = True
    squared: bool = False  # of the first layer: the others' inputs lie between 0 and 1
    dtype: Any = None

    def setup(self) -> None:
        self.layers = [
            Autoencoder(inputs, width, self.tied, self.squared and k == 0, dtype=self.dtype)
            for k, (inputs, width) in enumerate(itertools.pairwise((self.inputs, *self.widths)))
        ]

    def encode(self, x: Rows, depth: int | None = None) -> Rows:
        for layer in self.layers[:depth]:
            x = layer.encode(x)
        return x

    def decode(self, code: Rows, depth: int | None = None) -> Rows:
        for layer in reversed(self.layers[:depth]):
            code = layer.decode(code)
        return code

    def __call__(self, x: Rows, depth: int | None = None) -> Rows:
        """Up through `depth` layers, or all, and down again."""
        return self.decode(self.encode(x, depth), depth)

    def loss(self, x: Rows, k: int, corrupt: Callable[[Array], Array]) -> Float[Array, "batch"]:
        """Layer k's loss. The layers below see clean data: only its own input is corrupted."""
        clean = self.encode(x, depth=k)
        return self.layers[k].loss(corrupt(clean), clean)
