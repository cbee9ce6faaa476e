"""LAPGAN: a GAN for each level of a Laplacian pyramid. Each adds detail to the one before."""

import functools
from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jax.nn import softplus
from msgspec import Meta

from zoo.data import ImageOptions, ImageSpec
from zoo.layers.backprop import BackpropOptions, backprop_phase, mean_loss
from zoo.layers.convolution import Maps, suited_to
from zoo.layers.noise import in_bulk
from zoo.layers.rivals import with_rivals
from zoo.layers.sampling import once, sampler
from zoo.models import convnet
from zoo.models.lapgan import pyramid
from zoo.models.lapgan.pyramid import Discriminator, Generator
from zoo.options import Positive, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Grid,
    Mean,
    Objective,
    Outputs,
    Phase,
    Preset,
    Recipe,
    Tree,
)

__all__ = ["Discriminator", "Generator"]

LARGEST_SIDE = 128
AT_ONCE = 48  # samples
SURE = 0.9  # the classifier's probability from which a sample counts as recognised


@dataclass(frozen=True)
class Config(BackpropOptions, ImageOptions):
    coarsest: Annotated[int, Meta(ge=2, le=LARGEST_SIDE)] = 8
    """Images are halved until no side is longer than this."""
    units: Size = 600
    """Of each hidden layer in the coarsest level's two nets."""
    coarsest_share: Positive = 4.0
    """That level's steps, which cost little, as a multiple of those of the others."""
    channels: Size = 64
    """Of each hidden layer in the other levels' generators."""
    kernel: Annotated[int, Meta(ge=1, le=15)] = 5
    """The side of their filters."""
    classifier: bool = True
    """If the data has labels, train a small ConvNet too, which then judges the samples."""
    judged: Annotated[int, Meta(ge=1, le=50_000)] = 2000
    """The samples that it judges."""


_GAN = Config(learning_rate=5e-4, momentum=0.5, schedule="trapezoid")

card = Card(
    summary="Laplacian pyramid of GANs: a coarse image first, then detail at each scale",
    paper="Denton, Chintala, Szlam and Fergus 2015, Deep Generative Image Models using a "
    "Laplacian Pyramid of Adversarial Networks",
    data=("images",),
    presets={
        "quick": Preset(
            "7, 14 and 28 pixels on 5,000 digits, offline",
            replace(
                _GAN,
                units=128,
                channels=12,
                kernel=3,
                coarsest_share=15,
                learning_rate=1e-3,
                judged=500,
            ),
            data="mnist_5k",
            batch_size=32,
            steps=12_800,
            evaluations=4,
        ),
        "fast": Preset(
            "7, 14 and 28 pixels on MNIST",
            replace(_GAN, units=256, channels=24, kernel=3, coarsest_share=15, val_fraction=0.02),
            data="mnist",
            batch_size=64,
            steps=64_000,
        ),
        "paper": Preset(
            "8, 16 and 32 pixels on CIFAR-10",
            replace(_GAN, units=1200, kernel=7, learning_rate=2e-4, val_fraction=0.02),
            data="cifar10",
            batch_size=128,
            steps=100_000,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_GAN, coarsest=14, units=64, channels=4, kernel=3, judged=48, epsilon=1e-4),
            data="mnist_5k",
            batch_size=16,
            steps=400,
            evaluations=2,
        ),
    },
    threshold=(Objective("val/mean_image_error", "lower"), 0.1),  # an untrained one gives 0.17
    claims=[
        claim
        for preset in ("fast", "paper")
        for claim in (
            Claim(preset, "test/classes_covered", None, "of ten", "higher"),
            Claim(preset, "test/recognised", None, "by the run's own classifier", "higher"),
            Claim(preset, "test/recognised_real", None, "the same, of real images"),
        )
    ],
    inherit=keeping("coarsest", "units", "channels", "kernel", "classifier", "image_size"),
)


