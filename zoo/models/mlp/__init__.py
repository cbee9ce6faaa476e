"""A multilayer perceptron, which classifies rows or images, and three rules that it learns by."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Int
from msgspec import Meta

from zoo.data import ImageOptions, TableOptions
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.classification import ERROR, ClassifierOptions, classifier_recipe
from zoo.layers.noise import in_bulk
from zoo.models import _rows
from zoo.models._rows import Spec
from zoo.models._rows import standardized as features
from zoo.models.mlp import rules
from zoo.models.mlp.layers import MLP, max_norm
from zoo.options import Fraction, Positive, Size, keeping
from zoo.recipe import Batch, Card, Claim, Compute, Metrics, Preset, Recipe, Tree

__all__ = ["MLP", "features", "loss", "network"]


@dataclass(frozen=True)
class Config(BackpropOptions, ClassifierOptions, TableOptions, ImageOptions):
    widths: Annotated[tuple[Size, ...], Meta(max_length=64)] = (256, 256)
    """The units of each hidden layer. With none, this is softmax regression."""
    activation: Literal["relu", "maxout"] = "relu"
    """A maxout unit is the largest of several affine functions."""
    pieces: Annotated[int, Meta(ge=2, le=64)] = 5
    """Of each maxout unit."""
    dropout: Fraction = 0.2
    """The chance that a hidden unit is left out of a training step."""
    input_dropout: Fraction = 0.0
    """The same for an input."""
    batch_norm: bool = True
    """Standardise each unit's drive over the batch."""
    max_norm: Positive | None = None
    """The greatest length of a unit's incoming weights."""
    init_range: Positive | None = None
    """Weights start uniform within this of zero. None: He's normal, and zero in the head."""
    standardize: bool = True
    """--no-standardize leaves pixels between 0 and 1, as the dropout papers do."""
    rule: Literal["backprop", "perceptron", "perturbation"] = "backprop"
    """perceptron: only the last layer learns, from its mistakes. perturbation: trial and error."""
    perturbation: Positive = 1e-3
    """How far a trial moves each weight."""
    trials: Annotated[int, Meta(ge=1, le=10_000)] = 1
    """Perturbations whose estimates a step averages. Each takes two forward passes."""


_DROPOUT = Config(
    widths=(1024,) * 3,
    dropout=0.5,
    input_dropout=0.2,
    batch_norm=False,
    max_norm=3.5,
    standardize=False,
    optimizer="sgd",
    learning_rate=0.05,
    momentum=0.95,
    schedule="exponential",
    warmup_steps=500,
    select="last",
    val_fraction=0.02,
)
_BARE = Config(widths=(), dropout=0.0, batch_norm=False, select="last")

card = Card(
    summary="Multilayer perceptron: the classifier for tables, with dropout, batch norm and maxout",
    paper="Srivastava, Hinton, Krizhevsky, Sutskever and Salakhutdinov 2014, Dropout",
    data=("tables", "images"),
    presets={
        "quick": Preset(
            "two layers on 5,000 digits, offline; also right for a small table",
            Config(weight_decay=0.1, warmup_steps=50),
            data="mnist_5k",
            batch_size=128,
            steps=1500,
        ),
        "fast": Preset(
            "three layers of 1,024 on MNIST, with Adam and batch norm",
            Config(widths=(1024,) * 3, input_dropout=0.2, learning_rate=2e-3, warmup_steps=200),
            data="mnist",
            batch_size=256,
            epochs=30,
        ),
        "paper": Preset(
            "three layers of 1,024 on MNIST, with dropout and max-norm",
            _DROPOUT,
            data="mnist",
            batch_size=100,
            epochs=200,
        ),
        "maxout": Preset(
            "Goodfellow et al.'s two layers of 240 maxout units on MNIST",
            replace(
                _DROPOUT,
                widths=(240, 240),
                activation="maxout",
                max_norm=1.9365,
                init_range=0.005,
                learning_rate=0.1,
                momentum=0.7,
                final_rate=0.1,
            ),
            data="mnist",
            batch_size=100,
            epochs=250,
        ),
        "xor": Preset(
            "Rosenblatt's perceptron fails at exclusive or, offline",
            replace(_BARE, rule="perceptron", schedule="constant"),
            data="xor",
            batch_size=1,
            steps=4000,
        ),
        "perturbation": Preset(
            "one hidden layer learns MNIST by trial and error",
            replace(
                _BARE, widths=(32,), rule="perturbation", standardize=False, learning_rate=1e-3
            ),
            data="mnist",
            batch_size=100,
            steps=100_000,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(widths=(32,), dropout=0.1, learning_rate=0.01),
            data="mnist_5k",
            batch_size=32,
            steps=200,
            evaluations=2,
        ),
    },
    threshold=(ERROR, 0.15),
    claims=[
        Claim("fast", "test/error", 0.0125, "Srivastava et al. 2014, 3 x 1024 ReLU", "lower"),
        Claim("paper", "test/error", 0.0106, "Srivastava et al. 2014, with max-norm", "lower"),
        Claim("maxout", "test/error", 0.0094, "Goodfellow et al. 2013", "lower"),
        Claim("xor", "test/error", None, "no line parts the classes"),
        Claim(
            "xor",
            "test/error",
            None,
            "a hidden layer does",
            options={"rule": "backprop", "widths": [16]},
        ),
        Claim("perturbation", "test/error", None, "no backward pass"),
        *(
            Claim(
                "perturbation",
                "test/error",
                None,
                "the same net, with a backward pass",
                options={"rule": "backprop", "learning_rate": 0.01, "steps": steps},
            )
            for steps in (100, 1000)
        ),
    ],
    inherit=keeping("widths", "activation", "pieces", "batch_norm", "standardize", "image_size"),
)


