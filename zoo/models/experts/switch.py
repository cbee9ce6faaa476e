"""Top-1 experts: each input runs through one of many small nets, and pays for that one only."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from zoo.layers.tied import times

Rows = Float[Array, "batch width"]


class Switch(nn.Module):
    experts: int
    hidden: int
    capacity: float = 1.25  # the inputs that an expert takes in training, over an even share
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Rows, train: bool = False) -> tuple[Rows, Array, Int[Array, "batch"]]:
        """p_e·f_e(x), then the imbalance, which is 1 for an even load, and each input's e."""
        N, (batch, width) = self.experts, x.shape
        he = nn.initializers.he_normal(batch_axis=0)
        nets = (
            self.param("up", he, (N, width, self.hidden)),
            self.param("bias", nn.initializers.zeros, (N, self.hidden)),
            self.param("down", he, (N, self.hidden, width)),
        )
        p = nn.softmax(nn.Dense(N, name="router")(x))
        e = p.argmax(-1)
        chosen = jax.nn.one_hot(e, N, dtype=jnp.int32)
        load, place = chosen.sum(0), jnp.sum(chosen.cumsum(0) * chosen, -1) - 1  # in e's queue

        # Inputs are sorted into blocks of one size, and each block goes through one expert.
        if train:  # one block each. Those at the back of a long queue skip the layer.
            blocks, size = N, min(batch, math.ceil(self.capacity * batch / N))
            slot = jnp.where(place < size, e * size + place, blocks * size)
        else:  # as many as it needs, so that no answer depends on the rest of the batch
            blocks, size = min(2 * N, batch), math.ceil(batch / N)
            needed = -(-load // size)
            slot = (needed.cumsum() - needed)[e] * size + place
            owner = jnp.zeros(blocks, jnp.int32).at[slot // size].set(e)
            nets = jax.tree.map(lambda part: jnp.asarray(part)[owner], nets)
        queued = jnp.zeros((blocks * size, width)).at[slot].add(x, mode="drop")
        done = jax.vmap(self._expert)(queued.reshape(blocks, size, width), *nets)
        f = done.reshape(-1, width).at[slot].get(mode="fill", fill_value=0)

        imbalance = N * jnp.sum(load / batch * p.mean(0))  # N·Σ (share of inputs)·(mean p)
        return p.max(-1, keepdims=True) * f, imbalance, e  # p_e is the router's only gradient

    @nn.nowrap
    def _expert(self, x: Rows, up: Array, bias: Array, down: Array) -> Rows:
        return times(nn.relu(times(x, up, self.dtype) + bias), down, self.dtype)


class Mixture(nn.Module):
    """A shared layer, the experts on a residual branch, and a softmax."""

    classes: int
    width: int
    experts: int
    hidden: int
    capacity: float = 1.25
    dropout: float = 0.0
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> dict[str, Array]:
        drop = nn.Dropout(self.dropout, deterministic=not train)
        h = nn.relu(nn.Dense(self.width, dtype=self.dtype, name="shared")(drop(x)).astype(x.dtype))
        switch = Switch(self.experts, self.hidden, self.capacity, self.dtype, name="switch")
        y, imbalance, expert = switch(h, train)
        logits = nn.Dense(self.classes, kernel_init=nn.initializers.zeros, name="head")(drop(h + y))
        return {"logits": logits, "features": h + y, "imbalance": imbalance, "expert": expert}
