"""The Set Transformer (Lee et al. 2019): attention with no positions, so order cannot matter."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Members = Float[Array, "batch members channels"]
Presence = Float[Array, "batch members"]


class Attention(nn.Module):
    """softmax(q·k/√d)·v, over the members that are most present.

    Where presence is 0 or 1 that is the usual mask. Where it is soft, every query sees just one
    member, which the noise on presences chooses. So it is in the authors' code. Each part's
    features must then describe the whole object.
    """

    heads: int
    dtype: Any

    @nn.compact
    def __call__(self, queries: Array, members: Members, presence: Presence) -> Members:
        width = members.shape[-1]
        q, k, v = (
            nn.DenseGeneral((self.heads, width // self.heads), dtype=self.dtype, name=name)(x)
            for name, x in (("query", queries), ("key", members), ("value", members))
        )
        q = jnp.broadcast_to(q, (len(members), *q.shape[-3:]))
        scores = jnp.einsum("bqhd,bmhd->bhqm", q, k, preferred_element_type=jnp.float32)
        seen = (presence == presence.max(-1, keepdims=True))[:, None, None]
        scores = jnp.where(seen, scores / math.sqrt(q.shape[-1]), -jnp.inf)
        mixed = jnp.einsum("bhqm,bmhd->bqhd", jax.nn.softmax(scores).astype(v.dtype), v)
        return nn.DenseGeneral(width, (-2, -1), dtype=self.dtype, name="out")(mixed)


class SetTransformer(nn.Module):
    """Self-attention over a set, then `outputs` learned queries that each read it."""

    layers: int
    heads: int
    width: int
    outputs: int
    output_width: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, members: Members, presence: Presence) -> Float[Array, "batch outputs width"]:
        def dense(width: int) -> nn.Dense:
            return nn.Dense(width, dtype=self.dtype)

        h = dense(self.width)(members)
        for _ in range(self.layers):
            h += Attention(self.heads, self.dtype)(h, h, presence)
            h = nn.LayerNorm(epsilon=1e-5)(h * presence[..., None])
            h = nn.LayerNorm(epsilon=1e-5)(h + dense(self.width)(nn.relu(dense(2 * self.width)(h))))
        shape = self.outputs, self.output_width
        queries = self.param("queries", nn.initializers.glorot_uniform(), shape)
        return Attention(self.heads, self.dtype)(queries, dense(self.output_width)(h), presence)
