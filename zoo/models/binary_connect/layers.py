"""Layers that multiply by two or three values only, while real weights add up the gradients.

Weights lie in ±H, half of Glorot's range. Batch norm cancels that scale, so this is the papers'
±1 with each layer's learning rate multiplied by 1/H.
"""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from zoo.layers.tied import times
from zoo.recipe import Tree

Weights = Literal["deterministic", "stochastic", "ternary", "real"]

EXPONENTS = -4, 3  # of the power of two below a value: shifts of up to 4 bits either way
EPSILON = 1e-5  # under batch norm's root


def limit(shape: tuple[int, ...]) -> float:
    """H"""
    return math.sqrt(1.5 / sum(shape))


def discretize(w: Array, kind: Weights, key: Any = None) -> Array:
    """The weights that propagate, forwards and backwards. Their gradient goes to w unchanged."""
    H, fixed = limit(w.shape), jax.lax.stop_gradient(w)
    match kind:
        case "real":
            return w
        case "deterministic":
            w_b = jnp.where(fixed >= 0, H, -H)  # sign(w), but never 0
        case "stochastic":  # +H with chance (w/H + 1)/2
            w_b = jnp.where(jax.random.uniform(key, w.shape, w.dtype, -H, H) < fixed, H, -H)
        case "ternary":  # sign(w)·H with chance |w|/H, and else 0
            w_b = (
                H * jnp.sign(fixed) * (jax.random.uniform(key, w.shape, w.dtype, 0, H) < abs(fixed))
            )
    return w_b + (w - fixed)


def clip(params: Tree) -> Tree:
    """Beyond ±H a weight would go on growing, with no effect but that it could not come back."""
    return jax.tree.map(
        lambda w: w.clip(-limit(w.shape), limit(w.shape)) if w.ndim == 2 else w, params
    )


def power_of_two(key: Array, x: Array) -> Array:
    """One of the two powers of two around x, drawn so that its mean is x. Zero stays zero."""
    _, exponent = jnp.frexp(x)
    below = jnp.ldexp(jnp.ones_like(x), jnp.clip(exponent - 1, *EXPONENTS))
    up = jax.random.uniform(key, x.shape) < abs(x) / below - 1
    return jnp.sign(x) * jnp.where(up, 2 * below, below)


@jax.custom_vjp
def product(x: Array, w: Array, x_rounded: Array) -> Array:
    """x·w, whose gradient in w takes `x_rounded` for x, so that it needs shifts only."""
    return x @ w


product.defvjp(
    lambda x, w, x_rounded: (x @ w, (w, x_rounded)),
    lambda saved, dy: (dy @ saved[0].T, saved[1].T @ dy, None),
)


class Layer(nn.Module):
    width: int
    quantized_backprop: bool = False
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Array, kind: Weights, train: bool) -> Array:
        init = nn.initializers.variance_scaling(0.25, "fan_avg", "uniform")  # within ±H
        w = self.param("kernel", init, (x.shape[-1], self.width))
        w = discretize(w, kind, self.make_rng("noise") if train else None)
        if train and self.quantized_backprop:
            factors = x, w, power_of_two(self.make_rng("noise"), jax.lax.stop_gradient(x))
            z = product(*(factor.astype(self.dtype) for factor in factors)).astype(w.dtype)
        else:
            z = times(x, w, self.dtype)
        return nn.BatchNorm(not train, momentum=0.9, epsilon=EPSILON, name="norm")(z)


class BinaryNet(nn.Module):
    """Rectifiers, which stay real, under a support vector machine for each class."""

    classes: int
    widths: tuple[int, ...]
    quantized_backprop: bool = False
    dtype: Any = jnp.float32
    input_dropout: float = 0.0

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch features"], kind: Weights = "real", train: bool = False
    ) -> tuple[Float[Array, "batch classes"], Float[Array, "batch units"]]:
        """The margins, and the last hidden layer."""
        x = nn.Dropout(self.input_dropout, deterministic=not train, rng_collection="noise")(x)
        settings = self.quantized_backprop, self.dtype
        for k, width in enumerate(self.widths):
            x = nn.relu(Layer(width, *settings, name=f"layers_{k}")(x, kind, train))
        return Layer(self.classes, *settings, name="head")(x, kind, train), x


def packed(params: Tree, statistics: Tree) -> dict[str, np.ndarray]:
    """A layer is (x·signs)·scale + shift, with H and batch norm folded into the last two."""
    w, norm, seen = params["kernel"], params["norm"], statistics["norm"]
    gain = norm["scale"] / np.sqrt(seen["var"] + np.float32(EPSILON))
    return {
        "signs": np.packbits(w >= 0, axis=0),
        "scale": gain * np.float32(limit(w.shape)),
        "shift": norm["bias"] - gain * seen["mean"],
    }
