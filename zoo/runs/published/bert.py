"""BERT in the format of `transformers`, as `bert`'s weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo import options
from zoo.data import PassageSpec, hub
from zoo.data.lexicon import MARKS, PAD, Lexicon
from zoo.data.tokenizers import Subwords
from zoo.errors import Refusal
from zoo.models import bert

MODEL = "bert"
SIZES = {
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "width": "hidden_size",
    "context": "max_position_embeddings",
}
FIXED = {  # what our block cannot vary
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "tie_word_embeddings": True,
}
BLOCK = {
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp_in": "intermediate.dense",
    "mlp_out": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


def describe(theirs: Mapping[str, Any], files: hub.Files) -> tuple[bert.Config, PassageSpec]:
    if odd := {key: theirs[key] for key, value in FIXED.items() if theirs.get(key, value) != value}:
        raise Refusal(f"This BERT has {odd}, which the zoo's does not offer.")
    if (path := files("tokenizer.json")) is None:
        raise Refusal("These weights come with no tokenizer.json.")
    vocabulary = Subwords.defined_by(definition := path.read_text("utf-8")).vocabulary
    if vocabulary[0] != PAD or not set(MARKS) <= set(vocabulary):
        raise Refusal(f"{path} is not BERT's kind of tokeniser, with {', '.join(MARKS)}.")
    config = options.parse(bert.Config, {ours: theirs[key] for ours, key in SIZES.items()})
    lexicon, width = Lexicon(vocabulary, definition=definition), config.context
    return config, PassageSpec(classes=(), lexicon=lexicon, widths=(width,), width=width)


def convert(
    theirs: Mapping[str, np.ndarray], config: bert.Config, spec: PassageSpec
) -> dict[str, np.ndarray]:
    theirs = {  # older files call a norm's weights by their letters
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): x
        for name, x in theirs.items()
    }
    # A masked model may have been saved without the pooler, which only classifying uses.
    theirs.setdefault("pooler.dense.weight", np.eye(config.width))
    theirs.setdefault("pooler.dense.bias", np.zeros(config.width))
    layers = {
        "input_norm": ["embeddings.LayerNorm"],
        "transform": ["cls.predictions.transform.dense"],
        "transform_norm": ["cls.predictions.transform.LayerNorm"],
        "pooler": ["pooler.dense"],
    }
    for i in range(config.layers):
        at = f"encoder.layer.{i}"
        layers |= {f"block_{i}/{ours}": [f"{at}.{name}"] for ours, name in BLOCK.items()}
        layers[f"block_{i}/qkv"] = [f"{at}.attention.self.{x}" for x in ("query", "key", "value")]

    # Every text is a first sentence, so that segment's vector joins each position's.
    first, size = theirs["embeddings.token_type_embeddings.weight"][0], len(spec.lexicon)
    ours = {
        "params/tokens/embedding": theirs["embeddings.word_embeddings.weight"][:size],
        "params/positions/embedding": theirs["embeddings.position_embeddings.weight"] + first,
        "params/bias": theirs["cls.predictions.bias"][:size],
    }
    for name, parts in layers.items():
        weight, bias = (
            np.concatenate([theirs[f"{x}.{k}"] for x in parts]) for k in ("weight", "bias")
        )
        ours[f"params/{name}/{'scale' if 'norm' in name else 'kernel'}"] = weight.T
        ours[f"params/{name}/bias"] = bias
    return ours
