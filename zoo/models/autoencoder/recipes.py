"""The recipes of an autoencoder with a decoder of its own, and of reconstruction ICA."""

import functools
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from zoo import cluster
from zoo.data import ImageSpec, TableSpec
from zoo.errors import Refusal
from zoo.layers import edges, sparsity
from zoo.layers.backprop import backprop_phase, mean_loss
from zoo.layers.tied import filters, times
from zoo.models import _rows
from zoo.models._rows import Spec
from zoo.models.autoencoder.penalties import RICA, contraction
from zoo.models.dae import Autoencoder
from zoo.recipe import Batch, Compute, Figure, Grid, Mean, Metrics, Outputs, Recipe, Tree, spread

LARGEST_SIDE = 128  # for rica, whose filters each span the image
PCA_VALUES = 2**24  # the comparison with PCA takes evenly spaced examples, with at most so many


def network(config: Any, spec: Spec, dtype: Any = None) -> Autoencoder:
    linear = config.kind == "linear"
    squared = linear or config.loss == "squared" or isinstance(spec, TableSpec)
    activation = (lambda z: z) if linear else nn.sigmoid
    init = nn.initializers.variance_scaling(1, "fan_avg", "uniform")
    return Autoencoder(
        _rows.width(spec), config.width, config.tied, squared, activation, dtype, init
    )


def decoding(config: Any, spec: Spec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute.dtype)
    rows, [given] = functools.partial(_rows.intensities, spec), spec.reads

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        x = rows(batch)
        found = {"reconstruction": Mean(net.apply(variables, x, x, method=Autoencoder.loss))}
        if config.kind != "linear":
            h, W = embed(variables, batch), variables["params"]["kernel"]
            found |= {
                "activity": Mean(h.mean(-1)),
                "contraction": Mean(contraction(W, h * (1 - h))),
            }
        return {**found, given: batch[given]}

    def loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        found, params = evaluate(variables, batch, key), variables["params"]
        means = {name: row.total.mean() for name, row in found.items() if name != given}
        penalty = means["contraction"] if config.kind == "contractive" else 0
        if config.kind == "sparse":
            drive = times(rows(batch), params["kernel"], compute.dtype) + params["bias"]
            penalty = sparsity.divergence(drive, config.activity).sum()
        return means["reconstruction"] + config.penalty * penalty, (means, {})

    def embed(variables: Tree, batch: Batch) -> Array:
        return net.apply(variables, rows(batch), method=Autoencoder.encode)

    def against_pca(variables: Tree, outputs: Outputs) -> dict[str, float]:
        """The variance in the decoder's span, over the most that as many directions can hold."""
        x = np.asarray(rows({given: spread(outputs[given], max(2, PCA_VALUES // net.inputs))}))
        x, params = x - x.mean(0), variables["params"]
        back = cluster.whole(params["kernel" if config.tied else "decoder"])
        basis = np.linalg.qr(np.asarray(back) if config.tied else np.asarray(back).T)[0]
        best = np.square(np.linalg.svd(x, compute_uv=False)[: config.width]).sum()
        return {"variance_against_pca": np.square(x @ basis).sum() / max(best, 1e-30)}

    def init(_: None, key: Array, sample: Batch) -> Tree:
        return net.init(key, rows(sample)[:1])

    phase = backprop_phase(config, init=init, loss=loss, evaluate=evaluate)
    score = against_pca if config.kind == "linear" else None
    recipe = Recipe([phase], embed=embed, score=score, scores_labels=False)
    if not isinstance(spec, ImageSpec):
        return recipe

    def decode(variables: Tree, h: Array) -> Array:
        return (
            net.apply(variables, h, method=Autoencoder.decode).reshape(-1, *spec.shape).clip(0, 1)
        )

    def reconstruct(variables: Tree, batch: Batch) -> Array:
        return decode(variables, embed(variables, batch))

    def figures(variables: Tree, outputs: Outputs, _: Array) -> dict[str, Figure]:
        images = spread(outputs["image"])
        rebuilt = compute.jit(reconstruct)(variables, {"image": images})
        pair = {"given": spec.intensities(images), "rebuilt": rebuilt}
        return {
            "filters": filters(variables["params"]["kernel"], spec.shape),
            "rebuilt": Grid.of(pair, "Held-out images, through the code and back."),
        }

    return replace(recipe, decode=decode, reconstruct=reconstruct, figures=figures)


def pooling(config: Any, spec: Spec, compute: Compute) -> Recipe:
    if not isinstance(spec, ImageSpec):
        raise Refusal("--kind rica whitens images, and takes no table. Use another --kind.")
    if config.width % config.pool:
        raise Refusal(f"--width {config.width} must be a multiple of --pool {config.pool}.")
    # Filters see only the waves that whitening lets through. Among the others they could hide.
    f = edges.frequencies(*spec.shape[:2])
    band = np.flatnonzero(np.broadcast_to(((f > 0) & (f < edges.CUTOFF))[..., None], spec.shape))
    spec.require_sides(2, LARGEST_SIDE)
    net: Any = RICA(len(band), config.width, config.pool, compute.dtype)  # type: ignore[arg-type]

    def whitened(batch: Batch) -> Array:
        spectrum = edges.white_spectrum(spec.intensities(batch["image"]))
        return spectrum.reshape(-1, spec.size)[:, band]

    def in_pixels(variables: Tree) -> np.ndarray:
        spectra = np.zeros((config.width, spec.size), np.float32)
        spectra[:, band] = np.asarray(cluster.whole(variables["params"]["kernel"])).T
        return np.asarray(edges.from_spectrum(jnp.array(spectra.reshape(-1, *spec.shape))))

    def init(_: None, key: Array, sample: Batch) -> Tree:
        return net.init(key, whitened(sample)[:1])

    def embed(variables: Tree, batch: Batch) -> Array:
        return net.apply(variables, whitened(batch))

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        error = net.apply(variables, whitened(batch), method=RICA.error)
        pools = embed(variables, batch).sum(-1)
        return {"loss": Mean(error + config.penalty * pools), "reconstruction": Mean(error)}

    def score(variables: Tree, _: Outputs) -> dict[str, float]:
        pictures = in_pixels(variables)
        scores = {"oriented_filters": edges.oriented_share(pictures)}
        if config.pool > 1:  # the mean of cos 2Δθ over the pairs in a pool: 0 by chance
            turns = np.exp(1j * np.angle(edges.orientations(pictures))).reshape(-1, config.pool)
            pairs = np.square(abs(turns.sum(1))) - config.pool
            scores["pool_agreement"] = pairs.mean() / (config.pool * (config.pool - 1))
        return scores

    def figures(variables: Tree, *_: Any) -> dict[str, Figure]:
        grid = filters(in_pixels(variables).reshape(config.width, -1).T, spec.shape)
        return {
            "filters": replace(grid, caption=f"Filters. Each {config.pool} in turn are a pool.")
        }

    phase = backprop_phase(config, init=init, loss=mean_loss(evaluate), evaluate=evaluate)
    return Recipe([phase], embed=embed, score=score, scores_labels=False, figures=figures)
