"""Beam search: the likeliest whole output of a decoder, as far as a few hypotheses can tell."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from zoo.recipe import Tree

Step = Callable[[Tree, Int[Array, "beams"]], tuple[Tree, Float[Array, "beams vocabulary"]]]
"""(each hypothesis's state, its last token) -> (the new states, ln p of each next token)"""


def beam_search(
    step: Step, state: Tree, start: int, end: int, length: int, beams: int
) -> Int[Array, "length"]:
    """For one input, whose `state` has a first axis of 1. The output is filled up with `end`.

    The winner has the highest ln p per token, or short outputs would always win.
    """

    def is_open(search: Tree) -> Array:
        t, _, _, _, done = search
        return (t < length) & ~done.all()

    def extend(search: Tree) -> Tree:
        t, state, tokens, scores, done = search
        state, next_scores = step(state, tokens[:, t])
        vocabulary = next_scores.shape[-1]
        # A finished hypothesis keeps its place, and its score, by repeating the end.
        stays = jnp.where(jnp.arange(vocabulary) == end, 0, -jnp.inf)
        candidates = scores[:, None] + jnp.where(done[:, None], stays, next_scores)
        scores, best = jax.lax.top_k(candidates.ravel(), beams)
        parent, token = jnp.divmod(best, vocabulary)
        state, tokens = jax.tree.map(lambda x: x[parent], (state, tokens))
        done = (token == end) | jnp.isneginf(scores)
        return t + 1, state, tokens.at[:, t + 1].set(token), scores, done

    state = jax.tree.map(lambda x: x.repeat(beams, 0), state)
    tokens = jnp.full((beams, length + 1), end, jnp.int32).at[:, 0].set(start)
    scores = jnp.where(jnp.arange(beams) == 0, 0, -jnp.inf).astype(jnp.float32)  # one, not copies
    first = 0, state, tokens, scores, jnp.zeros(beams, bool)
    _, _, tokens, scores, _ = jax.lax.while_loop(is_open, extend, first)
    written = jnp.minimum((tokens[:, 1:] != end).sum(-1) + 1, length)
    return tokens[(scores / written).argmax(), 1:]
