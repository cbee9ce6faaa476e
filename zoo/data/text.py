"""A text becomes windows of tokens. Its last tenth is held out before any window is cut."""

import functools
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from zoo.console import say
from zoo.data.splits import Data, Windows, digest
from zoo.data.tokenizers import BytePairs, Characters
from zoo.errors import Refusal, some
from zoo.options import Count
from zoo.recipe import Batch

MAX_BYTES = 2**30  # the text and its tokens are held in memory
LONG_PASSAGE = 100  # characters; shorter passages repeat by chance


@dataclass(frozen=True)
class TextOptions:
    """A `Config` inherits these flags if its model takes text."""

    context: Count = 64
    """How many tokens the model sees at once."""
    tokenizer: Literal["char", "bpe"] = "char"
    """One token per character, or byte pairs learned from the training text."""
    vocab_size: Annotated[int, Meta(ge=256, le=2**20)] = 4096
    """The most tokens that bpe may learn."""
    encoding: str = "utf-8"
    """The encoding of the text file."""


@dataclass(frozen=True)
class TextSpec:
    """Batches hold `tokens`, `targets` (the next ones) and `scored`, each [batch, context]."""

    vocabulary: tuple[str, ...]
    merges: tuple[tuple[str, str], ...] | None = None  # None where tokens are characters
    kind: str = "text"
    unit: ClassVar[str] = "windows"

    @functools.cached_property
    def tokenizer(self) -> Characters | BytePairs:
        if self.merges is None:
            return Characters(self.vocabulary)
        return BytePairs(self.vocabulary, self.merges)

    def example(self, options: TextOptions) -> Batch:
        return Windows({"tokens": np.zeros(1, np.uint8)}, options.context).take(np.zeros(1, int))

    def __str__(self) -> str:
        tokens = "characters" if self.merges is None else "byte-pair tokens"
        return f"text with a vocabulary of {len(self.vocabulary):,} {tokens}"


@dataclass(frozen=True)
class Text:
    text: str
    kind: ClassVar[str] = "text"

    @functools.cached_property
    def digest(self) -> str:
        return digest([self.text])

    def prepare(self, options: TextOptions, spec: TextSpec | None = None) -> Data:
        """The splits of a new run or, given its `spec`, of a stored one."""
        cut = len(self.text) * 9 // 10
        parts = {"train": self.text[:cut], "val": self.text[cut:]}
        if spec is None:
            _warn_of_repeats(parts["train"], parts["val"])
            if options.tokenizer == "bpe":
                spec = TextSpec(*BytePairs.learn(parts["train"], options.vocab_size))
            else:  # the whole text's alphabet, or validation could not be spelled
                spec = TextSpec(tuple(sorted(set(self.text))))
        tokens = {name: spec.tokenizer.encode(part) for name, part in parts.items()}
        if (shortest := min(map(len, tokens.values()))) <= options.context:
            fix = f", or --context {shortest - 1}" if shortest > 1 else ""
            raise Refusal(
                f"The text has {len(self.text):,} characters. Its last tenth, held out for "
                f"validation, has {len(tokens['val']):,} tokens, and a context of "
                f"{options.context} needs {options.context + 1}. Use a longer text{fix}."
            )
        return Data(spec, {k: Windows({"tokens": v}, options.context) for k, v in tokens.items()})

    def as_test(self, options: TextOptions, spec: TextSpec) -> Windows:
        """A text that a run has not seen, whole."""
        tokens = spec.tokenizer.encode(self.text)
        if len(tokens) < 2:
            raise Refusal(f"The text has {len(tokens)} tokens. Scoring it needs at least 2.")
        return Windows({"tokens": tokens}, options.context)


def read_text(path: Path, encoding: str) -> Text:
    """Line ends become LF, accents join their letters, and a byte-order mark is dropped."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise Refusal(
            f"{path} has {size / 2**30:.1f} GiB. The limit for a text is 1 GiB: use a part of it."
        )
    fix = "If it is text, name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise Refusal(f"{path} is not {encoding} text at byte {error.start:,}. {fix}") from None
    except (LookupError, UnicodeError) as error:
        raise Refusal(f"Cannot read {path} as {encoding}: {error}. {fix}") from None
    if "\0" in text:  # valid in UTF-8, but the mark of UTF-16 or of a binary file
        offset = path.read_bytes().index(0)
        raise Refusal(f"{path} is not {encoding} text: byte {offset:,} is zero. {fix}")
    return Text(unicodedata.normalize("NFC", text))


def _warn_of_repeats(train: str, val: str) -> None:
    def passages(text: str) -> set[str]:
        return {p for end in ("\n\n", "\n") for p in text.split(end) if len(p) >= LONG_PASSAGE}

    if repeats := sorted(passages(val) & passages(train)):
        say(
            f"Warning: {len(repeats):,} passages of the validation text are also in the training "
            f"text, which flatters the validation loss: {some([repr(p[:40]) for p in repeats])}."
        )
