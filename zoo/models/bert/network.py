"""BERT: the transformer's blocks with the norm after each sum, and no causal mask."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from zoo.layers.linear import product
from zoo.models.transformer.network import Block, Design, Stream
from zoo.recipe import Tree

CHOSEN = 0.15  # of a passage's tokens


class Bert(nn.Module):
    design: Design
    classes: int = 0

    @nn.compact
    def __call__(
        self,
        tokens: Int[Array, "batch time"],
        places: Int[Array, "batch blanks"],
        train: bool = False,
    ) -> tuple[Stream, Float[Array, "batch blanks vocabulary"], Float[Array, "batch classes"]]:
        """The last layer's states, the logits of the tokens at `places`, and those of the classes.

        Under `jit`, what is not used is not computed.
        """
        d, positions = self.design, jnp.arange(tokens.shape[1])
        drop, init = nn.Dropout(d.dropout, deterministic=not train), nn.initializers.normal(0.02)
        words = nn.Embed(d.vocabulary, d.width, embedding_init=init, name="tokens")
        x = words(tokens) + nn.Embed(d.context, d.width, embedding_init=_waves, name="positions")(
            positions
        )
        x = drop(d.norm(x, "input_norm"))
        for i in range(d.layers):
            x, _ = Block(d, train, name=f"block_{i}")(x, positions, None, present=tokens > 0)

        hidden = d.dense(jnp.take_along_axis(x, places[..., None], 1), d.width, "transform")
        hidden = d.norm(nn.gelu(hidden.astype(jnp.float32), approximate=False), "transform_norm")
        bias = self.param("bias", nn.initializers.zeros, (d.vocabulary,))
        guesses = product(hidden, words.embedding.T, d.dtype) + bias

        pooled = drop(jnp.tanh(d.dense(x[:, 0], d.width, "pooler").astype(jnp.float32)))
        head = nn.Dense(self.classes, kernel_init=init, name="head")
        return x, guesses, head(pooled) if self.classes else pooled[:, :0]


def _waves(_: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Positions are learned, but start alike where they are near."""
    positions, width = shape
    angles = np.arange(positions)[:, None] * np.geomspace(1.5, 0.2, -(-width // 2))
    return jnp.asarray(0.15 * np.hstack([np.sin(angles), np.cos(angles)])[:, :width], dtype)


def looking_nearby(variables: Tree) -> Tree:
    """Starts the keys as the queries, so that each token attends to those at like positions.

    From noise alone, a small model guesses the commonest word for thousands of steps.
    """

    def copied(path: Any, x: Array) -> Array:
        if jax.tree_util.keystr(path[-2:], simple=True, separator="/") != "qkv/kernel":
            return x
        q, _, v = jnp.split(x, 3, -1)
        return jnp.hstack([1.5 * q, 1.5 * q, v])

    return jax.tree.map_with_path(copied, variables)


class Masked(NamedTuple):
    tokens: Int[Array, "batch time"]  # what the model is shown
    places: Int[Array, "batch blanks"]
    chosen: Bool[Array, "batch blanks"]  # a short passage needs only the first few places


def mask(
    key: Array, tokens: Int[Array, "batch time"], marks: list[int], blank: int, vocabulary: int
) -> Masked:
    """Chooses 15% of the tokens that are not `marks`, and at least one.

    Of those, 80% become the `blank`, 10% a random token, and 10% stay.
    """
    order, fate, stranger = jax.random.split(key, 3)
    is_word = ~jnp.isin(tokens, jnp.array(marks))
    most = max(1, round(CHOSEN * tokens.shape[1] + 0.01))
    luck, places = jax.lax.top_k(
        jnp.where(is_word, jax.random.uniform(order, tokens.shape), -1), most
    )
    count = jnp.round(CHOSEN * is_word.sum(-1, keepdims=True)).clip(min=1)
    chosen = (jnp.arange(most) < count) & (luck >= 0)

    draw, own = jax.random.uniform(fate, places.shape), jnp.take_along_axis(tokens, places, 1)
    other = jax.random.randint(stranger, places.shape, 1, vocabulary)
    shown = jnp.where(chosen, jnp.select([draw < 0.8, draw < 0.9], [blank, other], own), own)
    return Masked(jnp.put_along_axis(tokens, places, shown, 1, inplace=False), places, chosen)
