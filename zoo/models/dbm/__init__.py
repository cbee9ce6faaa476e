"""Deep Boltzmann machine: two layers that learn together, by mean field and persistent chains."""

from dataclasses import dataclass, replace
from typing import Annotated

import jax
from jax import Array
from msgspec import Meta

from zoo.data import ImageSpec
from zoo.layers.classification import ERROR
from zoo.layers.finetuning import FinetuneOptions, finetuned
from zoo.layers.sampling import sampler
from zoo.models.dbm.machine import DBM
from zoo.models.rbm.machine import RBM, Visible, coins
from zoo.models.rbm.stack import ContrastOptions, Stack, Temperatures
from zoo.options import Positive, Size, follows, keeping
from zoo.recipe import Batch, Card, Claim, Compute, Outputs, Preset, Recipe, Tree

__all__ = ["DBM"]


@dataclass(frozen=True)
class Config(FinetuneOptions, ContrastOptions):
    widths: Annotated[tuple[Size, ...], Meta(min_length=2, max_length=2)] = (500, 1000)
    """The units of the two hidden layers."""
    persistent: bool = False
    """Pre-train with persistent chains too. The joint phase always has them."""
    mean_field: Annotated[int, Meta(ge=1, le=1000)] = 10
    """Updates of each layer's probabilities, given an image."""
    joint_rate: Positive | None = follows("optimizer")
    """The peak rate once the layers learn together. None: --learning-rate."""
    joint_steps: Annotated[int, Meta(ge=1, le=1000)] = 5
    """Sweeps of the persistent chains in each step, from then on."""
    joint_share: Positive = 1.0
    """The steps of that phase, as a multiple of one layer's."""
    temperatures: Temperatures = 21_000
    """Steps of annealing in the estimate of the bound."""


_MNIST = Config(
    finetune=True,
    offset=0.05,
    learning_rate=4e-3,
    joint_rate=5e-4,
    dropout=0.2,
    input_dropout=0.1,
    finetune_share=2.5,
    select="last",
    val_fraction=0.02,
)
_SMALL = Config(mean_field=5, joint_steps=2, learning_rate=5e-3, joint_rate=1e-3)

card = Card(
    summary="Deep Boltzmann machine: layers that infer together, and a classifier with dropout",
    paper="Salakhutdinov and Hinton 2009, Deep Boltzmann Machines",
    data=("images",),
    presets={
        "quick": Preset(
            "two narrow layers on 5,000 digits, offline",
            replace(_SMALL, widths=(150, 150), temperatures=1000),
            data="mnist_5k",
            batch_size=100,
            steps=4500,
        ),
        "fast": Preset(
            "500-1000 on MNIST with Adam, for 55 epochs in all",
            replace(_MNIST, mean_field=5, joint_steps=2, joint_share=0.5, temperatures=10_000),
            data="mnist",
            batch_size=100,
            epochs=55,
            evaluations=20,
        ),
        "paper": Preset(
            "500-1000 on MNIST, for 200 epochs in all",
            replace(_MNIST, dropout=0.5),
            data="mnist",
            batch_size=100,
            epochs=200,
            evaluations=20,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(
                _SMALL,
                widths=(64, 48),
                finetune=True,
                learning_rate=0.01,
                chains=32,
                sample_sweeps=5,
                temperatures=50,
            ),
            data="mnist_5k",
            batch_size=32,
            steps=1000,
            evaluations=4,
        ),
    },
    threshold=(ERROR, 0.18),
    claims=[
        claim
        for preset in ("fast", "paper")
        for claim in (
            Claim(preset, "test/error", 0.0079, "Srivastava et al. 2014, with dropout", "lower"),
            Claim(preset, "test/bound", -84.62, "Salakhutdinov and Hinton 2009", "higher"),
        )
    ],
    inherit=keeping("widths", "chains", "offset", "image_size"),
)


def machine(stack: Stack, weights: Tree) -> DBM:
    return DBM.of(stack.machine(weights, 0), stack.machine(weights, 1))


def build(config: Config, spec: ImageSpec, compute: Compute) -> Recipe:
    # Alone, each machine doubles the drive of h₁, which will later come from two sides.
    stack = Stack(config, spec, compute, config.widths, gains=[(2, 1), (1, 2)])
    if not config.pretrain:
        return stack.classifying(None)

    def folded(weights: Tree) -> RBM:
        return machine(stack, weights).folded

    def completed(weights: Tree, v: Visible) -> Visible:
        return machine(stack, weights).completed(v, config.mean_field)

    rate = config.joint_rate or config.learning_rate
    together = replace(config, learning_rate=rate, gibbs_steps=config.joint_steps, persistent=True)
    phases = [
        *map(stack.layer_phase, range(2)),
        replace(stack, options=together).phase(
            "joint", ["layers_0", "layers_1"], folded, completed, config.joint_share
        ),
    ]

    def inputs(weights: Tree, batch: Batch) -> Visible:
        return completed(weights, stack.visibles(batch))

    def encoders_of(weights: Tree) -> Tree:
        """The classifier's first layer starts as μ₁ of [v, μ₂], and its second as μ₂ of that."""
        dbm = machine(stack, weights)
        first, second = {"kernel": dbm.folded.W, "bias": dbm.b1}, {"kernel": dbm.W2, "bias": dbm.b2}
        return {"tuned_0": first, "tuned_1": second}

    def pictured(weights: Tree, h1: Array) -> Array:
        return stack.images(folded(weights).visible(h1)[:, : spec.size])

    def dream(weights: Tree, key: Array) -> Array:
        (chain_key, last_key), rbm = jax.random.split(key), folded(weights)
        state = rbm.gibbs(chain_key, weights["chains"]["joint"]["state"], config.sample_sweeps)
        return pictured(weights, coins(last_key, rbm.hidden(state)))

    def score(weights: Tree, outputs: Outputs) -> dict[str, float]:
        return dict(zip(("bound", "bound_reverse"), bound(weights, outputs), strict=True))

    bound = stack.likelihood(
        "joint",
        folded,
        lambda exact, weights, v: machine(exact, weights).bound(v, config.mean_field),
        config.temperatures,
    )
    sample = sampler(compute, dream)
    recipe = Recipe(
        phases,
        score=score,
        scores_labels=False,
        sample=sample,
        figures=lambda weights, _, key: stack.figures(weights, key, sample),
        embed=lambda weights, batch: inputs(weights, batch)[:, spec.size :],
        reconstruct=lambda w, batch: pictured(w, folded(w).hidden(inputs(w, batch))),
    )
    return finetuned(recipe, config, spec, compute, inputs, encoders_of)
