"""MNIST's format: a folder of IDX files, gzipped or not."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from zoo.data.images import ImageSet, check_size
from zoo.errors import Refusal, some

PREFIXES = {"train": ("train",), "test": ("t10k", "test")}


def matches(folder: Path) -> bool:
    return any(folder.glob("*idx[13]-ubyte*"))


def read(folder: Path) -> ImageSet:
    parts = {}
    for part, prefixes in PREFIXES.items():
        images, labels = (_find(folder, prefixes, what) for what in ("images", "labels"))
        if images and labels:
            parts[part] = _read_idx(images, axes=3), _read_idx(labels, axes=1)
        elif images or labels:
            missing = "labels-idx1" if images else "images-idx3"
            raise Refusal(f"{images or labels} lacks its partner, {prefixes[0]}-{missing}-ubyte.")
    if not parts:
        raise Refusal(f"{folder} needs train-images-idx3-ubyte and train-labels-idx1-ubyte.")
    return ImageSet.from_arrays(parts)


def _find(folder: Path, prefixes: tuple[str, ...], what: str) -> Path | None:
    found = {
        path.name.removesuffix(".gz").replace(".", "-"): path  # packed and unpacked are one file
        for prefix in prefixes
        for suffix in (".gz", "")
        for path in sorted(folder.glob(f"*{prefix}-{what}[-.]idx?-ubyte{suffix}"))
        if path.is_file() and not path.name.startswith(".")
    }
    if len(found) > 1:
        raise Refusal(f"{folder} holds several data sets: {some(list(found))}. Keep one in it.")
    return next(iter(found.values()), None)


def _read_idx(path: Path, axes: int) -> np.ndarray:
    """Two zero bytes, 8 for uint8, the number of axes, their big-endian lengths, the values."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            if file.read(4) != bytes([0, 0, 8, axes]):
                raise ValueError(f"it does not begin as an IDX file of {axes} axes does")
            shape = np.frombuffer(file.read(4 * axes), ">u4", count=axes).tolist()
            check_size(shape[0], [*shape[1:], 1, 1])
            values = file.read(math.prod(shape) + 1)
        if len(values) != math.prod(shape):
            raise ValueError(f"its length does not fit its header's shape {tuple(shape)}")
    except Refusal:
        raise
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Refusal(f"{path} is damaged: {error}. Delete it and get it again.") from None
    return np.frombuffer(values, np.uint8).reshape(shape)
