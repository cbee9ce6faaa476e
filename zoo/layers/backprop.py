"""Training by backpropagation: a loss and an Optax transform make a phase."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from zoo.options import Fraction, NonNegative, Positive, Share, Whole, follows
from zoo.recipe import Batch, Clock, Mean, Metrics, Phase, Tree

Loss = Callable[[Tree, Batch, Array], tuple[Array, tuple[Metrics, Tree]]]
"""(Linen variables, batch, key) -> (loss, (other metrics, the collections that changed))"""

USUAL_RATES = {"sgd": 0.05, "rmsprop": 1e-3, "adagrad": 0.02, "adamw": 3e-3, "muon": 0.02}


@dataclass(frozen=True)
class BackpropOptions:
    """A `Config` inherits these flags if its model is trained by backpropagation."""

    optimizer: Literal["sgd", "rmsprop", "adagrad", "adamw", "muon"] = "adamw"
    """The update rule. Changing it drops the preset's rate and decay, which suit its own."""
    learning_rate: Positive | None = follows("optimizer")
    """The peak rate. None: 0.05 for sgd, 0.001 for rmsprop, 0.003 for adamw, else 0.02."""
    weight_decay: NonNegative = follows("optimizer", 0.0)
    """On matrices and kernels only. Decoupled for adamw and muon, an L2 penalty otherwise."""
    momentum: Fraction = 0.9
    """Of sgd and muon; β₁ of adamw."""
    beta2: Fraction = 0.99
    """Decay of the mean squared gradient in adamw and rmsprop."""
    adam_rate: Positive = 0.01
    """Muon updates hidden matrices. Embeddings, head, gains and biases get Adam at this rate."""
    clip_norm: Positive | None = None
    """Scale the gradient down to this global norm."""
    schedule: Literal["cosine", "linear", "trapezoid", "staircase", "constant"] = "cosine"
    """After warm-up. trapezoid: flat, linear from half-way. staircase: ÷10 at 50% and 75%."""
    warmup_steps: Whole = 0
    """The rate rises linearly over these first steps."""
    final_rate: Share | None = None
    """Where cosine, linear and trapezoid end, as a fraction of the peak. None: at zero."""


def rate_factor(options: BackpropOptions, clock: Clock) -> Array:
    """The schedule: this step's rate as a fraction of the peak."""
    step, warmup = jnp.asarray(clock.step), options.warmup_steps
    done = (step - warmup) / jnp.maximum(clock.steps - warmup, 1)
    floor = options.final_rate or 0.0
    match options.schedule:
        case "cosine":
            factor = floor + (1 - floor) * (1 + jnp.cos(jnp.pi * done)) / 2
        case "linear":
            factor = floor + (1 - floor) * (1 - done)
        case "trapezoid":
            factor = floor + (1 - floor) * jnp.minimum(1, 2 * (1 - done))
        case "staircase":
            factor = jnp.select([done < 0.5, done < 0.75], [1.0, 0.1], 0.01)
        case "constant":
            factor = jnp.ones(())
    return jnp.where(step < warmup, (step + 1) / (warmup + 1.0), factor)


def optimizer(options: BackpropOptions) -> optax.GradientTransformation:
    """The update rule at its peak rate."""
    rate = options.learning_rate or USUAL_RATES[options.optimizer]
    decay = options.weight_decay
    penalty = optax.add_decayed_weights(decay, _is_matrix)
    match options.optimizer:
        case "sgd":
            rule = optax.chain(penalty, optax.sgd(rate, options.momentum))
        case "rmsprop":
            rule = optax.chain(penalty, optax.rmsprop(rate, options.beta2))
        case "adagrad":
            rule = optax.chain(penalty, optax.adagrad(rate, initial_accumulator_value=0.0))
        case "adamw":
            rule = optax.adamw(
                rate, options.momentum, options.beta2, weight_decay=decay, mask=_is_matrix
            )
        case "muon":
            rule = optax.contrib.muon(
                rate,
                beta=options.momentum,
                weight_decay=decay,
                adam_learning_rate=options.adam_rate,
                adam_b2=options.beta2,
                muon_weight_dimension_numbers=_hidden_matrices,
            )
    clip = optax.clip_by_global_norm(options.clip_norm) if options.clip_norm else optax.identity()
    return optax.chain(clip, rule)


def _is_matrix(params: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.ndim >= 2, params)


def _hidden_matrices(params: Tree) -> Tree:
    """Muon's share: every kernel outside a module named `head`, seen as fan-in by fan-out."""

    def as_matrix(path: tuple[Any, ...], leaf: Array) -> Any:
        names = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
        if names[-1] != "kernel" or "head" in names:
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), -1)

    return jax.tree.map_with_path(as_matrix, params)


def backprop_phase(
    options: BackpropOptions,
    *,
    init: Callable[[Tree | None, Array, Batch], Tree],
    loss: Loss,
    evaluate: Callable[[Tree, Batch, Array], Mapping[str, Mean | Array]],
    name: str = "train",
    share: float = 1.0,
) -> Phase:
    """The phase that descends `loss`. `init` returns Linen variables, which are its weights."""
    rule = optimizer(options)

    def init_state(previous: Tree | None, key: Array, sample: Batch) -> Tree:
        weights = init(previous, key, sample)
        return {"weights": weights, "optimizer": rule.init(weights["params"])}

    def step(state: Tree, batch: Batch, key: Array, clock: Clock) -> tuple[Tree, Metrics]:
        weights = state["weights"]
        (value, (metrics, changed)), grads = jax.value_and_grad(
            lambda params: loss({**weights, "params": params}, batch, key), has_aux=True
        )(weights["params"])
        updates, moments = rule.update(grads, state["optimizer"], weights["params"])
        factor = rate_factor(options, clock)
        params = optax.apply_updates(weights["params"], optax.tree.scale(factor, updates))
        state = {"weights": {**weights, **changed, "params": params}, "optimizer": moments}
        return state, {"loss": value, **metrics}

    return Phase(name, init_state, step, lambda state: state["weights"], evaluate, share)