def network(config: Config, spec: Spec, dtype: Any = jnp.float32) -> MLP:
    """The Linen module that `config` describes. It takes `features(spec, batch)`."""
    layers = config.widths, config.dropout, config.input_dropout, config.batch_norm
    pieces = config.pieces if config.activation == "maxout" else 1
    return MLP(len(spec.classes), *layers, dtype, pieces, config.init_range)


def loss(
    net: MLP,
    variables: Tree,
    x: Array,
    labels: Int[Array, "batch"],
    key: Array,
    losses: Callable[[Array, Array], Array] = optax.softmax_cross_entropy_with_integer_labels,
) -> tuple[Array, tuple[Metrics, Tree]]:
    """The mean loss in training mode, then the error and the new batch statistics."""
    scores, statistics = net.apply(
        variables, x, train=True, rngs={"dropout": in_bulk(key)}, mutable=["batch_stats"]
    )
    error = jnp.mean(jnp.argmax(scores, -1) != labels)
    return losses(scores, labels).mean(), ({"error": error}, statistics)


def build(config: Config, spec: Spec, compute: Compute) -> Recipe:
    # A perturbation is too small for bfloat16 to notice.
    net: Any = network(
        config, spec, jnp.float32 if config.rule == "perturbation" else compute.dtype
    )
    rows = functools.partial(features if config.standardize else _rows.intensities, spec)
    losses, learning = optax.softmax_cross_entropy_with_integer_labels, dict[str, Any]()
    if config.rule == "perceptron":  # hidden layers stay random, as Rosenblatt's A-units did
        losses = rules.perceptron_criterion
        learning |= {"trains": ["head"], "own_rule": optax.sgd(config.learning_rate or 0.01)}
    if config.rule == "perturbation":
        trials: Any = {"size": config.perturbation, "trials": config.trials}
        learning["differentiate"] = functools.partial(rules.by_perturbation, **trials)
    if config.max_norm:
        learning["constrain"] = functools.partial(max_norm, radius=config.max_norm)

    def forward(variables: Tree, batch: Batch) -> tuple[Array, Array]:
        scores, sown = net.apply(variables, rows(batch), mutable="intermediates")
        return scores, sown["intermediates"]["features"][0]

    return classifier_recipe(
        config,
        spec,
        forward,
        lambda evaluate: backprop_phase(
            config,
            init=lambda _, key, sample: net.init(key, rows(sample)[:1]),
            loss=lambda w, batch, key: loss(net, w, rows(batch), batch["label"], key, losses),
            evaluate=evaluate,
            **learning,
        ),
        losses=losses,
        smallest_batch=2 if config.batch_norm and config.widths else 1,  # it erases a lone example
    )
