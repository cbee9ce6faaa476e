"""The fast-weights cell, and the IRNN that it is built on. Both follow Flax's `RNNCellBase`."""

from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from zoo.layers.recurrent import DrivenCell, State


class Matrix(NamedTuple):
    """The memory as the paper defines it: units² numbers for each example."""

    A: Float[Array, "batch units units"]

    def write(self, h: State, decay: float, rate: float) -> "Matrix":
        """A(t) = λ·A(t−1) + η·h(t)h(t)ᵀ"""
        return Matrix(decay * self.A + rate * h[:, :, None] * h[:, None, :])

    def read(self, v: State) -> State:
        return jnp.einsum("bij,bj->bi", self.A, v)


class Past(NamedTuple):
    """The same memory as the states that were written to it: t·units numbers for each example."""

    states: Float[Array, "batch time units"]
    strengths: Float[Array, "time"]  # η·λ^(t−τ)

    def write(self, h: State, decay: float, rate: float) -> "Past":
        return Past(jnp.hstack([self.states, h[:, None]]), jnp.append(decay * self.strengths, rate))

    def attention(self, v: State) -> Float[Array, "batch time"]:
        """η·λ^(t−τ)·h(τ)ᵀv: dot-product attention that fades with age, and has no softmax."""
        return self.strengths * jnp.einsum("btu,bu->bt", self.states, v)

    def read(self, v: State) -> State:
        """A(t)·v = Σ_τ attention(τ)·h(τ)"""
        return jnp.einsum("bt,btu->bu", self.attention(v), self.states)


class FastWeightsCell(DrivenCell):
    """Its carry is (h, memory). With `memory="matrix"` that has one shape, as `nn.RNN` needs."""

    units: int
    decay: float = 0.9  # λ
    rate: float = 0.5  # η
    inner_steps: int = 1  # S
    memory: Literal["attention", "matrix"] = "attention"
    dtype: Any = None

    def setup(self) -> None:
        self.W, self.C = _slow_weights(self.units, identity=0.05, dtype=self.dtype)

    @nn.compact
    def step(self, carry: tuple[State, Matrix | Past], drive: State) -> tuple[Any, State]:
        h, memory = carry
        memory = memory.write(h, self.decay, self.rate)
        sustained = self.W(h).astype(h.dtype) + drive  # z = W·h(t) + C·x(t)
        normalize = nn.LayerNorm(epsilon=1e-5)
        h = nn.relu(sustained)  # h₀
        for _ in range(self.inner_steps):
            if isinstance(memory, Past):
                self.sow("intermediates", "attention", memory.attention(h))
            h = nn.relu(normalize(sustained + memory.read(h)))  # h_{s+1} = f(LN[z + A(t)·h_s])
        return (h, memory), h

    @nn.nowrap
    def initialize_carry(self, _: Any, input_shape: tuple[int, ...]) -> tuple[State, Matrix | Past]:
        """Every sequence starts with an empty memory of its own."""
        h = jnp.zeros((input_shape[0], self.units))
        if self.memory == "matrix":
            return h, Matrix(jnp.zeros((*h.shape, self.units)))
        return h, Past(jnp.zeros((len(h), 0, self.units)), jnp.zeros(0))


class IRNNCell(DrivenCell):
    """ReLU units whose recurrent matrix starts as a multiple of the identity (Le et al. 2015)."""

    units: int
    dtype: Any = None

    def setup(self) -> None:
        self.W, self.C = _slow_weights(self.units, identity=0.5, dtype=self.dtype)

    def step(self, carry: State, drive: State) -> tuple[State, State]:
        h = nn.relu(self.W(carry).astype(carry.dtype) + drive)
        return h, h

    @nn.nowrap
    def initialize_carry(self, _: Any, input_shape: tuple[int, ...]) -> State:
        return jnp.zeros((input_shape[0], self.units))


def _slow_weights(units: int, identity: float, dtype: Any) -> tuple[nn.Dense, nn.Dense]:
    start = nn.initializers.constant(identity * np.eye(units))
    W = nn.Dense(units, use_bias=False, kernel_init=start, dtype=dtype)
    return W, nn.Dense(units, dtype=dtype)
