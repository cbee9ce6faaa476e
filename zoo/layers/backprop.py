"""Training by backpropagation: a loss and an Optax transform make a phase."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from zoo.options import Fraction, NonNegative, Positive, Share, Size, Whole, follows
from zoo.recipe import Batch, Clock, Evaluate, Mean, Metrics, Phase, Tree

Loss = Callable[[Tree, Batch, Array], tuple[Array, tuple[Metrics, Tree]]]
"""(Linen variables, batch, key) -> (loss, (other metrics, the collections that changed))"""
Differentiate = Callable[[Callable[[Tree], Any], Tree, Array], tuple[Any, Tree]]
"""(the loss as a function of the parameters, the parameters, key) -> (its result, a gradient)"""

Rule = Literal["sgd", "rmsprop", "rmsprop_momentum", "adagrad", "adamw", "muon"]
Schedule = Literal["cosine", "linear", "trapezoid", "exponential", "staircase", "constant"]

USUAL_RATES = {"sgd": 0.05, "adagrad": 0.02, "adamw": 3e-3, "muon": 0.02}
USUAL_RATES |= {"rmsprop": 1e-3, "rmsprop_momentum": 1e-4}


@dataclass(frozen=True)
class ScheduleOptions:
    """How the learning rate moves over a phase."""

    schedule: Schedule = "cosine"
    """After warm-up. trapezoid: flat, linear from half-way. staircase: ÷10 at 50% and 75%."""
    warmup_steps: Whole = 0
    """The rate rises linearly over these first steps."""
    final_rate: Share | None = None
    """Where the first four schedules end, as a fraction of the peak. None: 0; exponential 0.01."""


@dataclass(frozen=True)
class BackpropOptions(ScheduleOptions):
    """A `Config` inherits these flags if its model is trained by backpropagation."""

    optimizer: Rule = "adamw"
    """The update rule. Changing it drops the preset's rate and decay, which suit its own."""
    learning_rate: Positive | None = follows("optimizer")
    """The peak rate. None: sgd 0.05, rmsprop 1e-3 (1e-4 with momentum), adamw 3e-3, else 0.02."""
    weight_decay: NonNegative = follows("optimizer", 0.0)
    """On matrices and kernels only. Decoupled for adamw and muon, an L2 penalty otherwise."""
    momentum: Fraction = 0.9
    """Of sgd, rmsprop_momentum and muon; β₁ of adamw."""
    beta2: Fraction = 0.99
    """Decay of the mean squared gradient in adamw and rmsprop."""
    epsilon: Positive = follows("optimizer", 1e-8)
    """Added to the root mean squared gradient in adamw, and under the root in rmsprop."""
    adam_rate: Positive = 0.01
    """Muon updates hidden matrices. Embeddings, head, gains and biases get Adam at this rate."""
    head_rate: Positive = 1.0
    """Multiplies the rate of the last layer, which in fine-tuning has the most to learn."""
    clip_norm: Positive | None = None
    """Scale the gradient down to this global norm."""
    accumulate: Size = 1
    """Take each batch in this many parts and average their gradients, to save memory."""

    def at_rate(self, multiple: float) -> Self:
        return replace(
            self, learning_rate=multiple * (self.learning_rate or USUAL_RATES[self.optimizer])
        )


def rate_factor(options: ScheduleOptions, clock: Clock) -> Array:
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
        case "exponential":
            factor = (floor or 0.01) ** done
        case "staircase":
            factor = jnp.select([done < 0.5, done < 0.75], [1.0, 0.1], 0.01)
        case "constant":
            factor = jnp.ones(())
    return jnp.where(step < warmup, (step + 1) / (warmup + 1.0), factor)


def optimizer(
    options: BackpropOptions, own: optax.GradientTransformation | None = None
) -> optax.GradientTransformation:
    """The update rule at its peak rate: the one that `options` name, or a model's `own`."""
    rule = own or _named_rule(options)
    clip = optax.clip_by_global_norm(options.clip_norm) if options.clip_norm else optax.identity()
    if options.head_rate != 1:
        rule = optax.chain(rule, optax.masked(optax.scale(options.head_rate), _is_head))
    return optax.chain(clip, rule)


def _named_rule(options: BackpropOptions) -> optax.GradientTransformation:
    rate = options.learning_rate or USUAL_RATES[options.optimizer]
    decay, epsilon = options.weight_decay, options.epsilon
    penalty = optax.add_decayed_weights(decay, _is_matrix)
    match options.optimizer:
        case "sgd":
            rule = optax.chain(penalty, optax.sgd(rate, options.momentum))
        case "rmsprop":
            rule = optax.chain(penalty, optax.rmsprop(rate, options.beta2, epsilon))
        case "rmsprop_momentum":
            scaled = optax.rmsprop(rate, options.beta2, epsilon, momentum=options.momentum)
            rule = optax.chain(penalty, scaled)
        case "adagrad":
            rule = optax.chain(penalty, optax.adagrad(rate, initial_accumulator_value=0.0))
        case "adamw":
            rule = optax.adamw(
                rate, options.momentum, options.beta2, epsilon, weight_decay=decay, mask=_is_matrix
            )
        case "muon":
            rule = optax.contrib.muon(
                rate,
                beta=options.momentum,
                weight_decay=decay,
                adam_learning_rate=options.adam_rate,
                adam_b2=options.beta2,
                muon_weight_dimension_numbers=as_matrices,
            )
    return rule


