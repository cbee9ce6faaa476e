"""Deep belief network: restricted Boltzmann machines, each trained on the one below."""

from dataclasses import dataclass, replace
from typing import Annotated

from msgspec import Meta

from zoo.layers.classification import ERROR
from zoo.layers.finetuning import FinetuneOptions
from zoo.models._rows import Spec
from zoo.models.rbm import Stack, VisibleOptions
from zoo.options import Size, keeping
from zoo.recipe import Card, Claim, Compute, Preset, Recipe


@dataclass(frozen=True)
class Config(FinetuneOptions, VisibleOptions):
    widths: Annotated[tuple[Size, ...], Meta(min_length=1, max_length=16)] = (500, 500, 2000)
    """The units of each layer, from the bottom. Each layer is trained alone, in turn."""


_MNIST = Config(
    finetune=True,
    learning_rate=3e-3,
    select="last",
    val_fraction=0.02,
)

card = Card(
    summary="Deep belief network: a greedy stack of RBMs that generates, then learns to classify",
    paper="Hinton, Osindero and Teh 2006, A Fast Learning Algorithm for Deep Belief Nets",
    data=("images", "tables"),
    presets={
        "quick": Preset(
            "two layers dream of 5,000 digits, offline",
            Config(widths=(200, 200), learning_rate=5e-3, gibbs_steps=2),
            data="mnist_5k",
            batch_size=100,
            steps=5000,
        ),
        "fast": Preset(
            "500-500-2000 on MNIST with Adam, and fine-tuning with dropout",
            replace(_MNIST, dropout=0.2, input_dropout=0.2, finetune_share=3),
            data="mnist",
            batch_size=100,
            epochs=40,
            evaluations=20,
        ),
        "paper": Preset(
            "500-500-2000 on MNIST by CD-1, and plain fine-tuning",
            replace(_MNIST, persistent=False, finetune_rate=1e-3),
            data="mnist",
            batch_size=100,
            epochs=200,
            evaluations=20,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(
                widths=(64, 48),
                finetune=True,
                learning_rate=0.01,
                persistent=False,
                chains=32,
                sample_sweeps=5,
            ),
            data="mnist_5k",
            batch_size=32,
            steps=900,
            evaluations=3,
        ),
    },
    threshold=(ERROR, 0.15),
    claims=[
        Claim("fast", "test/error", 0.0092, "Srivastava et al. 2014, with dropout", "lower"),
        Claim("paper", "test/error", 0.0118, "Srivastava et al. 2014, without", "lower"),
        Claim("paper", "test/error", None, "the control", options={"pretrain": False}),
    ],
    inherit=keeping("widths", "visibles", "deviation", "chains", "offset", "image_size"),
)


def build(config: Config, spec: Spec, compute: Compute) -> Recipe:
    stack = Stack(config, spec, compute, config.widths, config.deviation_for(spec))
    if not config.pretrain:
        return stack.classifying(None)
    phases = [*map(stack.layer_phase, range(len(config.widths)))]
    return stack.classifying(Recipe(phases, **stack.abilities()))
