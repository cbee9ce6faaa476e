"""Convolution for a CPU: matrix products with the patches of a few images at a time.

XLA's own gradient of a kernel is a convolution with a window as large as the image, which on a CPU
takes up to 20 times as long. Nor could a loop of many steps hold it: see `training.operations`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from zoo.recipe import Compute

Maps = Float[Array, "batch height width channels"]
Groups = Float[Array, "groups images height width channels"]
Kernel = Float[Array, "side side channels features"]
Convolve = Callable[..., Array]  # what `nn.Conv` takes as its `conv_general_dilated`

CACHED = 2**20  # values of patches at a time


def suited_to(compute: Compute) -> Convolve | None:
    """None is XLA's own. A batch that lies on several devices cannot be taken a few at a time."""
    return by_patches if compute.platform == "cpu" and compute.mesh is None else None


def by_patches(x: Maps, kernel: Kernel, strides: Sequence[int], padding: Any, **rest: Any) -> Maps:
    """Of a square kernel, with one stride, and with no feature groups or dilation."""
    if len(x) == 1:
        return lax.conv_general_dilated(x, kernel, strides, padding, **rest)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    x, stride = _pad(x, padding), strides[0]
    each = math.prod(x.shape[1:]) * (len(kernel) / stride) ** 2
    most = max(CACHED, 4 * kernel.size) // each  # a large kernel must repay being read
    if np.any(padding) or x.shape[-1] <= 4:
        most = min(most, len(x) // 2)  # only a loop keeps XLA from making x anew for every patch
    count = max((n for n in range(1, min(int(most), len(x)) + 1) if len(x) % n == 0), default=1)
    y = _convolve(x.reshape(-1, count, *x.shape[1:]), kernel, stride)
    return y.reshape(-1, *y.shape[2:])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(groups: Groups, kernel: Kernel, stride: int) -> Groups:
    def product(x: Maps) -> Maps:
        patches = _patches(x, len(kernel), stride)
        return (_rows(patches) @ _rows(kernel)).reshape(*patches.shape[:3], -1)  # y = patches·K

    return lax.map(product, groups)


def _forward(groups: Any, kernel: Any, stride: int) -> tuple[Groups, Any]:
    needs_dx = ((),) * groups.perturbed  # a structure, since a saved value could not decide an `if`
    return _convolve(groups.value, kernel.value, stride), (groups.value, kernel.value, needs_dx)


def _backward(stride: int, saved: Any, dy: Groups) -> tuple[Groups | None, Kernel]:
    groups, kernel, needs_dx = saved

    def add(total: Array, group: tuple[Maps, Maps]) -> tuple[Array, Maps | None]:
        x, dy = group
        total += _rows(dy).T @ _rows(_patches(x, len(kernel), stride))  # dKᵀ = dyᵀ·patches
        return total, _spread(dy, kernel, stride, x.shape[1:3]) if needs_dx else None

    zeros = jnp.zeros_like(_rows(kernel).T, jnp.promote_types(kernel.dtype, jnp.float32))
    total, dx = lax.scan(add, zeros, (groups, dy))
    return dx, total.T.reshape(kernel.shape).astype(kernel.dtype)


_convolve.defvjp(_forward, _backward, symbolic_zeros=True)


def _patches(x: Maps, side: int, stride: int) -> Float[Array, "batch rows columns patch"]:
    batch, height, width, channels = x.shape
    grid = batch, (height - side) // stride + 1, (width - side) // stride + 1
    corners = (np.indices(grid).reshape(3, -1).T * [1, stride, stride]).astype(np.int32)
    axes = lax.GatherDimensionNumbers((1, 2, 3), (0,), (0, 1, 2))
    found = lax.gather(x, corners, axes, (1, side, side, channels), mode="promise_in_bounds")
    return found.reshape(*grid, -1)


def _spread(dy: Maps, kernel: Kernel, stride: int, size: Sequence[int]) -> Maps:
    """Adds dy·Kᵀ to each patch's pixels. Taken in cells of stride x stride, patches move by one."""
    side, _, channels, features = kernel.shape
    reach = -(-side // stride)  # in cells
    kernel = jnp.pad(kernel, [(0, reach * stride - side)] * 2 + [(0, 0)] * 2)
    taps = kernel.reshape(reach, stride, reach, stride, channels, features)
    taps = taps.transpose(0, 2, 5, 1, 3, 4).reshape(reach**2, features, -1)
    rows = _rows(dy)

    def moved(tap: Array, down: int, right: int) -> Maps:
        part = lax.dot(rows, tap).reshape(*dy.shape[:3], -1)
        return _pad(part, [(down, reach - 1 - down), (right, reach - 1 - right)])

    parts = (moved(tap, *divmod(i, reach)) for i, tap in enumerate(jnp.unstack(taps)))
    cells = functools.reduce(lax.add, parts)
    batch, tall, wide, _ = cells.shape
    pixels = cells.reshape(batch, tall, wide, stride, stride, channels).swapaxes(2, 3)
    pixels = pixels.reshape(batch, tall * stride, wide * stride, channels)
    return _pad(pixels, [(0, size[0] - tall * stride), (0, size[1] - wide * stride)])  # or cut


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _pad(x: Maps, padding: Any) -> Maps:
    ends = [(before, after, 0) for before, after in [(0, 0), *padding, (0, 0)]]
    return lax.pad(x, np.zeros((), x.dtype), ends)
