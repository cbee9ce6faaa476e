"""Which vectors of a table point the most nearly like another."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int


def unit(vectors: Float[np.ndarray, "... size"]) -> Float[np.ndarray, "... size"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def nearest(
    table: Float[np.ndarray, "words size"], query: np.ndarray, but: Sequence[int], count: int
) -> tuple[Int[np.ndarray, "count"], Float[np.ndarray, "count"]]:
    """Rows of a table of `unit` vectors, and their cosines."""
    cosines = table @ unit(query)
    cosines[list(but)] = -np.inf
    order = cosines.argmax()[None] if count == 1 else np.argsort(-cosines, kind="stable")[:count]
    order = order[np.isfinite(cosines[order])]
    return order, cosines[order]
