"""Convolutional networks that classify images. See `networks.py` and `whitened.py`."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from msgspec import Meta

from zoo.data import ImageOptions, ImageSpec
from zoo.errors import Refusal
from zoo.layers.augment import augment, flipping_in_turn, over_views
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.classification import ACCURACY, ClassifierOptions, Judge
from zoo.layers.convolution import Convolve, suited_to
from zoo.models.convnet import networks, whitened
from zoo.options import Count, Fraction, Positive, keeping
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
)


@dataclass(frozen=True)
class Config(BackpropOptions, ClassifierOptions, ImageOptions):
    arch: Literal["small", "resnet", "alexnet", "inception", "whitened"] = "small"
    """The architecture."""
    depth: Count = 20
    """Layers of a resnet: 18, 34, 50, 101 or 152 as for ImageNet, or 6n + 2 as for CIFAR."""
    width: Positive | None = None
    """Multiplies every layer's channels. None: 1, but 0.25 for alexnet and inception to 64 px."""
    shrink: bool = False
    """Open a resnet as for ImageNet, by shrinking fourfold, even on images of 64 pixels or less."""
    dropout: Fraction | None = None
    """Of the last hidden layer. None: 0.5 for alexnet (its last two), 0.4 for inception, else 0."""
    shift: Annotated[int, Meta(ge=0, le=128)] = 0
    """Augmentation: move each image by up to this many pixels."""
    flip: bool = False
    """Augmentation: mirror half of the images. Right for photographs, wrong for writing."""
    reflect: bool = False
    """What --shift brings into view is the image's reflection, instead of black."""
    alternate: bool = False
    """--flip mirrors each image in every other epoch, instead of at random."""
    views: Literal[1, 2, 6] = 1
    """Evaluate and predict on this many: 2 adds the mirror image, and 6 one-pixel moves of both."""
    label_smoothing: Fraction = 0.0
    """Spread this much of the target over all classes."""


def inherit(config: Config, earlier: Config) -> dict[str, Any]:
    """Global pooling lets a net that opens as on ImageNet take images of another size."""
    kept = keeping("arch", "depth", "width", "shrink")(config, earlier)
    return kept | {"image_size": config.image_size if earlier.shrink else earlier.image_size}


THUMBNAIL = 40  # the longest side at which an evaluation keeps each image, to draw the hardest

card = Card(
    summary="Image classifier: a small net, AlexNet, Inception or ResNet",
    paper="He, Zhang, Ren and Sun 2016, Deep Residual Learning for Image Recognition",
    data=("images",),
    presets={
        "quick": Preset(
            "the small net on 5,000 digits, offline",
            Config(warmup_steps=50, weight_decay=0.05, shift=1, label_smoothing=0.1),
            data="mnist_5k",
            batch_size=64,
            steps=1500,
        ),
        "fast": Preset(
            "99.2% on MNIST in the least time",
            Config(
                optimizer="muon",
                learning_rate=0.05,
                adam_rate=0.015,
                weight_decay=0.05,
                schedule="linear",
                warmup_steps=30,
                shift=1,
                label_smoothing=0.1,
                val_fraction=0.02,
            ),
            data="mnist",
            batch_size=144,  # 15% faster per image than 128 on a CPU
            epochs=1.15,
            evaluations=1,
        ),
        "paper": Preset(
            "ResNet-20 on CIFAR-10, as published",
            Config(
                arch="resnet",
                optimizer="sgd",
                learning_rate=0.1,
                weight_decay=1e-4,
                schedule="staircase",
                shift=4,
                flip=True,
            ),
            data="cifar10",
            batch_size=128,
            steps=64_000,
            evaluations=32,
        ),
        "speedrun": Preset(
            "the net and recipe that hold the record for 94% on CIFAR-10, for a GPU",
            Config(
                arch="whitened",
                optimizer="muon",
                momentum=0.6,
                weight_decay=0.004,
                schedule="linear",
                shift=2,
                reflect=True,
                flip=True,
                alternate=True,
                views=6,
                label_smoothing=0.2,
                val_fraction=0.004,
                select="last",
            ),
            data="cifar10",
            batch_size=2000,
            steps=200,
            evaluations=1,
        ),
        "finetune": Preset(
            "ImageNet's ResNet-18, downloaded, on up to a few thousand of your photographs",
            Config(
                arch="resnet",
                depth=18,
                shrink=True,
                image_size=160,
                learning_rate=5e-4,
                head_rate=5.0,
                weight_decay=0.05,
                warmup_steps=10,
                shift=12,
                flip=True,
                label_smoothing=0.1,
                select="last",  # the rate has died away, and a few dozen images cannot do better
            ),
            data=None,
            batch_size=32,
            epochs=8,
            evaluations=8,
            init_from="hf:timm/resnet18.a1_in1k",
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(width=0.5, dropout=0.1, shift=1),
            data="mnist_5k",
            batch_size=32,
            steps=120,
            evaluations=2,
        ),
    },
    threshold=(ACCURACY, 0.85),
    claims=[
        Claim("fast", "test/accuracy", 0.9917, "README of Flax's MNIST example", "higher"),
        Claim("paper", "test/accuracy", 0.9125, "He et al. 2016, ResNet-20: 8.75% error", "higher"),
        Claim("speedrun", "test/accuracy", 0.9401, "README of cifar10-airbench", "higher"),
    ],
    inherit=inherit,
)


