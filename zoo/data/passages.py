"""Passages of text that a model reads whole: to fill in their blanks, or to learn their classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from zoo.console import say
from zoo.data.classes import ClassSpec, check_labels, chosen, describe
from zoo.data.examples import Examples, are_texts, numbered
from zoo.data.lexicon import END, MASK, START, Lexicon, LexiconOptions, lengths, padded
from zoo.data.splits import Data, Ragged, Rows, most_held_out, rounded_up, widths_for
from zoo.data.text import Text
from zoo.data.tokenizers import pieces
from zoo.errors import Refusal
from zoo.options import Count
from zoo.recipe import Batch

MOST_BLANKS = 8  # in one input


@dataclass(frozen=True)
class PassageOptions(LexiconOptions):
    """A `Config` inherits these flags if its model takes passages."""

    context: Annotated[int, Meta(ge=3, le=2**16)] = 64
    """How many tokens the model sees at once. A longer labelled text loses its end."""
    field: str | None = None
    """The column or the field of JSON Lines that holds the text. None: text, or the wordiest."""
    label: str | None = None
    """The column of a table that holds each text's class. None: label, or the only other one."""
    labels: Count | None = None
    """Keep the labels of only this many training texts, spread evenly over the classes."""


class Passage(NamedTuple):
    text: str
    label: str = ""  # if it has one


@dataclass(frozen=True, kw_only=True)
class PassageSpec(ClassSpec):
    """Batches hold `tokens` [batch, width], from `START` to `END` and then 0, and their `length`.

    With classes they also hold the `label` of `tokens`, and other text, `unlabelled`. The
    `length` is then that of the longer.
    """

    lexicon: Lexicon
    widths: tuple[int, ...]  # at which it trains
    width: int
    field: str | None = None  # the column of its text, if it was a table
    kind: str = "passages"
    unit: ClassVar[str] = "passages"
    reads: ClassVar[tuple[str, ...]] = ("tokens",)

    def how_to_label(self) -> str:
        return "Give a CSV file with the columns text and label."

    def example(self, options: PassageOptions) -> Batch:
        return _split([[0]], [[0]], np.zeros(1, np.int32), self).arrays

    def inputs(self, texts: Any, options: PassageOptions) -> Rows:
        """[MASK] in a text is a blank."""
        if not are_texts(texts):
            raise Refusal("Give a text, or a list of texts.")
        rows, mask = list(map(self.lexicon.encode_blanks, texts)), self.lexicon.mark(MASK)
        for text, row in zip(texts, rows, strict=True):
            if row.count(mask) > MOST_BLANKS or mask in row[options.context - 2 :]:
                raise Refusal(
                    f"A text may have {MOST_BLANKS} blanks, all in its first {options.context - 2} "
                    f"tokens, unlike {text[:40]!r}."
                )
        rows = _framed(rows, self.lexicon, options)
        return Rows({"tokens": padded(rows, min(options.context, rounded_up(lengths(rows).max())))})

    def __str__(self) -> str:
        return f"text with a vocabulary of {len(self.lexicon):,} tokens{self.about_classes()}"


