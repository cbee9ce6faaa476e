"""Conditional computation: the input decides which part of the net runs."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from msgspec import Meta

from zoo.data import ImageOptions, TableOptions
from zoo.layers import sparsity
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.classification import ERROR, ClassifierOptions, classifier_recipe
from zoo.layers.noise import in_bulk
from zoo.models._rows import Spec
from zoo.models._rows import intensities as features
from zoo.models.experts.gates import Gated, reinforce
from zoo.models.experts.switch import Mixture, Switch
from zoo.options import Fraction, NonNegative, Positive, Size, follows, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Evaluate,
    Figure,
    Heatmap,
    Metrics,
    Outputs,
    Phase,
    Preset,
    Recipe,
    Tree,
)

__all__ = ["Gated", "Mixture", "Switch", "features", "network"]

MOST_SHOWN = 32  # classes, and experts, in the figure


@dataclass(frozen=True)
class Config(BackpropOptions, ClassifierOptions, TableOptions, ImageOptions):
    gating: Literal["top1", "straight_through", "reinforce"] = "top1"
    """One expert for each input, or a stochastic gate on each unit, and how those gates learn."""
    width: Size = 256
    """Of the layer that all inputs share: below the experts, or in the gater."""
    experts: Annotated[int, Meta(ge=1, le=4096)] = 8
    """Of top1."""
    units: Size | None = follows("gating")
    """The hidden units of each expert, or the gated units. None: 128, or 2,000."""
    capacity: Positive = 1.25
    """In training, an expert takes at most this multiple of an even share of the batch."""
    activity: Annotated[float, Meta(gt=0, lt=1)] = 0.1
    """The part of the stochastic gates that should be open."""
    balance: NonNegative | None = follows("gating")
    """Weight of the penalty that evens the load. None: 0.01 for top1, and 100 for gates."""
    dropout: Fraction = 0.2
    """The chance that an input, or a feature under top1's softmax, is left out of a step."""


_MNIST = Config(weight_decay=0.05, warmup_steps=100, select="last", val_fraction=0.02)

card = Card(
    summary="Conditional computation: top-1 experts, or stochastic gates on single units",
    paper="Bengio, Léonard and Courville 2013, Estimating or Propagating Gradients Through "
    "Stochastic Neurons for Conditional Computation",
    data=("images", "tables"),
    presets={
        "quick": Preset(
            "eight experts on 5,000 digits, offline",
            Config(weight_decay=0.05, warmup_steps=50),
            data="mnist_5k",
            batch_size=256,
            steps=1000,
        ),
        "fast": Preset(
            "16 experts on MNIST",
            replace(_MNIST, experts=16, learning_rate=5e-3),
            data="mnist",
            batch_size=1024,
            epochs=40,
        ),
        "paper": Preset(
            "2,000 stochastic gates on MNIST, a tenth of them open",
            replace(_MNIST, gating="straight_through", width=400, learning_rate=1e-3),
            data="mnist",
            batch_size=128,
            epochs=40,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(width=32, experts=4, units=16, dropout=0.1, learning_rate=0.01),
            data="mnist_5k",
            batch_size=32,
            steps=300,
            evaluations=2,
        ),
    },
    threshold=(ERROR, 0.15),
    claims=[
        Claim("fast", "test/error", None, "top-1 experts", "lower"),
        Claim("paper", "test/error", None, "the straight-through estimator", "lower"),
        Claim("paper", "test/error", None, "the unbiased one", options={"gating": "reinforce"}),
    ],
    inherit=keeping("gating", "width", "experts", "units", "activity", "image_size"),
)


def network(config: Config, spec: Spec, dtype: Any = None) -> Mixture | Gated:
    """The Linen module that `config` describes. It takes `features(spec, batch)`."""
    ends, rest = (len(spec.classes), config.width), (config.dropout, dtype)
    if config.gating == "top1":
        return Mixture(*ends, config.experts, config.units or 128, config.capacity, *rest)
    return Gated(
        *ends, config.units or 2000, config.activity, config.gating == "straight_through", *rest
    )


def build(config: Config, spec: Spec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute.dtype)
    routed = config.gating == "top1"
    balance = (0.01 if routed else 100.0) if config.balance is None else config.balance

    def loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        keys = dict(zip(("dropout", "gates"), map(in_bulk, jax.random.split(key)), strict=True))
        out, label = net.apply(variables, features(spec, batch), True, rngs=keys), batch["label"]
        losses = optax.softmax_cross_entropy_with_integer_labels(out["logits"], label)
        metrics = {"error": jnp.mean(out["logits"].argmax(-1) != label)}
        if routed:
            penalty = metrics["imbalance"] = out["imbalance"]
        else:
            penalty = sparsity.divergence(out["drive"], config.activity).mean()
            metrics["open_gates"] = out["gates"].mean()
        total = losses.mean() + balance * penalty
        if config.gating == "reinforce":
            total += reinforce(out["drive"], out["gates"], losses)
        return total, (metrics, {})

    def forward(variables: Tree, batch: Batch) -> tuple[Array, Array]:
        out = net.apply(variables, features(spec, batch))
        return out["logits"], out["features"]

    def train(judged: Evaluate) -> Phase:
        def evaluate(variables: Tree, batch: Batch, key: Array) -> dict[str, Any]:
            out = net.apply(variables, features(spec, batch))  # XLA merges the two passes
            used = jax.nn.one_hot(out["expert"], config.experts) if routed else out["gates"]
            return {**judged(variables, batch, key), "used": used[:, :MOST_SHOWN]}

        def init(_: None, key: Array, sample: Batch) -> Tree:
            return net.init(key, features(spec, sample)[:1])

        return backprop_phase(config, init=init, loss=loss, evaluate=evaluate)

    def figures(_: Tree, outputs: Outputs, __: Array) -> dict[str, Figure]:
        classes = np.unique(outputs["label"])[:MOST_SHOWN]
        shares = np.array([outputs["used"][outputs["label"] == i].mean(0) for i in classes])
        labels = [spec.classes[i] for i in classes], [str(i + 1) for i in range(shares.shape[1])]
        caption = f"How often each class uses each of the first {'experts' if routed else 'units'}."
        return {"routing": Heatmap(shares, *labels, caption)}

    return classifier_recipe(config, spec, forward, train, figures=figures)
