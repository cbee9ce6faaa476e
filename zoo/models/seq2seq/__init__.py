"""Translation by an encoder and a decoder, with or without attention. See `network.py`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from jax import Array
from jaxtyping import Float

from zoo.data import PairOptions, PairSpec
from zoo.data.lexicon import END, START
from zoo.layers.attentive import Decoder
from zoo.layers.backprop import BackpropOptions, backprop_phase, mean_loss
from zoo.layers.lengths import by_length
from zoo.layers.noise import dropout_keys
from zoo.layers.recurrent import CellName
from zoo.models._writing import WritingOptions, compared, shifted, word_loss
from zoo.models.seq2seq.network import Translator
from zoo.options import Fraction, Size, keeping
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
    Passage,
    Preset,
    Recipe,
    Tree,
    spread,
)


@dataclass(frozen=True)
class Config(BackpropOptions, WritingOptions, PairOptions):
    attention: bool = True
    """--no-attention gives the decoder one summary of the source, the same for every word."""
    encoder: Literal["bidirectional", "reversed"] = "bidirectional"
    """reversed reads from the last word to the first, and hands its state to the decoder."""
    cell: CellName = "gru"
    """Of the encoder and of the decoder."""
    embedding: Size = 128
    """Numbers for each word."""
    units: Size = 256
    """Of the decoder, and of the encoder's two directions together."""
    alignment: Size = 128
    """Hidden units of the attention."""
    dropout: Fraction = 0.0
    """On the words, and before and after the readout."""


AT_ONCE = 32  # sentences in a search
LOSS = Objective("val/loss", "lower")
_DATES = Config(
    vocab_size=256, embedding=32, units=64, alignment=32, learning_rate=0.01, clip_norm=1.0
)
_CAPTIONS = Config(lowercase=True, clip_norm=1.0, smoothing=0.1)
_SUTSKEVER = {"attention": False, "encoder": "reversed", "cell": "lstm"}
_REPLICATION = "bentrevett/pytorch-seq2seq"

card = Card(
    summary="Translation by a recurrent encoder and decoder, with additive attention",
    paper="Bahdanau, Cho and Bengio 2015, Neural Machine Translation by Jointly Learning to Align "
    "and Translate; Sutskever, Vinyals and Le 2014",
    data=("pairs",),
    presets={
        "quick": Preset(
            "generated dates to rewrite as 2015-05-07, offline",
            _DATES,
            data="dates",
            batch_size=64,
            steps=400,
            evaluations=8,
        ),
        "fast": Preset(
            "German to English on Multi30k, with a small net",
            replace(
                _CAPTIONS, vocab_size=4000, dropout=0.15, warmup_steps=100, schedule="trapezoid"
            ),
            data="multi30k",
            batch_size=64,
            epochs=7,
            evaluations=7,
        ),
        "paper": Preset(
            "Multi30k at the replication's size: 256 numbers a word, and 512 units each way",
            replace(
                _CAPTIONS,
                vocab_size=8000,
                embedding=256,
                units=1024,
                alignment=512,
                dropout=0.5,
                learning_rate=1e-3,
                warmup_steps=200,
            ),
            data="multi30k",
            batch_size=128,
            epochs=20,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_DATES, embedding=16, units=32, alignment=16, beams=2, dropout=0.02),
            data="dates",
            batch_size=32,
            steps=150,
            evaluations=2,
        ),
    },
    threshold=(LOSS, 1.0),
    claims=[
        claim
        for preset in ("fast", "paper")
        for claim in (
            Claim(preset, "test/bleu", 28.3, _REPLICATION, "higher"),
            Claim(preset, "test/bleu", 20.6, _REPLICATION, options={"attention": False}),
        )
    ]
    + [Claim("fast", "test/bleu", 13.8, _REPLICATION, options=_SUTSKEVER)],
    inherit=keeping(
        "attention", "encoder", "cell", "embedding", "units", "alignment", "vocab_size", "lowercase"
    ),
)


