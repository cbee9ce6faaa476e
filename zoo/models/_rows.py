"""Images and table rows as flat vectors, for the models that take either."""

from jax import Array
from jaxtyping import Float

from zoo.data import ImageSpec, TableSpec
from zoo.recipe import Batch

Spec = ImageSpec | TableSpec
Rows = Float[Array, "batch values"]


def width(spec: Spec) -> int:
    return spec.width if isinstance(spec, TableSpec) else spec.size


def standardized(spec: Spec, batch: Batch) -> Rows:
    if isinstance(spec, TableSpec):
        return spec.features(batch["row"])
    return spec.standardize(batch["image"]).reshape(len(batch["image"]), -1)


def intensities(spec: Spec, batch: Batch) -> Rows:
    """Pixels from 0 to 1. A table's columns have no such bounds, and are standardised."""
    if isinstance(spec, TableSpec):
        return spec.features(batch["row"])
    return spec.intensities(batch["image"]).reshape(len(batch["image"]), -1)
