"""What the operations of a traced step tell of its speed."""

import math
from collections.abc import Iterator
from typing import Any

import jax


def count_flops(jaxpr: Any) -> float:
    """Of the matrix products and convolutions. A loop of unknown length counts once.

    The branches of a choice count as their mean.
    """
    total = 0.0
    for equation, repeats in _equations(jaxpr):
        name, params = equation.primitive.name, equation.params
        if name in ("dot_general", "conv_general_dilated"):
            kernel, dimensions = equation.invars[1].aval.shape, params["dimension_numbers"]
            if name == "dot_general":
                terms: float = math.prod(kernel[axis] for axis in dimensions[0][1])
            else:  # the gradient of a strided convolution skips the zeros that it puts in
                terms = math.prod(kernel) / kernel[dimensions.rhs_spec[0]]
                terms /= math.prod(params["lhs_dilation"])
            total += 2 * terms * equation.outvars[0].aval.size * repeats
    return total


def crawls_in_a_loop(jaxpr: Any) -> bool:
    """On a CPU, XLA arranges a convolution for speed only outside loops: by a factor of ten."""
    return any(e.primitive.name == "conv_general_dilated" for e, _ in _equations(jaxpr))


def _equations(jaxpr: Any, repeats: float = 1) -> Iterator[tuple[Any, float]]:
    for equation in jaxpr.eqns:
        yield equation, repeats
        length = equation.params["length"] if equation.primitive.name == "scan" else 1
        length /= len(equation.params["branches"]) if equation.primitive.name == "cond" else 1
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _equations(inner, repeats * length)
