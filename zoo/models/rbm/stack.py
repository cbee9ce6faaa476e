"""Machines that learn from a run's data, one on top of another: what rbm, dbn and dbm share.

Their weights are `params`, which has W, b and c of each of `layers_0`, `layers_1`..., `chains`,
which has the visible states of each machine's Gibbs chains, and `data`, which has the data's mean.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from msgspec import Meta

from zoo.data import ImageOptions, ImageSpec
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.finetuning import finetuned
from zoo.layers.sampling import once, sampler
from zoo.layers.tied import filters, shown
from zoo.models import _rows
from zoo.models._rows import Spec
from zoo.models.rbm import ais
from zoo.models.rbm.machine import RBM, Hidden, Visible, base_bias, coins
from zoo.recipe import Batch, Compute, Figure, Grid, Mean, Metrics, Phase, Recipe, Tree

Sweeps = Annotated[int, Meta(ge=1, le=100_000)]
Temperatures = Annotated[int, Meta(ge=1, le=10_000_000)]

LARGEST_SIDE = 128  # each hidden unit has a weight for every pixel


@dataclass(frozen=True)
class ContrastOptions(BackpropOptions, ImageOptions):
    """A `Config` inherits these flags if it learns by contrastive divergence."""

    gibbs_steps: Annotated[int, Meta(ge=1, le=1000)] = 1
    """The k of CD-k: sweeps of the chains in each step."""
    persistent: bool = True
    """The chains go on from step to step (PCD). Otherwise they start at the batch (CD)."""
    chains: Annotated[int, Meta(ge=1, le=4096)] = 100
    """How many persist. Samples and the likelihood's estimate start from as many."""
    offset: Annotated[float, Meta(gt=0, lt=1)] = 0.5
    """What hidden units are centred on, and start at. A lower one gives sparser codes."""
    sample_sweeps: Sweeps = 200
    """Of the chains, before they give a sample."""


