"""A memory network answers a question by looking over a story several times. See `network.py`."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import numpy as np
import optax
from jax import Array
from msgspec import Meta

from zoo.data import StoryOptions, StorySpec
from zoo.layers.backprop import BackpropOptions, backprop_phase, mean_loss
from zoo.layers.lengths import by_length
from zoo.layers.rivals import best_of, winner
from zoo.models._language import likeliest
from zoo.models.memory_network.network import MemoryNetwork
from zoo.options import Fraction, Positive, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Heatmap,
    Mean,
    Objective,
    Outputs,
    Phase,
    Preset,
    Recipe,
    Tree,
)


@dataclass(frozen=True)
class Config(BackpropOptions, StoryOptions):
    hops: Annotated[int, Meta(ge=1, le=16)] = 3
    """How often it looks over the story."""
    embedding: Size = 20
    """Numbers for each word."""
    positions: bool = True
    """Weigh each word by its place in the sentence. Without, a sentence is a bag of words."""
    ages: bool = True
    """Add a learned vector for each sentence's age. Without, a story is a bag of sentences."""
    jitter: Fraction = 0.1
    """The share of empty memories that training puts between the sentences."""
    linear_start: Fraction = 0.0
    """The share of the steps that come first, with no softmax in the attention."""
    linear_rate: Positive = 0.5
    """The rate of those steps, as a multiple of --learning-rate."""
    restarts: Annotated[int, Meta(ge=1, le=64)] = 1
    """Train this many nets from different weights, and use the one with least training error."""


ERROR = Objective("val/error", "lower")
_ADAM = Config(learning_rate=0.01, clip_norm=1.0, schedule="trapezoid")
_JOINT = Config(  # the paper sums the loss over its batch of 32, at a rate of 0.01
    embedding=50,
    linear_start=1 / 3,
    restarts=10,
    optimizer="sgd",
    momentum=0.0,
    learning_rate=0.01 * 32,
    clip_norm=40 / 32,
    schedule="exponential",
    final_rate=1 / 16,
)
_TABLE = "Sukhbaatar et al. 2015, Table 1, trained jointly"

card = Card(
    summary="End-to-end memory network: answers questions, and shows which sentences it used",
    paper="Sukhbaatar, Szlam, Weston and Fergus 2015, End-To-End Memory Networks",
    data=("stories",),
    presets={
        "quick": Preset(
            "generated stories of people who move and carry things, offline",
            replace(_ADAM, embedding=32),
            data="errands",
            batch_size=32,
            steps=6000,
        ),
        "fast": Preset(
            "one net for the 20 bAbI tasks, the best of three",
            replace(_JOINT, restarts=3),
            data="babi",
            batch_size=32,
            epochs=90,
        ),
        "paper": Preset("the same, the best of ten", _JOINT, data="babi", batch_size=32, epochs=90),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_ADAM, hops=2, task="one_fact", linear_start=0.1, restarts=2),
            data="errands",
            batch_size=32,
            steps=400,
            evaluations=2,
        ),
    },
    threshold=(ERROR, 0.2),  # naming the latest place is wrong half of the time
    claims=[Claim(preset, "test/error", 0.124, _TABLE, "lower") for preset in ("fast", "paper")],
    inherit=lambda config, earlier: (
        keeping("hops", "embedding", "positions", "ages", "memory", "restarts")(config, earlier)
        | {"linear_start": 0.0}
    ),
)


def network(config: Config, spec: StorySpec) -> MemoryNetwork:
    """The Linen module that `config` describes. It takes `winner(run.params)`."""
    shape = config.memory, config.embedding, config.hops
    return MemoryNetwork(len(spec.vocabulary), *shape, config.positions, config.ages, config.jitter)


def build(config: Config, spec: StorySpec, compute: Compute) -> Recipe:
    net: Any = network(config, spec)

    def init(previous: Tree, key: Array, sample: Batch) -> Tree:
        given = sample["facts"][:1], sample["question"][:1]
        return previous["weights"] if previous else net.init(key, *given)

    def phase(options: Config, name: str, share: float) -> Phase:
        def judged(variables: Tree, batch: Batch, key: Array | None) -> dict[str, Any]:
            given = batch["facts"], batch["question"], name == "linear start", key
            logits, answer = net.apply(variables, *given)[0], batch["answer"]
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, answer)
            return {"loss": Mean(losses), "error": Mean(logits.argmax(-1) != answer)}

        def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
            rows = judged(variables, batch, None)
            wrong = rows["error"].total
            return {**batch, **rows, "wrong": wrong, "error": Mean(wrong, group=batch["task"])}

        parts: Any = {"init": init, "loss": mean_loss(judged), "evaluate": evaluate}
        alone = backprop_phase(options, name=name, share=share, **parts)
        return by_length(best_of(alone, config.restarts, "error"), spec.widths, "facts")

    phases = [phase(config, "train", 1 - config.linear_start)]
    if config.linear_start:
        steady = replace(config.at_rate(config.linear_rate), schedule="constant")
        phases.insert(0, phase(steady, "linear start", config.linear_start))

    def forward(weights: Tree, batch: Batch) -> tuple[Array, Array]:
        return net.apply(winner(weights), batch["facts"], batch["question"])

    def score(_: Tree, outputs: Outputs) -> dict[str, float]:
        asked = {task: outputs["task"] == i for i, task in enumerate(spec.tasks)}
        errors = {
            f"error/{k}": outputs["wrong"][rows].mean() for k, rows in asked.items() if rows.any()
        }
        return errors if len(errors) > 1 else {}

    def explain(example: Batch, looks: np.ndarray) -> dict[str, Any]:
        facts = example["facts"][looks.argmax(-1)]
        shares = zip(facts, looks.max(-1).tolist(), strict=True)
        return {"attended": [{"sentence": spec.spell(x), "weight": p} for x, p in shares]}

    def figures(weights: Tree, outputs: Outputs, _: Array) -> dict[str, Figure]:
        """For the first tasks, the question whose story is nearest to ten sentences long."""
        tasks, distance = np.unique(outputs["task"])[:3], abs(outputs["length"] - 10)
        rows = [np.where(outputs["task"] == task, distance, np.inf).argmin() for task in tasks]
        batch = {name: array[rows] for name, array in outputs.items()}
        logits, looks = jax.device_get(compute.jit(forward)(weights, batch))
        return {
            f"attention_{i + 1}": _attention(spec, batch, i, logits[i].argmax(), looks[i])
            for i in range(len(rows))
        }

    return Recipe(
        phases,
        score=score,
        predict=lambda weights, batch: jax.nn.softmax(forward(weights, batch)[0]),
        answer=lambda _, probabilities: likeliest(probabilities, spec.vocabulary.__getitem__),
        attend=lambda weights, batch: forward(weights, batch)[1],
        explain=explain,
        figures=figures,
    )


def _attention(spec: StorySpec, batch: Batch, i: int, guess: int, looks: np.ndarray) -> Heatmap:
    told = slice(max(1, batch["length"][i]) - 1, None, -1)
    caption = (
        f"What each hop attends to, for the held-out question: {spec.spell(batch['question'][i])}? "
        f"It answers {spec.vocabulary[guess]}, and the answer is "
        f"{spec.vocabulary[batch['answer'][i]]}."
    )
    hops = [f"hop {k + 1}" for k in range(len(looks))]
    return Heatmap(looks.T[told], list(map(spec.spell, batch["facts"][i][told])), hops, caption)
