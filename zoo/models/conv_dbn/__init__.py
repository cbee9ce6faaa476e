"""Convolutional deep belief network: sparse convolutional RBMs find edges, then parts."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from msgspec import Meta

from zoo import cluster
from zoo.data import ImageOptions, ImageSpec
from zoo.errors import Refusal
from zoo.layers import edges
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.convolution import Maps, suited_to
from zoo.layers.tied import filters
from zoo.models.conv_dbn.machine import ConvRBM, one_of_each_block
from zoo.options import NonNegative, Positive, Size, flag, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Mean,
    Metrics,
    Objective,
    Phase,
    Preset,
    Recipe,
    Tree,
)

__all__ = ["ConvRBM"]

Side = Annotated[int, Meta(ge=1, le=64)]
LARGEST_SIDE = 512


@dataclass(frozen=True)
class Config(BackpropOptions, ImageOptions):
    filters: Annotated[tuple[Size, ...], Meta(min_length=1, max_length=4)] = (24, 40)
    """How many each layer has, from the bottom. Each layer is trained alone, in turn."""
    sides: tuple[Side, ...] = (10, 12)
    """Of each layer's filters."""
    pools: tuple[Annotated[int, Meta(ge=1, le=8)], ...] = (2, 3)
    """The side of each layer's blocks, in which at most one unit is on."""
    activities: tuple[Annotated[float, Meta(gt=0, lt=1)], ...] = (0.002, 0.003)
    """How often each layer's units should be on."""
    sparsity: NonNegative = 5.0
    """How hard the biases are pushed towards that."""
    visibles: Literal["gaussian", "binary"] = "gaussian"
    """gaussian whitens the images, for photographs. binary takes their intensities, for ink."""
    deviation: Positive = 0.5
    """Of a Gaussian unit given the hidden ones, as a part of the whitened images' own."""
    grid: Side = 4
    """A code holds each layer's pools, averaged over at most this many cells a side."""


_PROBE = {"probe": 1000}
_PHOTOS = Config(optimizer="sgd", learning_rate=0.1, weight_decay=0.01)
_DIGITS = Config(
    filters=(32, 64),
    sides=(9, 3),
    pools=(2, 2),
    activities=(0.02, 0.02),
    visibles="binary",
    learning_rate=0.01,
    val_fraction=0.02,
)

card = Card(
    summary="Convolutional deep belief network: edges and parts, by probabilistic max-pooling",
    paper="Lee, Grosse, Ranganath and Ng 2009, Convolutional Deep Belief Networks",
    data=("images",),
    presets={
        "quick": Preset(
            "two layers find edges in two photographs, offline",
            replace(
                _PHOTOS, filters=(24, 24), sides=(8, 4), pools=(2, 2), activities=(0.005, 0.005)
            ),
            data="patches_48",
            batch_size=4,
            steps=3000,
            evaluations=4,
        ),
        "fast": Preset(
            "two layers on MNIST, for a linear probe",
            _DIGITS,
            data="mnist",
            batch_size=32,
            steps=4000,
        ),
        "paper": Preset(
            "the authors' two layers, on two photographs",
            replace(_PHOTOS, learning_rate=0.05),
            data="patches_48",
            batch_size=8,
            steps=10_000,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_DIGITS, filters=(8, 8), sides=(5, 3), learning_rate=0.03, val_fraction=0.1),
            data="mnist_5k",
            batch_size=8,
            steps=200,
            evaluations=2,
        ),
    },
    threshold=(Objective("val/correlation", "higher"), 0.5),
    claims=[
        Claim("fast", "test/few_labels/codes", None, "a linear probe", "higher", evaluation=_PROBE),
        Claim("fast", "test/few_labels/logistic_regression", None, "of pixels", evaluation=_PROBE),
        Claim("paper", "val/oriented_filters", None, "edges", "higher"),
    ],
    inherit=keeping(
        "filters", "sides", "pools", "activities", "visibles", "deviation", "image_size"
    ),
)


def _check(config: Config, spec: ImageSpec) -> None:
    depth, least = len(config.filters), 1
    for name in ("sides", "pools", "activities"):
        if len(getattr(config, name)) < depth:
            raise Refusal(f"{flag(name)} needs a value for each of the {depth} --filters.")
    for k in reversed(range(depth)):
        least = least * config.pools[k] + config.sides[k] - 1
    if least > LARGEST_SIDE:
        raise Refusal(
            f"These --sides and --pools need images of {least} pixels. Make them smaller."
        )
    spec.require_sides(least, LARGEST_SIDE)


