"""BERT learns to fill in blanks, and then to classify from few labels. See `network.py`."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from optax import softmax_cross_entropy_with_integer_labels as cross_entropy

from zoo.data import PassageOptions, PassageSpec
from zoo.data.lexicon import MARKS, MASK
from zoo.data.passages import MOST_BLANKS
from zoo.errors import Refusal
from zoo.layers.backprop import BackpropOptions, backprop_phase, mean_loss
from zoo.layers.classification import ACCURACY, ClassifierOptions, Judge
from zoo.layers.lengths import by_length
from zoo.layers.noise import dropout_keys
from zoo.models._language import LOSS, likeliest
from zoo.models.bert.network import Bert, looking_nearby, mask
from zoo.models.transformer.network import Design
from zoo.options import Count, Fraction, Positive, follows, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Mean,
    Outputs,
    Passage,
    Phase,
    Preset,
    Recipe,
    Tree,
    spread,
)


@dataclass(frozen=True)
class Config(BackpropOptions, ClassifierOptions, PassageOptions):
    layers: Count = 2
    """Number of blocks."""
    heads: Count = 2
    """Attention heads in each block."""
    width: Count = 128
    """Channels of the residual stream. The MLP has four times as many."""
    positions: Count | None = None
    """The longest context that the weights can take. None: --context."""
    dropout: Fraction = 0.0
    """In pre-training: on the embeddings, the attention weights and each block's two outputs."""
    pretrain: bool = True
    """With labels: first learn to fill in blanks in all the texts, as it does without any."""
    finetune_share: Positive = 0.1
    """The steps of fine-tuning, as a multiple of pre-training's."""
    finetune_rate: Positive | None = follows("optimizer")
    """Fine-tune with AdamW at this peak rate. None: with the optimiser of pre-training."""
    finetune_dropout: Fraction = 0.1
    """The dropout of fine-tuning."""


def inherit(config: Config, earlier: Config) -> dict[str, Any]:
    longest = earlier.positions or earlier.context
    kept = keeping("layers", "heads", "width", "vocab_size", "lowercase")(config, earlier)
    sizes = {"positions": longest, "context": min(config.context, longest)}
    return kept | sizes | {"pretrain": False, "labels": None}


_SMALL = Config(
    lowercase=True,
    optimizer="muon",
    learning_rate=0.012,
    adam_rate=0.002,
    weight_decay=0.03,
    beta2=0.95,
    schedule="trapezoid",
    warmup_steps=100,
    finetune_rate=3e-4,
)
_PUBLISHED = Config(
    layers=12,
    heads=12,
    width=768,
    context=128,
    vocab_size=30_000,
    lowercase=True,
    dropout=0.1,
    weight_decay=0.01,
    beta2=0.999,
    epsilon=1e-6,
    clip_norm=1.0,
    schedule="linear",
)
_FEW: dict[str, Any] = {"labels": 400}
_CONTROL = {"pretrain": False, "steps": 200, "finetune_rate": None}  # the best on validation

card = Card(
    summary="Masked language model: fills in blanks, and classifies text from few labels",
    paper="Devlin, Chang, Lee and Toutanova 2019, BERT: Pre-training of Deep Bidirectional "
    "Transformers for Language Understanding",
    data=("passages",),
    presets={
        "quick": Preset(
            "two small blocks fill in blanks in the Python reference, offline",
            replace(_SMALL, width=64, context=32, vocab_size=1024),
            data="python_docs",
            batch_size=32,
            steps=1200,
            evaluations=4,
        ),
        "fast": Preset(
            "pre-trains on the Brown corpus, and then learns its genres",
            replace(_SMALL, finetune_share=0.04, select="last"),
            data="brown",
            batch_size=32,
            steps=4160,
            evaluations=5,
        ),
        "finetune": Preset(
            "the released BERT-Base, downloaded, on your texts",
            replace(_PUBLISHED, learning_rate=3e-5, warmup_steps=10),
            data=None,
            batch_size=16,
            epochs=3,
            evaluations=3,
            init_from="hf:google-bert/bert-base-uncased",
        ),
        "paper": Preset(
            "BERT-Base from scratch, on your own large text",
            replace(_PUBLISHED, learning_rate=1e-4, warmup_steps=10_000, finetune_rate=3e-5),
            data=None,
            batch_size=256,
            steps=1_000_000,
            evaluations=100,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(
                layers=1, width=32, context=16, vocab_size=256, dropout=0.02, learning_rate=0.005
            ),
            data="python_docs",
            batch_size=32,
            steps=200,
            evaluations=2,
        ),
    },
    threshold=(LOSS, 3.5),
    claims=[
        Claim("fast", "test/accuracy", None, "after pre-training", "higher", _FEW),
        Claim("fast", "test/accuracy", None, "without", options=_FEW | _CONTROL),
    ],
    inherit=inherit,
)


def network(config: Config, spec: PassageSpec, compute: Compute) -> Bert:
    """The Linen module that `config` describes."""
    design = Design(
        vocabulary=len(spec.lexicon),
        context=config.positions or config.context,
        layers=config.layers,
        heads=config.heads,
        width=config.width,
        encoder=True,
        bias=True,
        dropout=config.dropout,
        dtype=compute.dtype,
        by_example=compute.by_example,
    )
    design.check(config.context)
    return Bert(design, len(spec.classes))


