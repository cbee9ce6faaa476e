"""A text becomes windows of tokens. Validation text is set aside before any window is cut."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from zoo.console import say
from zoo.data.files import EncodingOptions, normalize
from zoo.data.splits import Data, Rows, Windows, digest, for_validation, most_held_out
from zoo.data.tokenizers import (
    BytePairs,
    Characters,
    Subwords,
    VocabularySize,
    Words,
    definition_of,
)
from zoo.errors import Refusal, some
from zoo.options import Count
from zoo.recipe import Batch

LONG_PASSAGE = 100  # characters; shorter passages repeat by chance


@dataclass(frozen=True)
class TextOptions(EncodingOptions):
    """A `Config` inherits these flags if its model takes text."""

    context: Count = 64
    """How many tokens the model sees at once."""
    tokenizer: str = "char"
    """char, word, bpe (byte pairs learned from the training text), hf:NAME, or a tokenizer.json."""
    vocab_size: VocabularySize = 4096
    """The most tokens that bpe or word may learn."""
    field: str | None = None
    """Which field of JSON Lines or of tfds:NAME holds the text. None: text, or the only one."""

    @property
    def same_tokens(self) -> dict[str, str]:
        """The flags of a run that starts from this one's weights. The spec has the rest."""
        return {"tokenizer": self.tokenizer if self.tokenizer in ("char", "word") else "bpe"}


@dataclass(frozen=True)
class TextSpec:
    """Batches hold `tokens`, `targets` (the next ones) and `scored`, each [batch, context]."""

    vocabulary: tuple[str, ...]
    merges: tuple[tuple[str, str], ...] | None = None  # of byte pairs
    definition: str | None = None  # or a whole tokenizer.json
    counts: tuple[int, ...] | None = None  # of each in training, if the tokens are whole words
    kind: str = "text"
    unit: ClassVar[str] = "windows"
    reads: ClassVar[tuple[str, ...]] = ("tokens", "length")

    @classmethod
    def defined_by(cls, definition: str) -> "TextSpec":
        return cls(Subwords.defined_by(definition).vocabulary, definition=definition)

    @property
    def by_character(self) -> bool:
        return self.merges is None and self.definition is None and self.counts is None

    @functools.cached_property
    def tokenizer(self) -> Characters | Subwords:
        if self.counts is not None:
            return Words(self.vocabulary)
        if self.definition is not None:
            return Subwords.defined_by(self.definition)
        if self.merges is None:
            return Characters(self.vocabulary)
        return BytePairs(self.vocabulary, self.merges)

    def example(self, options: TextOptions) -> Batch:
        window = Windows({"tokens": np.zeros(1, np.uint8)}, options.context).take(np.zeros(1, int))
        return {**window, "length": np.ones(1, np.int32)}

    def prompt(self, text: str) -> np.ndarray:
        """The tokens of `text`. An empty one starts as a line does, if the data had lines."""
        opening = "" if self.by_character and "\n" not in self.vocabulary else "\n"
        tokens = self.tokenizer.encode(normalize(text) or opening)
        return tokens if len(tokens) else np.zeros(1, tokens.dtype)

    def inputs(self, texts: Sequence[str], context: int) -> Rows:
        """The last `context` `tokens` of each text, padded at the end, and their `length`."""
        if not (len(texts) and all(isinstance(text, str) for text in texts)):
            raise Refusal("Give a text, or a list of texts.")
        prompts = [self.prompt(text) for text in texts]
        if cropped := sum(len(prompt) > context for prompt in prompts):
            say(f"{cropped:,} texts have over {context} tokens. The model sees the last {context}.")
        length = np.array([min(len(prompt), context) for prompt in prompts], np.int32)
        width = min(context, 2 ** (int(length.max()) - 1).bit_length())  # so few shapes compile
        tokens = [np.pad(p[-n:], (0, width - int(n))) for p, n in zip(prompts, length, strict=True)]
        return Rows({"tokens": np.array(tokens, np.int32), "length": length})

    def __str__(self) -> str:
        tokens = "characters" if self.by_character else "words" if self.counts else "tokens"
        return f"text with a vocabulary of {len(self.vocabulary):,} {tokens}"