def _is_head(params: Tree) -> Tree:
    return {name: name == "head" for name in params}


def _is_matrix(params: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.ndim >= 2, params)


def as_matrices(params: Tree) -> Tree:
    """Muon's share: every kernel outside a module named `head`, seen as fan-in by fan-out."""

    def as_matrix(path: tuple[Any, ...], leaf: Array) -> Any:
        names = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
        if names[-1] != "kernel" or "head" in names:
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), -1)

    return jax.tree.map_with_path(as_matrix, params)


def mean_loss(evaluate: Evaluate) -> Loss:
    """For a model that trains on what it evaluates: the mean "loss", and the other means."""

    def loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        means = {
            name: jnp.mean(row.total) / jnp.mean(row.weight)
            for name, row in evaluate(variables, batch, key).items()
            if isinstance(row, Mean) and row.group is None  # a batch has too few of each group
        }
        return means.pop("loss"), (means, {})

    return loss


def backpropagate(loss: Callable[[Tree], Any], params: Tree, _: Array) -> tuple[Any, Tree]:
    return jax.value_and_grad(loss, has_aux=True)(params)


def backprop_phase(
    options: BackpropOptions,
    *,
    init: Callable[[Tree | None, Array, Batch], Tree],
    loss: Loss,
    evaluate: Evaluate,
    name: str = "train",
    share: float = 1.0,
    trains: Collection[str] | None = None,
    unroll: bool = False,
    own_rule: optax.GradientTransformation | None = None,
    differentiate: Differentiate = backpropagate,
    constrain: Callable[[Tree], Tree] = lambda params: params,
) -> Phase:
    """The phase that descends `loss`. `init` returns Linen variables, which are its weights.

    `trains` names the top-level modules that learn. The others keep their bits.
    `unroll` writes out the loop of --accumulate: on a CPU, a convolution in a loop crawls.
    `constrain` moves the parameters that learn back into their bounds after every update.
    """
    rule = optimizer(options, own_rule)

    def learning(weights: Tree) -> Tree:
        return {k: v for k, v in weights["params"].items() if trains is None or k in trains}

    def replaced(weights: Tree, params: Tree) -> Tree:
        return {**weights, "params": {**weights["params"], **params}}

    def init_state(previous: Tree | None, key: Array, sample: Batch) -> Tree:
        weights = init(previous, key, sample)
        return {"weights": weights, "optimizer": rule.init(learning(weights))}

    def gradient(weights: Tree, batch: Batch, key: Array) -> tuple[Tree, Tree, Metrics]:
        """Also the weights with their new statistics, and the metrics."""
        (value, (metrics, changed)), grads = differentiate(
            lambda params: loss(replaced(weights, params), batch, key), learning(weights), key
        )
        return grads, {**weights, **changed}, {"loss": value, **metrics}

    def accumulated(weights: Tree, batch: Batch, key: Array) -> tuple[Tree, Tree, Metrics]:
        parts = options.accumulate

        def add(carry: Tree, part: Tree) -> tuple[Tree, Metrics]:
            # The barrier keeps an unrolled loop from holding two parts' activations at once.
            (total, others), part = jax.lax.optimization_barrier((carry, part))
            grads, others, metrics = gradient({**others, "params": weights["params"]}, *part)
            del others["params"]
            return (optax.tree.add_scale(total, 1 / parts, grads), others), metrics

        # Part i takes every `parts`-th example from i on, so none leaves its device.
        batches = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)
        others = {name: tree for name, tree in weights.items() if name != "params"}
        start = optax.tree.zeros_like(learning(weights)), others
        (grads, others), metrics = jax.lax.scan(
            add, start, (batches, jax.random.split(key, parts)), unroll=unroll
        )
        return grads, {**weights, **others}, jax.tree.map(jnp.mean, metrics)

    def step(state: Tree, batch: Batch, key: Array, clock: Clock) -> tuple[Tree, Metrics]:
        of_batch = gradient if options.accumulate == 1 else accumulated
        grads, weights, metrics = of_batch(state["weights"], batch, key)
        params = learning(weights)
        updates, moments = rule.update(grads, state["optimizer"], params)
        params = optax.apply_updates(params, optax.tree.scale(rate_factor(options, clock), updates))
        return {"weights": replaced(weights, constrain(params)), "optimizer": moments}, metrics

    return Phase(name, init_state, step, lambda state: state["weights"], evaluate, share)