def build(config: Config, spec: ImageSpec, compute: Compute) -> Recipe:
    _check(config, spec)
    depth, gaussian = len(config.filters), config.visibles == "gaussian"

    def machine(weights: Tree, k: int) -> ConvRBM:
        layer = weights["params"][f"layers_{k}"]
        W, b, c = (layer[name] for name in ("kernel", "visible_bias", "bias"))
        real = gaussian and k == 0
        return ConvRBM(W, b, c, config.pools[k], real, compute.dtype, suited_to(compute))

    def busy(k: int) -> float:
        """How often a pool of layer k should be on."""
        return min(0.5, config.activities[k] * config.pools[k] ** 2)

    def levels(weights: Tree, batch: Batch, count: int) -> list[Maps]:
        """The visibles, then the pools of `count` layers. Each is the data of the next."""
        found = [spec.intensities(batch["image"])]
        if gaussian:
            found = [edges.whiten(found[0]) / config.deviation]
        for k in range(count):
            found.append(machine(weights, k).pooled(found[-1]))
        return found

    def init(previous: Tree, key: Array, sample: Batch) -> Tree:
        if previous:
            return previous["weights"]
        x, params = spec.intensities(sample["image"]), {}
        channels, mean = spec.shape[-1], x.mean().clip(0.01, 0.99)
        for k, count in enumerate(config.filters):
            shape, activity = (*[config.sides[k]] * 2, channels, count), config.activities[k]
            b = 0.0 if gaussian and k == 0 else jax.scipy.special.logit(mean)
            params[f"layers_{k}"] = {
                "kernel": 0.01 * jax.random.normal(jax.random.fold_in(key, k), shape),
                "visible_bias": jnp.full(channels, b, jnp.float32),
                "bias": jnp.full(count, math.log(activity), jnp.float32),
            }
            channels, mean = count, busy(k)
        return {"params": params}

    def phase(k: int) -> Phase:
        # Pools that are seldom on give small gradients, which weight decay would swamp.
        gain = 1 / busy(k - 1) if k else 1.0

        def round_trip(weights: Tree, batch: Batch, key: Array) -> tuple[Maps, Array, Maps]:
            """One step of CD. As in the authors' code, the visibles come back as their means."""
            rbm = machine(weights, k)
            v = rbm.cropped(levels(weights, batch, k)[-1])
            chances = rbm.hidden(v)
            return v, chances, rbm.visible(one_of_each_block(key, chances))

        def loss(weights: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
            v, chances, negatives = round_trip(jax.lax.stop_gradient(weights), batch, key)
            rbm, places = machine(weights, k), math.prod(chances.shape[1:-1])
            contrast = jnp.mean(rbm.free_energy(v) - rbm.free_energy(negatives)) / places
            # A filter's bias alone answers for its activity: its gradient is λ·(mean p − target).
            excess = chances.mean((0, 1, 2, 3)) - config.activities[k]
            push = config.sparsity * jnp.sum(excess * (rbm.c - jax.lax.stop_gradient(rbm.c)))
            error = jnp.square(negatives - v).mean()
            return gain * (contrast + push), (
                {"reconstruction_error": error, "activity": chances.mean()},
                {},
            )

        def evaluate(weights: Tree, batch: Batch, key: Array) -> dict[str, Any]:
            v, chances, negatives = round_trip(weights, batch, key)
            centred = (
                (x - x.mean((1, 2), keepdims=True)).reshape(len(x), -1) for x in (v, negatives)
            )
            return {
                "reconstruction_error": Mean(jnp.square(negatives - v).mean((1, 2, 3))),
                # An upper layer's error is also small if the pools below never vary.
                "correlation": Mean(optax.cosine_similarity(*centred, epsilon=1e-12)),
                "activity": Mean(chances.mean((1, 2, 3, 4))),
            }

        parts: Any = {"init": init, "loss": loss, "evaluate": evaluate, "trains": [f"layers_{k}"]}
        return backprop_phase(config, name=f"layer {k + 1}", **parts)

    def embed(weights: Tree, batch: Batch) -> Array:
        def summary(pools: Maps) -> Array:
            count, height, width, maps = pools.shape
            shape = count, min(height, config.grid), min(width, config.grid), maps
            return jax.image.resize(pools, shape, "linear").reshape(count, -1)

        return jnp.concatenate([*map(summary, levels(weights, batch, depth)[1:])], -1)

    def in_pixels(weights: Tree, k: int) -> Maps:
        """Layer k's filters, as the sums of the lower filters that they weight."""
        pictures = jnp.moveaxis(machine(weights, k).W, -1, 0)
        for below in (machine(weights, j) for j in reversed(range(k))):
            pictures = below.down(pictures[:, :, :, None].repeat(below.pool**2, 3))
        return pictures

    def figures(weights: Tree, *_: Any) -> dict[str, Figure]:
        drawn: dict[str, Figure] = {}
        for k in range(depth):
            pictures = np.asarray(compute.jit(functools.partial(in_pixels, k=k))(weights))
            grid = filters(pictures.reshape(len(pictures), -1).T, pictures.shape[1:])
            caption = f"The filters of layer {k + 1}, in pixels. Grey is zero."
            drawn[f"filters_{k + 1}"] = replace(grid, columns=8, caption=caption)
        return drawn

    def score(weights: Tree, _: Any) -> dict[str, float]:
        first = np.moveaxis(np.asarray(cluster.whole(machine(weights, 0).W)), -1, 0)
        return {"oriented_filters": edges.oriented_share(first)}

    return Recipe(
        [*map(phase, range(depth))], score=score, scores_labels=False, embed=embed, figures=figures
    )