@dataclass(frozen=True)
class Stack:
    options: ContrastOptions
    spec: Spec
    compute: Compute
    widths: Sequence[int]
    deviation: float | None = None  # of Gaussian visibles, relative to the data's. None: binary.
    gains: Sequence[tuple[int, int]] = ()  # each machine's `up` and `down`, if they are not 1

    def __post_init__(self) -> None:
        if isinstance(self.spec, ImageSpec):
            self.spec.require_sides(1, LARGEST_SIDE)

    def visibles(self, batch: Batch, key: Array | None = None) -> Visible:
        """With a `key`, each pixel is 1 with the chance of its intensity, drawn afresh."""
        if self.deviation:
            return _rows.standardized(self.spec, batch) / self.deviation
        v = _rows.intensities(self.spec, batch)
        return v if key is None else coins(key, v)

    def images(self, v: Visible) -> Array:
        spec: Any = self.spec
        v = v.reshape(-1, *spec.shape)
        return (spec.destandardize(v * self.deviation) if self.deviation else v).clip(0, 1)

    def init(self, key: Array, sample: Batch) -> Tree:
        v, gaussian = self.visibles(sample), bool(self.deviation)
        shapes = itertools.pairwise((v.shape[1], *self.widths))
        bias = np.float32(math.log(self.options.offset / (1 - self.options.offset)))
        params = {
            f"layers_{k}": {
                "kernel": 0.01 * jax.random.normal(jax.random.fold_in(key, k), shape),
                "visible_bias": jnp.full(shape[0], bias) if k else base_bias(v, gaussian),
                "bias": jnp.full(shape[1], bias),
            }
            for k, shape in enumerate(shapes)
        }
        return {"params": params, "chains": {}, "data": {"mean": v.mean(0)}}

    def machine(self, weights: Tree, k: int = 0) -> RBM:
        """Its weights act on each unit less an offset, so that a step in W shifts no mean drive.

        That is centring (Montavon and Müller 2012). The offsets fold into ordinary biases.
        """
        layer, gaussian = weights["params"][f"layers_{k}"], bool(self.deviation) and k == 0
        W, (up, down) = layer["kernel"], self.gains[k] if self.gains else (1, 1)
        below = jnp.full(len(W), self.options.offset) if k else weights["data"]["mean"]
        b = layer["visible_bias"] - down * self.options.offset * W.sum(1)
        c = layer["bias"] - up * jnp.sum(below[:, None] * W, 0)
        return RBM(W, b, c, gaussian, self.compute.dtype, up, down)

    def up(self, weights: Tree, v: Visible, depth: int | None = None) -> Hidden:
        """Each layer's probabilities are the data of the next."""
        for k in range(len(self.widths))[:depth]:
            v = self.machine(weights, k).hidden(v)
        return v

    def down(self, weights: Tree, h: Hidden) -> Visible:
        for k in reversed(range(len(self.widths))):
            h = self.machine(weights, k).visible(h)
        return h

    def phase(
        self,
        name: str,
        trains: Sequence[str],
        machine: Callable[[Tree], RBM],
        data: Callable[[Tree, Visible], Visible],
        share: float = 1.0,
    ) -> Phase:
        """Contrastive divergence in `machine`, on what `data` makes of the visibles."""
        options, slot = self.options, name.replace(" ", "_")

        def init(previous: Tree, key: Array, sample: Batch) -> Tree:
            weights = previous["weights"] if previous else self.init(key, sample)
            v = data(weights, self.visibles(sample, jax.random.fold_in(key, len(self.widths))))
            own = {"state": v[np.arange(options.chains) % len(v)]}
            own["base"] = base_bias(v, machine(weights).gaussian)  # where annealing starts
            return {**weights, "chains": {**weights["chains"], slot: own}}

        def error(rbm: RBM, v: Visible) -> Array:
            return jnp.square(rbm.visible(rbm.hidden(v)) - v).mean(-1)

        def loss(weights: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
            pixel_key, chain_key = jax.random.split(key)
            fixed, chains = jax.lax.stop_gradient(weights), weights["chains"]
            v = data(fixed, self.visibles(batch, pixel_key))
            start = chains[slot]["state"] if options.persistent else v
            negatives = machine(fixed).gibbs(chain_key, start, options.gibbs_steps)
            kept = negatives[np.arange(options.chains) % len(negatives)]
            chains = {**chains, slot: {**chains[slot], "state": kept}}
            return machine(weights).contrast(v, negatives), ({}, {"chains": chains})

        def evaluate(weights: Tree, batch: Batch, key: Array) -> dict[str, Any]:
            v, rbm = data(weights, self.visibles(batch, key)), machine(weights)
            rows = shown(batch) or {"row": batch["row"]}
            return {"reconstruction_error": Mean(error(rbm, v)), **rows}

        return backprop_phase(
            options, init=init, loss=loss, evaluate=evaluate, name=name, share=share, trains=trains
        )

    def layer_phase(self, k: int) -> Phase:
        return self.phase(
            f"layer {k + 1}",
            [f"layers_{k}"],
            lambda weights: self.machine(weights, k),
            lambda weights, v: self.up(weights, v, k),
        )

    def dream(self, weights: Tree, key: Array) -> Array:
        """Gibbs sampling in the top machine, then one pass down, whose last step gives means."""
        depth = len(self.widths)
        top, keys = self.machine(weights, depth - 1), jax.random.split(key, depth + 1)
        start = weights["chains"][f"layer_{depth}"]["state"]
        x = top.hidden(top.gibbs(keys[depth], start, self.options.sample_sweeps))
        for k in reversed(range(depth)):
            x = self.machine(weights, k).visible(coins(keys[k], x))
        return self.images(x)

    def likelihood(
        self,
        slot: str,
        machine: Callable[[Tree], RBM],
        unnormalised: Callable[["Stack", Tree, Visible], Array],
        count: int,
    ) -> Callable[[Tree, Batch], tuple[float, float]]:
        """The mean of `unnormalised` over a split, less each of the two estimates of ln Z."""
        exact = replace(self, compute=replace(self.compute, dtype=np.float32))

        @exact.compute.jit
        def log_Z(weights: Tree) -> Array:
            own, key = weights["chains"][slot], jax.random.key(0)
            return ais.log_partition(machine(weights), own["base"], key, own["state"], count)

        @exact.compute.jit
        def each(weights: Tree, batch: Batch, number: Array) -> Array:
            key = jax.random.fold_in(jax.random.key(1), number)
            return unnormalised(exact, weights, self.visibles(batch, key))

        estimates = once(lambda weights: np.asarray(log_Z(weights), np.float64))
        # A density is of the standardised data, not of that divided by the deviation.
        stretch = _rows.width(self.spec) * math.log(self.deviation or 1)

        def mean(weights: Tree, outputs: Batch) -> tuple[float, float]:
            [name] = self.spec.reads
            rows, size = outputs[name], min(500, len(outputs[name]))
            batches = np.resize(rows, (-(-len(rows) // size), size, *rows.shape[1:]))
            values = np.concatenate([each(weights, {name: x}, i) for i, x in enumerate(batches)])
            return tuple(values[: len(rows)].mean(dtype=np.float64) - stretch - estimates(weights))

        return mean

    def figures(self, weights: Tree, key: Array, sample: Callable[..., Any]) -> dict[str, Figure]:
        caption = f"Samples, after {self.options.sample_sweeps} more sweeps of the chains."
        samples = Grid(sample(weights, key, 96), 16, caption)
        return {"samples": samples, **self._filters(weights, "layers_0")}

    def classifying(self, pretrained: Recipe | None) -> Recipe:
        """Followed by the fine-tuning, if any, of a copy of its pass up. None is the control."""

        def inputs(_: Tree, batch: Batch) -> Visible:
            return self.visibles(batch)

        def encoders_of(weights: Tree) -> Tree:
            machines = (self.machine(weights, k) for k in range(len(self.widths)))
            return {f"tuned_{k}": {"kernel": m.W, "bias": m.c} for k, m in enumerate(machines)}

        recipe = pretrained or Recipe([], figures=lambda w, *_: self._filters(w, "tuned_0"))
        return finetuned(recipe, self.options, self.spec, self.compute, inputs, encoders_of)

    def _filters(self, weights: Tree, layer: str) -> dict[str, Figure]:
        if not isinstance(self.spec, ImageSpec):
            return {}
        return {"filters": filters(weights["params"][layer]["kernel"], self.spec.shape)}

    def abilities(self) -> dict[str, Any]:
        """The fields of a `Recipe` that a pass up or down gives."""

        def embed(weights: Tree, batch: Batch) -> Array:
            return self.up(weights, self.visibles(batch))

        def decode(weights: Tree, h: Hidden) -> Array:
            return self.images(self.down(weights, h))

        if not isinstance(self.spec, ImageSpec):
            return {"embed": embed}
        sample = sampler(self.compute, self.dream)
        return {
            "embed": embed,
            "decode": decode,
            "reconstruct": lambda weights, batch: decode(weights, embed(weights, batch)),
            "sample": sample,
            "figures": lambda weights, _, key: self.figures(weights, key, sample),
        }