def network(
    config: Config, spec: ImageSpec, dtype: Any = jnp.float32, convolve: Convolve | None = None
) -> networks.Network:
    """The Linen module that `config` describes. It takes `spec.standardize(images)`."""
    slim = 0.25 if networks.is_small(spec.shape) else 1.0  # ImageNet's widths only overfit there
    resnet: Any = {"depth": config.depth, "shrink": config.shrink}
    kind, width, dropout = {
        "small": (networks.Small, 1.0, 0.0),
        "resnet": (functools.partial(networks.ResNet, **resnet), 1.0, 0.0),
        "alexnet": (networks.AlexNet, slim, 0.5),
        "inception": (networks.Inception, slim, 0.4),
        "whitened": (whitened.Whitened, 1.0, 0.0),
    }[config.arch]
    dropout = dropout if config.dropout is None else config.dropout
    return kind(len(spec.classes), config.width or width, dropout, dtype, convolve)  # type: ignore[operator]


def loss(
    net: networks.Network,
    variables: Tree,
    images: Array,
    labels: Array,
    key: Array,
    smoothing: float = 0.0,
) -> tuple[Array, tuple[Metrics, Tree]]:
    """Mean cross-entropy in training mode, then the accuracy and the new batch statistics."""
    logits, statistics = net.apply(
        variables, images, train=True, rngs={"dropout": key}, mutable=["batch_stats"]
    )
    targets = optax.smooth_labels(jax.nn.one_hot(labels, net.classes), smoothing)
    accuracy = jnp.mean(jnp.argmax(logits, -1) == labels)
    return optax.softmax_cross_entropy(logits, targets).mean(), ({"accuracy": accuracy}, statistics)


def build(config: Config, spec: ImageSpec, compute: Compute) -> Recipe:
    spec.require_classes()
    if config.depth not in networks.IMAGENET_RESNETS and (
        config.depth % 6 != 2 or config.depth < 8
    ):
        raise Refusal(f"--depth cannot be {config.depth}. Use 18, 34, 50, 101, 152 or 8, 14, 20...")
    is_whitened = config.arch == "whitened"
    if is_whitened and min(spec.shape[:2]) < whitened.SMALLEST_SIDE:
        raise Refusal(f"--arch whitened needs an --image-size of {whitened.SMALLEST_SIDE} or more.")
    net = network(config, spec, compute.dtype, suited_to(compute))
    judge = Judge(config, spec, ACCURACY)

    def init(_: None, key: Array, sample: Batch) -> Tree:
        return net.init(key, spec.standardize(sample["image"][: None if is_whitened else 1]))

    def train_loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        augment_key, dropout_key = jax.random.split(key)
        changes = config.shift, config.flip and not config.alternate, config.reflect
        images = spec.standardize(augment(augment_key, batch["image"], *changes))
        return loss(net, variables, images, batch["label"], dropout_key, config.label_smoothing)

    def logits(variables: Tree, batch: Batch) -> Any:
        apply: Any = functools.partial(net.apply, variables)
        return over_views(apply, spec.standardize(batch["image"]), config.views)

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        scores, label = logits(variables, batch), batch["label"]
        losses = optax.softmax_cross_entropy_with_integer_labels(scores, label)
        stride = -(-max(spec.shape[:2]) // THUMBNAIL)
        kept = {"surprise": losses, "thumbnail": batch["image"][:, ::stride, ::stride]}
        return judge(losses, scores, label) | kept

    def figures(_: Tree, outputs: Outputs, __: Array) -> dict[str, Figure]:
        worst = np.argsort(-outputs["surprise"], kind="stable")[:24]
        pairs = zip(outputs["label"][worst], outputs["guess"][worst], strict=True)
        names = [spec.classes[a] + f"\n→ {spec.classes[b]}" * int(a != b) for a, b in pairs]
        caption = "The held-out images with the highest loss: their class, and any wrong guess."
        hardest = Grid(spec.intensities(outputs["thumbnail"][worst]), 12, caption, labels=names)
        return {"hardest": hardest, "confusion": judge.confusion(outputs)}

    def embed(variables: Tree, batch: Batch) -> Array:
        _, sown = net.apply(variables, spec.standardize(batch["image"]), mutable="intermediates")
        return sown["intermediates"]["features"][0]

    own_rule = whitened.rule(config) if is_whitened and config.optimizer == "muon" else None
    on_cpu = compute.platform == "cpu"
    phase = backprop_phase(
        config, init=init, loss=train_loss, evaluate=evaluate, unroll=on_cpu, own_rule=own_rule
    )
    if own_rule:
        phase = whitened.with_scaled_steps(phase)
    if config.flip and config.alternate:
        phase = flipping_in_turn(phase, sum(spec.counts))
    return Recipe(
        phases=[phase],
        predict=lambda variables, batch: jax.nn.softmax(logits(variables, batch)),
        embed=embed,
        figures=figures,
        smallest_batch=1 if config.arch == "alexnet" else 2,  # batch norm erases a lone example
        **judge.duties,
    )
