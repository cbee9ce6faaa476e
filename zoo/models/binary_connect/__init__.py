"""BinaryConnect and ternary connect: nets that train with hardly a multiplication."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from msgspec import Meta

from zoo import cluster
from zoo.data import ImageOptions, ImageSpec, TableOptions
from zoo.errors import Refusal
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.classification import ERROR, ClassifierOptions, classifier_recipe
from zoo.layers.noise import in_bulk
from zoo.layers.tied import filters
from zoo.models._rows import Spec
from zoo.models._rows import standardized as features
from zoo.models.binary_connect import layers
from zoo.models.binary_connect.layers import BinaryNet, Weights
from zoo.options import Fraction, Size, keeping
from zoo.recipe import Batch, Card, Claim, Compute, Figure, Metrics, Preset, Recipe, Tree

__all__ = ["BinaryNet", "features", "network"]


@dataclass(frozen=True)
class Config(BackpropOptions, ClassifierOptions, TableOptions, ImageOptions):
    widths: Annotated[tuple[Size, ...], Meta(min_length=1, max_length=64)] = (256, 256)
    """The units of each hidden layer."""
    weights: Weights = "deterministic"
    """Signs; signs drawn at random; signs or zero, drawn at random; or the full-precision twin."""
    quantized_backprop: bool = False
    """In the gradient of the weights, round each layer's input to a power of two."""
    input_dropout: Fraction = 0.0
    """The chance that an input is left out of a training step. The papers drop none."""
    test_signs: bool = False
    """Test with the signs of weights that train at random. Else it is with their real values."""


_PAPER = Config(
    widths=(1024,) * 3,
    weights="stochastic",
    learning_rate=3e-3,
    schedule="exponential",
    final_rate=0.003,
    select="last",
    val_fraction=0.02,
)
_RANDOM = {"weights": "stochastic"}
_TERNARY = {"weights": "ternary", "quantized_backprop": True}

card = Card(
    summary="BinaryConnect: a classifier whose weights are one bit each, or ternary",
    paper="Courbariaux, Bengio and David 2015, BinaryConnect",
    data=("images", "tables"),
    presets={
        "quick": Preset(
            "two binary layers on 5,000 digits, offline",
            Config(),
            data="mnist_5k",
            batch_size=128,
            steps=1500,
        ),
        "fast": Preset(
            "three layers of 512 on MNIST, with signs and dropped inputs",
            Config(widths=(512,) * 3, input_dropout=0.2, select="last", val_fraction=0.02),
            data="mnist",
            batch_size=200,
            epochs=30,
        ),
        "paper": Preset(
            "three layers of 1,024 on MNIST, with signs drawn at random",
            _PAPER,
            data="mnist",
            batch_size=200,
            epochs=200,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(widths=(64,), learning_rate=0.01),
            data="mnist_5k",
            batch_size=32,
            steps=200,
            evaluations=2,
        ),
    },
    threshold=(ERROR, 0.2),
    claims=[
        Claim("fast", "test/error", 0.0129, "Courbariaux et al. 2015, deterministic", "lower"),
        Claim("fast", "test/error", 0.013, "their full precision", options={"weights": "real"}),
        *(
            claim
            for preset in ("fast", "paper")
            for claim in (
                Claim(
                    preset,
                    "test/error",
                    0.0118,
                    "Courbariaux et al. 2015, stochastic",
                    "lower",
                    _RANDOM,
                ),
                Claim(preset, "test/error", 0.0115, "Lin et al. 2016", "lower", _TERNARY),
            )
        ),
    ],
    inherit=keeping("widths", "weights", "test_signs", "image_size"),
)


def network(config: Config, spec: Spec, dtype: Any = jnp.float32) -> BinaryNet:
    """The Linen module that `config` describes. It takes `features(spec, batch)`."""
    return BinaryNet(
        len(spec.classes), config.widths, config.quantized_backprop, dtype, config.input_dropout
    )


def squared_hinge(margins: Array, label: Array) -> Array:
    targets = 2 * jax.nn.one_hot(label, margins.shape[-1]) - 1
    return jnp.square(jax.nn.relu(1 - targets * margins)).mean(-1)  # max(0, 1 − t·f)²


def probabilities(margins: Array) -> Array:
    """The squared hinge is least at f = 2p − 1. The soft floor keeps the margins' order."""
    z = 10 * (margins + 1)
    return jax.nn.softmax(jnp.where(z < -20, z, jnp.log(jax.nn.softplus(z.clip(min=-20)))))


def build(config: Config, spec: Spec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute.dtype)
    if config.test_signs and config.weights == "real":
        raise Refusal("--test-signs is for --weights stochastic or ternary. real trains no signs.")
    in_bits = config.weights == "deterministic" or config.test_signs
    tested: Weights = "deterministic" if in_bits else "real"

    def loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        def propagate(kind: Weights) -> tuple[Array, Tree]:
            (margins, _), statistics = net.apply(
                variables,
                features(spec, batch),
                kind,
                train=True,
                rngs={"noise": in_bulk(key)},
                mutable=["batch_stats"],
            )
            return margins, statistics

        margins, statistics = propagate(config.weights)
        if tested != config.weights:  # batch norm must know the weights that it will be tested with
            _, statistics = propagate(tested)
        error = jnp.mean(margins.argmax(-1) != batch["label"])
        return squared_hinge(margins, batch["label"]).mean(), ({"error": error}, statistics)

    def figures(variables: Tree, *_: Any) -> dict[str, Figure]:
        if not isinstance(spec, ImageSpec):
            return {}
        w = np.asarray(cluster.whole(variables["params"]["layers_0"]["kernel"]))
        signs = replace(filters(np.where(w >= 0, 1.0, -1.0), spec.shape), caption="Their signs.")
        return {"filters": filters(w, spec.shape), "signs": signs}

    def pack(variables: Tree) -> dict[str, np.ndarray]:
        if not in_bits:
            raise Refusal(
                "This run tests with real weights, which one bit cannot hold. Train with "
                "--weights deterministic, or with --weights stochastic --test-signs."
            )
        names = [*(f"layers_{k}" for k in range(len(config.widths))), "head"]
        return {
            f"{k}/{part}": array
            for k, name in enumerate(names)
            for part, array in layers.packed(
                variables["params"][name], variables["batch_stats"][name]
            ).items()
        }

    return classifier_recipe(
        config,
        spec,
        lambda variables, batch: net.apply(variables, features(spec, batch), tested),
        lambda evaluate: backprop_phase(
            config,
            init=lambda _, key, sample: net.init(key, features(spec, sample)[:1]),
            loss=loss,
            evaluate=evaluate,
            constrain=(lambda params: params) if config.weights == "real" else layers.clip,
        ),
        losses=squared_hinge,
        probabilities=probabilities,
        figures=figures,
        pack=pack,
        smallest_batch=2,  # batch norm erases a lone example
    )