def build(config: Config, spec: PassageSpec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute)
    lexicon, blank = spec.lexicon, spec.lexicon.mark(MASK)
    text = "unlabelled" if spec.classes else "tokens"

    def init(previous: Tree, key: Array, sample: Batch) -> Tree:
        first = sample["tokens"][:1, :1]
        return previous["weights"] if previous else looking_nearby(net.init(key, first, 0 * first))

    def cloze(variables: Tree, batch: Batch, key: Array, train: bool = True) -> dict[str, Any]:
        """−ln p of each chosen token, given the passage with its blanks."""
        choice, noise = jax.random.split(key)
        masked = mask(choice, batch[text], list(map(lexicon.mark, MARKS)), blank, len(lexicon))
        rngs = dropout_keys(noise)
        _, logits, _ = net.apply(variables, masked.tokens, masked.places, train, rngs=rngs)
        truth, chosen = jnp.take_along_axis(batch[text], masked.places, 1), masked.chosen
        guess = jnp.where(chosen, logits.argmax(-1), 0)
        return {
            "loss": Mean(cross_entropy(logits, truth).sum(-1, where=chosen), chosen.sum(-1)),
            "filled": Mean((guess == truth).sum(-1, where=chosen), chosen.sum(-1)),
            **{"tokens": batch[text], "places": masked.places, "guess": guess},
        }

    def phase(options: Config, loss: Any, evaluate: Any, name: str, share: float = 1) -> Phase:
        parts: Any = {"init": init, "loss": mean_loss(loss), "evaluate": evaluate}
        whole = backprop_phase(options, name=name, share=share, **parts)
        return by_length(whole, spec.widths, "tokens", text)

    def embed(variables: Tree, batch: Batch) -> Array:
        """The last layer's states, averaged over the text."""
        states, _, _ = net.apply(variables, batch["tokens"], 0 * batch["tokens"][:, :1])
        return states.mean(1, where=batch["tokens"][..., None] > 0)

    pretraining = phase(config, cloze, functools.partial(cloze, train=False), "pre-training")
    if not spec.classes:
        return Recipe([pretraining], LOSS, embed=embed, **_filling(net, spec))

    judge = Judge(config, spec, ACCURACY)
    classifier = net.clone(design=replace(net.design, dropout=config.finetune_dropout))

    def logits(variables: Tree, batch: Batch, key: Array | None = None) -> Array:
        given = batch["tokens"], 0 * batch["tokens"][:, :1], key is not None
        return classifier.apply(variables, *given, rngs=dropout_keys(key))[2]

    def judged(variables: Tree, batch: Batch, key: Array | None) -> dict[str, Any]:
        scores = logits(variables, batch, key)
        return judge(cross_entropy(scores, batch["label"]), scores, batch["label"])

    options = config
    if config.finetune_rate:
        options = replace(config, optimizer="adamw", learning_rate=config.finetune_rate)
        options = replace(options, warmup_steps=min(config.warmup_steps, 20))
    share = config.finetune_share
    tuning = phase(
        options, judged, lambda w, batch, _: judged(w, batch, None), "fine-tuning", share
    )
    return Recipe(
        phases=[pretraining, tuning] if config.pretrain else [tuning],
        predict=lambda variables, batch: jax.nn.softmax(logits(variables, batch)),
        embed=embed,
        figures=lambda _, outputs, key: {"confusion": judge.confusion(outputs)},
        **judge.duties,
    )


def _filling(net: Any, spec: PassageSpec) -> dict[str, Any]:
    """The abilities of a model that has seen no labels."""
    lexicon = spec.lexicon

    def predict(variables: Tree, batch: Batch) -> Array:
        """Each token's probability in each blank, [batch, MOST_BLANKS, vocabulary], then zeros."""
        is_blank = batch["tokens"] == lexicon.mark(MASK)
        is_kth = is_blank[:, None] & (is_blank.cumsum(-1)[:, None] == 1 + np.c_[:MOST_BLANKS])
        _, logits, _ = net.apply(variables, batch["tokens"], is_kth.argmax(-1))
        return jax.nn.softmax(logits) * is_kth.any(-1, keepdims=True)

    def answer(_: Tree, rows: np.ndarray) -> dict[str, Any]:
        blanks = [
            likeliest(row, lambda token: lexicon.spell([token])[0]) for row in rows if row.any()
        ]
        if not blanks:
            raise Refusal(f'This run fills in blanks. Mark one, as in "Paris is in {MASK}."')
        if len(blanks) == 1:
            return blanks[0]
        chance = math.prod(each["probabilities"][each["label"]] for each in blanks)
        return {"label": " | ".join(x["label"] for x in blanks), "score": chance, "blanks": blanks}

    def figures(_: Tree, outputs: Outputs, key: Array) -> dict[str, Figure]:
        lines = ["Held-out text. Each bracket has a chosen token, and the guess if that differs:"]
        shown = (spread(outputs[name], 5) for name in ("tokens", "places", "guess"))
        for tokens, places, guesses in zip(*shown, strict=True):
            words = lexicon.spell(tokens[tokens > 0])
            for place, guess in zip(places[guesses > 0], guesses[guesses > 0], strict=True):
                wrong = f" -> {lexicon.spell([guess])[0]}" * bool(guess != tokens[place])
                words[place] = f"[{words[place]}{wrong}]"
            lines.append(" ".join(words[1:-1]))
        return {"blanks": Passage("\n".join(lines))}

    return {"predict": predict, "answer": answer, "figures": figures}
