"""A multilayer perceptron with rectifiers, dropout and batch norm. It classifies rows or images."""

from dataclasses import dataclass
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, Int
from msgspec import Meta

from zoo.data import ImageOptions, ImageSpec, TableOptions, TableSpec
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.classification import ERROR, ClassifierOptions, Judge
from zoo.options import Fraction, Size, keeping
from zoo.recipe import Batch, Card, Claim, Compute, Metrics, Preset, Recipe, Tree


@dataclass(frozen=True)
class Config(BackpropOptions, ClassifierOptions, TableOptions, ImageOptions):
    widths: Annotated[tuple[Size, ...], Meta(max_length=64)] = (256, 256)
    """The units of each hidden layer. With none, this is softmax regression."""
    dropout: Fraction = 0.2
    """The chance that a hidden unit is left out of a training step."""
    input_dropout: Fraction = 0.0
    """The same for an input."""
    batch_norm: bool = True
    """Standardise each unit's drive over the batch."""


card = Card(
    summary="Multilayer perceptron: the classifier for tables, with ReLU, dropout and batch norm",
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
    claims=[Claim("fast", "test/error", 0.0125, "Srivastava et al. 2014, 3 x 1024 ReLU", "lower")],
    inherit=keeping("widths", "batch_norm", "image_size"),
)


class MLP(nn.Module):
    classes: int
    widths: tuple[int, ...]
    dropout: float = 0.0
    input_dropout: float = 0.0
    batch_norm: bool = False
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch features"], train: bool = False
    ) -> Float[Array, "batch classes"]:
        # Dropout divides by the chance of staying while it trains, so nothing is scaled later.
        h = nn.Dropout(self.input_dropout, deterministic=not train)(x)
        for width in self.widths:
            z = nn.Dense(width, not self.batch_norm, self.dtype, kernel_init=_he_normal)(
                h
            )  # Wh + b
            if self.batch_norm:  # γ·(z − μ)/σ + β, whose β stands in for b
                z = nn.BatchNorm(not train, momentum=0.9, dtype=self.dtype)(z)
            h = nn.Dropout(self.dropout, deterministic=not train)(nn.relu(z))  # r * max(0, z)
        self.sow("intermediates", "features", h.astype(jnp.float32))
        return nn.Dense(self.classes, kernel_init=nn.initializers.zeros, name="head")(h)


_he_normal = nn.initializers.he_normal()


def network(config: Config, spec: TableSpec | ImageSpec, dtype: Any = jnp.float32) -> MLP:
    """The Linen module that `config` describes. It takes `features(spec, batch)`."""
    dropouts = config.dropout, config.input_dropout
    return MLP(len(spec.classes), config.widths, *dropouts, config.batch_norm, dtype)


def features(spec: TableSpec | ImageSpec, batch: Batch) -> Float[Array, "batch features"]:
    if isinstance(spec, TableSpec):
        return spec.features(batch["row"])
    return spec.standardize(batch["image"]).reshape(len(batch["image"]), -1)


def loss(
    net: MLP, variables: Tree, x: Array, labels: Int[Array, "batch"], key: Array
) -> tuple[Array, tuple[Metrics, Tree]]:
    """Mean cross-entropy in training mode, then the error and the new batch statistics."""
    logits, statistics = net.apply(
        variables, x, train=True, rngs={"dropout": key}, mutable=["batch_stats"]
    )
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return losses.mean(), ({"error": jnp.mean(jnp.argmax(logits, -1) != labels)}, statistics)


def build(config: Config, spec: TableSpec | ImageSpec, compute: Compute) -> Recipe:
    spec.require_classes()
    net: Any = network(config, spec, compute.dtype)
    judge = Judge(config, spec)

    def init(_: None, key: Array, sample: Batch) -> Tree:
        return net.init(key, features(spec, sample)[:1])

    def train_loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        return loss(net, variables, features(spec, batch), batch["label"], key)

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        logits, label = net.apply(variables, features(spec, batch)), batch["label"]
        return judge(optax.softmax_cross_entropy_with_integer_labels(logits, label), logits, label)

    def embed(variables: Tree, batch: Batch) -> Array:
        _, sown = net.apply(variables, features(spec, batch), mutable="intermediates")
        return sown["intermediates"]["features"][0]

    return Recipe(
        phases=[backprop_phase(config, init=init, loss=train_loss, evaluate=evaluate)],
        predict=lambda w, batch: jax.nn.softmax(net.apply(w, features(spec, batch))),
        embed=embed,
        figures=lambda _, outputs, __: {"confusion": judge.confusion(outputs)},
        smallest_batch=2 if config.batch_norm else 1,  # batch norm erases a lone example
        **judge.duties,
    )
