"""Stacked denoising autoencoders: train each layer to undo noise, then fine-tune to classify."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jax.numpy as jnp
from jax import Array
from msgspec import Meta

from zoo.data import AnomalyOptions, ImageOptions, ImageSpec, TableOptions, TableSpec
from zoo.errors import Refusal
from zoo.layers import anomalies
from zoo.layers.backprop import backprop_phase, mean_loss
from zoo.layers.classification import ERROR
from zoo.layers.corruption import Noise, corrupt
from zoo.layers.finetuning import Classifier, FinetuneOptions, finetuned
from zoo.layers.tied import filters, shown
from zoo.models._rows import Spec
from zoo.models._rows import intensities as features
from zoo.models.dae.stack import Autoencoder, Stack
from zoo.options import NonNegative, Size, follows, keeping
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
    spread,
)

__all__ = ["Autoencoder", "Classifier", "Stack", "features", "network"]


@dataclass(frozen=True)
class Config(FinetuneOptions, AnomalyOptions, TableOptions, ImageOptions):
    widths: Annotated[tuple[Size, ...], Meta(min_length=1, max_length=16)] = (500,)
    """The units of each layer, from the bottom. Each layer is trained alone, in turn."""
    noise: Noise = follows("normal", "masking", then="gaussian")
    """Set values to 0, set them to 0 or 1, or add Gaussian noise to them, as --normal does."""
    noise_levels: tuple[NonNegative, ...] = (0.3,)
    """The part of the values that is hit, or the standard deviation. One, or one for each layer."""
    tied: bool = True
    """Decode with the transpose of the encoder's weights."""
    loss: Literal["cross_entropy", "squared"] = "cross_entropy"
    """Of the first layer. squared has a linear decoder. It suits photographs; tables need it."""


card = Card(
    summary="Denoising autoencoder: stacked layer by layer, to find anomalies or to classify",
    paper="Vincent, Larochelle, Lajoie, Bengio and Manzagol 2010, Stacked Denoising Autoencoders",
    data=("images", "tables"),
    presets={
        "quick": Preset(
            "one layer learns strokes by restoring masked digits, offline",
            Config(noise_levels=(0.5,), learning_rate=0.01),
            data="mnist_5k",
            batch_size=128,
            steps=3000,
        ),
        "fast": Preset(
            "three layers and fine-tuning on MNIST, with Adam",
            Config(
                widths=(1000, 1000, 1000),
                noise_levels=(0.25,),
                finetune=True,
                learning_rate=3e-3,
                finetune_rate=1e-3,
                finetune_share=1.5,
                warmup_steps=100,
            ),
            data="mnist",
            batch_size=128,
            epochs=67.5,  # 15 for each layer
            evaluations=36,
        ),
        "paper": Preset(
            "three layers and fine-tuning on MNIST, one digit at a time",
            Config(
                widths=(1000, 1000, 1000),
                noise_levels=(0.1, 0.2, 0.3),
                finetune=True,
                optimizer="sgd",
                momentum=0.0,
                schedule="constant",
                learning_rate=1e-3,
                finetune_rate=0.1,
                finetune_share=36 / 15,
                val_fraction=1 / 6,
            ),
            data="mnist",
            batch_size=1,
            epochs=3 * 15 + 36,
            evaluations=81,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(widths=(64, 32), finetune=True, learning_rate=0.01),
            data="mnist_5k",
            batch_size=32,
            steps=900,
            evaluations=3,
        ),
    },
    threshold=(ERROR, 0.15),
    claims=[
        claim
        for preset in ("fast", "paper")
        for claim in (
            Claim(preset, "test/error", 0.0128, "Vincent et al. 2010, SDAE-3", "lower"),
            Claim(preset, "test/error", None, "the control", options={"pretrain": False}),
        )
    ],
    inherit=keeping("widths", "tied", "loss", "image_size"),
)


def network(config: Config, spec: Spec, dtype: Any = None) -> Stack:
    """The Linen module that `config` describes. It takes `features(spec, batch)`."""
    if isinstance(spec, TableSpec):
        return Stack(spec.width, config.widths, config.tied, True, dtype)
    squared = config.loss == "squared"
    return Stack(spec.size, config.widths, config.tied, squared, dtype)


def corrupt_input(config: Config, k: int, key: Array, x: Array, pixels: bool = True) -> Array:
    """x̃ for layer k. Pixels stay between 0 and 1, as those of any noisy image file do."""
    noisy = corrupt(key, x, config.noise, config.noise_levels[k % len(config.noise_levels)])
    return noisy.clip(0, 1) if pixels and k == 0 else noisy


