"""Word vectors, from predicting the next word (`network.py`) or nearby ones (`skipgram.py`)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from msgspec import Meta

from zoo.data import TextOptions, TextSpec
from zoo.errors import Refusal
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.similarity import nearest, unit
from zoo.models import _language
from zoo.models._language import LOSS, loss
from zoo.models.nnlm.network import NeuralLanguageModel
from zoo.models.nnlm.skipgram import SkipGram
from zoo.models.nnlm.trigram import Trigram, triples
from zoo.options import Fraction, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Outputs,
    Passage,
    Preset,
    Recipe,
    Scorer,
    Tree,
    spread,
)

__all__ = ["NeuralLanguageModel", "SkipGram", "Trigram", "loss", "network"]


@dataclass(frozen=True)
class Config(BackpropOptions, TextOptions):
    tokenizer: str = "word"
    """word, char, bpe (byte pairs learned from the training text), hf:NAME, or a tokenizer.json."""
    objective: Literal["next_word", "skipgram"] = "next_word"
    """Predict the next word, or tell nearby words from random ones as word2vec does."""
    embedding: Size = 30
    """Numbers in each word's vector."""
    order: Annotated[int, Meta(ge=2, le=64)] = 5
    """n: the next word is predicted from the n - 1 before it."""
    units: Size = 100
    """Hidden units."""
    direct: bool = False
    """Also connect the word vectors straight to the output."""
    dropout: Fraction = 0.0
    """On the word vectors and on the hidden units."""
    trigram: bool = True
    """Also score an interpolated trigram and its mixture with the net, up to 20 million words."""
    window: Size = 5
    """Of skipgram: the most words on each side that count as nearby."""
    negatives: Size = 5
    """Of skipgram: random words for each nearby one."""
    subsample: Fraction = 1e-3
    """Of skipgram: words more frequent than this are often skipped. 0 keeps all."""


MOST_COUNTED = 20_000_000  # words, whose triples are held in memory
_WORDS = Config(embedding=60, learning_rate=0.01, weight_decay=0.1, dropout=0.1, schedule="linear")
_TABLE = "Bengio et al. 2003, Table 1"

card = Card(
    summary="Neural language model and word2vec: word vectors, their neighbours and analogies",
    paper="Bengio, Ducharme, Vincent and Jauvin 2003, A Neural Probabilistic Language Model; "
    "Mikolov et al. 2013",
    data=("text",),
    presets={
        "quick": Preset(
            "the words of the Python reference, against a trigram, offline",
            replace(_WORDS, vocab_size=2048),
            data="python_docs",
            batch_size=8,
            steps=1000,
            evaluations=5,
        ),
        "fast": Preset(
            "the 4,096 commonest words of the Brown corpus, against a trigram",
            _WORDS,
            data="brown",
            batch_size=16,
            epochs=3,
            evaluations=3,
        ),
        "paper": Preset(
            "the paper's net on the Brown corpus, with its 16,383 words",
            Config(vocab_size=16_383, learning_rate=0.01, weight_decay=0.1, schedule="linear"),
            data="brown",
            batch_size=16,
            epochs=3,
            evaluations=3,
        ),
        "word2vec": Preset(
            "skip-gram vectors of 100 numbers, from the Brown corpus",
            Config(
                objective="skipgram",
                embedding=100,
                vocab_size=10_000,
                learning_rate=0.01,
                schedule="linear",
            ),
            data="brown",
            batch_size=128,
            epochs=10,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_WORDS, vocab_size=256, context=16, embedding=16, units=32, order=3),
            data="python_docs",
            batch_size=16,
            steps=300,
            evaluations=2,
        ),
    },
    threshold=(LOSS, 3.3),
    claims=[
        Claim("fast", "test/perplexity", None, "of the net", "lower"),
        Claim("fast", "test/perplexity/trigram", None, "of an interpolated trigram"),
        Claim("fast", "test/perplexity/mixed", None, "of both together"),
        # No verdicts: our words are not quite the paper's, so only the ratios compare.
        Claim("paper", "test/perplexity", 276, _TABLE),
        Claim("paper", "test/perplexity/trigram", 336, _TABLE),
        Claim("paper", "test/perplexity/mixed", 252, _TABLE),
    ],
    inherit=lambda config, earlier: (
        keeping("objective", "embedding", "order", "units", "direct")(config, earlier)
        | earlier.same_tokens
    ),
)


