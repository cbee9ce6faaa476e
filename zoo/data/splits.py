"""Examples ready for training, and the order in which a run sees them."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int

from zoo.recipe import Batch

Indices = Int[np.ndarray, "examples"]
Part = TypeVar("Part")

# What people call the parts of a data set.
PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
PARTS |= {"val": "val", "valid": "val", "validation": "val", "dev": "val", "development": "val"}


class Split(ABC):
    """Arrays, and a way to name the examples in them by integers."""

    arrays: Mapping[str, np.ndarray]

    @abstractmethod
    def __len__(self) -> int:
        """Examples in one epoch of training."""

    @abstractmethod
    def shuffled(self, random: np.random.RandomState) -> Indices:
        """One epoch of training."""

    @abstractmethod
    def in_order(self) -> Indices:
        """Every example once, for evaluation."""

    @abstractmethod
    def gather(self, arrays: Batch, indices: Any) -> Batch:
        """A batch out of `arrays`: this split's own, or their copies on a device."""

    def take(self, indices: Indices) -> Batch:
        return self.gather(self.arrays, indices)


@dataclass(frozen=True)
class Rows(Split):
    """Example i is row i of every array."""

    arrays: Mapping[str, np.ndarray]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def shuffled(self, random: np.random.RandomState) -> Indices:
        return random.permutation(len(self))

    def in_order(self) -> Indices:
        return np.arange(len(self))

    def gather(self, arrays: Batch, indices: Any) -> Batch:
        return {name: array[indices] for name, array in arrays.items()}


@dataclass(frozen=True)
class BalancedRows(Rows):
    """An epoch holds every class equally often: rare examples repeat, and common ones wait."""

    def shuffled(self, random: np.random.RandomState) -> Indices:
        labels, order = self.arrays["label"], random.permutation(len(self))
        by_class = order[np.argsort(labels[order], kind="stable")]
        classes = np.split(by_class, np.unique(labels, return_counts=True)[1].cumsum()[:-1])
        drawn = [np.resize(rows, -(-len(self) // len(classes))) for rows in classes]
        return random.permutation(np.concatenate(drawn))[: len(self)]


@dataclass(frozen=True)
class Windows(Split):
    """Example i is `context` tokens from position i of `arrays["tokens"]`, each with its next."""

    arrays: Mapping[str, np.ndarray]
    context: int

    @property
    def targets(self) -> int:
        return len(self.arrays["tokens"]) - 1

    def __len__(self) -> int:
        # Leaves room for each epoch to cut the text at another offset.
        return max(1, (self.targets + 1) // self.context - 1)

    def shuffled(self, random: np.random.RandomState) -> Indices:
        offset = random.randint(self.targets - len(self) * self.context + 1)
        return offset + self.context * random.permutation(len(self))

    def in_order(self) -> Indices:
        return np.arange(0, self.targets, self.context)

    def gather(self, arrays: Batch, indices: Any) -> Batch:
        positions = indices[:, None] + np.arange(self.context + 1)
        window = arrays["tokens"][positions.clip(max=self.targets)].astype(np.int32)
        # Only the last window of an evaluation runs past the end.
        scored = positions[:, 1:] <= self.targets
        return {"tokens": window[:, :-1], "targets": window[:, 1:], "scored": scored}


@dataclass(frozen=True)
class Data:
    spec: Any  # what a model is told about the data; it is stored in the run
    splits: Mapping[str, Split]  # "train", "val" and, if the data has one, "test"


class Order:
    """The examples of step t, as a function of (seed, t) alone, so that resuming is exact.

    Shuffled epochs are laid end to end and cut into batches: no example is ever dropped.
    """

    def __init__(self, split: Split, seed: int, batch_size: int) -> None:
        self._size, self._batch_size = len(split), batch_size
        # RandomState, because NumPy promises that its streams never change.
        self._epoch = functools.lru_cache(maxsize=1)(
            lambda epoch: split.shuffled(np.random.RandomState([seed, epoch])).astype(np.int32)
        )

    def batches(self, step: int, count: int = 1) -> Int[np.ndarray, "count batch"]:
        start, stop = step * self._batch_size, (step + count) * self._batch_size
        pieces = [
            self._epoch(epoch)[max(0, start - epoch * self._size) : stop - epoch * self._size]
            for epoch in range(start // self._size, (stop - 1) // self._size + 1)
        ]
        return np.concatenate(pieces).reshape(count, self._batch_size)


def most_held_out(parts: Mapping[str, Part]) -> Part:
    return next(parts[name] for name in ("test", "val", "train") if name in parts)


def digest(parts: Iterable[str | np.ndarray]) -> str:
    """SHA-256 of content, wherever it came from."""
    hasher = hashlib.sha256()
    for part in parts:
        array = np.frombuffer(part.encode(), np.uint8) if isinstance(part, str) else part
        hasher.update(f"{array.dtype}{array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()
