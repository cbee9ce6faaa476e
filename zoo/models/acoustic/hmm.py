"""A hidden Markov model for each word: silence, the word's states from left to right, silence.

Either silence may be skipped. All words share it, as the net's output 0.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int


def chains(words: int, states: int) -> Int[np.ndarray, "words states+2"]:
    """Which output of the net each state of each word is."""
    return np.pad(1 + np.arange(words * states).reshape(words, states), ((0, 0), (1, 1)))


def viterbi(
    emissions: Float[Array, "time states"], stay: Float[Array, "states"], length: Int[Array, ""]
) -> tuple[Float[Array, ""], Int[Array, "time"]]:
    """The likeliest path through one chain over the first `length` frames, and its ln p.

    δ_t(j) = max(δ_{t−1}(j) + ln a_jj, δ_{t−1}(j−1) + ln a_{j−1,j}) + ln p(x_t | j)
    """
    frames, states = emissions.shape

    def forward(delta: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        emission, counts = frame
        stayed = delta + jnp.log(stay)
        moved = jnp.pad((delta + jnp.log1p(-stay))[:-1], (1, 0), constant_values=-jnp.inf)
        best = jnp.maximum(stayed, moved) + emission
        return jnp.where(counts, best, delta), counts & (moved > stayed)

    def back(state: Array, moves: Array) -> tuple[Array, Array]:
        return state - moves[state], state

    delta = jnp.where(jnp.arange(states) < 2, emissions[0], -jnp.inf)
    delta, moves = jax.lax.scan(forward, delta, (emissions[1:], jnp.arange(1, frames) < length))
    first, rest = jax.lax.scan(back, states - 2 + delta[-2:].argmax(), moves, reverse=True)
    return delta[-2:].max(), jnp.append(first, rest)


def flat_start(
    loudness: Float[Array, "time"], length: Int[Array, ""], states: int, quiet: float
) -> Int[Array, "time"]:
    """A path that needs no model: the word's states share its frames evenly.

    The word lasts from the first to the last frame that is louder than `quiet`.
    """
    t = jnp.arange(len(loudness))
    loud = (loudness > quiet) & (t < length)
    start, stop = loud.argmax(), jnp.minimum(len(t) - loud[::-1].argmax(), length)
    return ((t - start) * states // (stop - start) + 1).clip(0, states + 1)