@dataclass(frozen=True)
class Passages(Examples[Passage]):
    """If none has a label, each part is one running text, to be cut wherever the context ends."""

    field: str | None = None
    kind: ClassVar[str] = "passages"

    @classmethod
    def of(cls, text: Text) -> "Passages":
        return cls({name: [Passage(part)] for name, part in text.parts.items()})

    @classmethod
    def from_python(cls, parts: Mapping[str, tuple[Any, Any]]) -> "Passages | None":
        """Texts, or texts and their labels."""
        if not all(are_texts(texts) for texts, _ in parts.values()):
            return None
        found = {}
        for name, (texts, labels) in parts.items():
            names = [""] * len(texts) if labels is None else check_labels(labels, len(texts), name)
            found[name] = list(map(Passage, texts, map(str, names)))
        return cls(found)

    def family(self, example: Passage) -> str:
        return example.text

    def stratum(self, example: Passage) -> str:
        return example.label

    def prepare(
        self,
        options: PassageOptions,
        spec: PassageSpec | None = None,
        like: PassageSpec | None = None,
    ) -> Data:
        has_labels = any(label for _, label in most_held_out(self.parts))
        has_labels |= any(label for _, label in self.parts.get("train", ()))
        parts = self.divided(options) if has_labels else self._running()
        earlier = spec or like
        lexicon = (
            earlier.lexicon if earlier else Lexicon.learn((x for x, _ in parts["train"]), options)
        )
        rows = {k: _encoded(part, lexicon, options, has_labels) for k, part in parts.items()}
        kept = {
            k: _labelled(part, options.labels if k == "train" else None)
            for k, part in parts.items()
        }
        if has_labels and (bare := [name for name in parts if not len(kept[name])]):
            raise Refusal(f"No text of the {bare[0]} part has a label.")
        if spec is None:
            labels, classes = _labels(parts["train"], kept["train"])
            spec = PassageSpec(
                lexicon=lexicon,
                widths=widths_for(lengths(rows["train"])),
                width=max(int(lengths(part).max()) for part in rows.values()),
                field=self.field,
                **describe(labels, classes, options),
            )
            if has_labels:
                spec.require_classes()
        return Data(
            spec, {k: _paired(parts[k], rows[k], kept[k], spec, k == "train") for k in parts}
        )

    def as_test(self, options: PassageOptions, spec: PassageSpec) -> Rows:
        part = most_held_out(self.parts)
        rows = _encoded(part, spec.lexicon, options, bool(spec.classes))
        return _paired(part, rows, _labelled(part, None), spec, False)

    def _running(self) -> dict[str, Sequence[Passage]]:
        texts = {name: " ".join(text for text, _ in part) for name, part in self.parts.items()}
        if "train" not in texts:
            raise Refusal(f"This data has only a {' and a '.join(texts)} part, no train.")
        if "val" not in texts:
            whole, cut = texts["train"], len(texts["train"]) * 9 // 10
            texts |= {"train": whole[:cut], "val": whole[cut:]}
        return {name: [Passage(texts[name])] for name in ("train", "val", "test") if name in texts}


def _framed(
    rows: Sequence[list[int]], lexicon: Lexicon, options: PassageOptions
) -> list[list[int]]:
    room, start, end = options.context - 2, lexicon.mark(START), lexicon.mark(END)
    if cut := sum(len(row) > room for row in rows):
        say(f"{cut:,} of {len(rows):,} texts have over {room} tokens, and lose their ends.")
    return [[start, *row[:room], end] for row in rows]


def _encoded(
    part: Sequence[Passage], lexicon: Lexicon, options: PassageOptions, apart: bool
) -> list[list[int]]:
    if apart:
        return _framed(lexicon.encode(text for text, _ in part), lexicon, options)
    chunks = (piece for text, _ in part for piece in pieces(text))
    tokens, room = [token for row in lexicon.encode(chunks) for token in row], options.context - 2
    if not tokens:
        raise Refusal("The text is too short to hold a part of it out. Give a longer one.")
    return _framed([tokens[i : i + room] for i in range(0, len(tokens), room)], lexicon, options)


def _labelled(part: Sequence[Passage], most: int | None) -> np.ndarray:
    """Which have a label that counts. A choice of `most` ignores the seed."""
    rows = np.flatnonzero([bool(label) for _, label in part])
    if most is None or most >= len(rows):
        return rows
    classes = numbered(part[i].label for i in rows.tolist())
    if most <= classes.max():
        raise Refusal(f"--labels {most} is too few for {classes.max() + 1:,} classes.")
    say(f"Keeping {most:,} of the {len(rows):,} training labels.")
    return rows[chosen(classes, most)]


def _labels(part: Sequence[Passage], kept: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    classes, labels = np.unique([part[i].label for i in kept], return_inverse=True)
    return labels, tuple(classes.tolist())


def _paired(
    part: Sequence[Passage],
    rows: list[list[int]],
    kept: np.ndarray,
    spec: PassageSpec,
    trains: bool,
) -> Ragged:
    """In training, the labelled texts repeat until every text has one beside it."""
    if not spec.classes:
        return _split(rows, rows, None, spec)
    labels = spec.relabel(*_labels(part, kept))
    turns = np.arange(len(rows) if trains else len(kept)) % len(kept)
    labelled = [rows[i] for i in kept[turns]]
    return _split(labelled, rows if trains else labelled, labels[turns], spec)


def _split(rows: Any, others: Any, labels: np.ndarray | None, spec: PassageSpec) -> Ragged:
    length = np.maximum(lengths(rows), lengths(others))
    width = max(spec.width, length.max())
    arrays = {"tokens": padded(rows, width), "length": length}
    if spec.classes and labels is not None:
        arrays |= {"unlabelled": padded(others, width), "label": labels}
    return Ragged(arrays, spec.widths)
