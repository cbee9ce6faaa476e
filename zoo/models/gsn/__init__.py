"""Generative stochastic network: a Markov chain that is learned by denoising. See `chain.py`."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from msgspec import Meta

from zoo.data import ImageOptions, ImageSpec
from zoo.errors import Refusal
from zoo.layers.backprop import BackpropOptions, backprop_phase, mean_loss
from zoo.layers.tied import filters
from zoo.models.gsn import chain, parzen
from zoo.models.gsn.chain import GSN
from zoo.options import Fraction, NonNegative, Positive, Size, check_names, keeping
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

__all__ = ["GSN", "network"]


@dataclass(frozen=True)
class Config(BackpropOptions, ImageOptions):
    widths: Annotated[tuple[Size, ...], Meta(min_length=1, max_length=8)] = (1500, 1500)
    """The units of each hidden layer. One layer makes a generalised denoising autoencoder."""
    activation: Literal["tanh", "sigmoid"] = "tanh"
    """Of the hidden units."""
    input_noise: Fraction = 0.4
    """The chance that a pixel is replaced by a fair coin, at every sweep."""
    hidden_noise: NonNegative = 2.0
    """Standard deviation of the noise before and after each hidden layer but the first."""
    walkback: Annotated[int, Meta(ge=1, le=64)] | None = None
    """Sweeps in a training step. None: twice the number of hidden layers."""
    bandwidth: Positive = 0.2
    """Of the Parzen estimate: the standard deviation of the Gaussian on each sample."""
    parzen_samples: Annotated[int, Meta(ge=1, le=100_000)] = 10_000
    """Consecutive samples in the Parzen estimate."""


LARGEST_SIDE = 128  # the Parzen estimate holds its samples in memory: here 2 GB in colour
STRETCH = 50  # sweeps in one compiled call, so that a chain of any length compiles once

card = Card(
    summary="Generative stochastic network: a Markov chain that dreams, and fills in images",
    paper="Bengio, Thibodeau-Laufer, Alain and Yosinski 2014, Deep Generative Stochastic Networks "
    "Trainable by Backprop",
    data=("images",),
    presets={
        "quick": Preset(
            "a narrow net on 5,000 digits, offline",
            Config(widths=(400, 400), learning_rate=3e-3),
            data="mnist_5k",
            batch_size=50,
            steps=2500,
            evaluations=5,
        ),
        "fast": Preset(
            "two layers of 500 units on MNIST, with Adam",
            Config(widths=(500, 500), warmup_steps=100, val_fraction=0.02),
            data="mnist",
            batch_size=100,
            steps=12_000,
        ),
        "paper": Preset(
            "784-1500-1500 on MNIST, for 1,000 epochs",
            Config(
                optimizer="sgd",
                learning_rate=0.125,  # the authors' 0.25, whose momentum averages instead of adding
                momentum=0.5,
                schedule="exponential",
                final_rate=0.995**1000,
                val_fraction=0.02,
            ),
            data="mnist",
            batch_size=100,
            steps=600_000,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(widths=(128, 32), walkback=2, parzen_samples=200, learning_rate=0.01),
            data="mnist_5k",
            batch_size=32,
            steps=900,
            evaluations=2,
        ),
    },
    threshold=(Objective("val/last_sweep", "lower"), 0.23),  # the mean image gives 0.26
    claims=[
        claim
        for preset in ("fast", "paper")
        for claim in (
            Claim(preset, "test/parzen", 214, "Goodfellow et al. 2014, Table 1", "higher"),
            Claim(preset, "test/classes_visited", None, "a chain that mixes visits all ten"),
        )
    ],
    inherit=keeping("widths", "activation", "image_size"),
)


def network(config: Config, spec: ImageSpec, dtype: Any = None) -> GSN:
    """The Linen module that `config` describes. It takes rows of `spec.intensities(images)`."""
    spec.require_sides(1, LARGEST_SIDE)
    noise, activation = (config.input_noise, config.hidden_noise), getattr(nn, config.activation)
    return GSN(spec.size, config.widths, *noise, activation, dtype)


def build(config: Config, spec: ImageSpec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute.dtype)
    sweeps = config.walkback or 2 * len(config.widths)
    begin, advance = (compute.jit(functools.partial(f, net)) for f in (chain.begin, chain.run))

    def rows(images: Any) -> Any:
        return spec.intensities(images).reshape(len(images), -1)

    def init(_: None, key: Array, sample: Batch) -> Tree:
        x = rows(sample["image"][:1])
        # A loaded run has no data, so the weights keep one training image for chains to start at.
        return {**net.init(key, net.start(x, key), key), "chain": {"start": x}}

    def evaluate(variables: Tree, batch: Batch, key: Array) -> dict[str, Any]:
        losses: Any = net.apply(variables, rows(batch["image"]), key, sweeps, method=GSN.walkback)
        return {"loss": Mean(losses.sum(0)), "last_sweep": Mean(losses[-1]), **batch}

    def chains(variables: Tree, key: Array, count: int, x: Any, known: Any = False) -> np.ndarray:
        """[count, len(x), *spec.shape]: consecutive samples of a chain from each row of x."""
        known = np.broadcast_to(known, spec.shape).ravel()
        samples = np.empty((-(-count // STRETCH), STRETCH, *x.shape), np.float32)
        start_key, key = jax.random.split(key)
        state = begin(start_key, x, known)
        for i in range(len(samples)):
            keys = jax.random.split(jax.random.fold_in(key, i), STRETCH)
            state, samples[i] = advance(variables, state, keys, x, known)
        return samples.reshape(-1, len(x), *spec.shape)[:count]

    def sample(variables: Tree, key: Array, count: int, **options: Any) -> np.ndarray:
        """Consecutive samples of one chain, from the image `start`, which is held where `known`."""
        check_names(options, ["start", "known"])
        x, known = variables["chain"]["start"], options.get("known")
        if (start := options.get("start")) is not None:
            if np.ndim(start) != 2 and (np.ndim(start) != 3 or np.shape(start)[2] > 4):
                raise Refusal(f"`start` is one image, not an array of shape {np.shape(start)}.")
            x = rows(spec.inputs(np.atleast_3d(start)[None]).arrays["image"])
        elif known is not None:
            raise Refusal("`known` marks pixels of an image. Give that image as `start`.")
        mask = np.zeros(spec.shape[:2], bool) if known is None else np.asarray(known)
        if mask.shape != spec.shape[:2] or mask.dtype != bool:
            raise Refusal(f"`known` must be an array of booleans, of shape {spec.shape[:2]}.")
        return chains(variables, key, count, x, mask[..., None])[:, 0]

    def score(variables: Tree, outputs: Outputs) -> dict[str, float]:
        samples = sample(variables, jax.random.key(0), config.parzen_samples)
        likelihoods, nearest = parzen.compare(
            rows(outputs["image"]), samples.reshape(len(samples), -1), config.bandwidth
        )
        visits = np.bincount(outputs["label"][nearest], minlength=len(spec.classes))
        return {
            "parzen": likelihoods.mean(),
            "parzen_standard_error": likelihoods.std() / math.sqrt(len(likelihoods)),
            "classes_visited": int(np.count_nonzero(visits)),
            "rarest_class_share": visits.min() / len(samples),
        }

    def figures(variables: Tree, outputs: Outputs, key: Array) -> dict[str, Figure]:
        images = spread(outputs["image"])
        right = np.arange(spec.shape[1])[:, None] >= spec.shape[1] / 2
        filled = chains(variables, key, STRETCH, rows(images), right)
        stages = {"given": np.where(right, spec.intensities(images), 0.5)}
        stages |= {f"sweep {n}": filled[n - 1] for n in (1, 2, 4, 10, 25, 50)}
        few = min(len(images), 2 + 400 // spec.shape[1])  # a film of large images is a large file
        free = chains(variables, key, STRETCH, rows(images))
        return {
            "chains": Film(
                np.concatenate([free[:, :few], filled[:, :few]], axis=1),
                few,
                "One frame is one sweep. Above, chains wander from held-out images. Below, the "
                "right half of each is clamped.",
            ),
            "samples": Grid(sample(variables, key, 160), 16, "Consecutive samples of one chain."),
            "inpainting": Grid.of(
                stages | {"truth": spec.intensities(images)},
                "Held-out images. The right half is clamped, and the chain fills in the left.",
            ),
            "filters": filters(variables["params"]["W1"], spec.shape),
        }

    def embed(variables: Tree, batch: Batch) -> Any:
        """h₁ after a first sweep. No noise is added, so the image may bring its own."""
        state = chain.State(rows(batch["image"]), (None,) * len(config.widths))
        return net.apply(variables, state, jax.random.key(0))[0].hidden[0]

    def decode(variables: Tree, h: Array) -> Array:
        return nn.sigmoid(net.apply(variables, h, method=GSN.visible)).reshape(-1, *spec.shape)

    return Recipe(
        phases=[backprop_phase(config, init=init, loss=mean_loss(evaluate), evaluate=evaluate)],
        score=score,
        sample=sample,
        figures=figures,
        embed=embed,
        decode=decode,
        reconstruct=lambda w, batch: decode(w, embed(w, batch)),
    )
