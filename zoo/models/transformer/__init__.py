"""A transformer language model, from characters to GPT-2. The network is in `network.py`."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from zoo.data import TextOptions, TextSpec
from zoo.layers.attention import can_fuse
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.models import _language
from zoo.models._language import LOSS, loss
from zoo.models.transformer.network import Design, Transformer
from zoo.options import Count, Fraction, Positive, keeping
from zoo.recipe import (
    Attention,
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Outputs,
    Passage,
    Preset,
    Recipe,
    Tree,
)

__all__ = ["Design", "Transformer", "loss", "network"]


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
    tanh_gelu: bool = False
    """Of the gpt2 block: approximate GELU by a tanh, as the released GPT-2 does."""
    positions: Count | None = None
    """The longest context that the weights can take, as in sampling. None: --context."""
    rotary_base: Positive = 10_000.0
    """Of the modern block. A short context learns faster with a small one."""
    sharpness: Positive = 1.0
    """Of the modern block: multiplies the attention scores, which QK-norm keeps small."""
    remat: bool = field(default=False, compare=False)
    """Compute each block again for its gradient: a third more work, for far less memory."""


def inherit(config: Config, earlier: Config) -> dict[str, Any]:
    """Fine-tuning may use a shorter context, and still keep every learned position."""
    shape = "block", "layers", "heads", "width", "bias", "tanh_gelu", "rotary_base", "sharpness"
    kept = keeping(*shape)(config, earlier) | earlier.same_tokens
    longest = earlier.positions or earlier.context
    positions = longest if earlier.block == "gpt2" else earlier.positions
    return kept | {"positions": positions, "context": min(config.context, longest)}


SHOWN_HEADS = 6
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


def gpt2(size: str, layers: int, width: int, rate: float) -> Preset:
    """One of the four sizes of Radford et al. 2019."""
    config = Config(
        layers=layers,
        heads=width // 64,
        width=width,
        context=1024,
        bias=True,
        remat=layers > 12,
        tokenizer="bpe",
        vocab_size=50_257,
        learning_rate=rate,
        weight_decay=0.1,
        beta2=0.95,
        clip_norm=1.0,
        warmup_steps=2000,
        final_rate=0.1,
    )
    summary = f"GPT-2 {size} from scratch, on your own large text"
    return Preset(summary, config, data=None, batch_size=16, steps=20_000, evaluations=20)


card = Card(
    summary="Decoder-only language model, from characters to GPT-2 1.5B",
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
        "gpt2": gpt2("124M", layers=12, width=768, rate=6e-4),
        "gpt2-medium": gpt2("355M", layers=24, width=1024, rate=3e-4),
        "gpt2-large": gpt2("774M", layers=36, width=1280, rate=2.5e-4),
        "gpt2-xl": gpt2("1.5B", layers=48, width=1600, rate=2e-4),
        "finetune": Preset(
            "the released GPT-2, downloaded, on your text",
            Config(
                layers=12,
                heads=12,
                width=768,
                context=128,
                bias=True,
                tanh_gelu=True,
                tokenizer="bpe",
                learning_rate=1e-4,
                weight_decay=0.01,
                clip_norm=1.0,
                warmup_steps=10,
                schedule="linear",
            ),
            data=None,
            batch_size=4,
            steps=200,
            evaluations=4,
            init_from="hf:openai-community/gpt2",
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
    claims=[
        Claim("fast", "val/loss", 1.88, "README of karpathy/nanoGPT, on a CPU", "lower"),
        Claim("paper", "val/loss", 1.4697, "README of karpathy/nanoGPT", "lower"),
    ],
    inherit=inherit,
)


def network(config: Config, spec: TextSpec, compute: Compute) -> Transformer:
    """The Linen module that `config` describes."""
    design = Design(
        vocabulary=len(spec.vocabulary),
        context=config.positions or config.context,
        layers=config.layers,
        heads=config.heads,
        width=config.width,
        modern=config.block == "modern",
        bias=config.bias,
        tanh_gelu=config.tanh_gelu,
        dropout=config.dropout,
        rotary_base=config.rotary_base,
        sharpness=config.sharpness,
        dtype=compute.dtype,
        fused_attention=compute.fused_attention and can_fuse(config.width // config.heads),
        remat=config.remat,
        by_example=compute.by_example,
    )
    design.check(config.context)
    return Transformer(design)


def build(config: Config, spec: TextSpec, compute: Compute) -> Recipe:
    net = network(config, spec, compute)
    # A few samples do not divide among the devices.
    writer = network(config, spec, replace(compute, mesh=None))
    abilities = _language.abilities(net, spec, compute, writer)

    def embed(variables: Tree, batch: Batch) -> Array:
        """The last layer's states, averaged over the text."""
        _, sown = net.apply(variables, batch["tokens"], mutable="intermediates")
        return _language.mean_over_text(sown["intermediates"]["features"][0], batch)

    def looks(variables: Tree, tokens: Int[Array, "1 time"]) -> Float[Array, "layers heads t t"]:
        plain = network(config, spec, replace(compute, mesh=None, fused_attention=False))
        sown = plain.apply(variables, tokens, mutable="intermediates")[1]["intermediates"]
        return jnp.vstack([sown[f"block_{i}"]["attention"][0] for i in range(config.layers)])

    def figures(variables: Tree, _: Outputs, key: Array) -> dict[str, Figure]:
        [text] = abilities["sample"](variables, key, 1, temperature=0.8)
        count = min(net.context, 34 if spec.by_character else 10)
        wordiest = max(text.split("\n"), key=lambda line: len(line.split())).strip()
        # Not as a prompt, whose accents would be joined into characters that the model lacks.
        tokens = np.resize(spec.tokenizer.encode(text[text.index(wordiest) :]), count)
        weights = np.asarray(compute.jit(looks)(variables, tokens[None].astype(np.int32)))
        words = [spec.tokenizer.decode([token]) for token in tokens.tolist()]
        return {"sample": Passage(text), "attention": _keenest_heads(weights, words)}

    return Recipe(
        phases=[backprop_phase(config, **_language.duties(net, net.init))],
        embed=embed,
        figures=figures,
        flops=config.context * replace(net.design, context=config.context).flops,
        **abilities,
    )


def _keenest_heads(weights: np.ndarray, words: list[str]) -> Attention:
    """Many heads only rest on the first token, so attention to that does not count."""
    keenness = weights[..., 1:].max(-1, initial=0).mean(-1)
    shown = np.sort(np.argsort(-keenness, axis=None)[:SHOWN_HEADS])
    layers, heads = np.unravel_index(shown, keenness.shape)
    names = [f"layer {i + 1}, head {j + 1}" for i, j in zip(layers, heads, strict=True)]
    caption = "Each line adds a token of the sample, and is lit where that token's attention goes."
    if len(shown) < keenness.size:
        caption += f" These are the {len(shown)} most focused of {keenness.size} heads."
    return Attention(weights[layers, heads], words, names, caption)
