"""A classifier's accuracy when each pixel may move a little, in the way that harms it most."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zoo.data.splits import Split
from zoo.devices import Placement
from zoo.errors import Refusal
from zoo.recipe import Batch, Tree
from zoo.runs import evaluation

STEPS = 20  # of projected gradient descent. Together they can cross the box 1.25 times.
MOST_BLIND = 0.05  # of the images that it gets right may have no gradient to follow


def measure(
    predict: Callable[[Tree, Batch], Array],
    weights: Tree,
    splits: Mapping[str, Split],
    epsilon: float,
    placement: Placement,
    batch_size: int,
) -> dict[str, float]:
    """`epsilon` is on a scale of 0 to 1. An image counts only if every attempt on it failed."""
    radius = 255 * epsilon

    def margin(x: Array, weights: Tree, label: Array) -> tuple[Array, Array]:
        """ln(1 − p) − ln p of the true class. Unlike cross-entropy's, its slope outlasts p → 1."""
        p = predict(weights, {"image": x})
        own = jax.nn.one_hot(label, p.shape[-1], dtype=bool)
        wrong, right = (jnp.log(jnp.where(mask, p, 0).sum(-1) + 1e-30) for mask in (~own, own))
        return jnp.sum(wrong - right), p.argmax(-1) == label

    @placement.jit
    def step(weights: Tree, batch: Batch, x: Array, size: Array) -> tuple[Array, Array, Array]:
        """The next image, whether x is classified rightly, and whether it has no gradient."""
        clean = batch["image"].astype(jnp.float32)
        slope, right = jax.grad(margin, has_aux=True)(x, weights, batch["label"])
        x = (x + size * jnp.sign(slope)).clip(clean - radius, clean + radius).clip(0, 255)
        return x, right, ~jnp.any(abs(slope) > 0, (1, 2, 3))

    def attack(batch: Batch, _: int) -> dict[str, np.ndarray]:
        def advance(x: Array, size: float) -> tuple[Array, np.ndarray, np.ndarray]:
            x, *flags = step(weights, batch, x, np.float32(size))
            return x, *map(np.asarray, flags)  # type: ignore[return-value]

        x = batch["image"].astype(np.float32)
        leap, right, blind = advance(x, radius)  # the fast gradient sign method: one full step
        fgsm = pgd = right & advance(leap, 0)[1]
        for _ in range(STEPS + 1):
            x, still = advance(x, 2.5 * radius / STEPS)[:2]
            pgd = pgd & still
        return {"right": right, "blind": right & blind, "fgsm": fgsm, "pgd": pgd}

    metrics: dict[str, float] = {}
    for name, split in splits.items():
        rows = evaluation.in_batches(attack, placement, split, split.in_order(), batch_size)
        if rows["blind"].sum() > MOST_BLIND * rows["right"].sum():
            raise Refusal(
                f"--adversarial follows gradients, and for {rows['blind'].sum():,} of these images "
                "the model has none. It would seem more robust than it is."
            )
        metrics |= {f"{name}/{kind}_accuracy": float(rows[kind].mean()) for kind in ("fgsm", "pgd")}
    return metrics
