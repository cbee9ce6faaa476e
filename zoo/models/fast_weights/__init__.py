"""Fast weights: a recurrent net whose synapses also hold its recent past. See `cells.py`."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from msgspec import Meta

from zoo.data import ImageOptions, ImageSpec, RetrievalOptions, SequenceSpec
from zoo.layers.backprop import BackpropOptions, backprop_phase, mean_loss
from zoo.layers.classification import ERROR, ClassifierOptions, Judge
from zoo.layers.rivals import with_rivals
from zoo.models.fast_weights.cells import FastWeightsCell, IRNNCell
from zoo.models.fast_weights.classifier import GLIMPSES, Classifier, glimpses, loss
from zoo.options import NonNegative, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Heatmap,
    Lines,
    Outputs,
    Phase,
    Preset,
    Recipe,
    Tree,
)

__all__ = ["Classifier", "FastWeightsCell", "IRNNCell", "glimpses", "loss", "network"]

Cell = Literal["fast_weights", "lstm", "irnn"]


@dataclass(frozen=True)
class Config(BackpropOptions, ClassifierOptions, ImageOptions, RetrievalOptions):
    cell: Cell = "fast_weights"
    """The recurrent cell. The other two are the paper's baselines."""
    baselines: bool = False
    """Train the other two cells beside it, with as many units, and compare them."""
    units: Size = 50
    """Recurrent units."""
    decay: Annotated[float, Meta(ge=0, le=1)] = 0.9
    """λ: the part of the fast weights that outlasts a step."""
    fast_rate: NonNegative = 0.5
    """η: how strongly each state is written to the fast weights."""
    inner_steps: Annotated[int, Meta(ge=1, le=16)] = 1
    """S: how often each new state consults the fast weights."""
    memory: Literal["attention", "matrix"] = "attention"
    """Keep the past states, or their matrix A. The result is the same."""


_FAST = Config(learning_rate=1e-3, warmup_steps=200, clip_norm=1.0, schedule="trapezoid")
_TABLE_1: list[tuple[float, Any, dict[str, Any]]] = [
    (0.0, "lower", {}),
    (0.0181, "lower", {"units": 20}),
    (0.6081, None, {"units": 20, "cell": "lstm"}),
    (0.6211, None, {"units": 20, "cell": "irnn"}),
]

card = Card(
    summary="Recurrent net with a fast associative memory, beside an LSTM and an IRNN",
    paper="Ba, Hinton, Mnih, Leibo and Ionescu 2016, Using Fast Weights to Attend to the Recent "
    "Past",
    data=("sequences", "images"),
    presets={
        "quick": Preset(
            "associative retrieval with 50 units, against both baselines, offline",
            dataclasses.replace(_FAST, baselines=True),
            data="retrieval",
            batch_size=128,
            steps=4000,
        ),
        "fast": Preset(
            "retrieval to the published error, with a decaying rate",
            _FAST,
            data="retrieval",
            batch_size=128,
            steps=100_000,
            evaluations=20,
        ),
        "paper": Preset(
            "retrieval with 50 units and plain Adam",
            Config(learning_rate=1e-3, beta2=0.999, schedule="constant"),
            data="retrieval",
            batch_size=128,
            steps=100_000,
            evaluations=50,
        ),
        "glimpses": Preset(
            "MNIST as 24 glimpses, with 100 units",
            dataclasses.replace(_FAST, units=100, decay=0.95),
            data="mnist",
            batch_size=128,
            epochs=40,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(pairs=2, units=32, learning_rate=0.01),
            data="retrieval",
            batch_size=128,
            steps=400,
            evaluations=2,
        ),
    },
    threshold=(ERROR, 0.25),  # ignoring the query gives 0.45
    claims=[
        Claim(preset, "test/error", error, "Ba et al. 2016, Table 1", better, flags)
        for preset in ("fast", "paper")
        for error, better, flags in _TABLE_1
    ]
    + [Claim("glimpses", "test/error", 0.013, "Ba et al. 2016, 100 units", "lower")],
    inherit=keeping("cell", "units", "decay", "fast_rate", "inner_steps", "image_size", "pairs"),
)


def network(config: Config, spec: SequenceSpec | ImageSpec, dtype: Any = None) -> Classifier:
    """The Linen module that `config` describes. It takes tokens, or `glimpses(images)`."""
    cell: nn.RNNCellBase
    match config.cell:
        case "fast_weights":
            settings = config.decay, config.fast_rate, config.inner_steps, config.memory
            cell = FastWeightsCell(config.units, *settings, dtype=dtype)
        case "lstm":
            cell = nn.OptimizedLSTMCell(config.units, dtype=dtype)
        case "irnn":
            cell = IRNNCell(config.units, dtype)
    symbols = len(spec.symbols) if isinstance(spec, SequenceSpec) else None
    return Classifier(cell, len(spec.classes), symbols, dtype)


