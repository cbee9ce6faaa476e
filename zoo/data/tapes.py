"""The generated tasks of Graves et al. 2014: tapes of bits to copy, and items to recall."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta

from zoo.data.examples import are_texts
from zoo.data.lexicon import lengths, padded
from zoo.data.splits import Data, Ragged, Rows, rounded_up, widths_for
from zoo.data.tasks import Task
from zoo.errors import Refusal
from zoo.recipe import Batch

ITEM = 3  # vectors in an item to recall
MOST_VECTORS = 2048  # in an input

Tape = tuple[list[int], list[int]]  # what is shown, and what must then be written; bits as numbers


@dataclass(frozen=True)
class TapeOptions:
    """A `Config` inherits these flags if its model takes `--data copy` or `--data recall`."""

    longest: Annotated[int, Meta(ge=1, le=256)] = 20
    """Of copy: the most vectors in training. Every test sequence has twice as many."""
    items: Annotated[int, Meta(ge=2, le=64)] = 6
    """Of recall: the most items in training. Every test sequence has twice as many."""


@dataclass(frozen=True)
class TapeSpec:
    """Batches hold `inputs`, `targets` and `scored`, each [batch, width], and their `length`.

    A step's bits are one number. Above the `bits` of a vector, an input has two for delimiters.
    """

    task: Literal["copy", "recall"]
    bits: int
    widths: tuple[int, ...]  # at which it trains
    width: int
    kind: str = "tapes"
    unit: ClassVar[str] = "sequences"
    reads: ClassVar[tuple[str, ...]] = ("inputs", "scored")

    def example(self, options: TapeOptions) -> Batch:
        return _arrays([([0], [0])], self.width)

    def inputs(self, texts: Any, options: TapeOptions) -> Rows:
        """Vectors such as "10110010 00011100". To recall, the last three are the question."""
        tapes = []
        for text in texts if are_texts(texts) else [""]:
            given = re.findall(r"[^\s,?]+", text)
            is_bits = all(re.fullmatch(f"[01]{{{self.bits}}}", word) for word in given)
            whole = self.task == "copy" or (len(given) % ITEM == 0 and len(given) >= 3 * ITEM)
            if not (is_bits and whole and 0 < len(given) <= MOST_VECTORS):
                items = "" if self.task == "copy" else ": items of three, and then one of them"
                raise Refusal(
                    f"Give a list of texts, each of up to {MOST_VECTORS:,} vectors such as "
                    f"{'10110010'[: self.bits]} with spaces between{items}. Not {text[:40]!r}."
                )
            vectors = [int(word, 2) for word in given]
            tapes.append(
                _copy(vectors)
                if self.task == "copy"
                else _recall(vectors[:-ITEM], vectors[-ITEM:], [0] * ITEM)
            )
        return Rows(_arrays(tapes, rounded_up(max(len(a) + len(b) for a, b in tapes))))

    def __str__(self) -> str:
        return f"generated vectors of {self.bits} bits to {self.task}"


@dataclass(frozen=True)
class Tapes(Task):
    def prepare(self, options: Any, spec: Any = None, like: Any = None) -> Data:
        return Data(self.spec, {k: Ragged(v, self.spec.widths) for k, v in self.parts.items()})

    def as_test(self, options: Any, spec: Any) -> Rows:
        if spec.task != self.spec.task:
            raise Refusal(f"This run learned to {spec.task}, and cannot be scored on another task.")
        return super().as_test(options, spec)


def _copy(vectors: list[int]) -> Tape:
    return [*vectors, 1 << 8], vectors


def _recall(vectors: list[int], query: list[int], answer: list[int]) -> Tape:
    items = [x for i in range(0, len(vectors), ITEM) for x in (1 << 6, *vectors[i : i + ITEM])]
    return [*items, 1 << 7, *query, 1 << 7], answer


def _arrays(tapes: Sequence[Tape], width: int) -> dict[str, np.ndarray]:
    """The input is blank while the answer is written."""
    shown, answers = zip(*tapes, strict=True)
    steps, length = np.arange(width), lengths(shown) + lengths(answers)
    scored = (steps >= lengths(shown)[:, None]) & (steps < length[:, None])
    targets = np.zeros(scored.shape, np.uint8)
    targets[scored] = np.concatenate(answers)
    inputs = padded(shown, width).astype(np.uint16)
    return {"inputs": inputs, "targets": targets, "scored": scored, "length": length}


def _task(task: Any, bits: int, parts: Mapping[str, Sequence[Tape]]) -> Tapes:
    width = max(len(shown) + len(answer) for shown, answer in parts["test"])
    arrays = {name: _arrays(tapes, width) for name, tapes in parts.items()}
    return Tapes(TapeSpec(task, bits, widths_for(arrays["train"]["length"]), width), arrays)


def _sizes(random: np.random.RandomState, least: int, most: int) -> dict[str, list[int]]:
    usual = random.randint(least, most + 1, 40_256).tolist()
    return {"train": usual[256:], "val": usual[:256], "test": [2 * most] * 256}


def copy(options: TapeOptions) -> Tapes:
    """Vectors of 8 random bits, a delimiter, and then the same vectors from memory."""
    random, parts = np.random.RandomState(0), {}
    for name, sizes in _sizes(random, 1, options.longest).items():
        rows = random.randint(256, size=(len(sizes), max(sizes))).tolist()
        parts[name] = [_copy(row[:size]) for row, size in zip(rows, sizes, strict=True)]
    return _task("copy", 8, parts)


def recall(options: TapeOptions) -> Tapes:
    """Items of three vectors of 6 bits. Then one of them again, which asks for the one after it."""
    random, parts = np.random.RandomState(0), {}
    for name, sizes in _sizes(random, 2, options.items).items():
        rows = random.randint(64, size=(len(sizes), ITEM * max(sizes))).tolist()
        asked = (ITEM * random.randint(np.array(sizes) - 1)).tolist()
        parts[name] = [
            _recall(row[: ITEM * size], row[i : i + ITEM], row[i + ITEM : i + 2 * ITEM])
            for row, size, i in zip(rows, sizes, asked, strict=True)
        ]
    return _task("recall", 6, parts)
