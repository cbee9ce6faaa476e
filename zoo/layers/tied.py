"""Weight matrices that are used in both directions, and pictures of them."""

from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Float

from zoo import cluster
from zoo.recipe import Batch, Grid


def times(x: Array, matrix: Array, dtype: Any = None) -> Array:
    """x @ matrix, computed in `dtype` and returned in the matrix's own."""
    dtype = dtype or matrix.dtype
    return (x.astype(dtype) @ matrix.astype(dtype)).astype(matrix.dtype)


def shown(batch: Batch) -> Batch:
    """What `evaluate` keeps for figures: the images, if the data has any."""
    return {"image": batch["image"]} if "image" in batch else {}


def filters(matrix: Float[Array | np.ndarray, "pixels units"], shape: tuple[int, int, int]) -> Grid:
    """The first units' weights as images, each scaled alone, with zero at mid-grey."""
    weights = np.asarray(cluster.whole(matrix))[:, :96].T
    scaled = 0.5 + weights / (2 * abs(weights).max(1, keepdims=True) + 1e-12)
    return Grid(scaled.reshape(-1, *shape), 16, "Weights of the first layer's units. Grey is zero.")
