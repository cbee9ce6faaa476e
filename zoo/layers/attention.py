"""Attention: by dot products, with a key-value cache and rotary positions, and additive."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

Heads = Float[Array, "batch heads time channels"]


class Cache(NamedTuple):
    """The keys and values of one layer, at every position of the context."""

    keys: Heads
    values: Heads

    def write(self, keys: Heads, values: Heads, start: Int[Array, ""]) -> "Cache":
        put = jax.lax.dynamic_update_slice_in_dim
        return Cache(put(self.keys, keys, start, axis=2), put(self.values, values, start, axis=2))


def weights(
    q: Heads, k: Heads, visible: Bool[Array, "..."]
) -> Float[Array, "batch heads time keys"]:
    """softmax(QKᵀ/√d) over the keys that are `visible`, which broadcasts against the result."""
    scores = jnp.einsum("bhtd,bhsd->bhts", q, k, preferred_element_type=jnp.float32)
    return jax.nn.softmax(jnp.where(visible, scores / math.sqrt(q.shape[-1]), -jnp.inf))


def causal_weights(
    q: Heads, k: Heads, positions: Int[Array, "time"]
) -> Float[Array, "batch heads time keys"]:
    """The query at `positions[i]` sees keys 0 to positions[i]."""
    return weights(q, k, jnp.arange(k.shape[2]) <= positions[:, None])


def additive_weights(
    query: Float[Array, "batch hidden"],
    keys: Float[Array, "batch places hidden"],
    v: Float[Array, "hidden"],
    present: Bool[Array, "batch places"],
) -> Float[Array, "batch places"]:
    """α_j = softmax_j(vᵀ·tanh(W·s + U·h_j)), given W·s and U·h_j (Bahdanau et al. 2015)."""
    return jax.nn.softmax((jnp.tanh(query[:, None] + keys) * v).sum(-1), where=present)


def can_fuse(channels: int) -> bool:
    """Whether cuDNN has a kernel for heads this wide, on every GPU that has bfloat16."""
    return channels <= 128 and channels % 8 == 0


def fused_causal_attention(q: Heads, k: Heads, v: Heads) -> Heads:
    """Those weights times V, from position 0, in one cuDNN kernel that never stores them."""
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="cudnn")
    return mixed.swapaxes(1, 2)


def rotate(x: Heads, positions: Int[Array, "time"], context: int, base: float) -> Heads:
    """Rotary positions (Su et al. 2021): turns channel pair i by position · base^(−2i/d)."""
    half = x.shape[-1] // 2
    # A constant table, because XLA would recompute the sines for every head of every example.
    angles = np.arange(context)[:, None] * base ** (-np.arange(half) / half)
    cos, sin = jnp.asarray(np.stack([np.cos(angles), np.sin(angles)]), jnp.float32)[:, positions]
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1).astype(x.dtype)
