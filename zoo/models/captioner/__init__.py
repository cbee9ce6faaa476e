"""Show, Attend and Tell: a caption, written while looking over the image. See `network.py`."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from zoo.data import CaptionOptions, CaptionSpec
from zoo.data.lexicon import END, START
from zoo.errors import Refusal
from zoo.layers import convolution
from zoo.layers.attentive import Decoder
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.noise import dropout_keys
from zoo.models import convnet
from zoo.models._writing import WritingOptions, compared, shifted, word_loss, written
from zoo.models.captioner.network import Captioner, ResNetGrid, SmallGrid
from zoo.models.convnet.networks import IMAGENET_RESNETS
from zoo.options import Fraction, NonNegative, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Grid,
    Mean,
    Objective,
    Outputs,
    Passage,
    Preset,
    Recipe,
    Tree,
    spread,
)

SHOWN_WORDS = 11


@dataclass(frozen=True)
class Config(BackpropOptions, WritingOptions, CaptionOptions):
    encoder: Literal["small", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"] = (
        "small"
    )
    """The ConvNet. A ResNet has a place for every 32 pixels, and small has up to 8 a side."""
    freeze: bool = False
    """Keep the ConvNet as it is, as the paper does with its pretrained one."""
    features: Size = 64
    """Numbers that describe each place."""
    embedding: Size = 32
    """Numbers for each word."""
    units: Size = 128
    """Of the LSTM."""
    alignment: Size = 32
    """Hidden units of the attention."""
    coverage: NonNegative = 0.0
    """λ: the weight of the penalty that asks a caption to look at every place equally."""
    dropout: Fraction = 0.0
    """On the words, and before and after the readout."""
    select: Literal["best", "last"] = "best"
    """Which weights are the result: those with the least validation loss, or the last."""


def inherit(config: Config, earlier: Config | convnet.Config) -> dict[str, Any]:
    if isinstance(earlier, Config):
        shape = "encoder", "features", "embedding", "units", "alignment"
        return keeping(*shape, "image_size", "vocab_size", "lowercase")(config, earlier)
    if earlier.arch != "resnet" or earlier.depth not in IMAGENET_RESNETS or earlier.width != 1:
        raise Refusal("Of a convnet, the captioner takes a whole ResNet of depth 18 to 152.")
    return {"encoder": f"resnet{earlier.depth}"}


LOSS = Objective("val/loss", "lower")
_SCENES = Config(
    optimizer="muon",
    learning_rate=0.01,
    clip_norm=1.0,
    warmup_steps=20,
    schedule="trapezoid",
    beams=3,
)
_PHOTOS = Config(
    encoder="resnet18",
    freeze=True,
    image_size=224,
    lowercase=True,
    features=256,
    embedding=128,
    units=256,
    alignment=128,
    coverage=1.0,
    dropout=0.3,
    learning_rate=2e-3,
    clip_norm=5.0,
    warmup_steps=20,
)

card = Card(
    summary="Image captions from a ConvNet and an LSTM, with a map of where it looks for each word",
    paper="Xu et al. 2015, Show, Attend and Tell: Neural Image Caption Generation with Visual "
    "Attention",
    data=("captions",),
    presets={
        "quick": Preset(
            "generated scenes of one to three digits, offline",
            _SCENES,
            data="digit_scenes",
            batch_size=16,
            steps=1000,
            evaluations=4,
        ),
        "fast": Preset(
            "the same scenes, for longer",
            replace(_SCENES, weight_decay=0.1),
            data="digit_scenes",
            batch_size=32,
            steps=2000,
            evaluations=5,
        ),
        "finetune": Preset(
            "a frozen ImageNet ResNet-18, downloaded, on your photographs",
            _PHOTOS,
            data=None,
            batch_size=16,
            epochs=20,
            init_from="hf:timm/resnet18.a1_in1k",
        ),
        "paper": Preset(
            "the paper's decoder on a frozen ResNet-50 with 14x14 places, for your copy of COCO",
            replace(
                _PHOTOS,
                image_size=448,
                vocab_size=10_000,
                features=512,
                embedding=512,
                units=1800,
                alignment=512,
                dropout=0.5,
                learning_rate=4e-4,
            ),
            data=None,
            batch_size=64,
            epochs=50,
            init_from="hf:timm/resnet50.a1_in1k",
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(
                _SCENES, features=16, embedding=16, units=32, alignment=8, beams=2, coverage=0.01
            ),
            data="digit_scenes",
            batch_size=8,
            steps=60,
            evaluations=2,
        ),
    },
    threshold=(LOSS, 2.0),
    claims=[
        Claim("fast", "test/exact", None, "whole captions, of held-out digits", "higher"),
        Claim("fast", "test/on_target", None, "attention that peaks on the named digit", "higher"),
    ],
    inherit=inherit,
    adopts={"convnet": "encoder"},
)


def network(config: Config, spec: CaptionSpec, compute: Compute) -> Captioner:
    """The Linen module that `config` describes. It takes `spec.standardize(images)`."""
    shared: Any = {"classes": 0, "dtype": compute.dtype, "convolve": convolution.suited_to(compute)}
    depth = config.encoder.removeprefix("resnet")
    encoder = (
        ResNetGrid(depth=int(depth), shrink=True, **shared)
        if depth.isdigit()
        else SmallGrid(**shared)
    )
    sizes = len(spec.lexicon), config.embedding, config.units, config.features
    decoder = Decoder(*sizes, "lstm", config.alignment, True, config.dropout, compute.dtype)
    return Captioner(encoder, decoder, config.freeze)


def coverage_penalty(alpha: Float[Array, "batch time height width"], words: Array) -> Array:
    """Σ_i (1 − Σ_t α_ti)², over the steps that write a word"""
    return jnp.square(1 - alpha.sum(1, where=(words > 0)[..., None, None])).sum((1, 2))


def build(config: Config, spec: CaptionSpec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute)
    start, end = spec.lexicon.mark(START), spec.lexicon.mark(END)

    def init(_: None, key: Array, sample: Batch) -> Tree:
        images = spec.standardize(sample["image"][:2])
        return net.init(key, images, sample["captions"][:2, :1, :1], False)

    def forced(variables: Tree, images: Array, captions: Array, **training: Any) -> Any:
        previous = shifted(spec.lexicon, captions.reshape(-1, captions.shape[2]))
        given = spec.standardize(images), previous.reshape(captions.shape), bool(training)
        return net.apply(variables, *given, **training)

    def loss(variables: Tree, batch: Batch, key: Array) -> Any:
        choice, noise = jax.random.split(key)
        captions = batch["captions"]
        one = jax.random.randint(choice, (len(captions),), 0, (captions[..., 0] > 0).sum(-1))
        words = jnp.take_along_axis(captions, one[:, None, None], 1)
        training = {"rngs": dropout_keys(noise), "mutable": ["batch_stats"]}
        (logits, alpha), changed = forced(variables, batch["image"], words, **training)
        total, count = word_loss(logits, words[:, 0], config.smoothing)[:2]
        # The metric is the likelihood alone, since the penalty never comes near zero.
        penalty = config.coverage * coverage_penalty(alpha, words[:, 0])
        per_word = jnp.sum(total) / jnp.sum(count)
        return per_word + penalty.sum() / jnp.sum(count), ({"loss": per_word}, changed)

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        count, most, width = batch["captions"].shape
        logits, alpha = forced(variables, batch["image"], batch["captions"])
        each = word_loss(logits, batch["captions"].reshape(-1, width))
        rows = {**batch, "loss": Mean(*(jnp.reshape(x, (count, most)).sum(1) for x in each[:2]))}
        return rows | (
            {"on_target": _on_target(alpha[::most], batch["boxes"])} if "boxes" in batch else {}
        )

    def describe(variables: Tree, images: Array) -> Array:
        search = {"start": start, "end": end, "length": spec.width, "beams": config.beams}
        return net.apply(variables, spec.standardize(images), method="describe", **search)

    def attend(variables: Tree, batch: Batch) -> Float[Array, "batch time height width"]:
        return forced(variables, batch["image"], describe(variables, batch["image"])[:, None])[1]

    search = compute.jit(describe)

    def score(variables: Tree, outputs: Outputs) -> dict[str, float]:
        ours = map(spec.lexicon.decode, written(search, variables, outputs["image"]))
        theirs = [[spec.lexicon.decode(x) for x in own if x[0]] for own in outputs["captions"]]
        return compared(list(ours), theirs)

    def figures(variables: Tree, outputs: Outputs, _: Array) -> dict[str, Figure]:
        images, truths = spread(outputs["image"], 6), spread(outputs["captions"], 6)[:, 0]
        ours = written(search, variables, images)
        alpha = np.asarray(compute.jit(forced)(variables, images, ours[:, None])[1])
        lines = (
            f"-> {spec.lexicon.decode(x)}\n== {spec.lexicon.decode(y)}"
            for x, y in zip(ours, truths, strict=True)
        )
        return {
            "captions": Passage("\n".join(lines)),
            "attention": looks(spec, images, ours, alpha),
        }

    others = ["decoder", "annotations", "places", "start"]
    parts: Any = {"init": init, "loss": loss, "evaluate": evaluate}
    return Recipe(
        phases=[backprop_phase(config, trains=others if config.freeze else None, **parts)],
        select=LOSS if config.select == "best" else None,
        score=score,
        predict=lambda variables, batch: describe(variables, batch["image"]),
        answer=lambda _, tokens: {"label": spec.lexicon.decode(tokens)},
        attend=attend,
        figures=figures,
    )


def _on_target(
    alpha: Float[Array, "batch time height width"], boxes: Float[Array, "batch time 4"]
) -> Mean:
    """Of the words that name a thing, those whose attention peaks inside its box."""
    grid = np.array(alpha.shape[2:])
    peak = jnp.stack(jnp.divmod(alpha.reshape(*alpha.shape[:2], -1).argmax(-1), grid[1]), -1)
    centre = (peak + 0.5) / grid
    inside = ((boxes[..., :2] <= centre) & (centre <= boxes[..., 2:])).all(-1)
    return Mean(inside.sum(-1), boxes.any(-1).sum(-1))


def looks(spec: CaptionSpec, images: np.ndarray, tokens: np.ndarray, alpha: np.ndarray) -> Grid:
    """A figure, from images as bytes and their rows of `predict` and `attend`."""
    sentences = [spec.lexicon.sentence(row)[:SHOWN_WORDS] for row in tokens]
    count, pictures = max(map(len, sentences)), spec.intensities(images)[:, None]
    light = alpha[:, :count] / alpha[:, :count].max((2, 3), keepdims=True)
    light = np.asarray(jax.image.resize(light, (len(images), count, *spec.shape[:2]), "linear"))
    glow = 0.6 * light[..., None]
    lit = pictures * (0.4 + glow) * (1 - glow / 2) + glow / 2 * np.float32([1, 0.5, 0.1]) * 2
    for row, sentence in zip(lit, sentences, strict=True):
        row[len(sentence) :] = 1
    cells = (
        np.concatenate([np.broadcast_to(pictures, (len(images), 1, *lit.shape[2:])), lit], 1)
        if count
        else pictures
    )
    labels = [
        x for own in sentences for x in ["", *spec.lexicon.spell(own), *[""] * (count - len(own))]
    ]
    caption = "Held-out images, lit where the decoder looked as it wrote each word."
    return Grid(cells.reshape(-1, *cells.shape[2:]).clip(0, 1), count + 1, caption, labels=labels)
