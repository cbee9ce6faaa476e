"""Changes to images that keep their label. They run on the device, inside the step."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Shaped

from zoo.recipe import Batch, Clock, Metrics, Phase, Tree

Images = Shaped[Array, "batch height width channels"]


def augment(
    key: Array, images: Images, shift: int = 0, flip: bool = False, reflect: bool = False
) -> Images:
    """Moves each image by up to `shift` pixels each way, and mirrors half of them.

    What comes into view is black, or with `reflect` the image's own reflection.
    """
    shift_key, flip_key = jax.random.split(key)
    if shift:
        padded = _pad(images, shift, "reflect" if reflect else "constant")
        corners = (jax.random.uniform(shift_key, (len(images), 2)) * (2 * shift + 1)).astype(int)
        size = images.shape[1:]
        images = jax.vmap(lambda x, at: jax.lax.dynamic_slice(x, (*at, 0), size))(padded, corners)
    return _mirror(images, jax.random.bernoulli(flip_key, shape=(len(images),))) if flip else images


def flipping_in_turn(phase: Phase, examples: int) -> Phase:
    """Each image is mirrored in every other epoch, so two epochs show both sides (Jordan 2024)."""

    def step(state: Tree, batch: Batch, key: Array, clock: Clock) -> tuple[Tree, Metrics]:
        images, size, period = batch["image"], len(batch["image"]), 2 * examples
        # Past 2³² the count wraps, which costs one epoch its turn.
        seen = jnp.uint32(clock.step) * size + jnp.arange(size, dtype=jnp.uint32)
        own_coin = images.sum((1, 2, 3), dtype=jnp.uint32) % 2 == 1
        mirrored = _mirror(images, own_coin ^ (seen % period >= examples))
        return phase.step(state, {**batch, "image": mirrored}, key, clock)

    return dataclasses.replace(phase, step=step)


def over_views(function: Callable[[Images], Array], images: Images, views: int) -> Array:
    """The mean over 1 view, over 2 with the mirror, or over 6 with two diagonal moves of each."""
    if views == 1:
        return function(images)
    weighted = [(1.0, images)]
    if views == 6:
        padded = _pad(images, 1, "reflect")
        weighted = [(0.5, images), (0.25, padded[:, :-2, :-2]), (0.25, padded[:, 2:, 2:])]
    function = jax.jit(function)  # traced once
    parts = [weight / 2 * function(x[:, :, ::way]) for weight, x in weighted for way in (1, -1)]
    return jnp.stack(parts).sum(0)


def _mirror(images: Images, which: Array) -> Images:
    return jnp.where(which[:, None, None, None], images[:, :, ::-1], images)


def _pad(images: Images, margin: int, mode: str) -> Images:
    return jnp.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)), mode)
