"""A maxout net's two passes, written out so that every value that is kept can be rounded.

`q(name, x)` rounds. Only the sums inside a matrix product stay in high precision.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from zoo.layers.noise import in_bulk
from zoo.models.fixed_point.formats import Groups
from zoo.models.mlp.layers import MLP, activate
from zoo.recipe import Tree

dot = functools.partial(jnp.matmul, precision="highest")  # a GPU or TPU would round once more


@dataclass(frozen=True)
class Pass:
    """What the backward pass needs of one layer."""

    name: str
    x: Array
    W: Array
    back: Any  # takes the gradient of the layer's input to that of the drive below


def forward(
    net: MLP, params: Tree, q: Groups, x: Array, key: Array | None = None
) -> tuple[Array, list[Pass]]:
    """The logits. With a `key`, units drop out."""
    names, passes, z = [*(f"Dense_{k}" for k in range(len(net.widths))), "head"], [], x
    for k, name in enumerate(names):

        def units(z: Array, k: int = k) -> Array:
            h, chance = (activate(z, net.pieces), net.dropout) if k else (z, net.input_dropout)
            if key is None or not chance:
                return h
            stays = jax.random.bernoulli(in_bulk(jax.random.fold_in(key, k)), 1 - chance, h.shape)
            return h * stays / (1 - chance)

        h, back = jax.vjp(units, z)
        x = q(f"{name}/input", h)
        W, b = (q(f"{name}/{part}", params[name][part]) for part in ("kernel", "bias"))
        z = q(f"{name}/drive", dot(x, W) + b)
        passes.append(Pass(name, x, W, back))
    return z, passes


def backward(passes: list[Pass], q: Groups, dz: Array) -> Tree:
    """The gradient of the parameters, from that of the logits."""
    gradient = {}
    for layer in reversed(passes):
        dz = q(f"{layer.name}/drive_gradient", dz)
        gradient[layer.name] = {
            "kernel": q(f"{layer.name}/kernel_gradient", dot(layer.x.T, dz)),
            "bias": q(f"{layer.name}/bias_gradient", dz.sum(0)),
        }
        if layer is not passes[0]:
            [dz] = layer.back(q(f"{layer.name}/input_gradient", dot(dz, layer.W.T)))
    return gradient
