"""Training in dynamic fixed point: 10 bits to propagate, and 12 to hold the parameters."""

import functools
from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from msgspec import Meta

from zoo.data import ImageOptions, TableOptions
from zoo.layers.backprop import ScheduleOptions, rate_factor
from zoo.layers.classification import ERROR, ClassifierOptions, classifier_recipe
from zoo.layers.rivals import with_rivals
from zoo.models._rows import Spec
from zoo.models._rows import intensities as features
from zoo.models.fixed_point.formats import FLOAT, Groups
from zoo.models.fixed_point.propagation import backward, forward
from zoo.models.mlp.layers import MLP, max_norm
from zoo.options import Fraction, Positive, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Clock,
    Compute,
    Evaluate,
    Figure,
    Lines,
    Metrics,
    Outputs,
    Phase,
    Preset,
    Recipe,
    Tree,
)

__all__ = ["features", "network"]

Bits = Annotated[int, Meta(ge=2, le=FLOAT)]

REVISION_STEPS = 100  # between revisions of the exponents. The first so many steps each have one.
PLAIN_EXPONENT = 5  # of every group, in plain fixed point


@dataclass(frozen=True)
class Config(ScheduleOptions, ClassifierOptions, TableOptions, ImageOptions):
    bits: Bits = 10
    """Of every activation, gradient and update, and of the weights as they propagate. 32: float."""
    update_bits: Bits = 12
    """Of the parameters, as they are kept. Both counts include the sign."""
    dynamic: bool = True
    """--no-dynamic is plain fixed point, where every value lies within 32 of zero."""
    rival_bits: Annotated[tuple[Bits, ...], Meta(max_length=16)] = ()
    """Also train a net with each of these --bits, and two more to update, and plot their errors."""
    widths: Annotated[tuple[Size, ...], Meta(max_length=16)] = (240, 240)
    """The units of each hidden layer."""
    pieces: Annotated[int, Meta(ge=1, le=64)] = 5
    """Of each maxout unit. With one, the units are rectifiers."""
    dropout: Fraction = 0.5
    """The chance that a hidden unit is left out of a training step."""
    input_dropout: Fraction = 0.2
    """The same for an input."""
    max_norm: Positive = 1.9365
    """The greatest length of a unit's incoming weights."""
    learning_rate: Positive = 0.1
    """The peak rate of SGD. An update of less than half a parameter's last bit is lost."""
    momentum: Fraction = 0.7
    """Of SGD."""


_PAPER = Config(schedule="linear", final_rate=0.1, select="last", val_fraction=0.02)
_SMALL = Config(widths=(64, 64), pieces=2, dropout=0.1, input_dropout=0.1, schedule="linear")

card = Card(
    summary="Dynamic fixed point: a maxout classifier that trains in 10 and 12 bits",
    paper="Courbariaux, Bengio and David 2015, Training Deep Neural Networks with Low Precision "
    "Multiplications",
    data=("images", "tables"),
    presets={
        "quick": Preset(
            "small nets of 4 to 32 bits on 5,000 digits, offline",
            replace(_SMALL, rival_bits=(4, 6, 8, FLOAT)),
            data="mnist_5k",
            batch_size=100,
            steps=1500,
        ),
        "fast": Preset(
            "smaller nets of 6 to 32 bits on MNIST, for 20 epochs",
            replace(_PAPER, pieces=2, dropout=0.2, rival_bits=(6, 8, FLOAT)),
            data="mnist",
            batch_size=100,
            epochs=20,
        ),
        "paper": Preset(
            "two layers of 240 maxout units on MNIST, beside float32",
            replace(_PAPER, rival_bits=(FLOAT,)),
            data="mnist",
            batch_size=100,
            epochs=150,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_SMALL, widths=(32,), rival_bits=(FLOAT,)),
            data="mnist_5k",
            batch_size=32,
            steps=300,
            evaluations=2,
        ),
    },
    threshold=(ERROR, 0.15),
    claims=[
        claim
        for preset in ("fast", "paper")
        for claim in (
            Claim(preset, "test/error", None, "10 and 12 bits", "lower"),
            Claim(preset, "test/error/float32", None, "the same net, unrounded"),
        )
    ],
    inherit=keeping(
        "widths", "pieces", "bits", "update_bits", "dynamic", "rival_bits", "image_size"
    ),
)


def network(config: Config, spec: Spec) -> MLP:
    """A Linen module that has this model's parameters. It computes with them in float32."""
    dropouts = config.dropout, config.input_dropout
    return MLP(len(spec.classes), config.widths, *dropouts, pieces=config.pieces, init_range=0.05)


