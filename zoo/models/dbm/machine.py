"""The deep Boltzmann machine: E = −vᵀW₁h₁ − h₁ᵀW₂h₂ − b₀ᵀv − b₁ᵀh₁ − b₂ᵀh₂."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid
from jax.scipy.special import entr
from jaxtyping import Float

from zoo.layers.tied import times
from zoo.models.rbm.machine import RBM, Hidden, Visible


@dataclass(frozen=True)
class DBM:
    W1: Float[Array, "visible first"]
    W2: Float[Array, "first second"]
    b0: Float[Array, "visible"]
    b1: Float[Array, "first"]
    b2: Float[Array, "second"]
    dtype: Any = None

    @classmethod
    def of(cls, bottom: RBM, top: RBM) -> "DBM":
        """In pre-training each machine gave h₁ twice its own drive. Now each gives half of that."""
        return cls(bottom.W, top.W, bottom.b, (bottom.c + top.b) / 2, top.c, bottom.dtype)

    @property
    def folded(self) -> RBM:
        """v and h₂ touch only h₁, so side by side they are the visible units of an RBM."""
        W, b = jnp.concatenate([self.W1, self.W2.T]), jnp.concatenate([self.b0, self.b2])
        return RBM(W, b, self.b1, dtype=self.dtype)

    def mean_field(self, v: Visible, updates: int) -> Hidden:
        """μ₂. Each update can only raise the bound."""
        from_below = times(v, self.W1, self.dtype)

        def second(mu1: Hidden) -> Hidden:
            return sigmoid(times(mu1, self.W2, self.dtype) + self.b2)  # μ₂ = σ(W₂ᵀμ₁ + b₂)

        def update(mu2: Hidden, _: None) -> tuple[Hidden, None]:
            from_above = times(mu2, self.W2.T, self.dtype)
            return second(sigmoid(from_below + from_above + self.b1)), None  # σ(W₁ᵀv + W₂μ₂ + b₁)

        # At first h₁ hears nothing from above, so what it hears from below counts twice.
        return jax.lax.scan(update, second(sigmoid(2 * from_below + self.b1)), length=updates)[0]

    def completed(self, v: Visible, updates: int) -> Visible:
        """[v, μ₂]: the data of the folded machine, whose hidden probabilities are then μ₁."""
        return jnp.concatenate([v, self.mean_field(v, updates)], -1)

    def bound(self, v: Visible, updates: int) -> Float[Array, "batch"]:
        """−E_q[E] + H(q), which is at most ln p(v) + ln Z."""
        both = self.completed(v, updates)
        mu2 = both[:, len(self.b0) :]
        return -self.folded.free_energy(both) + (entr(mu2) + entr(1 - mu2)).sum(-1)
