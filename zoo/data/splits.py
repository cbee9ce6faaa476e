"""Examples ready for training, and the order in which a run sees them."""

import functools
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from zoo.recipe import Batch

Indices = Int[np.ndarray, "examples"]

# What people call the parts of a data set.
PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
PARTS |= {"val": "val", "valid": "val", "validation": "val", "dev": "val", "development": "val"}


MOST_SHUFFLED = 2**20  # windows whose order is drawn at once, and not a position at a time
PERIODIC_ROWS, PERIODIC_TOKENS = 20_000, 2**20  # the most that an evaluation in mid-run takes

Epoch = Callable[[Indices], Indices]  # places in an epoch -> the examples there


class Stored(ABC):
    """An array that stays on disk. Indexing it reads just those elements."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype: ...

    @abstractmethod
    def __getitem__(self, indices: Any) -> np.ndarray: ...

    @abstractmethod
    def load(self) -> np.ndarray:
        """All of it."""

    def content(self) -> Iterator[Any]:
        """The bytes that identify it."""
        yield self.load().data

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Split(ABC):
    """Arrays, and a way to name the examples in them by integers. An array may be `Stored`."""

    arrays: Mapping[str, Any]

    @abstractmethod
    def __len__(self) -> int:
        """Examples in one epoch of training."""

    @abstractmethod
    def shuffled(self, random: np.random.RandomState) -> Epoch:
        """One epoch of training."""

    @abstractmethod
    def in_order(self) -> Indices:
        """Every example once, for evaluation."""

    @abstractmethod
    def gather(self, arrays: Batch, indices: Any) -> Batch:
        """A batch out of `arrays`: this split's own, or their copies on a device."""

    def in_batches_of(self, size: int) -> "Split":
        """For a split whose order depends on where batches begin."""
        return self

    def take(self, indices: Indices) -> Batch:
        return self.gather(self.arrays, indices)

    @property
    def count(self) -> int:
        """Of the examples `in_order`."""
        return len(self)

    def periodic(self) -> Indices:
        """The examples of an evaluation in mid-run: all, or of a large split an even spread."""
        every, most = self.in_order(), self._most_periodic
        return every if len(every) <= most else every[np.arange(most) * len(every) // most]

    @property
    def _most_periodic(self) -> int:
        return PERIODIC_ROWS

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def loaded(self) -> dict[str, np.ndarray]:
        return {k: x.load() if isinstance(x, Stored) else x for k, x in self.arrays.items()}


@dataclass(frozen=True)
class Rows(Split):
    """Example i is row i of every array."""

    arrays: Mapping[str, Any]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def shuffled(self, random: np.random.RandomState) -> Epoch:
        return random.permutation(len(self)).__getitem__

    def in_order(self) -> Indices:
        return np.arange(len(self))

    def gather(self, arrays: Batch, indices: Any) -> Batch:
        return {name: array[indices] for name, array in arrays.items()}


@dataclass(frozen=True)
class BalancedRows(Rows):
    """An epoch holds every class equally often: rare examples repeat, and common ones wait."""

    def shuffled(self, random: np.random.RandomState) -> Epoch:
        labels, order = self.arrays["label"], random.permutation(len(self))
        by_class = order[np.argsort(labels[order], kind="stable")]
        classes = np.split(by_class, np.unique(labels, return_counts=True)[1].cumsum()[:-1])
        drawn = [np.resize(rows, -(-len(self) // len(classes))) for rows in classes]
        return random.permutation(np.concatenate(drawn)).__getitem__


@dataclass(frozen=True)
class Ragged(Rows):
    """Padded rows, each with its `length`. A batch holds rows that need the same of `widths`."""

    widths: tuple[int, ...]
    batch_size: int = 1

    def in_batches_of(self, size: int) -> "Ragged":
        return Ragged(self.arrays, self.widths, size) if len(self.widths) > 1 else self

    def __len__(self) -> int:
        """Whole batches, or every later epoch's would straddle two widths."""
        return -(-super().__len__() // self.batch_size) * self.batch_size

    def shuffled(self, random: np.random.RandomState) -> Epoch:
        order = np.resize(random.permutation(super().__len__()), len(self))
        needs = np.searchsorted(self.widths, self.arrays["length"][order])
        batches = order[np.argsort(needs, kind="stable")].reshape(-1, self.batch_size)
        return random.permutation(batches).ravel().__getitem__


def widths_for(lengths: np.ndarray) -> tuple[int, ...]:
    """Up to four widths to pad to. Each is compiled, so each must save a fair part of the work."""
    widths = [int(lengths.max())]

    def work(widths: list[int]) -> int:
        return int(np.array(widths)[np.searchsorted(widths, lengths)].sum())

    candidates = np.unique(np.quantile(lengths, np.linspace(0.1, 0.98, 23), method="higher"))
    while len(widths) < 4:
        best = min((sorted([*widths, width]) for width in candidates.tolist()), key=work)
        if work(best) > 0.88 * work(widths):
            break
        widths = best
    return tuple(widths)


def rounded_up(length: Any) -> int:
    """A width for new inputs. Powers of two keep the compiled shapes few."""
    return max(8, 2 ** (int(length) - 1).bit_length())


@dataclass(frozen=True)
class Windows(Split):
    """Example i is `context` tokens from position i of `arrays["tokens"]`, each with its next."""

    arrays: Mapping[str, Any]
    context: int

    @property
    def targets(self) -> int:
        return len(self.arrays["tokens"]) - 1

    def __len__(self) -> int:
        # Leaves room for each epoch to cut the text at another offset.
        return max(1, (self.targets + 1) // self.context - 1)

    def shuffled(self, random: np.random.RandomState) -> Epoch:
        offset = random.randint(self.targets - len(self) * self.context + 1)
        count = len(self)
        is_large = count > MOST_SHUFFLED
        order: Epoch = _cipher(count, random) if is_large else random.permutation(count).__getitem__
        return lambda places: offset + self.context * order(places)

    @property
    def _most_periodic(self) -> int:
        return max(1, PERIODIC_TOKENS // self.context)

    @property
    def count(self) -> int:
        return -(-self.targets // self.context)

    def in_order(self) -> Indices:
        return np.arange(0, self.targets, self.context)

    def gather(self, arrays: Batch, indices: Any) -> Batch:
        positions = indices[:, None] + np.arange(self.context + 1)
        window = arrays["tokens"][positions.clip(max=self.targets)].astype(np.int32)
        # Only the last window of an evaluation runs past the end.
        scored = positions[:, 1:] <= self.targets
        return {"tokens": window[:, :-1], "targets": window[:, 1:], "scored": scored}


def _cipher(count: int, random: np.random.RandomState) -> Epoch:
    """A permutation of range(count) that needs no table: a Feistel network on an index's halves."""
    half = np.uint64(((count - 1).bit_length() + 1) // 2)
    keys = random.randint(0, 2**63, 6, np.uint64)

    def scramble(x: np.ndarray) -> np.ndarray:
        left, right = np.divmod(x, np.uint64(1) << half)
        for key in keys:
            mixed = (right + key) * np.uint64(0xBF58476D1CE4E5B9)  # the multipliers of SplitMix64
            mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ mixed >> (np.uint64(64) - half)
        return left << half | right

    def permute(places: Indices) -> Indices:
        x = scramble(places.astype(np.uint64))
        while (outside := x >= count).any():  # its cycle leads back into the range
            x[outside] = scramble(x[outside])
        return x.astype(np.int64)

    return permute


@dataclass(frozen=True)
class Data:
    spec: Any  # what a model is told about the data; it is stored in the run
    splits: Mapping[str, Split]  # "train", "val" and, if the data has one, "test"


class Order:
    """The examples of step t, as a function of (seed, t) alone, so that resuming is exact.

    Shuffled epochs are laid end to end and cut into batches: no example is ever dropped.
    """

    def __init__(self, split: Split, seed: int, batch_size: int) -> None:
        split = split.in_batches_of(batch_size)
        self._size, self._batch_size = len(split), batch_size
        # RandomState, because NumPy promises that its streams never change.
        self._epoch = functools.lru_cache(maxsize=2)(
            lambda epoch: split.shuffled(np.random.RandomState([seed, epoch]))
        )

    def batches(self, step: int, count: int = 1) -> Int[np.ndarray, "count batch"]:
        start, stop, size = step * self._batch_size, (step + count) * self._batch_size, self._size
        pieces = [
            self._epoch(i)(np.arange(max(0, start - i * size), min(size, stop - i * size)))
            for i in range(start // size, (stop - 1) // size + 1)
        ]
        return np.concatenate(pieces).reshape(count, self._batch_size)


def most_held_out[Part](parts: Mapping[str, Part]) -> Part:
    return next(parts[name] for name in ("test", "val", "train") if name in parts)


def for_validation[Part](parts: Mapping[str, Part]) -> Part:
    return next(parts[name] for name in ("val", "test", "train") if name in parts)


def digest(parts: Iterable[str | np.ndarray | Stored]) -> str:
    """SHA-256 of content, wherever it came from."""
    hasher = hashlib.sha256()
    for part in parts:
        array: Any = np.frombuffer(part.encode(), np.uint8) if isinstance(part, str) else part
        hasher.update(f"{array.dtype}{array.shape}".encode())
        is_stored = isinstance(array, Stored)
        for chunk in array.content() if is_stored else [np.ascontiguousarray(array).data]:
            hasher.update(chunk)
    return hasher.hexdigest()
