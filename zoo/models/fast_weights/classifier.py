"""A sequence classifier around any recurrent cell, and an image as a sequence of glimpses."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, Int

from zoo.layers.recurrent import DrivenCell
from zoo.recipe import Tree

WIDTH = 100  # of the layers before and after the cell

QUADRANTS = ("top left", "top right", "bottom left", "bottom right")
GLIMPSES = [f"{name}{view}" for name in QUADRANTS for view in ("", " 1", " 2", " 3", " 4", "")]


class Classifier(nn.Module):
    """Reads tokens [batch, time] or vectors [batch, time, features], and returns logits."""

    cell: nn.RNNCellBase
    classes: int
    symbols: int | None = None  # None for vectors
    dtype: Any = None

    @nn.compact
    def __call__(self, inputs: Array) -> Float[Array, "batch classes"]:
        inputs, cell = inputs.swapaxes(0, 1), self.cell
        is_driven = isinstance(cell, DrivenCell)
        drive, step = (cell.drive, cell.step) if is_driven else (lambda x: x, cell)
        expand = nn.Dense(WIDTH, dtype=self.dtype, name="expand")
        if self.symbols:  # all that is linear is done to each symbol once
            table = self.param("embedding", nn.initializers.normal(1.0), (self.symbols, WIDTH // 2))
            table = drive(expand(table))
            sequence = jax.nn.one_hot(inputs, self.symbols, dtype=table.dtype) @ table
        else:
            sequence = drive(nn.relu(expand(inputs)))
        carry = cell.initialize_carry(jax.random.key(0), sequence.shape[1:])
        for x in jnp.unstack(sequence):  # unrolled, so that a cell's carry may grow
            carry, h = step(carry, x)
        h = nn.relu(nn.Dense(WIDTH, dtype=self.dtype, name="hidden")(h))
        return nn.Dense(self.classes, name="head")(h)


def loss(
    net: Classifier, variables: Tree, inputs: Array, labels: Int[Array, "batch"]
) -> tuple[Float[Array, "batch"], Float[Array, "batch classes"]]:
    """Each example's cross-entropy, and its logits."""
    logits: Any = net.apply(variables, inputs)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels), logits


def glimpses(
    images: Float[Array, "batch height width channels"],
) -> Float[Array, "batch 24 features"]:
    """For each quadrant: the whole at half resolution, its four quarters, and the whole again.

    A glimpse is a sixteenth of the pixels, and a one-hot vector that says which glimpse it is.
    """
    _, height, width, _ = images.shape
    images = jnp.pad(images, ((0, 0), (0, -height % 4), (0, -width % 4), (0, 0)))

    def quarters(image: Array) -> list[Array]:
        return [part for half in jnp.split(image, 2, 1) for part in jnp.split(half, 2, 2)]

    views = []
    for quadrant in quarters(images):
        coarse = nn.avg_pool(quadrant, (2, 2), (2, 2))
        views += [coarse, *quarters(quadrant), coarse]
    pixels = jnp.stack(views, 1).reshape(len(images), len(views), -1)
    which = jnp.broadcast_to(jnp.eye(len(views)), (len(images), len(views), len(views)))
    return jnp.concatenate([pixels, which], -1)
