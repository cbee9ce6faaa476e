"""The restricted Boltzmann machine: E(v, h) = −vᵀWh − bᵀv − cᵀh, and p(v, h) = exp(−E)/Z."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.layers.noise import in_bulk
from zoo.layers.tied import times

Visible = Float[Array, "batch visible"]
Hidden = Float[Array, "batch hidden"]


def coins(key: Array, chances: Array) -> Array:
    return (jax.random.uniform(in_bulk(key), chances.shape) < chances).astype(chances.dtype)


@dataclass(frozen=True)
class RBM:
    W: Float[Array, "visible hidden"]
    b: Float[Array, "visible"]
    c: Float[Array, "hidden"]
    gaussian: bool = False  # visibles of unit variance: ‖v − b‖²/2 replaces −bᵀv
    dtype: Any = None
    up: int = 1  # copies of v that share the weights, and so multiply what h receives
    down: int = 1  # likewise, of h
    beta: Any = 1  # multiplies W, in annealing

    def drive(self, v: Visible) -> Hidden:
        return self.beta * self.up * times(v, self.W, self.dtype) + self.c

    def hidden(self, v: Visible) -> Hidden:
        return jax.nn.sigmoid(self.drive(v))  # p(h = 1 | v) = σ(Wᵀv + c)

    def visible(self, h: Hidden) -> Visible:
        mean = self.beta * self.down * times(h, self.W.T, self.dtype) + self.b
        return mean if self.gaussian else jax.nn.sigmoid(mean)  # p(v = 1 | h) = σ(Wh + b)

    def free_energy(self, v: Visible) -> Float[Array, "batch"]:
        """F(v) = −ln Σ_h exp(−E(v, h)), so that ln p(v) = −F(v) − ln Z."""
        own = jnp.square(v - self.b) / 2 if self.gaussian else -v * self.b
        return self.up * own.sum(-1) - self.down * jax.nn.softplus(self.drive(v)).sum(-1)

    def draw(self, key: Array, mean: Visible) -> Visible:
        if self.gaussian:
            return mean + jax.random.normal(in_bulk(key), mean.shape, mean.dtype)
        return coins(key, mean)

    def sweep(self, key: Array, v: Visible) -> Visible:
        """h ~ p(h | v), then v ~ p(v | h). A chain of means would not be a Gibbs chain."""
        up, down = jax.random.split(key)
        return self.draw(down, self.visible(coins(up, self.hidden(v))))

    def gibbs(self, key: Array, v: Visible, sweeps: int) -> Visible:
        keys = jax.random.split(key, sweeps)
        return jax.lax.scan(lambda v, key: (self.sweep(key, v), None), v, keys)[0]

    def contrast(self, data: Visible, negatives: Visible) -> Array:
        """Its gradient is that of −ln p(data), if the negatives are drawn from the machine."""
        data, negatives = jax.lax.stop_gradient((data, negatives))
        return self.free_energy(data).mean() - self.free_energy(negatives).mean()


def base_bias(data: Visible, gaussian: bool) -> Float[Array, "visible"]:
    """The b with which a machine without weights has the data's means."""
    if gaussian:
        return data.mean(0)
    return jax.scipy.special.logit((data.sum(0) + 0.5) / (len(data) + 1))