@dataclass(frozen=True)
class Text:
    text: str
    held_out: Mapping[str, str] = dataclasses.field(default_factory=dict)  # "val" and "test"
    kind: ClassVar[str] = "text"

    @functools.cached_property
    def digest(self) -> str:
        return digest([self.text, *itertools.chain(*sorted(self.held_out.items()))])

    @property
    def parts(self) -> dict[str, str]:
        return {"train": self.text, **self.held_out}

    def with_validation(self, other: object) -> "Text":
        if not isinstance(other, Text):
            raise Refusal("--val-data is a prepared corpus, but --data is not. Give its text.")
        return Text(self.text, {**self.held_out, "val": for_validation(other.parts)})

    def prepare(
        self, options: TextOptions, spec: TextSpec | None = None, like: TextSpec | None = None
    ) -> Data:
        """The splits of a new run, perhaps for weights trained on `like`, or of a stored `spec`."""
        cut = len(self.text) if "val" in self.held_out else len(self.text) * 9 // 10
        parts = {"train": self.text[:cut], "val": self.text[cut:], **self.held_out}
        if spec is None:
            _warn_of_repeats(parts["train"], parts["val"])
            spec = _describe(parts, options, like)
        tokens = {name: spec.tokenizer.encode(part) for name, part in parts.items()}
        name = min(tokens, key=lambda name: (len(tokens[name]), name != "val"))
        if (shortest := len(tokens[name])) <= options.context:
            fix = f", or --context {shortest - 1}" if shortest > 1 else ""
            ours = name == "val" and name not in self.held_out
            part = "last tenth, held out for validation," if ours else f"{name} part"
            raise Refusal(
                f"The text has {len(self.text):,} characters. Its {part} has {shortest:,} tokens, "
                f"and a context of {options.context} needs {options.context + 1}. "
                f"Use a longer text{fix}."
            )
        return Data(spec, {k: Windows({"tokens": v}, options.context) for k, v in tokens.items()})

    def as_test(self, options: TextOptions, spec: TextSpec) -> Windows:
        """A text that a run has not seen: its most held-out part, whole."""
        tokens = spec.tokenizer.encode(most_held_out(self.parts))
        if len(tokens) < 2:
            raise Refusal(f"The text has {len(tokens)} tokens. Scoring it needs at least 2.")
        return Windows({"tokens": tokens}, options.context)


def _describe(parts: Mapping[str, str], options: TextOptions, like: TextSpec | None) -> TextSpec:
    if options.tokenizer not in ("char", "word", "bpe"):
        spec = TextSpec.defined_by(definition_of(options.tokenizer))
        if like and like.vocabulary != spec.vocabulary:
            raise Refusal("The weights of --init-from have other tokens. Leave out --tokenizer.")
        return like or spec
    theirs = like and ("char" if like.by_character else "word" if like.counts else "bpe")
    if like and options.tokenizer != theirs:
        raise Refusal(f"The weights of --init-from know only the tokens of --tokenizer {theirs}.")
    if options.tokenizer == "word":
        if like:
            return like
        vocabulary, counts = Words.learn(parts["train"], options.vocab_size)
        return TextSpec(vocabulary, counts=counts)
    if options.tokenizer == "bpe":
        return like or TextSpec(*BytePairs.learn([parts["train"]], options.vocab_size))
    # Every part's alphabet, or the held-out text could not be spelled. Known ones keep their ids.
    known = like.vocabulary if like else ()
    return TextSpec((*known, *sorted(set().union(*parts.values()) - set(known))))


def _warn_of_repeats(train: str, val: str) -> None:
    def passages(text: str) -> set[str]:
        return {p for end in ("\n\n", "\n") for p in text.split(end) if len(p) >= LONG_PASSAGE}

    shared = passages(val) & passages(train)
    if repeats := sorted(p for p in shared if any(map(str.isalnum, p))):  # a table's rule is none
        say(
            f"Warning: {len(repeats):,} passages of the validation text are also in the training "
            f"text, which flatters the validation loss: {some([repr(p[:40]) for p in repeats])}."
        )
