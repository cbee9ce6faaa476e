"""Trained weights for programs that do not have the zoo: safetensors, and StableHLO."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.export
import msgspec
import numpy as np

from zoo.data import ImageSpec
from zoo.data.images import RESIZE_RULE
from zoo.errors import Refusal, unknown
from zoo.options import expand
from zoo.recipe import Compute
from zoo.runs.published import WEIGHTS
from zoo.runs.trained import Trained, by_name, example_batch

FORMATS = "safetensors", "stablehlo", "packed", "word2vec"
FUNCTIONS = ("predict", "embed", "reconstruct")
MAX_STABLEHLO_BYTES = 2**31 - 2**24  # the weights are part of the program, which is a flatbuffer
PLATFORMS = ("cpu", "cuda", "tpu")


def write(
    trained: Trained, to: str | os.PathLike[str], format: str, function: str | None
) -> list[Path]:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if function and format != "stablehlo":
        raise Refusal("--function chooses what a StableHLO file computes, and no other format.")
    trained.require_complete()
    path = expand(to)
    paths = [path, Path(f"{path}.json")] if format == "stablehlo" else [path]
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise Refusal(f"{taken[0]} already exists. Remove it, or give --to another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Built beside its place and then moved, so that it appears whole or not at all.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as scratch:
            drafts = [Path(scratch, path.name) for path in paths]
            if format == "stablehlo":
                _stablehlo(trained, function, *drafts)
            elif format == "packed":
                _packed(trained, *drafts)
            elif format == "word2vec":
                trained.vectors.write(*drafts)
            else:
                _safetensors(trained, *drafts)
            for draft, path in zip(drafts, paths, strict=True):
                draft.rename(path)
    except OSError as error:
        raise Refusal(f"Cannot write {to}: {error}.") from None
    return paths


def _description(trained: Trained) -> dict[str, Any]:
    """All that it takes to prepare an input and to read an output."""
    about = {"model": trained.name, "step": trained.step}
    about |= msgspec.to_builtins({"config": trained.config, "spec": trained.spec})
    if isinstance(trained.spec, ImageSpec):
        about["resize"] = RESIZE_RULE
    numbers = {name: x.item() for name, x in by_name(trained.params).items() if x.ndim == 0}
    return about | {"constants": numbers}


def _safetensors(trained: Trained, path: Path) -> None:
    from safetensors.numpy import save

    weights = {name: np.asarray(x, order="C") for name, x in by_name(trained.params).items()}
    metadata = {"flax-zoo": json.dumps(_description(trained))}
    if path.suffix != ".safetensors":
        path.mkdir()
        if trained.name == "transformer" and trained.config.block == "gpt2":
            from zoo.runs.published import gpt2

            weights, files = gpt2.export(weights, trained.config, trained.spec)
            metadata = {"format": "pt"}
        else:
            files = {"zoo.json": metadata["flax-zoo"]}
        for name, text in files.items():
            (path / name).write_text(text + "\n", "utf-8")
        path /= WEIGHTS
    path.write_bytes(save(weights, metadata))


def _packed(trained: Trained, path: Path) -> None:
    from safetensors.numpy import save

    if trained.recipe.pack is None:
        raise Refusal(f"--format packed is for binary weights, which {trained.name} does not have.")
    arrays = trained.recipe.pack(jax.device_get(trained.params))
    arrays = {name: np.asarray(x, order="C") for name, x in arrays.items()}
    path.write_bytes(save(arrays, {"flax-zoo": json.dumps(_description(trained))}))


def _stablehlo(trained: Trained, function: str | None, path: Path, beside: Path) -> None:
    name = function or ("predict" if trained.recipe.predict else "embed")
    if name not in FUNCTIONS:
        raise unknown("function", name, FUNCTIONS)
    trained.ability(name)
    weights = jax.device_get(trained.params)
    if (size := sum(x.nbytes for x in jax.tree.leaves(weights))) > MAX_STABLEHLO_BYTES:
        raise Refusal(
            f"The weights take {size / 2**30:.1f} GiB, and a StableHLO file holds 2. "
            "Use --format safetensors."
        )
    # In float32 and without any device's own kernels, so that it runs anywhere.
    ability = getattr(trained.model.build(trained.config, trained.spec, Compute("any")), name)
    names, example = trained.spec.reads, example_batch(trained.spec, trained.config)

    def one(*arrays: jax.Array) -> jax.Array:
        return ability(weights, {k: x[None] for k, x in zip(names, arrays, strict=True)})[0]

    # Under vmap a model sees one example, so its code needs to know nothing of symbolic sizes.
    batched: Callable[..., jax.Array] = jax.vmap(one)
    [batch] = jax.export.symbolic_shape("batch")
    shapes = [jax.ShapeDtypeStruct((batch, *example[k].shape[1:]), example[k].dtype) for k in names]
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(batched), platforms=PLATFORMS)(*shapes)
    path.write_bytes(exported.serialize())

    def signature(x: Any) -> dict[str, Any]:
        return {"shape": ["batch", *x.shape[1:]], "dtype": x.dtype.name}

    about = {
        "function": name,
        "inputs": [{"name": k, **signature(x)} for k, x in zip(names, shapes, strict=True)],
        "output": signature(exported.out_avals[0]),
    }
    beside.write_text(json.dumps(about | _description(trained), indent=2) + "\n", "utf-8")
