"""GPT-2 in the format of `transformers`: as `transformer`'s weights, and back again."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo import options
from zoo.data import TextSpec
from zoo.data.tokenizers import END_OF_TEXT
from zoo.errors import Refusal, some
from zoo.models import transformer

MODEL = "transformer"
SIZES = {"layers": "n_layer", "heads": "n_head", "width": "n_embd", "context": "n_positions"}
TANH_GELU = {"gelu_new": True, "gelu_pytorch_tanh": True, "gelu": False}
FIXED = {  # what our block cannot vary
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
BLOCK = {
    "attention_norm": "ln_1",
    "qkv": "attn.c_attn",
    "attention_out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp_in": "mlp.c_fc",
    "mlp_out": "mlp.c_proj",
}


def names(layers: int) -> dict[str, str]:
    """Our name for each of theirs. Their linear layers are [in, out] too, so no axis moves."""
    modules = {"ln_f": "final_norm"}
    for i in range(layers):
        modules |= {f"h.{i}.{theirs}": f"block_{i}/{ours}" for ours, theirs in BLOCK.items()}
    table = {"wte.weight": "params/tokens/embedding", "wpe.weight": "params/positions/embedding"}
    for theirs, ours in modules.items():
        table[f"{theirs}.weight"] = f"params/{ours}/{'scale' if 'norm' in ours else 'kernel'}"
        table[f"{theirs}.bias"] = f"params/{ours}/bias"
    return table


def describe(
    theirs: Mapping[str, Any], files: Callable[[str], Path | None]
) -> tuple[transformer.Config, TextSpec]:
    activation = theirs.get("activation_function", "gelu_new")
    odd = {key: theirs[key] for key, value in FIXED.items() if theirs.get(key, value) != value}
    if odd := odd | ({} if activation in TANH_GELU else {"activation_function": activation}):
        raise Refusal(f"This GPT-2 has {odd}, which the zoo's transformer does not offer.")
    spec = _read_tokenizer(files)
    flags = {ours: theirs[key] for ours, key in SIZES.items()}
    flags |= {"bias": True, "tanh_gelu": TANH_GELU[activation]}
    flags["tokenizer"] = "char" if spec.by_character else "bpe"
    return options.parse(transformer.Config, flags), spec


def convert(
    theirs: Mapping[str, np.ndarray], config: transformer.Config, spec: TextSpec
) -> dict[str, np.ndarray]:
    theirs = {name.removeprefix("transformer."): x for name, x in theirs.items()}
    # Rows that only pad the table stand for no token, and must never be sampled.
    theirs["wte.weight"] = theirs["wte.weight"][: len(spec.vocabulary)]
    table = names(config.layers)
    # Besides the weights, a file may hold causal masks, and the tied head a second time.
    spare = ("attn.bias", "attn.masked_bias", "lm_head.weight")
    if extra := sorted(name for name in theirs if name not in table and not name.endswith(spare)):
        raise Refusal(
            f"This GPT-2 has weights that its config.json does not explain: {some(extra)}."
        )
    return {ours: theirs[name] for name, ours in table.items()}


def _read_tokenizer(files: Callable[[str], Path | None]) -> TextSpec:
    if path := files("tokenizer.json"):
        whole = json.loads(path.read_bytes())
        added = {token["content"]: token["id"] for token in whole.get("added_tokens", ())}
        ids, merges = whole["model"]["vocab"] | added, whole["model"]["merges"]
        splitting = whole["pre_tokenizer"]
        by_character = splitting is None and not merges and max(map(len, ids)) == 1
        by_bytes = splitting and splitting["type"] == "ByteLevel"
        if not (by_character or by_bytes) or whole["normalizer"]:
            raise Refusal(f"{path} is not GPT-2's kind of tokeniser: byte-level BPE.")
    elif (vocabulary := files("vocab.json")) and (pairs := files("merges.txt")):
        ids, by_character = json.loads(vocabulary.read_bytes()), False
        merges = [x for x in pairs.read_text("utf-8").splitlines() if not x.startswith("#version")]
    else:
        raise Refusal("These weights come with no tokenizer.json, nor vocab.json and merges.txt.")
    if sorted(ids.values()) != list(range(len(ids))):
        raise Refusal("The ids of this tokeniser have gaps or repeats.")
    split = (pair.split(" ") if isinstance(pair, str) else pair for pair in merges)
    joined = tuple((left, right) for left, right in split)
    return TextSpec(tuple(sorted(ids, key=ids.__getitem__)), None if by_character else joined)


def export(
    ours: Mapping[str, np.ndarray], config: transformer.Config, spec: TextSpec
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The weights by their names, and the text of each other file of the folder."""
    weights: dict[str, np.ndarray] = {}
    for name, own in names(config.layers).items():  # a model without biases gets zeros
        width = weights[name.replace(".bias", ".weight")].shape[-1] if ".bias" in name else 0
        weights[name] = ours[own] if own in ours else np.zeros(width, np.float32)
    end = spec.vocabulary.index(END_OF_TEXT) if END_OF_TEXT in spec.vocabulary else None
    settings = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        **{key: getattr(config, name) for name, key in SIZES.items()},
        "n_positions": config.positions or config.context,
        "vocab_size": len(spec.vocabulary),
        "activation_function": "gelu_new" if config.tanh_gelu else "gelu",
        **FIXED,
        **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], config.dropout),
        **dict.fromkeys(["bos_token_id", "eos_token_id"], end),
    }
    tokenizer = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": settings["n_positions"],
        "model_input_names": ["input_ids", "attention_mask"],
        **dict.fromkeys(["bos_token", "eos_token"], None if end is None else END_OF_TEXT),
    }
    return {f"transformer.{name}": x for name, x in weights.items()}, {
        "config.json": json.dumps(settings, indent=2),
        "tokenizer.json": spec.tokenizer.to_json(),
        "tokenizer_config.json": json.dumps(tokenizer, indent=2),
    }
