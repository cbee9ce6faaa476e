"""Keys for drawing noise in bulk. They give the very numbers of JAX's own, but sooner.

On a CPU, JAX runs Threefry's rounds as a loop, which takes every number through memory five
times. Written out, the rounds are one pass. Small draws gain nothing, and compile for longer.
"""

import math

import jax
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl
from jax.extend.random import threefry_prng_impl as THREEFRY

ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
BULK = range(2**12, 2**32)  # numbers in one draw


def in_bulk(key: Array) -> Array:
    """The same key, for `jax.random` or for a Linen module's `rngs`."""
    if str(key.dtype) != "key<fry>":  # another generator, or a raw key
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_UNROLLED)


def dropout_keys(key: Array | None) -> dict[str, Array]:
    """The `rngs` of a Linen module that is given a key only in training."""
    return {} if key is None else {"dropout": in_bulk(key)}


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    by_index = jax.config.jax_threefry_partitionable
    if width > 32 or math.prod(shape) not in BULK or not by_index:
        return THREEFRY.random_bits(key, width, shape)
    index = jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return _threefry(key, index).astype(f"uint{width}")


@jax.jit
def _threefry(key: Array, index: Array) -> Array:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), of the counter (0, index)."""
    keys = key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)
    x, y = keys[0], index + keys[1]
    for group in range(1, 6):
        for turn in ROTATIONS[(group - 1) % 2]:
            x += y
            y = x ^ (y << turn | y >> (32 - turn))
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return x ^ y


_UNROLLED = define_prng_impl(
    key_shape=THREEFRY.key_shape,
    seed=THREEFRY.seed,
    split=THREEFRY.split,
    fold_in=THREEFRY.fold_in,
    random_bits=_bits,
    name="threefry_unrolled",
)
