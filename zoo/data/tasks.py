"""The papers' generated tasks. A task is the same on every machine, whatever the run's seed."""

import functools
import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from zoo.data.splits import Data, Rows, digest
from zoo.errors import Refusal, some
from zoo.recipe import Batch


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True)
class RetrievalOptions:
    """A `Config` inherits these flags if its model takes `--data retrieval`."""

    pairs: Annotated[int, Meta(ge=1, le=26)] = 4
    """Letter-digit pairs in each sequence of --data retrieval."""


@dataclass(frozen=True)
class SequenceSpec:
    """Batches hold `tokens` [batch, length], which index `symbols`, and `label`."""

    symbols: str
    length: int
    classes: tuple[str, ...]
    kind: str = "sequences"
    counts: ClassVar[tuple[int, ...]] = ()  # every class is as likely as any other
    unit: ClassVar[str] = "sequences"
    reads: ClassVar[tuple[str, ...]] = ("tokens",)

    def example(self, options: RetrievalOptions) -> Batch:
        return {"tokens": np.zeros((1, self.length), np.uint8), "label": np.zeros(1, np.int32)}

    def inputs(self, sequences: Any) -> Rows:
        """Strings such as "c9k8j3f1??c", or an array of tokens."""
        is_numbers = isinstance(sequences, np.ndarray) and sequences.dtype.kind in "iu"
        given = np.atleast_1d(sequences if is_numbers else np.asarray(sequences, object))
        if given.size and all(isinstance(text, str) for text in given):
            if strangers := sorted(set("".join(given)) - set(self.symbols)):
                raise Refusal(f"{some(list(map(repr, strangers)))}: not among {self.symbols}.")
            given = np.array([[self.symbols.index(c) for c in text] for text in given], object)
        if not given.size or given.shape[1:] != (self.length,):
            raise Refusal(f"Give a list of sequences that each have {self.length} symbols.")
        if not np.isin(given, range(len(self.symbols))).all():
            raise Refusal(f"Tokens must be whole numbers from 0 to {len(self.symbols) - 1}.")
        return Rows({"tokens": given.astype(np.uint8)})

    def __str__(self) -> str:
        return f"sequences of {self.length} symbols"


@dataclass(frozen=True)
class PointSpec:
    """Batches hold `points` [batch, count, 2], `present` [batch, count] and each one's `owner`."""

    corners: tuple[int, ...]  # of each owner
    kind: str = "points"
    unit: ClassVar[str] = "sets"
    reads: ClassVar[tuple[str, ...]] = ("points", "present")

    def example(self, options: NoOptions) -> Batch:
        count = sum(self.corners)
        return {
            **self.inputs(np.zeros((1, count, 2))).arrays,
            "owner": np.zeros((1, count), np.int32),
        }

    def inputs(self, points: Any) -> Rows:
        """An array [sets, count, 2], with NaN for the points that a set lacks."""
        needed = (
            f"Points must be numbers from -1 to 1, of shape (sets, {sum(self.corners)}, 2), "
            "with NaN where a set has fewer"
        )
        try:
            points = np.asarray(points, np.float32)
        except (TypeError, ValueError) as error:
            raise Refusal(f"{needed}: {error}.") from None
        if not points.size or points.shape[1:] != (sum(self.corners), 2) or (abs(points) > 1).any():
            raise Refusal(f"{needed}. These have shape {points.shape}.")
        return Rows({"points": points, "present": ~np.isnan(points).any(-1)})

    def __str__(self) -> str:
        return f"sets of up to {sum(self.corners)} points"


@dataclass(frozen=True)
class Task:
    spec: Any
    parts: Mapping[str, Mapping[str, np.ndarray]]

    @property
    def kind(self) -> str:
        return self.spec.kind

    @functools.cached_property
    def digest(self) -> str:
        return digest(array for part in self.parts.values() for array in part.values())

    def prepare(self, options: Any, spec: Any = None, like: Any = None) -> Data:
        return Data(self.spec, {name: Rows(part) for name, part in self.parts.items()})

    def as_test(self, options: Any, spec: Any) -> Rows:
        return Rows(self.parts["test"])


def retrieval(options: RetrievalOptions) -> Task:
    """Ba et al. 2016: distinct letters with a digit each, "??", and a letter. c9k8j3f1??c -> 9."""
    symbols = string.ascii_lowercase + string.digits + "?"

    def draw(random: np.random.RandomState, count: int) -> dict[str, np.ndarray]:
        letters = random.rand(count, 26).argsort()[:, : options.pairs]
        digits = random.randint(10, size=letters.shape, dtype=np.int32)
        asked = np.arange(count), random.randint(options.pairs, size=count, dtype=np.int32)
        pairs = np.stack([letters, symbols.index("0") + digits], -1).reshape(count, -1)
        tokens = np.column_stack([pairs, np.full((count, 2), symbols.index("?")), letters[asked]])
        return {"tokens": tokens.astype(np.uint8), "label": digits[asked]}

    spec = SequenceSpec(symbols, 2 * options.pairs + 3, tuple(string.digits))
    return Task(spec, _splits(draw, train=100_000, val=10_000, test=20_000))


def constellations(options: NoOptions) -> Task:
    """Kosiorek et al. 2019: the corners of up to two squares and a triangle, in no order."""
    square, triangle = [1 + 1j, 1 + 3j, 3 + 1j, 3 + 3j], [1 + 2j, 3 + 1j, 3 + 3j]  # x + iy
    shapes = square, triangle, square
    sizes = tuple(map(len, shapes))
    corners, owner = np.concatenate(shapes), np.repeat(np.arange(3, dtype=np.int32), sizes)
    low, high = -12, 28.25  # the furthest that a corner can get

    def draw(random: np.random.RandomState, count: int) -> dict[str, np.ndarray]:
        scale, angle = random.uniform(1, 4, (count, 3)), random.uniform(-0.5, 0.5, (count, 3))
        shift = (random.uniform(0, 24, (count, 3, 2)) @ [1, 1j]) / scale
        placed = corners * (scale * np.exp(1j * np.pi * angle))[:, owner] + shift[:, owner]
        points = (np.stack([placed.real, placed.imag], -1) - low) / (high - low) * 2 - 1
        # Each of the seven choices of at least one shape is a number whose bits say which.
        present = (random.randint(1, 8, (count, 1), np.int32) >> owner) % 2 == 1
        # Rounded, so that another library's last bit of a sine cannot change the data's digest.
        points = np.where(present[..., None], points.round(4) + 0.0, np.nan).astype(np.float32)
        order = np.arange(count)[:, None], random.rand(*present.shape).argsort()
        return {"points": points[order], "present": present[order], "owner": owner[order[1]]}

    return Task(PointSpec(sizes), _splits(draw, train=500_000, val=10_000, test=10_000))


def _splits(draw: Callable[..., dict[str, np.ndarray]], **sizes: int) -> dict[str, Any]:
    # RandomState, because NumPy promises that its streams never change.
    return {
        name: draw(np.random.RandomState(seed), size)
        for seed, (name, size) in enumerate(sizes.items())
    }
