"""The net that holds the CIFAR-10 speed record, and the way it is trained (Jordan 2024)."""

import dataclasses
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from zoo.layers.backprop import BackpropOptions, as_matrices
from zoo.layers.convolution import Maps
from zoo.models.convnet.networks import Network
from zoo.recipe import Batch, Clock, Metrics, Phase, Tree

SMALLEST_SIDE = 9  # what the whitening and three poolings shrink to one position
RATE = 0.24
# The author's rates, 0.053 and 0.67, are for a loss that is summed over the batch.
BATCH = 2000
BIAS_RATE, HEAD_RATE = 0.053 * BATCH, 0.67 * BATCH


class Whitened(Network):
    """A frozen layer that whitens patches, then three blocks of two convolutions."""

    @nn.nowrap
    def features(self, x: Maps, train: bool) -> Array:
        def layer(x: Maps, channels: int) -> Maps:
            return self.conv(x, channels, 3, kernel_init=_partly_identity)

        def activate(x: Maps) -> Maps:
            norm = nn.BatchNorm(not train, momentum=0.6, use_scale=False, dtype=self.dtype)
            return nn.gelu(norm(x), approximate=False)

        patches = jnp.concatenate([x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]], -1)
        filters = self.variable("whitening", "filters", whitening, patches).value
        bias = self.param("whitening_bias", nn.initializers.zeros, filters.shape[1:])
        x = nn.gelu(patches @ filters.astype(x.dtype) + bias.astype(x.dtype), approximate=False)
        for channels in (64, 256, 256):
            x = activate(layer(activate(_halve(layer(x, channels))), channels))
        return x.max(axis=(1, 2))

    @nn.nowrap
    def logits(self, x: Array) -> Array:
        head = nn.Dense(self.classes, False, kernel_init=nn.initializers.normal(1.0), name="head")
        # 256 at the author's width. At any other, this keeps how fast the logits learn.
        return head(x) / (16 * math.sqrt(x.shape[-1]))


def whitening(patches: Maps) -> Float[Array, "patch 2*patch"]:
    """± each eigenvector of the patches' second moments, over √(its eigenvalue + 0.0005)."""
    rows = patches.reshape(-1, patches.shape[-1]).astype(jnp.float32)
    values, vectors = jnp.linalg.eigh(jnp.dot(rows.T, rows, precision="highest") / len(rows))
    filters = vectors / jnp.sqrt(values + 5e-4)
    return jnp.hstack([filters, -filters])


def _partly_identity(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """The first filters pass their channels on. The others are U(±1/√fan-in)."""
    *_, channels, features = shape
    random = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")(key, shape, dtype)
    identity = jnp.zeros(shape, dtype).at[1, 1].set(jnp.eye(channels, features))
    return jnp.where(jnp.arange(features) < channels, identity, random)


def _halve(x: Maps) -> Maps:
    """Max-pooling by a reshape, whose gradient is far cheaper than a window's."""
    batch, height, width, channels = x.shape
    even = x[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


def rule(options: BackpropOptions) -> optax.GradientTransformation:
    """Muon with three iterations for the filters, and Nesterov's momentum for the rest."""

    def sgd(rate: float) -> optax.GradientTransformation:
        decay = optax.add_decayed_weights(options.weight_decay / rate)
        return optax.chain(decay, optax.sgd(rate, momentum=0.85, nesterov=True))

    muon = optax.contrib.scale_by_muon(
        ns_steps=3, beta=options.momentum, weight_dimension_numbers=as_matrices
    )
    by_rank = {4: optax.chain(muon, optax.sgd(options.learning_rate or RATE))}
    by_rank |= {2: sgd(HEAD_RATE), 1: sgd(BIAS_RATE)}
    ranks = functools.partial(jax.tree.map, lambda leaf: str(leaf.ndim))
    return optax.partition({str(rank): own for rank, own in by_rank.items()}, ranks)


def with_scaled_steps(phase: Phase) -> Phase:
    """The rest of `rule`. Filters keep unit length, so that the rate alone sets how they turn.

    The other weights move in proportion to the batch, as under a summed loss.
    """

    def scaled(state: Tree, before: Tree, share: float) -> Tree:
        def scale(x: Array, old: Array) -> Array:
            if x.ndim == 4:
                return x * (math.sqrt(x.shape[-1]) / optax.tree.norm(x))
            return old + share * (x - old)

        params = jax.tree.map(scale, state["weights"]["params"], before["weights"]["params"])
        return {**state, "weights": {**state["weights"], "params": params}}

    def init(previous: Tree, key: Array, sample: Batch) -> Tree:
        state = phase.init(previous, key, sample)
        return scaled(state, state, 0)

    def step(state: Tree, batch: Batch, key: Array, clock: Clock) -> tuple[Tree, Metrics]:
        after, metrics = phase.step(state, batch, key, clock)
        return scaled(after, state, len(batch["label"]) / BATCH), metrics

    return dataclasses.replace(phase, init=init, step=step)
