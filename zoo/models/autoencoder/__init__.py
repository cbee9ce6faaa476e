"""Autoencoders of one layer: linear, plain, sparse, contractive, and reconstruction ICA."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from zoo.data import ImageOptions, TableOptions
from zoo.layers.backprop import BackpropOptions
from zoo.models._rows import Spec
from zoo.models._rows import intensities as features
from zoo.models.autoencoder import recipes
from zoo.models.autoencoder.penalties import RICA
from zoo.models.autoencoder.recipes import network
from zoo.options import NonNegative, Size, follows, keeping
from zoo.recipe import Card, Claim, Compute, Objective, Preset, Recipe

__all__ = ["RICA", "features", "network"]


@dataclass(frozen=True)
class Config(BackpropOptions, TableOptions, ImageOptions):
    kind: Literal["plain", "linear", "sparse", "contractive", "rica"] = "contractive"
    """sparse keeps units mostly off; contractive keeps them steady; rica pools linear filters."""
    width: Size = 500
    """The units of the code, or rica's filters."""
    penalty: NonNegative = follows("kind", 1.0)
    """λ, the weight of the kind's penalty."""
    activity: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    """How active a sparse unit should be, on average."""
    pool: Size = 4
    """Filters in each of rica's pools."""
    tied: bool = True
    """Decode with the transpose of the encoder's weights. rica always does."""
    loss: Literal["cross_entropy", "squared"] = "cross_entropy"
    """squared has a linear decoder. It suits photographs; tables, linear and rica always use it."""


def _probed(preset: str, about: str, **options: str) -> Claim:
    better: Literal["higher"] | None = None if options.get("kind") == "plain" else "higher"
    return Claim(preset, "test/few_labels/codes", None, about, better, options, {"probe": 1000})


card = Card(
    summary="Autoencoder: linear, sparse, contractive, or reconstruction ICA with pooling",
    paper="Rifai, Vincent, Muller, Glorot and Bengio 2011, Contractive Auto-Encoders",
    data=("images", "tables"),
    presets={
        "quick": Preset(
            "a contractive code for 5,000 digits, offline",
            Config(learning_rate=0.01),
            data="mnist_5k",
            batch_size=128,
            steps=2000,
        ),
        "fast": Preset(
            "a contractive code of 500 units for MNIST, with Adam",
            Config(learning_rate=0.01, val_fraction=0.02),
            data="mnist",
            batch_size=128,
            epochs=20,
        ),
        "paper": Preset(
            "a contractive code of 500 units for MNIST, ten digits at a time",
            Config(
                penalty=0.1,
                optimizer="sgd",
                learning_rate=0.01,
                momentum=0.0,
                schedule="constant",
                val_fraction=0.02,
            ),
            data="mnist",
            batch_size=10,
            epochs=20,
        ),
        "pca": Preset(
            "30 linear units find the principal components of MNIST",
            Config(kind="linear", width=30, val_fraction=0.02),
            data="mnist",
            batch_size=128,
            epochs=10,
        ),
        "rica": Preset(
            "pools of oriented filters in two photographs, offline",
            Config(kind="rica", width=128, learning_rate=0.01),
            data="patches_16",
            batch_size=256,
            steps=5000,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(width=32, penalty=0.1, learning_rate=0.01),
            data="mnist_5k",
            batch_size=32,
            steps=300,
            evaluations=2,
        ),
    },
    threshold=(Objective("val/reconstruction", "lower"), 170),  # the mean image gives 206
    claims=[
        _probed("fast", "a linear probe with 1,000 labels"),
        _probed("fast", "the same, of a sparse code", kind="sparse"),
        _probed("fast", "the same, with no penalty", kind="plain"),
        Claim(
            "fast",
            "test/few_labels/logistic_regression",
            None,
            "that probe on raw pixels",
            evaluation={"probe": 1000},
        ),
        _probed("paper", "a linear probe with 1,000 labels"),
        Claim("pca", "test/variance_against_pca", None, "1 is PCA's own", "higher"),
        Claim("rica", "val/oriented_filters", None, "edges", "higher"),
        Claim("rica", "val/pool_agreement", None, "0 by chance", "higher"),
    ],
    inherit=keeping("kind", "width", "pool", "tied", "loss", "image_size"),
)


def build(config: Config, spec: Spec, compute: Compute) -> Recipe:
    recipe = recipes.pooling if config.kind == "rica" else recipes.decoding
    return recipe(config, spec, compute)