def build(config: Config, spec: ImageSpec, compute: Compute) -> Recipe:
    spec.require_sides(1, LARGEST_SIDE)
    levels = pyramid.sizes(spec.shape[:2], config.coarsest)

    def pair(k: int) -> tuple[Any, Any]:
        shape = (config.channels, config.kernel) if k else (config.units, None)
        settings: Any = *shape, compute.dtype, suited_to(compute)
        return Generator(*settings), Discriminator(*settings)

    def noise(key: Array, k: int, count: int) -> Maps:
        key = in_bulk(jax.random.fold_in(key, k))
        return jax.random.uniform(key, (count, *levels[k], 1), minval=-1)

    def generate(params: Tree, key: Array, k: int, low: Maps) -> Maps:
        return pair(k)[0].apply({"params": params[f"generator_{k}"]}, noise(key, k, len(low)), low)

    def discriminate(k: int, low: Maps, params: Tree, h: Maps) -> Array:
        return pair(k)[1].apply({"params": params[f"discriminator_{k}"]}, h, low)

    def real(batch: Batch) -> list[tuple[Maps, Maps]]:
        return pyramid.decomposed(spec.standardize(batch["image"]), levels)

    def init(previous: Tree, key: Array, sample: Batch) -> Tree:
        if previous:
            return previous["weights"]
        params, keys = {}, iter(jax.random.split(key, 2 * len(levels)))
        for k, (low, h) in enumerate(real({"image": sample["image"][:1]})):
            params[f"generator_{k}"] = pair(k)[0].init(next(keys), noise(key, k, 1), low)["params"]
            params[f"discriminator_{k}"] = pair(k)[1].init(next(keys), h, low)["params"]
        return {"params": params}

    def phase(name: str, own: range, share: float) -> Phase:
        def evaluate(variables: Tree, batch: Batch, key: Array) -> dict[str, Any]:
            """Levels share nothing, since each starts from a real l. So one sum trains several."""
            params, pairs = variables["params"], real(batch)
            d_loss = g_loss = jnp.zeros(())
            for k in own:
                low, h = pairs[k]
                fake, D = generate(params, key, k, low), functools.partial(discriminate, k, low)
                d_loss += softplus(-D(params, h))  # −ln D(h, l)
                d_loss += softplus(D(params, stop_gradient(fake)))  # −ln(1 − D(h̃, l))
                g_loss += softplus(-D(stop_gradient(params), fake))  # −ln D(h̃, l)
            losses = {"loss": d_loss + g_loss, "discriminator": d_loss, "generator": g_loss}
            return {k: Mean(x / len(own)) for k, x in losses.items()} | {"image": batch["image"]}

        trains = [f"{net}_{k}" for k in own for net in ("generator", "discriminator")]
        parts: Any = {"init": init, "loss": mean_loss(evaluate), "evaluate": evaluate}
        return backprop_phase(config, name=name, share=share, trains=trains, **parts)

    def stages(variables: Tree, key: Array) -> list[Maps]:
        """Ĩ_k = up(Ĩ_{k+1}) + G_k(z, up(Ĩ_{k+1})). Each is returned at full size, from 0 to 1."""
        image, found = jnp.zeros((AT_ONCE, *levels[0], spec.shape[-1])), []
        for k, size in enumerate(levels):
            low = pyramid.resized(image, size)
            image = low + generate(variables["params"], key, k, low)
            found.append(jax.image.resize(image, (AT_ONCE, *spec.shape), "nearest"))
        return [spec.destandardize(image).clip(0, 1) for image in found]

    sample = sampler(compute, lambda variables, key: stages(variables, key)[-1])
    judge = None
    if config.classifier and len(spec.classes) > 1:
        judge = convnet.build(convnet.Config(accumulate=config.accumulate), spec, compute)
        classify = compute.jit(judge.predict)  # type: ignore[arg-type]

    def verdicts(variables: Tree, images: np.ndarray) -> np.ndarray:
        """The classifier's probabilities."""
        weights, shape = variables["rivals"]["classifier"], (-1, AT_ONCE, *spec.shape)
        batches = np.resize(images, (len(images) + -len(images) % AT_ONCE, *spec.shape))
        rows = [classify(weights, {"image": batch}) for batch in batches.reshape(shape)]
        return np.concatenate(rows)[: len(images)]

    @once
    def drawn(variables: Tree) -> np.ndarray:
        return np.rint(255 * sample(variables, jax.random.key(0), config.judged)).astype(np.uint8)

    def score(variables: Tree, outputs: Outputs) -> dict[str, float]:
        samples, images = drawn(variables), outputs["image"]
        gap = spec.intensities(samples.mean(0) - images.mean(0))
        scores = {"mean_image_error": np.sqrt(np.square(gap).mean())}
        if judge:
            fake, true = (verdicts(variables, x) for x in (samples, images))
            sure = fake.max(-1) >= SURE
            counts = np.bincount(fake.argmax(-1)[sure], minlength=len(spec.classes))
            scores |= {"recognised": sure.mean(), "recognised_real": np.mean(true.max(-1) >= SURE)}
            scores["rarest_class_share"] = counts.min() / len(samples)
            scores["classes_covered"] = int(np.count_nonzero(counts))
        return scores

    def figures(variables: Tree, _: Outputs, key: Array) -> dict[str, Figure]:
        steps = zip(levels, compute.jit(stages)(variables, key), strict=True)
        rows = {f"{height}x{width}": np.asarray(x)[:16] for (height, width), x in steps}
        return {
            "samples": Grid(sample(variables, key, 2 * AT_ONCE), 16, "Samples, none passed over."),
            "pyramid": Grid.of(rows, "Each level adds detail to the one above it."),
        }

    phases = [phase("coarsest", range(1), config.coarsest_share)]
    if len(levels) > 1:
        phases.append(phase("detail", range(1, len(levels)), 1))
    if judge:
        phases[-1] = with_rivals(phases[-1], {"classifier": judge.phases[0]})
    return Recipe(
        phases,
        score=score,
        scores_labels=judge is not None,
        sample=sample,
        figures=figures,
        smallest_batch=judge.smallest_batch if judge else 1,
    )
