"""The Neural Turing machine. The numbers of the equations are those of Graves et al. 2014."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.layers.linear import WEIGHTS, Linear, product
from zoo.layers.recurrent import LSTM

Memory = Float[Array, "batch width slots"]
Weighting = Float[Array, "batch slots"]  # w, which sums to 1
Vector = Float[Array, "batch width"]


class Head(NamedTuple):
    """What the controller tells a head. All but the key and the shift are [batch, 1]."""

    key: Vector  # k
    strength: Array  # β ≥ 0
    gate: Array  # g, from 0 to 1
    shift: Float[Array, "batch 3"]  # s, over −1, 0 and +1
    sharpness: Array  # γ ≥ 1

    @classmethod
    def of(cls, raw: Float[Array, "batch width+6"]) -> "Head":
        k, beta, g, s, gamma = jnp.split(raw, [raw.shape[1] - n for n in (6, 5, 4, 1)], -1)
        return cls(
            jnp.tanh(k), nn.softplus(beta), nn.sigmoid(g), nn.softmax(s), 1 + nn.softplus(gamma)
        )


def address(head: Head, memory: Memory, previous: Weighting) -> Weighting:
    def inverse_norm(x: Array) -> Array:
        return jax.lax.rsqrt(jnp.square(x).sum(1) + 1e-8)

    key = head.key[..., None]
    cosine = (key * memory).sum(1) * inverse_norm(key) * inverse_norm(memory)  # (6)
    w = nn.softmax(head.strength * cosine)  # by content (5)
    w = head.gate * w + (1 - head.gate) * previous  # or from where it was (7)
    back, stay, forth = jnp.split(head.shift, 3, -1)
    w = back * jnp.roll(w, -1, -1) + stay * w + forth * jnp.roll(w, 1, -1)  # (8)
    return nn.softmax(head.sharpness * jnp.log(w + 1e-12))  # w^γ / Σ w^γ (9)


def read(memory: Memory, w: Weighting) -> Vector:
    return (memory * w[:, None]).sum(-1)  # r = Σ_i w(i)·M(i) (2)


def write(memory: Memory, w: Weighting, erase: Vector, add: Vector) -> Memory:
    """M(i) ← M(i) ∘ (1 − w(i)·e) + w(i)·a (3, 4)"""
    return memory * (1 - w[:, None] * erase[..., None]) + w[:, None] * add[..., None]


class TuringMachine(nn.Module):
    """One head writes and one reads. No weight depends on the number of `slots`."""

    bits: int
    units: int = 100
    slots: int = 128
    width: int = 20
    recurrent: bool = True  # an LSTM controller, or else one with no memory of its own
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, xs: Float[Array, "time batch channels"]
    ) -> tuple[Float[Array, "time batch bits"], Float[Array, "time 2 batch slots"]]:
        """The logits of the output, and the weightings that wrote and read."""
        batch, width = xs.shape[1], self.width
        if self.recurrent:
            cell = LSTM(self.units, self.dtype, name="controller")
            drives, carry = cell.drive(xs), cell.initialize_carry(None, (batch,))
        else:
            drives, carry = Linear(self.units, dtype=self.dtype, name="controller")(xs), ()
        from_read = self.param("from_read", WEIGHTS, (width, drives.shape[-1]))
        to_heads = self.param("to_heads", WEIGHTS, (self.units, 4 * width + 12))
        bias = self.param("bias", nn.initializers.zeros, (4 * width + 12,))

        def step(state: Any, drive: Array) -> Any:
            carry, memory, writing, reading, r = state
            drive += product(r, from_read, self.dtype)
            carry, h = cell.step(carry, drive) if self.recurrent else ((), jnp.tanh(drive))
            raw = (product(h, to_heads, self.dtype) + bias).clip(-20, 20)
            erase, add, writer, reader = jnp.split(raw, [width, 2 * width, 3 * width + 6], -1)
            writing = address(Head.of(writer), memory, writing)
            reading = address(Head.of(reader), memory, reading)
            r = read(memory, reading)
            memory = write(memory, writing, nn.sigmoid(erase), jnp.tanh(add))
            return (carry, memory, writing, reading, r), (h, r, jnp.stack([writing, reading]))

        # A constant start learns faster than a random or a learned one (Collier and Beel 2018).
        memory = jnp.full((batch, width, self.slots), 1e-6)
        first = jnp.zeros((batch, self.slots)).at[:, 0].set(1)
        state = carry, memory, first, first, jnp.zeros((batch, width))
        _, (h, r, weightings) = jax.lax.scan(step, state, drives)
        return Linear(self.bits, name="head")(jnp.dstack([h, r])), weightings


class Baseline(nn.Module):
    """An LSTM alone."""

    bits: int
    units: int = 256
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, xs: Float[Array, "time batch channels"]) -> tuple[Array, None]:
        return Linear(self.bits, name="head")(LSTM(self.units, self.dtype).read(xs)[1]), None
