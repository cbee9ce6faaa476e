"""DRAW: a recurrent variational autoencoder that builds an image in glimpses."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from msgspec import Meta

from zoo.data import ImageOptions, ImageSpec
from zoo.layers.backprop import BackpropOptions, backprop_phase, mean_loss
from zoo.layers.corruption import cross_entropy
from zoo.layers.noise import in_bulk
from zoo.layers.sampling import sampler
from zoo.models.draw.attention import Images
from zoo.models.draw.layers import DRAW, Trace
from zoo.options import Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Film,
    Grid,
    Mean,
    Objective,
    Outputs,
    Preset,
    Recipe,
    Tree,
    spread,
)

__all__ = ["DRAW", "network"]

Side = Annotated[int, Meta(ge=1, le=64)]
LARGEST_SIDE = 128  # training keeps the canvas of every glimpse
AT_ONCE = 48  # samples


@dataclass(frozen=True)
class Config(BackpropOptions, ImageOptions):
    glimpses: Annotated[int, Meta(ge=1, le=256)] = 64
    """Steps in which an image is read and drawn."""
    hidden: Size = 256
    """The units of each of the two LSTMs."""
    latents: Size = 100
    """The size of each glimpse's z."""
    attention: bool = True
    """--no-attention reads and writes the whole image at every glimpse."""
    read: Side = 2
    """The side of the grid of filters that reads."""
    write: Side = 5
    """The side of the one that writes."""
    binarize: bool = True
    """Make each grey pixel 1 with the chance of its intensity. Colour is always left as it is."""


_FAST = Config(glimpses=12, hidden=192, latents=8, read=8, write=8, clip_norm=100, warmup_steps=100)

card = Card(
    summary="DRAW: a recurrent autoencoder that draws an image through a moving window",
    paper="Gregor, Danihelka, Graves, Rezende and Wierstra 2015, DRAW",
    data=("images",),
    presets={
        "quick": Preset(
            "eight glimpses of 5,000 digits, offline",
            replace(_FAST, glimpses=8, hidden=96, learning_rate=5e-3),
            data="mnist_5k",
            batch_size=32,
            steps=2000,
            evaluations=5,
        ),
        "fast": Preset(
            "12 glimpses of MNIST",
            replace(_FAST, val_fraction=0.02),
            data="mnist",
            batch_size=64,
            steps=8000,
        ),
        "paper": Preset(
            "64 glimpses of MNIST, reading 2x2 and writing 5x5",
            Config(learning_rate=3e-4, schedule="constant", clip_norm=100, val_fraction=0.02),
            data="mnist",
            batch_size=100,
            epochs=200,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(glimpses=2, hidden=32, latents=4, read=6, write=10, learning_rate=0.01),
            data="mnist_5k",
            batch_size=16,
            steps=300,
            evaluations=2,
        ),
    },
    threshold=(Objective("val/loss", "lower"), 200),  # independent pixels give 206
    claims=[
        Claim(preset, "test/loss", 80.97, "Gregor et al. 2015", "lower")
        for preset in ("fast", "paper")
    ],
    inherit=keeping("glimpses", "hidden", "latents", "attention", "read", "write", "image_size"),
)


def network(config: Config, spec: ImageSpec, dtype: Any = None) -> DRAW:
    """The Linen module that `config` describes. It takes intensities, with the channels first."""
    spec.require_sides(1, LARGEST_SIDE)
    height, width, channels = spec.shape
    read, write = (config.read, config.write) if config.attention else (None, None)
    return DRAW((channels, height, width), config.hidden, config.latents, read, write, dtype)


def build(config: Config, spec: ImageSpec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute.dtype)

    def planes(batch: Batch) -> Images:
        return jnp.moveaxis(spec.intensities(batch["image"]), -1, 1)

    def pictures(canvas: Array) -> Array:
        return jnp.moveaxis(jax.nn.sigmoid(canvas), -3, -1)

    def noise(key: Array, count: int) -> Array:
        return jax.random.normal(in_bulk(key), (config.glimpses, count, config.latents))

    def init(_: None, key: Array, sample: Batch) -> Tree:
        x = planes(sample)
        params = net.init(key, noise(key, 1), x[:1])["params"]
        # From the mean image, or the first glimpses would be spent on painting the background.
        return {"params": {**params, "canvas": jax.scipy.special.logit(x.mean(0).clip(0.01, 0.99))}}

    def evaluate(variables: Tree, batch: Batch, key: Array) -> dict[str, Any]:
        x, (pixel_key, z_key) = planes(batch), jax.random.split(key)
        if config.binarize and spec.shape[-1] == 1:
            x = jax.random.bernoulli(in_bulk(pixel_key), x).astype(x.dtype)
        trace = net.apply(variables, noise(z_key, len(x)), x)
        pixels, kl = cross_entropy(trace.canvas[-1], x).sum((1, 2, 3)), trace.divergence.sum(0)
        # The loss is the variational bound: at least −ln p(x), in nats.
        return {"loss": Mean(pixels + kl), "divergence": Mean(kl), "image": batch["image"]}

    def likeliest(variables: Tree, batch: Batch) -> Trace:
        x = planes(batch)
        return net.apply(variables, jnp.zeros((config.glimpses, len(x), config.latents)), x)

    def dream(variables: Tree, key: Array) -> Trace:
        return net.apply(variables, noise(key, AT_ONCE))

    sample = sampler(compute, lambda variables, key: pictures(dream(variables, key).canvas[-1]))

    def frames(variables: Tree, batch: Batch, key: Array) -> Array:
        count, rows = len(batch["image"]), []
        for trace in likeliest(variables, batch), dream(variables, key):
            rows.append(framed(pictures(trace.canvas), trace, config.write)[:, :count])
        return jnp.concatenate(rows, 1)

    def figures(variables: Tree, outputs: Outputs, key: Array) -> dict[str, Figure]:
        images = spread(outputs["image"], min(16, 2 + 400 // spec.shape[1]))
        film = np.asarray(compute.jit(frames)(variables, {"image": images}, key))
        caption = "One frame is one glimpse. Above, it copies held-out images. Below, it invents."
        return {
            "canvas": Film(film, len(images), caption),
            "samples": Grid(sample(variables, key, 2 * AT_ONCE), 16, "Samples: the last canvas."),
        }

    return Recipe(
        phases=[backprop_phase(config, init=init, loss=mean_loss(evaluate), evaluate=evaluate)],
        select=Objective("val/loss", "lower"),
        sample=sample,
        figures=figures,
        embed=lambda w, batch: likeliest(w, batch).z.swapaxes(0, 1),
        decode=lambda w, z: pictures(net.apply(w, z.swapaxes(0, 1)).canvas[-1]),
        reconstruct=lambda w, batch: pictures(likeliest(w, batch).canvas[-1]),
    )


def framed(film: Array, trace: Trace, N: int) -> Array:
    """[glimpses, batch, height, width, channels], with the window that wrote outlined in red."""
    if trace.window is None or film.shape[-1] not in (1, 3):
        return film
    pixels = jnp.moveaxis(jnp.indices(film.shape[2:4]), 0, -1)
    distance = abs(pixels - trace.window.centre[:, :, None, None]).max(-1)
    reach = (trace.window.stride * N / 2)[:, :, None, None]
    return jnp.where((abs(distance - reach) <= 0.5)[..., None], jnp.array([1.0, 0.2, 0.2]), film)
