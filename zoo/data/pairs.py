"""Sentences and their translations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from zoo.console import say
from zoo.data.examples import Examples, are_texts
from zoo.data.lexicon import END, Lexicon, LexiconOptions, lengths, padded
from zoo.data.splits import Data, Ragged, Rows, most_held_out, rounded_up, widths_for
from zoo.errors import Refusal, some
from zoo.recipe import Batch


@dataclass(frozen=True)
class PairOptions(LexiconOptions):
    """A `Config` inherits these flags if its model takes pairs of sentences."""

    source: str | None = None
    """The language to read: its files' ending, or its column. None: the first."""
    target: str | None = None
    """The language to write. None: the other."""
    longest: Annotated[int, Meta(ge=2, le=4096)] = 100
    """Pairs with a sentence of more tokens are left out."""


@dataclass(frozen=True, kw_only=True)
class PairSpec:
    """Batches hold `source` and `target`, [batch, width], and the `length` of the longer one.

    Each sentence closes with the lexicon's `END`, and is then padded with 0.
    """

    source: Lexicon
    target: Lexicon
    languages: tuple[str, str]
    widths: tuple[int, ...]  # at which it trains
    width: int  # of the longest sentence in any split
    kind: str = "pairs"
    unit: ClassVar[str] = "pairs"
    reads: ClassVar[tuple[str, ...]] = ("source",)

    def example(self, options: PairOptions) -> Batch:
        tokens = np.zeros((1, self.width), np.int32)
        return {"source": tokens, "target": tokens, "length": np.ones(1, np.int32)}

    def inputs(self, texts: Any, options: PairOptions) -> Rows:
        if not are_texts(texts):
            raise Refusal("Give a sentence, or a list of sentences.")
        rows = _closed(self.source, texts)
        sized = zip(texts, rows, strict=True)
        if long := [repr(text[:40]) for text, row in sized if len(row) > options.longest]:
            raise Refusal(
                f"The model reads sentences of up to {options.longest} tokens, unlike "
                f"{some(long)}. Put each sentence on a line of its own."
            )
        return Rows({"source": padded(rows, rounded_up(lengths(rows).max()))})

    def __str__(self) -> str:
        sides = zip(self.languages, (self.source, self.target), strict=True)
        return " to ".join(f"{name} ({len(lexicon):,} tokens)" for name, lexicon in sides)


class Pair(NamedTuple):
    source: str
    target: str


@dataclass(frozen=True)
class Pairs(Examples[Pair]):
    languages: tuple[str, str] = ("source", "target")
    kind: ClassVar[str] = "pairs"

    @classmethod
    def from_python(cls, parts: Mapping[str, tuple[Any, Any]]) -> "Pairs | None":
        if not all(are_texts(side) for part in parts.values() for side in part):
            return None
        for sources, targets in parts.values():
            if len(sources) != len(targets):
                raise Refusal(f"There are {len(sources):,} sources, but {len(targets):,} targets.")
        return cls({name: list(map(Pair, *part)) for name, part in parts.items()})

    def family(self, example: Pair) -> str:
        return example.source.lower()

    def prepare(
        self, options: PairOptions, spec: PairSpec | None = None, like: PairSpec | None = None
    ) -> Data:
        parts = self.divided(options)
        if earlier := spec or like:
            lexicons = earlier.source, earlier.target
        else:
            source, target = zip(*parts["train"], strict=True)
            lexicons = Lexicon.learn(source, options), Lexicon.learn(target, options)
        rows = {name: _encoded(part, *lexicons, options, name) for name, part in parts.items()}
        spec = spec or PairSpec(
            source=lexicons[0],
            target=lexicons[1],
            languages=self.languages,
            widths=widths_for(rows["train"][2]),
            width=max(int(length.max()) for _, _, length in rows.values()),
        )
        return Data(spec, {name: _split(*part, spec) for name, part in rows.items()})

    def as_test(self, options: PairOptions, spec: PairSpec) -> Rows:
        part = most_held_out(self.parts)
        return _split(*_encoded(part, spec.source, spec.target, options, "test"), spec)


def _closed(lexicon: Lexicon, texts: Sequence[str]) -> list[list[int]]:
    end = lexicon.mark(END)
    return [[*row, end] for row in lexicon.encode(texts)]


def _encoded(
    pairs: Sequence[Pair], source: Lexicon, target: Lexicon, options: PairOptions, name: str
) -> tuple[list[list[int]], list[list[int]], np.ndarray]:
    sources, targets = map(_closed, (source, target), zip(*pairs, strict=True))
    length = np.maximum(lengths(sources), lengths(targets))
    kept = np.flatnonzero(length <= options.longest)
    if len(kept) < len(pairs):
        count = f"{len(pairs) - len(kept):,} of {len(pairs):,} {name} pairs"
        problem = f"{count} have more tokens than --longest {options.longest}"
        if not len(kept):
            raise Refusal(f"{problem}. Give shorter sentences, or raise it.")
        say(f"{problem}, and are left out.")
    return [sources[i] for i in kept], [targets[i] for i in kept], length[kept]


def _split(sources: Any, targets: Any, length: np.ndarray, spec: PairSpec) -> Ragged:
    width = max(spec.width, length.max())
    arrays = {"source": padded(sources, width), "target": padded(targets, width), "length": length}
    return Ragged(arrays, spec.widths)
