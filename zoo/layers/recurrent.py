"""Recurrent cells: plain, GRU and LSTM. Each follows Flax's `RNNCellBase`."""

from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from zoo.layers.linear import WEIGHTS, Linear, product

State = Float[Array, "batch units"]
Carry = tuple[State, ...]  # the output h, and then whatever else the cell remembers
CellName = Literal["plain", "gru", "lstm"]


class DrivenCell(nn.RNNCellBase):
    """The input enters only as C·x, so `step` can be given that, found for all steps at once."""

    def __call__(self, carry: Any, x: Array) -> tuple[Any, State]:
        return self.step(carry, self.drive(x))

    def drive(self, x: Array) -> Array:
        return self.C(x)

    def step(self, carry: Any, drive: Array) -> tuple[Any, State]:
        raise NotImplementedError

    @property
    def num_feature_axes(self) -> int:
        return 1


class Cell(DrivenCell):
    """W and C hold the matrices of all its gates side by side."""

    units: int
    dtype: Any = jnp.float32
    gates: ClassVar[int] = 1
    memories: ClassVar[int] = 1

    def setup(self) -> None:
        self.C = Linear(self.gates * self.units, dtype=self.dtype)
        self.W = self.param("W", WEIGHTS, (self.units, self.gates * self.units))

    @nn.nowrap
    def initialize_carry(self, _: Any, input_shape: tuple[int, ...]) -> Carry:
        return (jnp.zeros((input_shape[0], self.units)),) * self.memories

    def read(
        self,
        xs: Float[Array, "time batch features"],
        carry: Carry | None = None,
        present: Bool[Array, "time batch"] | None = None,
        reverse: bool = False,
    ) -> tuple[Carry, Float[Array, "time batch units"]]:
        """The last carry, and every output. A step that is not `present` changes nothing."""

        def advance(old: Carry, inputs: Any) -> tuple[Carry, State]:
            drive, counts = inputs
            new, _ = self.step(old, drive)
            if counts is not None:
                new = jax.tree.map(lambda a, b: jnp.where(counts[:, None], a, b), new, old)
            return new, new[0]

        carry = carry or self.initialize_carry(None, xs.shape[1:])
        return jax.lax.scan(advance, carry, (self.drive(xs), present), reverse=reverse)


class Plain(Cell):
    """Elman 1990."""

    def step(self, carry: Carry, drive: Array) -> tuple[Carry, State]:
        h = jnp.tanh(product(carry[0], self.W, self.dtype) + drive)  # h = tanh(W·h + C·x)
        return (h,), h


class GRU(Cell):
    """Cho et al. 2014. The reset gate acts before the matrix, as in the paper."""

    gates: ClassVar[int] = 3

    def setup(self) -> None:
        self.C = Linear(3 * self.units, dtype=self.dtype)
        self.W = self.param("W", WEIGHTS, (self.units, 2 * self.units))
        self.U = self.param("U", WEIGHTS, (self.units, self.units))

    def step(self, carry: Carry, drive: Array) -> tuple[Carry, State]:
        [h], (to_gates, to_candidate) = carry, jnp.split(drive, [2 * self.units], -1)
        z, r = jnp.split(nn.sigmoid(product(h, self.W, self.dtype) + to_gates), 2, -1)
        candidate = jnp.tanh(product(r * h, self.U, self.dtype) + to_candidate)
        h = z * h + (1 - z) * candidate
        return (h,), h


class LSTM(Cell):
    """Hochreiter and Schmidhuber 1997, with the forget gate of Gers et al. 2000."""

    gates: ClassVar[int] = 4
    memories: ClassVar[int] = 2

    def step(self, carry: Carry, drive: Array) -> tuple[Carry, State]:
        h, c = carry
        i, f, g, o = jnp.split(product(h, self.W, self.dtype) + drive, 4, -1)
        # The 1 starts the forget gate open, so that early gradients reach far back.
        c = nn.sigmoid(f + 1) * c + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h


CELLS: dict[str, type[Cell]] = {"plain": Plain, "gru": GRU, "lstm": LSTM}