def build(config: Config, spec: SequenceSpec | ImageSpec, compute: Compute) -> Recipe:
    if isinstance(spec, ImageSpec):
        spec.require_classes()
    judge = Judge(config, spec)

    def read(batch: Batch) -> Array:
        if isinstance(spec, SequenceSpec):
            return batch["tokens"]
        return glimpses(spec.standardize(batch["image"]))

    def variant(**changes: Any) -> Any:
        return network(dataclasses.replace(config, **changes), spec, compute.dtype)

    def phase(net: Classifier) -> Phase:
        def init(_: None, key: Array, sample: Batch) -> Tree:
            return net.init(key, read(sample)[:1, :1])

        def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
            losses, logits = loss(net, variables, read(batch), batch["label"])
            return {**batch, **judge(losses, logits, batch["label"])}

        return backprop_phase(config, init=init, loss=mean_loss(evaluate), evaluate=evaluate)

    rivals = [cell for cell in sorted(get_args(Cell)) if config.baselines and cell != config.cell]
    beside = {cell: phase(variant(cell=cell)) for cell in rivals}

    def attention(variables: Tree, batch: Batch) -> list[Array]:
        """What each step's last look at the memory finds: [batch, earlier steps]."""
        _, sown = variant(memory="attention").apply(variables, read(batch), mutable="intermediates")
        looks = sown["intermediates"]["cell"]["attention"]
        # The first state in the memory is the zero from before the sequence.
        return [look[:, 1:] for look in looks[config.inner_steps - 1 :: config.inner_steps]]

    def figures(variables: Tree, outputs: Outputs, _: Array) -> dict[str, Figure]:
        drawn: dict[str, Figure] = {}
        first = {name: rows[:1] for name, rows in outputs.items()}
        if isinstance(spec, SequenceSpec):
            steps = [spec.symbols[token] for token in outputs["tokens"][0]]
            first = {"tokens": _every_query(outputs["tokens"][0])}
            drawn["errors"] = _errors_by_pair(outputs, config.cell, rivals)
        else:
            steps = GLIMPSES
            drawn["confusion"] = judge.confusion(outputs)
        if config.cell == "fast_weights":
            looks = jax.device_get(compute.jit(attention)(variables, first))
            drawn["attention"] = _attention_map([look[0] for look in looks], steps)
            if isinstance(spec, SequenceSpec):
                drawn = {"recall": _recall_map(looks[-1][1:], steps)} | drawn
        return drawn

    return Recipe(
        phases=[with_rivals(phase(variant()), beside)],
        predict=lambda variables, batch: jax.nn.softmax(variant().apply(variables, read(batch))),
        figures=figures,
        **judge.duties,
    )


def _attention_map(looks: list[np.ndarray], steps: list[str]) -> Heatmap:
    shares = np.full((len(steps), len(steps)), np.nan)
    for step, look in enumerate(looks):
        shares[step, :step] = look / (look.sum() + 1e-9)
    caption = "One held-out example. Each step (row) shares its attention among earlier states."
    return Heatmap(shares[1:, :-1], steps[1:], steps[:-1], caption)


def _every_query(tokens: np.ndarray) -> np.ndarray:
    """The sequence itself, and then with each of its letters as the query."""
    return np.stack([np.append(tokens[:-1], query) for query in (tokens[-1], *tokens[:-3:2])])


def _recall_map(looks: np.ndarray, steps: list[str]) -> Heatmap:
    caption = "One sequence, asked for each of its letters: how strongly each state is recalled."
    queries = [f"??{letter}" for letter in steps[:-3:2]]
    return Heatmap(looks / (looks.sum(1, keepdims=True) + 1e-9), queries, steps[:-1], caption)


def _errors_by_pair(outputs: Outputs, cell: str, rivals: list[str]) -> Lines:
    tokens = outputs["tokens"]
    asked = np.argmax(tokens[:, :-3:2] == tokens[:, -1:], axis=1)
    guesses = {cell: outputs["guess"]} | {name: outputs[f"guess/{name}"] for name in rivals}
    errors = {
        name: np.bincount(asked, guess != outputs["label"]) / np.bincount(asked)
        for name, guess in guesses.items()
    }
    caption = "Held-out error, by which pair of the sequence the query asks for."
    return Lines(np.arange(asked.max() + 1) + 1, errors, "pair", "error", caption)