def encoders_of(variables: Tree) -> Tree:
    """The parameters that start a `Classifier` from a trained stack."""
    return {
        name.replace("layers", "tuned"): {part: layer[part] for part in ("kernel", "bias")}
        for name, layer in variables["params"].items()
    }


def _check(config: Config, spec: Spec) -> None:
    levels, depth = config.noise_levels, len(config.widths)
    if len(levels) not in (1, depth):
        raise Refusal(f"--noise-levels needs one value, or one for each of the {depth} --widths.")
    if config.noise != "gaussian" and max(levels) >= 1:
        raise Refusal(f"--noise-levels {max(levels)} would leave nothing. Use less than 1.")
    if config.finetune and config.normal is not None:
        raise Refusal("--normal leaves one class, so nothing to tell apart. Add --no-finetune.")
    if config.noise != "gaussian" and config.normal is not None:
        raise Refusal(
            f"--normal needs --noise gaussian. With {config.noise}, the net learns to copy every "
            "value that was not hit, however unusual."
        )


def build(config: Config, spec: Spec, compute: Compute) -> Recipe:
    _check(config, spec)
    stack: Any = network(config, spec, compute.dtype)
    rows = functools.partial(features, spec)
    pixels, watching = isinstance(spec, ImageSpec), config.normal is not None

    def surprise(variables: Tree, batch: Batch) -> Array:
        """mean (z − x)². With Gaussian noise z − x points to the data, and grows far from it."""
        error = jnp.square(stack.apply(variables, rows(batch)) - rows(batch)).mean(-1)
        # A cell unlike any in training counts as if every value were one deviation off.
        return error + spec.novelties(batch["row"]) if isinstance(spec, TableSpec) else error

    def pretraining(k: int) -> Phase:
        def init(previous: Tree, key: Array, sample: Batch) -> Tree:
            variables = previous["weights"] if previous else stack.init(key, rows(sample)[:1])
            return anomalies.with_threshold(variables) if watching else variables

        def evaluate(variables: Tree, batch: Batch, key: Array) -> dict[str, Any]:
            noise = functools.partial(corrupt_input, config, k, key, pixels=pixels)
            losses = stack.apply(variables, rows(batch), k, noise, method=Stack.loss)
            if not watching:
                return {"loss": Mean(losses), **shown(batch)}
            normal = batch["label"] == 0  # to restore the others well is no merit
            scored = {"score": surprise(variables, batch), "label": batch["label"]}
            return {"loss": Mean(jnp.where(normal, losses, 0), normal), **scored, **shown(batch)}

        return backprop_phase(
            config,
            init=init,
            loss=mean_loss(evaluate),
            evaluate=evaluate,
            name=f"layer {k + 1}",
            trains=[f"layers_{k}"],
        )

    def images(x: Any) -> Array:
        return x.reshape(-1, *spec.shape).clip(0, 1)  # type: ignore[union-attr]

    def restorations(variables: Tree, batch: Batch, key: Array) -> list[Array]:
        clean = rows(batch)
        noisy = corrupt_input(config, 0, key, clean)
        return [images(x) for x in (clean, noisy, stack.apply(variables, noisy))]

    def figures(variables: Tree, outputs: Outputs, key: Array) -> dict[str, Figure]:
        drawn: dict[str, Figure] = {}
        if isinstance(spec, ImageSpec):
            if config.pretrain:
                some = {"image": spread(outputs["image"])}
                stages = compute.jit(restorations)(variables, some, key)
                drawn["restored"] = Grid.of(
                    dict(zip(("clean", "noisy", "restored"), stages, strict=True)),
                    "Held-out images, up the stack and down again.",
                )
            first = "layers_0" if config.pretrain else "tuned_0"
            drawn["filters"] = filters(variables["params"][first]["kernel"], spec.shape)
        if watching:
            drawn["confusion"] = anomalies.confusion(variables, outputs)
        return drawn

    phases: list[Phase] = []
    abilities: dict[str, Any] = {"select": Objective("val/loss", "lower"), "figures": figures}
    if config.pretrain:
        phases += map(pretraining, range(len(config.widths)))
        abilities["embed"] = lambda w, batch: stack.apply(w, rows(batch), method=Stack.encode)
    if config.pretrain and pixels:
        abilities["decode"] = lambda w, codes: images(stack.apply(w, codes, method=Stack.decode))
        abilities["reconstruct"] = lambda w, batch: images(stack.apply(w, rows(batch)))
    if watching:
        abilities |= {"predict": surprise, **anomalies.duties(config.false_alarms)}
    return finetuned(
        Recipe(phases, **abilities), config, spec, compute, lambda _, b: rows(b), encoders_of
    )
