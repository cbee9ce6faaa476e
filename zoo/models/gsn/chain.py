"""The generative stochastic network: one step of a Markov chain, and the loss that trains it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from zoo.layers.corruption import corrupt, cross_entropy
from zoo.layers.noise import in_bulk
from zoo.layers.tied import times

Rows = Float[Array, "batch values"]


class State(NamedTuple):
    """Where the chain stands. A hidden layer that is None is zero, and costs no product."""

    noisy: Rows  # x̃
    hidden: tuple[Rows | None, ...]


class GSN(nn.Module):
    inputs: int
    widths: tuple[int, ...]
    input_noise: float = 0.4  # salt and pepper
    hidden_noise: float = 2.0  # a standard deviation
    activation: Callable[[Array], Array] = nn.tanh
    dtype: Any = None

    def setup(self) -> None:
        sizes, glorot = (self.inputs, *self.widths), nn.initializers.glorot_uniform()
        # W[k] joins layer k to layer k + 1, and is transposed on the way down.
        self.W = [self.param(f"W{k + 1}", glorot, sizes[k : k + 2]) for k in range(len(sizes) - 1)]
        self.b = [self.param(f"b{k}", nn.initializers.zeros, (n,)) for k, n in enumerate(sizes)]

    @nn.nowrap
    def start(self, x: Rows, key: Array) -> State:
        noisy = corrupt(key, x, "salt_and_pepper", self.input_noise)
        return State(noisy, (None,) * len(self.widths))

    def __call__(self, state: State, key: Array) -> tuple[State, Rows]:
        """One sweep: the odd layers, then the even. Returns the logits of p(x | h) too."""
        h: list[Any] = [state.noisy, *state.hidden]
        keys = iter(jax.random.split(key, 2 * len(h)))

        def drive(k: int) -> Array:
            total = self.b[k]
            if h[k - 1] is not None:
                total += times(h[k - 1], self.W[k - 1], self.dtype)
            if k + 1 < len(h) and h[k + 1] is not None:
                total += times(h[k + 1], self.W[k].T, self.dtype)
            return jnp.broadcast_to(total, (len(state.noisy), len(self.b[k])))

        def noisy(a: Array) -> Array:
            return corrupt(next(keys), a, "gaussian", self.hidden_noise)

        h[1] = self.activation(drive(1))  # h₁ = tanh(x̃W₁ + h₂W₂ᵀ + b₁), with no noise
        for k in (*range(3, len(h), 2), *range(2, len(h), 2)):
            h[k] = noisy(self.activation(noisy(drive(k))))  # h₂ = tanh(h₁W₂ + b₂ + ε) + ε′
        logits = self.visible(h[1])
        x = jax.random.bernoulli(in_bulk(next(keys)), nn.sigmoid(logits)).astype(logits.dtype)
        return State(self.start(x, next(keys)).noisy, tuple(h[1:])), logits

    def visible(self, h1: Rows) -> Rows:
        return times(h1, self.W[0].T, self.dtype) + self.b[0]  # p = σ(h₁W₁ᵀ + b₀), as logits

    def walkback(self, x: Rows, key: Array, sweeps: int) -> Float[Array, "sweeps batch"]:
        """Runs the chain from x, and asks every sweep for x back: cross-entropy per value.

        The gradient flows through the hidden layers, but not through the draw of x.
        """
        first, *keys = jax.random.split(key, sweeps + 1)
        state, losses = self.start(x, first), []
        for sweep_key in keys:
            state, logits = self(state, sweep_key)
            losses.append(cross_entropy(logits, x).mean(-1))
        return jnp.stack(losses)


def run(
    net: GSN, variables: Any, state: State, keys: Array, x: Rows, known: Bool[Array, "values"]
) -> tuple[State, Float[Array, "sweeps batch values"]]:
    """A sweep for each key, with the hidden state carried along and x clamped where `known`.

    The samples are the means p, not the binary draws.
    """
    apply: Any = net.apply

    def sweep(state: State, key: Array) -> tuple[State, Rows]:
        clamped = state._replace(noisy=jnp.where(known, x, state.noisy))
        state, logits = apply(variables, clamped, key)
        return state, jnp.where(known, x, nn.sigmoid(logits))

    return jax.lax.scan(sweep, state, keys)


def begin(net: GSN, key: Array, x: Rows, known: Bool[Array, "values"]) -> State:
    """The state for `run`: x corrupted or, if a part of it is known, uniform noise around that."""
    noisy = jnp.where(jnp.any(known), jax.random.uniform(key, x.shape), net.start(x, key).noisy)
    return State(noisy, tuple(jnp.zeros((len(x), width)) for width in net.widths))