def network(config: Config, spec: PairSpec, dtype: Any = np.float32) -> Translator:
    """The Linen module that `config` describes."""
    bidirectional = config.encoder == "bidirectional"
    decoder = Decoder(
        len(spec.target),
        config.embedding,
        config.units,
        features=config.units + config.units % 2 if bidirectional else config.units,
        cell=config.cell,
        alignment=config.alignment if config.attention else None,
        dropout=config.dropout,
        dtype=dtype,
    )
    return Translator(len(spec.source), decoder, bidirectional)


def build(config: Config, spec: PairSpec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute.dtype)
    start, end = spec.target.mark(START), spec.target.mark(END)

    def init(_: None, key: Array, sample: Batch) -> Tree:
        return net.init(key, sample["source"][:1, :1], sample["target"][:1, :1], False)

    def forced(variables: Tree, source: Array, target: Array, key: Array | None = None) -> Any:
        given = source, shifted(spec.target, target), key is not None
        return net.apply(variables, *given, rngs=dropout_keys(key))

    def loss(variables: Tree, batch: Batch, key: Array) -> dict[str, Mean]:
        logits, _ = forced(variables, batch["source"], batch["target"], key)
        return {"loss": word_loss(logits, batch["target"], config.smoothing)}

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        logits, _ = forced(variables, batch["source"], batch["target"])
        return {**batch, "loss": word_loss(logits, batch["target"])}

    def translate(variables: Tree, source: Array) -> Array:
        length = max(spec.width, config.longest)
        search = {"start": start, "end": end, "length": length, "beams": config.beams}
        return net.apply(variables, source, method="translate", **search)

    def attend(variables: Tree, batch: Batch) -> Float[Array, "batch time places"]:
        return forced(variables, batch["source"], translate(variables, batch["source"]))[1]

    search = compute.jit(translate)

    def score(variables: Tree, outputs: Outputs) -> dict[str, float]:
        order = np.argsort(outputs["length"], kind="stable")  # so that a batch ends together
        ours = map(spec.target.decode, _written(search, variables, outputs["source"][order]))
        return compared(list(ours), [[spec.target.decode(x)] for x in outputs["target"][order]])

    def figures(variables: Tree, outputs: Outputs, _: Array) -> dict[str, Figure]:
        source, target = (spread(outputs[side], 6) for side in ("source", "target"))
        ours = _written(search, variables, source)
        lines = (
            f"{spec.source.decode(x)}\n  -> {spec.target.decode(y)}\n  == {spec.target.decode(z)}"
            for x, y, z in zip(source, ours, target, strict=True)
        )
        drawn: dict[str, Figure] = {"translations": Passage("\n".join(lines))}
        if config.attention:
            alpha = np.asarray(compute.jit(forced)(variables, source[:1], ours[:1])[1][0])
            drawn["alignment"] = _alignment(spec, source[0], ours[0], alpha)
        return drawn

    phase = backprop_phase(config, init=init, loss=mean_loss(loss), evaluate=evaluate)
    return Recipe(
        phases=[by_length(phase, spec.widths, "source", "target")],
        select=LOSS,
        score=score,
        predict=lambda variables, batch: translate(variables, batch["source"]),
        answer=lambda _, tokens: {"label": spec.target.decode(tokens)},
        attend=attend if config.attention else None,
        figures=figures,
    )


def _written(
    search: Callable[[Tree, np.ndarray], Array], weights: Tree, inputs: np.ndarray
) -> np.ndarray:
    """What a compiled `search` writes for each of any number of inputs."""
    batches = np.resize(np.arange(len(inputs)), (-(-len(inputs) // AT_ONCE), AT_ONCE))
    return np.concatenate([np.asarray(search(weights, inputs[i])) for i in batches])[: len(inputs)]


def _alignment(spec: PairSpec, source: np.ndarray, ours: np.ndarray, alpha: np.ndarray) -> Heatmap:
    read = spec.source.spell(source[source > 0])
    wrote = spec.target.spell(ours[: len(spec.target.sentence(ours)) + 1])
    caption = "One held-out sentence (across), and where each token of its translation looked."
    return Heatmap(alpha[: len(wrote), : len(read)], wrote, read, caption)
