"""A transformer language model, from characters to GPT-2. The network is in `network.py`."""

import unicodedata
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int

from zoo.console import say
from zoo.data import TextOptions, TextSpec
from zoo.errors import Refusal
from zoo.layers.attention import can_fuse
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.decoding import Generator, Sampling
from zoo.models.transformer.network import Design, Transformer
from zoo.options import Count, Fraction, Positive, parse
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Mean,
    Metrics,
    Objective,
    Outputs,
    Passage,
    Preset,
    Recipe,
    Tree,
)


@dataclass(frozen=True)
class Config(BackpropOptions, TextOptions):
    block: Literal["gpt2", "modern"] = "gpt2"
    """gpt2: learned positions, LayerNorm, GELU. modern: rotary positions, QK-norm, ReLU²."""
    layers: Count = 4
    """Number of blocks."""
    heads: Count = 4
    """Attention heads in each block."""
    width: Count = 128
    """Channels of the residual stream. The MLP has four times as many."""
    dropout: Fraction = 0.0
    """On the embeddings, the attention weights and each block's two outputs."""
    bias: bool = False
    """Give the linear layers and LayerNorms biases, as the released GPT-2 has."""
    rotary_base: Positive = 10_000.0
    """Of the modern block. A short context learns faster with a small one."""
    sharpness: Positive = 1.0
    """Of the modern block: multiplies the attention scores, which QK-norm keeps small."""


@dataclass(frozen=True)
class Writing(Sampling):
    """The options of `sample`."""

    prompt: str = ""
    length: Count = 400  # tokens to add


LOSS = Objective("val/loss", "lower")
SPRINTER = Config(  # tuned to learn the most in a few seconds on a CPU
    block="modern",
    layers=2,
    heads=2,
    width=64,
    bias=True,
    rotary_base=30.0,
    sharpness=1.5,
    optimizer="muon",
    learning_rate=0.05,
    adam_rate=0.04,
    momentum=0.8,
    beta2=0.95,
    schedule="trapezoid",
)

card = Card(
    summary="Decoder-only language model, from characters to GPT-2 124M",
    paper="Radford et al. 2019, Language Models are Unsupervised Multitask Learners",
    data=("text",),
    presets={
        "quick": Preset(
            "a small modern model on the Python reference, offline",
            replace(SPRINTER, heads=3, width=96, learning_rate=0.035, weight_decay=0.03),
            data="python_docs",
            batch_size=24,
            steps=800,
            evaluations=6,
        ),
        "fast": Preset(
            "1.88 nats per character on Tiny Shakespeare in the least time",
            SPRINTER,
            data="tiny_shakespeare",
            batch_size=24,
            steps=250,
            evaluations=1,
        ),
        "paper": Preset(
            "nanoGPT's 10.7M-parameter character model on Tiny Shakespeare",
            Config(
                layers=6,
                heads=6,
                width=384,
                context=256,
                dropout=0.2,
                learning_rate=1e-3,
                weight_decay=0.1,
                clip_norm=1.0,
                warmup_steps=100,
                final_rate=0.1,
            ),
            data="tiny_shakespeare",
            batch_size=64,
            steps=5000,
            evaluations=20,
        ),
        "gpt2": Preset(
            "GPT-2 124M from scratch, on your own large text",
            Config(
                layers=12,
                heads=12,
                width=768,
                context=1024,
                bias=True,
                tokenizer="bpe",
                vocab_size=50_257,
                learning_rate=6e-4,
                weight_decay=0.1,
                beta2=0.95,
                clip_norm=1.0,
                warmup_steps=2000,
                final_rate=0.1,
            ),
            data=None,
            batch_size=16,
            steps=20_000,
            evaluations=20,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            Config(layers=1, heads=2, width=32, context=16, dropout=0.05, learning_rate=0.005),
            data="python_docs",
            batch_size=32,
            steps=500,
            evaluations=2,
        ),
    },
    threshold=(LOSS, 2.5),
    claims=[Claim("paper", "val/loss", 1.4697, "README of karpathy/nanoGPT", "lower")],
)


def network(config: Config, spec: TextSpec, compute: Compute) -> Transformer:
    """The Linen module that `config` describes."""
    modern = config.block == "modern"
    multiple = config.heads * (2 if modern else 1)  # rotary positions turn pairs of channels
    if config.width % multiple:
        raise Refusal(
            f"--width {config.width} does not split into {config.heads} heads of "
            f"{'an even' if modern else 'equal'} size. Use a multiple of {multiple}."
        )
    design = Design(
        vocabulary=len(spec.vocabulary),
        context=config.context,
        layers=config.layers,
        heads=config.heads,
        width=config.width,
        modern=modern,
        bias=config.bias,
        dropout=config.dropout,
        rotary_base=config.rotary_base,
        sharpness=config.sharpness,
        dtype=compute.dtype,
        fused_attention=compute.fused_attention and can_fuse(config.width // config.heads),
    )
    return Transformer(design)


def loss(
    net: Transformer,
    variables: Tree,
    tokens: Int[Array, "batch time"],
    targets: Int[Array, "batch time"],
    dropout_key: Array | None = None,
) -> Float[Array, "batch time"]:
    """−ln p(targets[t] | tokens[:t + 1]) at every position. A key turns dropout on."""
    rngs = {} if dropout_key is None else {"dropout": dropout_key}
    logits, _ = net.apply(variables, tokens, train=bool(rngs), rngs=rngs)
    return optax.softmax_cross_entropy_with_integer_labels(logits, targets)


def build(config: Config, spec: TextSpec, compute: Compute) -> Recipe:
    net = network(config, spec, compute)
    generate = Generator(net, compute.jit)

    def init(_: None, key: Array, sample: Batch) -> Tree:
        return net.init(key, sample["tokens"][:1])

    def train_loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        return loss(net, variables, batch["tokens"], batch["targets"], key).mean(), ({}, {})

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Mean]:
        losses, scored = loss(net, variables, batch["tokens"], batch["targets"]), batch["scored"]
        return {"loss": Mean(losses.sum(-1, where=scored), scored.sum(-1))}

    def sample(variables: Tree, key: Array, count: int, **options: object) -> list[str]:
        """Continuations of the prompt, each with the prompt in front."""
        writing = parse(Writing, options)
        # Without a prompt, start as a line does, if the text has lines.
        opening = "\n" if spec.merges is not None or "\n" in spec.vocabulary else spec.vocabulary[0]
        prompt = spec.tokenizer.encode(unicodedata.normalize("NFC", writing.prompt) or opening)
        if len(prompt) > config.context:
            say(f"The prompt has {len(prompt)} tokens. The model sees the last {config.context}.")
        sampling = Sampling(writing.temperature, writing.top_k, writing.top_p)
        rows = generate(variables, key, np.tile(prompt, (count, 1)), writing.length, sampling)
        return [writing.prompt + spec.tokenizer.decode(row) for row in rows.tolist()]

    def figures(variables: Tree, _: Outputs, key: Array) -> dict[str, Passage]:
        return {"sample": Passage(sample(variables, key, 1, temperature=0.8)[0])}

    return Recipe(
        phases=[backprop_phase(config, init=init, loss=train_loss, evaluate=evaluate)],
        select=LOSS,
        sample=sample,
        figures=figures,
    )
