"""Sampling from an autoregressive model, one token at a time, with a cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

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
    """What a `Generator` needs of a model."""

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


class Generator:
    """Continues prompts. Keep one per model: it holds the compiled programs."""

    def __init__(self, model: Decoder, jit: Callable[..., Any] = jax.jit) -> None:
        self._model = model
        self._compiled_fill = jit(self._fill, static_argnums=(0, 1))

    def __call__(
        self,
        weights: Tree,
        key: Array,
        prompt: Int[np.ndarray, "batch time"],
        length: int,
        sampling: Sampling,
    ) -> Int[np.ndarray, "batch length"]:
        """The next `length` tokens.

        Cached keys belong to their positions and cannot slide. So when the context is full,
        its second half is read again as the prompt of a new one.
        """
        context, pieces = self._model.context, list[np.ndarray]()
        known = prompt[:, -context:]
        while length > 0:
            given = known.shape[1]
            stop = min(context + 1, given + length)
            window = np.pad(known, ((0, 0), (0, context + 1 - given))).astype(np.int32)
            prefill = (given - 1) // PREFILL * PREFILL
            window = np.asarray(
                self._compiled_fill(
                    sampling, prefill, weights, key, len(pieces), window, given, stop
                )
            )
            pieces.append(window[:, given:stop])
            known, length = window[:, max(1, context // 2) :], length - (stop - given)
        return np.concatenate(pieces, axis=1)

    def _fill(
        self,
        sampling: Sampling,
        prefill: int,
        weights: Tree,
        key: Array,
        turn: Int[Array, ""],
        window: Int[Array, "batch context+1"],
        given: Int[Array, ""],
        stop: Int[Array, ""],
    ) -> Int[Array, "batch context+1"]:
        """Writes window[:, given:stop]."""
        cache = self._model.empty_cache(len(window))
        if prefill:
            _, cache = self._model.apply(weights, window[:, :prefill], cache=cache)

        def decode(t: Array, carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
            window, cache = carry
            logits, cache = self._model.apply(weights, window[:, t, None], cache=cache, start=t)
            drawn = choose(
                jax.random.fold_in(key, turn * window.shape[1] + t), logits[:, 0], sampling
            )
            return window.at[:, t + 1].set(jnp.where(t + 1 < given, window[:, t + 1], drawn)), cache

        return jax.lax.fori_loop(prefill, stop - 1, decode, (window, cache))[0]
