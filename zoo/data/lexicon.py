"""Sentences as rows of tokens, with marks for padding, blanks, and a sentence's two ends."""

import functools
import itertools
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from zoo.data.classes import ClassOptions
from zoo.data.files import EncodingOptions, normalize
from zoo.data.tokenizers import BytePairs, Subwords, VocabularySize

# As BERT spells them. No merge of byte pairs can build one, so a text never holds a mark.
PAD, MASK, START, END = MARKS = "[PAD]", "[MASK]", "[CLS]", "[SEP]"


@dataclass(frozen=True)
class LexiconOptions(ClassOptions, EncodingOptions):
    vocab_size: VocabularySize = 4096
    """The most byte pairs to learn from the training text. 256 spells it byte by byte."""
    lowercase: bool = False
    """Read and write all text in lower case."""


@dataclass(frozen=True)
class Lexicon:
    """Token 0 is the padding."""

    vocabulary: tuple[str, ...]
    merges: tuple[tuple[str, str], ...] = ()
    lowercase: bool = False
    definition: str | None = None  # a published tokenizer.json, in place of the merges

    @classmethod
    def learn(cls, texts: Iterable[str], options: LexiconOptions) -> "Lexicon":
        spaced = map(cls((), lowercase=options.lowercase)._spaced, texts)
        vocabulary, merges = BytePairs.learn(spaced, options.vocab_size)
        return cls((*MARKS, *vocabulary), merges, options.lowercase)

    def __len__(self) -> int:
        return len(self.vocabulary)

    def mark(self, name: str) -> int:
        return self.vocabulary.index(name)

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        return self._tokenizer.encode_each(list(map(self._spaced, texts)))

    def encode_blanks(self, text: str) -> list[int]:
        """With each [MASK] as that mark. A blank holds its own space, as a word's token does."""
        first, *others = text.split(MASK)
        rest = [self._spaced(x)[not x[:1].isspace() :] for x in others]
        rows = self._tokenizer.encode_each([self._spaced(first), *rest])
        return [token for row in rows for token in (self.mark(MASK), *row)][1:]

    def decode(self, tokens: Iterable[int]) -> str:
        """Up to the sentence's end."""
        return self._tokenizer.decode(self.sentence(tokens)).strip()

    def spell(self, tokens: Iterable[int]) -> list[str]:
        """Each token by itself, for a figure or an answer."""
        return [self._tokenizer.decode([int(token)]).strip() for token in tokens]

    def sentence(self, tokens: Iterable[int]) -> list[int]:
        ends = 0, self.mark(END)
        return list(itertools.takewhile(lambda token: token not in ends, map(int, tokens)))

    def _spaced(self, text: str) -> str:
        """A space before every word, so that the first is spelled like the others."""
        text = normalize(text)
        return "".join(f" {word}" for word in (text.lower() if self.lowercase else text).split())

    @functools.cached_property
    def _tokenizer(self) -> Subwords:
        if self.definition is None:
            return BytePairs(self.vocabulary, self.merges)
        return Subwords.defined_by(self.definition, marks_are_text=True)


def padded(rows: Sequence[Sequence[int]], width: int) -> Int[np.ndarray, "rows width"]:
    table = np.zeros((len(rows), width), np.int32)
    is_token = np.arange(width) < lengths(rows)[:, None]
    table[is_token] = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    return table


def lengths(rows: Sequence[Sized]) -> Int[np.ndarray, "rows"]:
    return np.fromiter(map(len, rows), np.int32, len(rows))
