"""Weights that others have published, from the Hugging Face Hub or a folder in its format.

Only JSON and safetensors are read, so nothing in such a folder can run code.
"""

import json
import os
from typing import Any

import jax
import numpy as np

from zoo import devices, models
from zoo.data import hub
from zoo.errors import Refusal, some
from zoo.options import expand
from zoo.runs.trained import Trained, by_name, weight_shapes

WEIGHTS = "model.safetensors"
BATCH_SIZE = 8


def matches(source: str | os.PathLike[str]) -> bool:
    if os.fspath(source).startswith(hub.PREFIX):
        return True
    config = expand(source) / "config.json"
    head = config.read_bytes() if config.is_file() else b""
    return b'"format_version"' not in head and (
        b'"model_type"' in head or b'"architecture"' in head
    )


def load(source: str | os.PathLike[str], device: devices.Platform = "auto") -> Trained:
    from safetensors import SafetensorError, numpy

    from zoo.runs.published import bert, gpt2, resnet

    files = hub.files(os.fspath(source), f"config.json, {WEIGHTS} and any tokenizer.json")
    try:
        if (path := files("config.json")) is None:
            raise Refusal(f"{source} has no config.json.")
        theirs = json.loads(path.read_bytes())
        kind = str(theirs.get("model_type") or theirs.get("architecture"))
        family: Any = (
            {"gpt2": gpt2, "bert": bert} | dict.fromkeys(resnet.ARCHITECTURES, resnet)
        ).get(kind)
        if family is None:
            raise Refusal(
                f"{source} is a {kind!r}. The zoo takes GPT-2 and BERT in the format of "
                "transformers, such as hf:openai-community/gpt2, and timm's "
                f"{', '.join(resnet.ARCHITECTURES)}, such as hf:timm/resnet18.a1_in1k."
            )
        config, spec = family.describe(theirs, files)
        if (path := files(WEIGHTS)) is None:
            raise Refusal(
                f"{source} has no {WEIGHTS}. Pickled weights, such as pytorch_model.bin, are never "
                "loaded, because that could run code."
            )
        arrays = family.convert(numpy.load_file(path), config, spec)
    except Refusal:
        raise
    except KeyError as error:
        raise Refusal(f"{source} lacks {error}.") from None
    except (ValueError, TypeError, AttributeError, SafetensorError) as error:
        raise Refusal(f"{source} is damaged: {error}.") from None

    name, model = models.find(family.MODEL)
    placement = devices.place(BATCH_SIZE, platform=device)
    trained = Trained(name, model, config, spec, placement, BATCH_SIZE)
    shapes = weight_shapes(trained.recipe, 0, spec, config)
    needed = by_name(shapes)
    if wrong := [k for k, x in needed.items() if arrays[k].shape != x.shape]:
        raise Refusal(f"The weights of {source} do not fit its config.json: {some(wrong)}.")
    leaves = [np.ascontiguousarray(arrays[k], np.float32) for k in needed]
    weights = jax.tree.unflatten(jax.tree.structure(shapes), leaves)
    trained.params = jax.device_put(weights, placement.replicated)
    return trained