def training(config: Config, spec: Spec, evaluate: Evaluate) -> Phase:
    net = network(config, spec)

    def each(q: Groups, suffix: str, tree: Tree, bits: int | None = None) -> Tree:
        return {
            name: {part: q(f"{name}/{part}_{suffix}", x, bits) for part, x in layer.items()}
            for name, layer in tree.items()
        }

    def descend(
        q: Groups, params: Tree, velocity: Tree, batch: Batch, key: Array, rate: Any
    ) -> Any:
        logits, passes = forward(net, params, q, features(spec, batch), key)
        loss, dz = jax.value_and_grad(
            lambda z: optax.softmax_cross_entropy_with_integer_labels(z, batch["label"]).mean()
        )(logits)
        gradient = backward(passes, q, dz)
        velocity = jax.tree.map(lambda v, g: config.momentum * v - rate * g, velocity, gradient)
        velocity = each(q, "update", velocity)
        # The rounded parameters are the only ones: there is no float32 copy behind them.
        params = max_norm(optax.apply_updates(params, velocity), config.max_norm)
        metrics = {"loss": loss, "error": jnp.mean(logits.argmax(-1) != batch["label"])}
        return each(q, "kept", params, config.update_bits), velocity, metrics

    def init(_: None, key: Array, sample: Batch) -> Tree:
        params = net.init(key, features(spec, sample)[:1])["params"]
        velocity, trial = optax.tree.zeros_like(params), Groups({}, FLOAT)
        descend(trial, params, velocity, sample, key, config.learning_rate)
        exponents = trial.exponents
        if not config.dynamic:
            exponents = optax.tree.full_like(exponents, PLAIN_EXPONENT)
        params = each(Groups(exponents, config.update_bits), "kept", params)
        weights = {"params": params, "exponents": exponents}
        # The weights hold the exponents that they were rounded with. A revision waits a step.
        return {
            "weights": weights,
            "velocity": velocity,
            "revision": optax.tree.zeros_like(exponents),
        }

    def step(state: Tree, batch: Batch, key: Array, clock: Clock) -> tuple[Tree, Metrics]:
        q = Groups(optax.tree.add(state["weights"]["exponents"], state["revision"]), config.bits)
        params, velocity = state["weights"]["params"], state["velocity"]
        rate = config.learning_rate * rate_factor(config, clock)
        params, velocity, metrics = descend(q, params, velocity, batch, key, rate)
        revised, number = q.exponents, jnp.asarray(clock.step)
        if config.dynamic and min(config.bits, config.update_bits) < FLOAT:
            is_due = (number < REVISION_STEPS) | (number % REVISION_STEPS == 0)
            revised = jax.lax.cond(is_due, q.revision, lambda: q.exponents)
        weights = {"params": params, "exponents": q.exponents}
        revision = optax.tree.sub(revised, q.exponents)
        return {"weights": weights, "velocity": velocity, "revision": revision}, metrics

    return Phase("train", init, step, lambda state: state["weights"], evaluate)


def build(config: Config, spec: Spec, compute: Compute) -> Recipe:
    rivals = {
        "float32" if bits == FLOAT else f"{bits}_bits": bits for bits in sorted(config.rival_bits)
    }

    def infer(weights: Tree, batch: Batch) -> tuple[Array, Array]:
        q = Groups(weights["exponents"], config.bits)
        logits, passes = forward(network(config, spec), weights["params"], q, features(spec, batch))
        return logits, passes[-1].x

    def rival(bits: int) -> Phase:
        own = replace(config, bits=bits, update_bits=min(bits + 2, FLOAT), rival_bits=())
        return build(own, spec, compute).phases[0]

    def figures(_: Tree, outputs: Outputs, __: Array) -> dict[str, Figure]:
        guesses = {bits: outputs[f"guess/{name}"] for name, bits in rivals.items()}
        guesses[config.bits] = outputs["guess"]
        errors = {bits: np.mean(guess != outputs["label"]) for bits, guess in guesses.items()}
        if not rivals or not (counts := sorted(errors.keys() - {FLOAT})):
            return {}
        series = {"fixed point": np.array([errors[bits] for bits in counts])}
        if FLOAT in errors:
            series["float32"] = np.full(len(counts), errors[FLOAT])
        caption = "Held-out error of nets that differ only in their bits."
        return {"bits": Lines(np.array(counts), series, "bits to propagate", "error", caption)}

    train = functools.partial(training, config, spec)
    return classifier_recipe(
        config,
        spec,
        infer,
        lambda evaluate: with_rivals(train(evaluate), {k: rival(v) for k, v in rivals.items()}),
        figures=figures,
    )
