"""Sampling from an autoregressive model, one token at a time, with a cache."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from zoo.options import Count, NonNegative, Share
from zoo.recipe import Tree

PREFILL = 64  # a prompt is read in one pass up to a multiple of this, so that few shapes compile


@dataclass(frozen=True)
class Sampling:
    temperature: NonNegative = 1.0  # 0 always takes the likeliest token
    top_k: Count | None = None  # keep this many of the likeliest tokens,
    top_p: Share | None = None  # and of those the fewest that hold this much probability


class Decoder(Protocol):
    """What `generate` needs of a model. It must be hashable, as Linen modules are."""

    @property
    def context(self) -> int: ...

    def empty_cache(self, batch: int) -> Tree: ...

    @property
    def apply(self) -> Callable[..., tuple[Float[Array, "batch time vocabulary"], Tree]]:
        """(weights, tokens, cache=, start=) -> (logits, cache)"""


def choose(
    key: Array, logits: Float[Array, "batch vocabulary"], sampling: Sampling
) -> Int[Array, "batch"]:
    if sampling.temperature == 0:
        return logits.argmax(-1)
    # With the largest at 0 and a floor on the divisor, no temperature overflows to NaN.
    logits = (logits - logits.max(-1, keepdims=True)) / max(sampling.temperature, 1e-30)
    if sampling.top_k is None and sampling.top_p is None:
        return jax.random.categorical(key, logits)
    vocabulary = logits.shape[-1]
    logits, tokens = jax.lax.top_k(logits, min(sampling.top_k or vocabulary, vocabulary))
    if sampling.top_p is not None:
        probabilities = jax.nn.softmax(logits)
        likelier = probabilities.cumsum(-1) - probabilities
        logits = jnp.where(likelier < sampling.top_p, logits, -jnp.inf)
    rank = jax.random.categorical(key, logits)
    return jnp.take_along_axis(tokens, rank[:, None], axis=-1)[:, 0]


def generate(
    model: Decoder,
    weights: Tree,
    key: Array,
    prompt: Int[np.ndarray, "batch time"],
    length: int,
    sampling: Sampling,
) -> Int[np.ndarray, "batch length"]:
    """Continues each prompt by `length` tokens.

    Cached keys belong to their positions and cannot slide. So when the context is full,
    its second half is read again as the prompt of a new one.
    """
    written = np.zeros((len(prompt), 0), np.int32)
    known = prompt[:, -model.context :]
    while written.shape[1] < length:
        given = known.shape[1]
        stop = min(model.context + 1, given + length - written.shape[1])
        window = np.pad(known, ((0, 0), (0, model.context + 1 - given))).astype(np.int32)
        prefill = (given - 1) // PREFILL * PREFILL
        key, filled = _fill(model, sampling, prefill, weights, key, window, given, stop)
        window = np.asarray(filled)
        written = np.concatenate([written, window[:, given:stop]], axis=1)
        known = window[:, model.context // 2 :][:, -model.context :]
    return written


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _fill(
    model: Decoder,
    sampling: Sampling,
    prefill: int,
    weights: Tree,
    key: Array,
    window: Int[Array, "batch context+1"],
    given: Int[Array, ""],
    stop: Int[Array, ""],
) -> tuple[Array, Array]:
    """Writes window[:, given:stop]."""
    cache = model.empty_cache(len(window))
    if prefill:
        _, cache = model.apply(weights, window[:, :prefill], cache=cache)

    def decode(t: Array, carry: tuple[Array, Array, Tree]) -> tuple[Array, Array, Tree]:
        key, window, cache = carry
        logits, cache = model.apply(weights, window[:, t, None], cache=cache, start=t)
        key, draw = jax.random.split(key)
        token = jnp.where(t + 1 < given, window[:, t + 1], choose(draw, logits[:, 0], sampling))
        return key, window.at[:, t + 1].set(token), cache

    key, window, _ = jax.lax.fori_loop(prefill, stop - 1, decode, (key, window, cache))
    return key, window
