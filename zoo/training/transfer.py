"""`--init-from`: which of another run's weights a new run starts with, and putting them in."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from zoo import cluster
from zoo.data.splits import digest
from zoo.devices import Placement
from zoo.errors import Refusal, some
from zoo.recipe import Compute, Model, Phase, Recipe, Tree
from zoo.runs.trained import Trained, by_name, weight_shapes


@dataclass(frozen=True)
class Start:
    taken: Mapping[str, np.ndarray]  # by name; one that is too small fills the start of its place
    digest: str
    summary: str

    def graft(self, phase: Phase, state: Tree, placement: Placement) -> Tree:
        """`state` with these weights. Those that `phase` picks from it are its very arrays."""
        names = {id(array): name for name, array in by_name(phase.weights(state)).items()}
        if not set(self.taken) <= {names.get(id(array)) for array in jax.tree.leaves(state)}:
            raise Refusal("This model's weights are no part of its state, so it cannot take any.")

        def replace(fresh: jax.Array) -> jax.Array:
            if (taken := self.taken.get(names.get(id(fresh), ""))) is None:
                return fresh
            grown = taken.shape != fresh.shape
            values = np.array(
                cluster.whole(fresh) if grown else taken
            )  # a copy: steps overwrite it
            if grown:
                values[tuple(map(slice, taken.shape))] = taken
            return placement.put(values)

        return jax.tree.map(replace, state)


def choose(
    earlier: Trained, source: str, model: Model, config: Any, spec: Any, recipe: Recipe
) -> Start:
    """Takes every weight but those that belong to other classes. Refuses any other misfit."""
    old = {name: np.asarray(array) for name, array in by_name(earlier.params).items()}
    needed = by_name(weight_shapes(recipe, 0, spec, config))
    # A lone number that the earlier run lacks, such as a threshold, is not a learned weight.
    new = {name for name, array in needed.items() if array.ndim == 0 and name not in old}
    if module := model.card.adopts.get(earlier.name):
        old = {name.replace("/", f"/{module}/", 1): array for name, array in old.items()}
        new |= {name for name in needed if name.split("/")[1] != module}
    elif getattr(spec, "classes", ()) != getattr(earlier.spec, "classes", ()):
        # Whatever changes its shape with the number of classes is particular to them.
        wider = dataclasses.replace(spec, classes=(*spec.classes, ""))
        probe = by_name(weight_shapes(model.build(config, wider, Compute()), 0, wider, config))
        new |= {name for name in needed if probe[name].shape != needed[name].shape}

    sizes = [len(getattr(each, "vocabulary", ())) for each in (earlier.spec, spec)]

    def fits(had: tuple[int, ...], has: tuple[int, ...]) -> bool:
        pairs = list(zip(had, has, strict=False))
        return len(had) == len(has) and all(a == b or [a, b] == sizes for a, b in pairs)

    taken = [name for name in needed if name not in new]
    misfits = [f"{name} is missing" for name in taken if name not in old]
    misfits += [
        f"{name} is {old[name].shape} there and {needed[name].shape} here"
        for name in taken
        if name in old and not fits(old[name].shape, needed[name].shape)
    ]
    if misfits:
        raise Refusal(
            f"The weights of {source} do not fit this run: {some(misfits)}. "
            "Leave out the flags that change the model's shape: they come from --init-from."
        )
    summary = f"Starting from {sum(old[name].size for name in taken):,} weights of {source}."
    if new:
        summary += f" Made new for this data: {some(sorted(new), 6)}."
    if sizes[1] > sizes[0]:
        summary += f" The vocabulary gains {sizes[1] - sizes[0]:,} entries."
    if unused := [name for name in old if name not in needed]:
        summary += f" Not used: {some(unused)}."
    content = digest(part for name in taken for part in (name, old[name]))
    return Start({name: old[name] for name in taken}, content, summary)
