"""LAPGAN: a GAN for each level of a Laplacian pyramid. Each adds detail to the one before."""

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
from zoo.options import Size, keeping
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
            replace(_GAN, units=192, channels=12, kernel=3, learning_rate=1e-3, judged=500),
            data="mnist_5k",
            batch_size=32,
            steps=1500,
            evaluations=3,
        ),
        "fast": Preset(
            "7, 14 and 28 pixels on MNIST",
            replace(_GAN, channels=32, val_fraction=0.02),
            data="mnist",
            batch_size=128,
            steps=12_000,
        ),
        "paper": Preset(
            "8, 16 and 32 pixels on CIFAR-10",
            replace(_GAN, units=1200, kernel=7, learning_rate=2e-4, val_fraction=0.02),
            data="cifar10",
            batch_size=128,
            steps=20_000,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_GAN, coarsest=14, units=64, channels=4, kernel=3, judged=48, epsilon=1e-4),
            data="mnist_5k",
            batch_size=16,
            steps=200,
            evaluations=2,
        ),
    },
    threshold=(Objective("val/mean_image_error", "lower"), 0.2),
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

    def discriminate(params: Tree, k: int, h: Maps, low: Maps) -> Array:
        return pair(k)[1].apply({"params": params[f"discriminator_{k}"]}, h, low)

    def real(batch: Batch) -> list[tuple[Maps, Maps]]:
        return pyramid.decomposed(2 * spec.intensities(batch["image"]) - 1, levels)

    def init(_: None, key: Array, sample: Batch) -> Tree:
        params, keys = {}, iter(jax.random.split(key, 2 * len(levels)))
        for k, (low, h) in enumerate(real({"image": sample["image"][:1]})):
            params[f"generator_{k}"] = pair(k)[0].init(next(keys), noise(key, k, 1), low)["params"]
            params[f"discriminator_{k}"] = pair(k)[1].init(next(keys), h, low)["params"]
        return {"params": params}

    def evaluate(variables: Tree, batch: Batch, key: Array) -> dict[str, Any]:
        """The levels share nothing: each starts from a real l. So one sum trains them all."""
        params, d_loss, g_loss = variables["params"], jnp.zeros(()), jnp.zeros(())
        for k, (low, h) in enumerate(real(batch)):
            fake = generate(params, key, k, low)
            d_loss += softplus(-discriminate(params, k, h, low))  # −ln D(h, l)
            d_loss += softplus(
                discriminate(params, k, stop_gradient(fake), low)
            )  # −ln(1 − D(h̃, l))
            g_loss += softplus(-discriminate(stop_gradient(params), k, fake, low))  # −ln D(h̃, l)
        parts = {
            "discriminator": Mean(d_loss / len(levels)),
            "generator": Mean(g_loss / len(levels)),
        }
        return {"loss": Mean(d_loss + g_loss), **parts, "image": batch["image"]}

    def stages(variables: Tree, key: Array) -> list[Maps]:
        """Ĩ_k = up(Ĩ_{k+1}) + G_k(z, up(Ĩ_{k+1})). Each is returned at full size, from 0 to 1."""
        image, found = jnp.zeros((AT_ONCE, *levels[0], spec.shape[-1])), []
        for k, size in enumerate(levels):
            low = pyramid.resized(image, size)
            image = low + generate(variables["params"], key, k, low)
            found.append(jax.image.resize(image, (AT_ONCE, *spec.shape), "nearest"))
        return [(image / 2 + 0.5).clip(0, 1) for image in found]

    sample = sampler(compute, lambda variables, key: stages(variables, key)[-1])
    judge = None
    if config.classifier and len(spec.classes) > 1:
        judge = convnet.build(convnet.Config(), spec, compute)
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

    phase = backprop_phase(config, init=init, loss=mean_loss(evaluate), evaluate=evaluate)
    return Recipe(
        phases=[with_rivals(phase, {"classifier": judge.phases[0]} if judge else {})],
        score=score,
        sample=sample,
        figures=figures,
        smallest_batch=judge.smallest_batch if judge else 1,
    )
