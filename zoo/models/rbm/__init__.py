"""Restricted Boltzmann machine: contrastive divergence, and a likelihood by annealing."""

from dataclasses import dataclass
from typing import Literal

from zoo.data import TableOptions, TableSpec
from zoo.models._rows import Spec
from zoo.models.rbm.machine import RBM
from zoo.models.rbm.stack import ContrastOptions, Stack, Temperatures
from zoo.options import Positive, Size, keeping
from zoo.recipe import Card, Claim, Compute, Objective, Outputs, Preset, Recipe, Tree

__all__ = ["RBM", "Stack"]


@dataclass(frozen=True)
class VisibleOptions(ContrastOptions, TableOptions):
    """The flags of a machine whose visible units may be real."""

    visibles: Literal["binary", "gaussian"] = "binary"
    """binary: a pixel is on with the chance of its intensity. A table's are always Gaussian."""
    deviation: Positive = 0.7
    """Of a Gaussian unit given the hidden ones, as a part of the data's own."""

    def deviation_for(self, spec: Spec) -> float | None:
        return (
            self.deviation if self.visibles == "gaussian" or isinstance(spec, TableSpec) else None
        )


@dataclass(frozen=True)
class Config(VisibleOptions):
    width: Size = 500
    """Hidden units."""
    temperatures: Temperatures = 21_000
    """Steps of annealing in the estimate of the likelihood."""


card = Card(
    summary="Restricted Boltzmann machine: binary or Gaussian, with its likelihood by annealing",
    paper="Hinton 2002, Training Products of Experts by Minimizing Contrastive Divergence",
    data=("images", "tables"),
    presets={
        "quick": Preset(
            "200 hidden units on 5,000 digits, offline",
            Config(width=200, learning_rate=5e-3, gibbs_steps=2, temperatures=2000),
            data="mnist_5k",
            batch_size=100,
            steps=3000,
        ),
        "fast": Preset(
            "500 hidden units on MNIST, with persistent chains and Adam",
            Config(gibbs_steps=5, learning_rate=3e-3, val_fraction=0.02),
            data="mnist",
            batch_size=100,
            steps=15_000,
        ),
        "paper": Preset(
            "500 hidden units on MNIST, for 200 epochs",
            Config(gibbs_steps=5, learning_rate=1e-3, val_fraction=0.02),
            data="mnist",
            batch_size=100,
            epochs=200,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(
                width=16,
                learning_rate=0.01,
                gibbs_steps=5,
                chains=32,
                temperatures=200,
                sample_sweeps=5,
            ),
            data="mnist_5k",
            batch_size=32,
            steps=1000,
            evaluations=2,
        ),
    },
    threshold=(Objective("val/log_likelihood", "higher"), -180),  # independent pixels give −206
    claims=[
        claim
        for preset in ("fast", "paper")
        for claim in (
            Claim(preset, "test/log_likelihood", -84.86, "PyDeep's centred machine", "higher"),
            Claim(preset, "test/log_likelihood_reverse", -96.61, "the same, by reverse AIS"),
        )
    ],
    inherit=keeping("width", "visibles", "deviation", "chains", "offset", "image_size"),
)


def build(config: Config, spec: Spec, compute: Compute) -> Recipe:
    stack = Stack(config, spec, compute, [config.width], config.deviation_for(spec))
    likelihood = stack.likelihood(
        "layer_1",
        stack.machine,
        lambda exact, weights, v: -exact.machine(weights).free_energy(v),
        config.temperatures,
    )

    def score(weights: Tree, outputs: Outputs) -> dict[str, float]:
        forth, back = likelihood(weights, outputs)
        return {"log_likelihood": forth, "log_likelihood_reverse": back}

    return Recipe([stack.layer_phase(0)], score=score, scores_labels=False, **stack.abilities())
