"""CIFAR-10's binary batches: per image a label byte, then red, green and blue 32x32 planes."""

from pathlib import Path

import numpy as np

from zoo.data.images import ImageSet, Labelled
from zoo.errors import Refusal

RECORD = 1 + 3 * 32 * 32
PATTERNS = {"train": "data_batch_*.bin", "test": "test_batch.bin"}
ARCHIVE_FOLDER = "cifar-10-batches-bin"


def matches(folder: Path) -> bool:
    return any(any(_inner(folder).glob(pattern)) for pattern in PATTERNS.values())


def read(folder: Path) -> ImageSet:
    folder = _inner(folder)
    names = folder / "batches.meta.txt"
    lines = names.read_text("utf-8-sig").splitlines() if names.exists() else map(str, range(10))
    classes = tuple(line.strip() for line in lines if line.strip())
    parts = {}
    for part, pattern in PATTERNS.items():
        if paths := sorted(folder.glob(pattern)):
            records = np.concatenate([_read_batch(path, len(classes)) for path in paths])
            pixels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            parts[part] = Labelled(np.ascontiguousarray(pixels), records[:, 0].astype(np.int32))
    return ImageSet(parts, classes)


def _inner(folder: Path) -> Path:
    return folder / ARCHIVE_FOLDER if (folder / ARCHIVE_FOLDER).is_dir() else folder


def _read_batch(path: Path, classes: int) -> np.ndarray:
    values = np.fromfile(path, np.uint8)
    if len(values) == 0 or len(values) % RECORD:
        raise Refusal(
            f"{path} is damaged: its {len(values):,} bytes are not whole records of {RECORD:,}. "
            "Delete it and get it again."
        )
    records = values.reshape(-1, RECORD)
    if (label := records[:, 0].max()) >= classes:
        raise Refusal(
            f"Record {records[:, 0].argmax()} of {path} has the label {label}, but there are "
            f"{classes} classes. List every class in batches.meta.txt, one per line."
        )
    return records
