"""Capsules with routing by agreement, and a decoder that draws them. See `routing.py`."""

from dataclasses import dataclass
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from msgspec import Meta

from zoo.data import ImageOptions, ImageSpec
from zoo.layers.augment import augment
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.classification import ERROR, ClassifierOptions, Judge
from zoo.layers.convolution import Convolve, suited_to
from zoo.models.capsnet.routing import CLASS_DIMENSIONS, SMALLEST_SIDE, CapsNet, length, loss
from zoo.options import NonNegative, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Grid,
    Metrics,
    Outputs,
    Preset,
    Recipe,
    Tree,
    spread,
)

__all__ = ["CapsNet", "loss", "network"]


@dataclass(frozen=True)
class Config(BackpropOptions, ClassifierOptions, ImageOptions):
    channels: Size = 256
    """Of the first convolution."""
    types: Size = 32
    """Primary capsules at each position."""
    routing: Annotated[int, Meta(ge=1, le=16)] = 3
    """Iterations of routing by agreement. 1 couples every child to all parents alike."""
    reconstruction: NonNegative = 0.0005
    """The weight of the decoder's squared error, summed over pixels. 0 leaves the decoder out."""
    shift: Annotated[int, Meta(ge=0, le=128)] = 2
    """Augmentation: move each image by up to this many pixels."""


LARGEST_SIDE = 64  # the votes grow with the area: here a batch's already take gigabytes

card = Card(
    summary="Capsule network: routing by agreement, and a decoder that shows what a capsule holds",
    paper="Sabour, Frosst and Hinton 2017, Dynamic Routing Between Capsules",
    data=("images",),
    presets={
        "quick": Preset(
            "a narrow net on 5,000 digits, offline",
            Config(channels=16, types=4, shift=1, warmup_steps=30),
            data="mnist_5k",
            batch_size=32,
            steps=1500,
            evaluations=5,
        ),
        "fast": Preset(
            "a narrow net on MNIST, with Muon",
            Config(
                channels=48,
                types=6,
                optimizer="muon",
                learning_rate=0.02,
                adam_rate=0.003,
                weight_decay=0.02,
                schedule="linear",
                warmup_steps=100,
            ),
            data="mnist",
            batch_size=64,
            epochs=8,
            evaluations=8,
        ),
        "paper": Preset(
            "MNIST with three routing iterations, for 300,000 steps",
            Config(learning_rate=1e-3, beta2=0.999, schedule="exponential", final_rate=0.96**150),
            data="mnist",
            batch_size=128,
            steps=300_000,
            evaluations=50,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(channels=8, types=2, shift=1, image_size=20, learning_rate=0.005),
            data="mnist_5k",
            batch_size=32,
            steps=300,
            evaluations=2,
        ),
    },
    threshold=(ERROR, 0.2),
    claims=[
        Claim(preset, "test/error", 0.0025, "Sabour et al. 2017", "lower")
        for preset in ("fast", "paper")
    ],
    inherit=keeping("channels", "types", "routing", "image_size"),
)


def network(
    config: Config, spec: ImageSpec, dtype: Any = None, convolve: Convolve | None = None
) -> CapsNet:
    """The Linen module that `config` describes. It takes `spec.intensities(images)`."""
    spec.require_classes()
    spec.require_sides(SMALLEST_SIDE, LARGEST_SIDE)
    sizes = config.channels, config.types, config.routing
    return CapsNet(spec.shape, len(spec.classes), *sizes, dtype, convolve)


def build(config: Config, spec: ImageSpec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute.dtype, suited_to(compute))
    judge = Judge(config, spec)

    def init(_: None, key: Array, sample: Batch) -> Tree:
        return net.init(key, spec.intensities(sample["image"][:1]))

    def train_loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        images, labels = (
            spec.intensities(augment(key, batch["image"], config.shift)),
            batch["label"],
        )
        v, drawn = net.apply(variables, images, labels)
        error = jnp.mean(length(v).argmax(-1) != labels)
        return loss(v, drawn, images, labels, config.reconstruction).mean(), ({"error": error}, {})

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        images, labels = spec.intensities(batch["image"]), batch["label"]
        v, drawn = net.apply(variables, images)  # the decoder is not told the label
        losses = loss(v, drawn, images, labels, config.reconstruction)
        return judge(losses, length(v), labels) | {"image": batch["image"], "capsules": v}

    def embed(variables: Tree, batch: Batch) -> Array:
        return net.apply(variables, spec.intensities(batch["image"]), method=CapsNet.encode)

    def decode(variables: Tree, v: Array) -> Array:
        return net.apply(variables, v, method=CapsNet.decode)

    def predict(variables: Tree, batch: Batch) -> Array:
        lengths = length(embed(variables, batch))
        return lengths / lengths.sum(-1, keepdims=True)

    def figures(variables: Tree, outputs: Outputs, _: Array) -> dict[str, Figure]:
        confusion = judge.confusion(outputs)
        if not config.reconstruction:
            return {"confusion": confusion}
        v, draw = spread(outputs["capsules"]), compute.jit(decode)
        seen = {"given": spec.intensities(spread(outputs["image"])), "drawn": draw(variables, v)}
        # One image's winning capsule, moved along each of its dimensions in turn.
        one, winner = v[len(v) // 2], spread(outputs["guess"])[len(v) // 2]
        moves = np.linspace(-0.25, 0.25, 11)[:, None, None] * np.eye(CLASS_DIMENSIONS)
        moved = np.zeros((11 * CLASS_DIMENSIONS, *one.shape), np.float32)
        moved[:, winner] = one[winner] + moves.reshape(-1, CLASS_DIMENSIONS)
        return {
            "poses": Grid(
                np.asarray(draw(variables, moved)),
                CLASS_DIMENSIONS,
                "One held-out image's capsule, moved along each of its 16 dimensions (columns).",
                [f"{move:+.2f}" for move in np.linspace(-0.25, 0.25, 11)],
            ),
            "reconstructions": Grid.of(seen, "Held-out images, drawn from their longest capsule."),
            "confusion": confusion,
        }

    drawing = {"decode": decode, "reconstruct": lambda w, batch: decode(w, embed(w, batch))}
    on_cpu = compute.platform == "cpu"
    phase = backprop_phase(config, init=init, loss=train_loss, evaluate=evaluate, unroll=on_cpu)
    return Recipe(
        phases=[phase],
        predict=predict,
        embed=embed,
        figures=figures,
        **judge.duties,
        **(drawing if config.reconstruction else {}),  # type: ignore[arg-type]
    )
