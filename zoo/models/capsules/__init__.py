"""Stacked capsule autoencoders: parts explain pixels, and objects explain the parts' poses.

`parts.py` and `objects.py` hold the two levels, and `networks.py` stacks them under one loss.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax.numpy as jnp
from msgspec import Meta

from zoo.data import ImageOptions, ImageSpec, PointSpec
from zoo.errors import Refusal
from zoo.layers.backprop import BackpropOptions
from zoo.layers.convolution import Convolve, suited_to
from zoo.models.capsules import recipes
from zoo.models.capsules.networks import (
    ConstellationCapsules,
    Penalties,
    StackedCapsules,
    constellation_loss,
    image_loss,
)
from zoo.models.capsules.parts import SMALLEST_CANVAS
from zoo.models.capsules.set_transformer import SetTransformer
from zoo.options import Count, Size, keeping
from zoo.recipe import Card, Claim, Compute, Objective, Preset, Recipe

__all__ = [
    "ConstellationCapsules",
    "StackedCapsules",
    "constellation_loss",
    "image_loss",
    "network",
]


@dataclass(frozen=True)
class Config(Penalties, BackpropOptions, ImageOptions):
    parts: Size = 40
    """Part capsules, each with a template."""
    template_size: Annotated[int, Meta(ge=2, le=128)] = 11
    """The side of a template."""
    channels: Size = 128
    """Of the part encoder's convolutions."""
    shift: Annotated[int, Meta(ge=0, le=32)] = 6
    """Each image lies at a random place on a canvas that is this much larger on every side."""
    pixel_samples: Size | None = None
    """Train on an unbiased estimate of the image likelihood, from this many pixels. None: all."""
    objects: Size = 32
    """Object capsules. Constellations always have one for each shape."""
    clusters: Count | None = None
    """How many groups to expect, and to find by k-means. None: the classes, or 10 without any."""
    set_layers: Annotated[int, Meta(ge=0, le=64)] = 3
    """Self-attention layers of the object encoder, a Set Transformer."""
    set_heads: Size = 1
    """Its attention heads."""
    set_width: Size = 16
    """Its width."""
    object_width: Size = 256
    """The numbers that it gives each object capsule."""


LARGEST_SIDE = 128  # an evaluation draws every part on every pixel

_FAST = Config(
    parts=24,
    channels=48,
    pixel_samples=240,
    set_layers=1,
    set_width=32,
    object_width=32,
    prior_within=4.0,
    prior_between=0.1,
    posterior_within=10.0,
    posterior_between=10.0,
    optimizer="muon",
    learning_rate=0.008,
    adam_rate=0.003,
    weight_decay=0.05,
    schedule="trapezoid",
    warmup_steps=100,
)
_QUICK = replace(
    _FAST,
    parts=10,
    channels=32,
    objects=10,
    shift=0,
    pixel_samples=120,
    set_layers=0,
    adam_rate=0.008,
)
_ABSTRACT = "Kosiorek et al. 2019, abstract"

card = Card(
    summary="Stacked capsule autoencoder: finds parts, objects and so classes, without labels",
    paper="Kosiorek, Sabour, Teh and Hinton 2019, Stacked Capsule Autoencoders",
    data=("images", "points"),
    presets={
        "quick": Preset(
            "ten parts learn to draw 5,000 digits, offline",
            _QUICK,
            data="mnist_5k",
            batch_size=32,
            steps=2000,
            evaluations=4,
        ),
        "fast": Preset(
            "a small net on 40x40 MNIST, with Muon",
            _FAST,
            data="mnist",
            batch_size=64,
            steps=44_000,
        ),
        "paper": Preset(
            "the authors' settings on 40x40 MNIST",
            Config(
                optimizer="rmsprop_momentum",
                learning_rate=3e-5,
                beta2=0.9,
                epsilon=0.01 / 128**2,
                schedule="constant",
            ),
            data="mnist",
            batch_size=128,
            steps=300_000,
            evaluations=30,
        ),
        "constellations": Preset(
            "tell overlapping squares and triangles apart by their corners, offline",
            Config(
                set_heads=3,
                set_width=48,
                object_width=32,
                deformation=1000.0,
                prior_within=0.0,
                prior_between=0.0,
                posterior_within=4.0,
                posterior_between=4.0,
                too_few_points=0.0,
                optimizer="muon",
                learning_rate=0.004,
                adam_rate=0.001,
                schedule="trapezoid",
                warmup_steps=200,
            ),
            data="constellations",
            batch_size=64,
            steps=25_000,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_QUICK, parts=6, objects=4, channels=16, shift=1, pixel_samples=80),
            data="mnist_5k",
            batch_size=32,
            steps=1400,
            evaluations=2,
        ),
    },
    threshold=(Objective("val/squared_error", "lower"), 42),  # the mean image gives about 55
    claims=[
        Claim("constellations", "test/error", None, "points that are given to the wrong shape"),
        *(
            claim
            for preset in ("fast", "paper")
            for claim in (
                Claim(preset, "test/cluster_accuracy", 0.987, _ABSTRACT, "higher"),
                Claim(preset, "test/pixel_cluster_accuracy", None, "k-means on raw pixels"),
                Claim(preset, "test/probe_accuracy", None, "a linear probe, which uses labels"),
                Claim(preset, "test/pixel_probe_accuracy", None, "that probe on raw pixels"),
            )
        ),
    ],
    inherit=keeping(
        *("parts", "template_size", "channels", "shift", "objects", "image_size"),
        *("set_layers", "set_heads", "set_width", "object_width"),
    ),
)


def network(
    config: Config,
    spec: ImageSpec | PointSpec,
    dtype: Any = jnp.float32,
    convolve: Convolve | None = None,
) -> Any:
    """The Linen module that `config` describes: `StackedCapsules`, or `ConstellationCapsules`."""
    if config.set_width % config.set_heads or config.object_width < config.set_heads:
        raise Refusal(
            f"--set-heads {config.set_heads} must divide --set-width {config.set_width}, and be "
            f"at most --object-width {config.object_width}."
        )
    objects = len(spec.corners) if isinstance(spec, PointSpec) else config.objects
    sizes = config.set_layers, config.set_heads, config.set_width, objects, config.object_width
    encoder = SetTransformer(*sizes, dtype)
    if isinstance(spec, PointSpec):
        return ConstellationCapsules(encoder, max(spec.corners), dtype)
    spec.require_sides(max(1, SMALLEST_CANVAS - 2 * config.shift), LARGEST_SIDE)
    height, width, channels = spec.shape
    canvas = height + 2 * config.shift, width + 2 * config.shift, channels
    parts = config.parts, config.template_size, config.channels, config.pixel_samples
    return StackedCapsules(canvas, encoder, *parts, dtype, convolve)


def build(config: Config, spec: ImageSpec | PointSpec, compute: Compute) -> Recipe:
    net = network(config, spec, compute.dtype, suited_to(compute))
    if isinstance(spec, PointSpec):
        return recipes.for_points(net, config, config)
    clusters = config.clusters or (len(spec.classes) if len(spec.classes) > 1 else 10)
    return recipes.for_images(net, config, config, clusters, spec, compute)
