"""Work that a generative model does outside the loop: drawing samples, and costly scores."""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from zoo.errors import Refusal
from zoo.options import flag
from zoo.recipe import Compute, Tree


def sampler(compute: Compute, draw: Callable[[Tree, Array], Array]) -> Callable[..., np.ndarray]:
    """A recipe's `sample`, from a pure function of (weights, key) that draws a few images.

    So any count compiles one program, and a larger count begins with the same samples.
    """
    program = compute.jit(draw)

    def sample(weights: Tree, key: Array, count: int, **options: Any) -> np.ndarray:
        if options:
            raise Refusal(f"This model samples with no options, such as {flag(min(options))}.")
        draws = (np.asarray(program(weights, jax.random.fold_in(key, i))) for i in range(count))
        return np.stack([*itertools.islice(itertools.chain.from_iterable(draws), count)])

    return sample


def once[Result](measure: Callable[[Tree], Result]) -> Callable[[Tree], Result]:
    """Remembers its last result: `score` runs for each split, on the very same weights."""
    seen: list[Any] = []
    results: list[Result] = []

    @functools.wraps(measure)
    def remembered(weights: Tree) -> Result:
        leaves = jax.tree.leaves(weights)
        if [id(leaf()) for leaf in seen] != [*map(id, leaves)]:
            results[:] = [measure(weights)]
            seen[:] = map(weakref.ref, leaves)  # which must not keep a sweep's weights in memory
        return results[0]

    return remembered
