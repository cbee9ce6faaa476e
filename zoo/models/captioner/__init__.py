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
from zoo.models._writing import WritingOptions, compared, shifted, word_loss
from zoo.models.captioner.maps import SHOWN_WORDS, looks
from zoo.models.captioner.network import Captioner, ResNetGrid, Seen, SmallGrid
from zoo.models.convnet.networks import IMAGENET_RESNETS
from zoo.options import Fraction, NonNegative, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Mean,
    Objective,
    Outputs,
    Passage,
    Preset,
    Recipe,
    Tree,
    spread,
)

THUMBNAIL = 80  # the most pixels a side, in a figure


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
    is_resnet = earlier.arch == "resnet" and earlier.depth in IMAGENET_RESNETS
    if not is_resnet or earlier.width not in (None, 1):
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

    def loss(variables: Tree, batch: Batch, key: Array) -> Any:
        choice, noise = jax.random.split(key)
        captions = batch["captions"]
        one = jax.random.randint(choice, (len(captions),), 0, (captions[..., 0] > 0).sum(-1))
        words = jnp.take_along_axis(captions, one[:, None, None], 1)
        training = {"rngs": dropout_keys(noise), "mutable": ["batch_stats"]}
        given = spec.standardize(batch["image"]), shifted(spec.lexicon, words), True
        (logits, alpha), changed = net.apply(variables, *given, **training)
        total, count = word_loss(logits, words[:, 0], config.smoothing)[:2]
        # The metric is the likelihood alone, since the penalty never comes near zero.
        penalty = config.coverage * coverage_penalty(alpha, words[:, 0])
        per_word = jnp.sum(total) / jnp.sum(count)
        return per_word + penalty.sum() / jnp.sum(count), ({"loss": per_word}, changed)

    def see(variables: Tree, batch: Batch) -> Seen:
        return net.apply(variables, spec.standardize(batch["image"]), False, method="encode")

    def read(variables: Tree, seen: Seen, captions: Array) -> tuple[Array, Array]:
        return net.apply(variables, seen, shifted(spec.lexicon, captions), method="read")

    def describe(variables: Tree, seen: Seen) -> tuple[Array, Float[Array, "batch time h w"]]:
        search = {"start": start, "end": end, "length": spec.width, "beams": config.beams}
        tokens = net.apply(variables, seen, method="describe", **search)
        return tokens, read(variables, seen, tokens[:, None])[1]

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        """The images themselves are not kept, since a split of them may not fit in memory."""
        (count, most, width), seen = batch["captions"].shape, see(variables, batch)
        logits, alpha = read(variables, seen, batch["captions"])
        each = word_loss(logits, batch["captions"].reshape(-1, width))
        ours, looked = describe(variables, seen)
        stride = -(-max(spec.shape[:2]) // THUMBNAIL)
        return {
            "loss": Mean(*(jnp.reshape(x, (count, most)).sum(1) for x in each[:2])),
            **(
                {"on_target": _on_target(alpha[::most], batch["boxes"])} if "boxes" in batch else {}
            ),
            **{"ours": ours, "theirs": batch["captions"], "looked": looked[:, :SHOWN_WORDS]},
            "thumbnail": batch["image"][:, ::stride, ::stride],
        }

    def score(_: Tree, outputs: Outputs) -> dict[str, float]:
        theirs = [[spec.lexicon.decode(x) for x in own if x[0]] for own in outputs["theirs"]]
        return compared(list(map(spec.lexicon.decode, outputs["ours"])), theirs)

    def figures(_: Tree, outputs: Outputs, key: Array) -> dict[str, Figure]:
        shown = {name: spread(rows, 6) for name, rows in outputs.items()}
        lines = (
            f"-> {spec.lexicon.decode(x)}\n== {spec.lexicon.decode(y[0])}"
            for x, y in zip(shown["ours"], shown["theirs"], strict=True)
        )
        maps = looks(spec, shown["thumbnail"], shown["ours"], shown["looked"])
        return {"captions": Passage("\n".join(lines)), "attention": maps}

    others = ["decoder", "annotations", "places", "start"]
    parts: Any = {"init": init, "loss": loss, "evaluate": evaluate}
    return Recipe(
        phases=[backprop_phase(config, trains=others if config.freeze else None, **parts)],
        select=LOSS if config.select == "best" else None,
        score=score,
        predict=lambda variables, batch: describe(variables, see(variables, batch))[0],
        answer=lambda _, tokens: {"label": spec.lexicon.decode(tokens)},
        attend=lambda variables, batch: describe(variables, see(variables, batch))[1],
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