def network(config: Config, spec: TextSpec, dtype: Any = np.float32) -> NeuralLanguageModel:
    """The Linen module of `--objective next_word`."""
    shape = config.order, config.embedding, config.units, config.direct
    return NeuralLanguageModel(len(spec.vocabulary), config.context, *shape, config.dropout, dtype)


def vectors(variables: Tree) -> Array:
    return variables["params"]["tokens"]["embedding"]


def build(config: Config, spec: TextSpec, compute: Compute) -> Recipe:
    def embed(variables: Tree, batch: Batch) -> Array:
        """The mean of a text's word vectors."""
        return _language.mean_over_text(jnp.asarray(vectors(variables))[batch["tokens"]], batch)

    def figures(variables: Tree, *_: Any) -> dict[str, Figure]:
        table, lines = unit(np.asarray(compute.jit(vectors)(variables))), []
        spell = spec.tokenizer.decode
        words = [i for i in range(min(len(table), 600)) if spell([i]).strip().isalnum()]
        for word in spread(np.array(words or [0]), 12).tolist():
            others = nearest(table, table[word], [0, word], 6)[0].tolist()
            lines.append(f"{spell([word]):>14}: {', '.join(spell([i]) for i in others)}")
        return {"neighbours": Passage("\n".join(["The nearest words:", *lines]))}

    recipe = (
        _skipgram(config, spec)
        if config.objective == "skipgram"
        else _next_word(config, spec, compute)
    )
    return replace(recipe, embed=embed, vectors=vectors, figures=figures)


def _next_word(config: Config, spec: TextSpec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute.dtype)

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        losses = loss(net, variables, batch["tokens"], batch["targets"])
        return {**batch, "losses": losses, "loss": _language.per_token(losses, batch)}

    def surprise(outputs: Outputs) -> np.ndarray:
        return outputs["losses"][outputs["scored"]].astype(np.float64)

    def against_trigram(training: Outputs) -> Scorer:
        def words(outputs: Outputs) -> np.ndarray:
            return triples(outputs["tokens"], outputs["targets"], outputs["scored"], net.vocabulary)

        def score(outputs: Outputs) -> Mapping[str, float]:
            p = trigram.probabilities(words(outputs))
            each = {"trigram": p, "mixed": (p + np.exp(-surprise(outputs))) / 2}
            return {f"perplexity/{name}": np.exp(-np.log(x).mean()) for name, x in each.items()}

        trigram = Trigram(words(training), net.vocabulary)
        return score

    parts: Any = _language.duties(net, net.init) | {"evaluate": evaluate}
    return Recipe(
        [backprop_phase(config, **parts)],
        score=lambda _, outputs: {"perplexity": np.exp(surprise(outputs).mean())},
        probe=against_trigram
        if config.trigram and 0 < sum(spec.counts or ()) <= MOST_COUNTED
        else None,
        **_language.abilities(net, spec, compute),
    )


def _skipgram(config: Config, spec: TextSpec) -> Recipe:
    if not spec.counts or len(spec.counts) < 2:
        raise Refusal("Skip-gram takes a plain text whose words repeat, with --tokenizer word.")
    settings = config.embedding, config.window, config.negatives, config.subsample
    model = SkipGram(spec.counts, *settings)

    def evaluate(variables: Tree, batch: Batch, key: Array) -> dict[str, Any]:
        return {"loss": model.loss(variables, key, batch["tokens"], batch["scored"])}

    def train_loss(variables: Tree, batch: Batch, key: Array) -> Any:
        total, pairs, _ = evaluate(variables, batch, key)["loss"]
        return total.sum() / pairs.sum().clip(min=1), ({}, {})

    parts: Any = {"loss": train_loss, "evaluate": evaluate}
    # The last weights: the vectors go on improving after the held-out loss has turned.
    return Recipe([backprop_phase(config, init=lambda _, key, sample: model.init(key), **parts)])
