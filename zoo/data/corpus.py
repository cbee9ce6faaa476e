"""A corpus that `zoo prepare` has tokenised: shards of tokens, which are mapped into memory."""

import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec
import numpy as np

from zoo.data.splits import Data, Stored, Windows, for_validation
from zoo.data.text import Text, TextOptions, TextSpec
from zoo.errors import Refusal
from zoo.options import Count

MANIFEST, TOKENIZER = "manifest.json", "tokenizer.json"
FORMAT, VERSION = "flax-zoo tokens", 1
MOST_HELD_OUT = 2**22  # tokens; of a smaller corpus, a tenth


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: str = FORMAT
    format_version: int = VERSION
    dtype: Literal["<u2", "<u4"]
    tokens: int
    documents: int
    shard_tokens: Count  # in each but the last
    end_of_document: int
    sha256: dict[str, str]  # of the tokeniser and of each shard, by file name
    digest: str  # of the tokeniser and the tokens, however they are cut into shards


def shard_name(number: int) -> str:
    return f"tokens-{number:05}.bin"


@dataclass(frozen=True)
class Tokens(Stored):
    """Those from `start` to `stop`."""

    folder: Path
    manifest: Manifest
    start: int
    stop: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.stop - self.start,)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.manifest.dtype)

    def __getitem__(self, positions: Any) -> np.ndarray:
        shards, offsets = np.divmod(self.start + np.int64(positions), self.manifest.shard_tokens)
        tokens = np.empty(offsets.shape, self.dtype)
        for number in np.unique(shards).tolist():
            here = shards == number
            tokens[here] = self._shard(number)[offsets[here]]
        return tokens

    def load(self) -> np.ndarray:
        size = self.manifest.shard_tokens
        firsts = range(self.start // size * size, self.stop, size)
        parts = [self._shard(i // size)[max(0, self.start - i) : self.stop - i] for i in firsts]
        return np.concatenate(parts)

    @functools.cached_property
    def _shard(self) -> Any:
        @functools.lru_cache(128)  # each map holds a file open
        def mapped(number: int) -> np.ndarray:
            return np.memmap(self.folder / shard_name(number), self.dtype, "r").view(np.ndarray)

        return mapped


@dataclass(frozen=True)
class Corpus:
    tokens: Tokens
    spec: TextSpec
    digest: str
    validation: Tokens | np.ndarray | None = None  # None: the end of `tokens`
    kind: ClassVar[str] = "text"

    def with_validation(self, other: "Corpus | Text") -> "Corpus":
        tokens: Tokens | np.ndarray
        if isinstance(other, Corpus):
            other._require(self.spec, "the training data")
            tokens = other.tokens
        else:
            tokens = self.spec.tokenizer.encode(for_validation(other.parts))
        return replace(self, validation=tokens)

    def prepare(
        self, options: TextOptions, spec: TextSpec | None = None, like: TextSpec | None = None
    ) -> Data:
        """The splits of a new run, perhaps for weights trained on `like`, or of a stored `spec`."""
        self._require(spec := spec or like or self.spec, "the weights")
        parts: Mapping[str, Any] = {"train": self.tokens, "val": self.validation}
        if self.validation is None:
            cut = len(self.tokens) - min(MOST_HELD_OUT, len(self.tokens) // 10)
            parts = {
                "train": replace(self.tokens, stop=cut),
                "val": replace(self.tokens, start=cut),
            }
        for name, tokens in parts.items():
            if len(tokens) <= options.context:
                raise Refusal(
                    f"The {name} part of {self.tokens.folder} has {len(tokens):,} tokens, and a "
                    f"context of {options.context} needs {options.context + 1}. Use more text."
                )
        return Data(spec, {k: Windows({"tokens": v}, options.context) for k, v in parts.items()})

    def as_test(self, options: TextOptions, spec: TextSpec) -> Windows:
        self._require(spec, "the weights")
        return Windows({"tokens": self.tokens}, options.context)

    def _require(self, spec: TextSpec, whose: str) -> None:
        if spec.vocabulary != self.spec.vocabulary:
            raise Refusal(
                f"{self.tokens.folder} has other tokens than {whose}. Prepare it again with the "
                "same --tokenizer, or give the text itself."
            )


def matches(folder: Path) -> bool:
    manifest = folder / MANIFEST
    is_ours = manifest.is_file() and FORMAT.encode() in manifest.read_bytes()
    return is_ours or (folder / shard_name(0)).is_file()


def read(folder: Path) -> Corpus:
    """Checks each shard's size. Hashing them all would read the whole corpus on every host."""
    again = "Run `zoo prepare` again."
    try:
        fields = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=dict)
        if (version := fields.get("format_version")) != VERSION:
            raise Refusal(f"{folder} has format version {version}. Upgrade flax-zoo to read it.")
        manifest = msgspec.convert(fields, Manifest)
    except FileNotFoundError:
        raise Refusal(f"{folder} has no {MANIFEST}, so it is unfinished. {again}") from None
    except msgspec.MsgspecError as error:
        raise Refusal(f"{folder / MANIFEST} is damaged: {error}. {again}") from None
    width = np.dtype(manifest.dtype).itemsize
    for number, first in enumerate(range(0, manifest.tokens, manifest.shard_tokens)):
        size = width * min(manifest.shard_tokens, manifest.tokens - first)
        if not (shard := folder / shard_name(number)).exists() or shard.stat().st_size != size:
            raise Refusal(f"{shard} is missing, or does not have its {size:,} bytes. {again}")
    definition = (folder / TOKENIZER).read_bytes()
    if hashlib.sha256(definition).hexdigest() != manifest.sha256.get(TOKENIZER):
        raise Refusal(f"{folder / TOKENIZER} is not the one that made these tokens. {again}")
    tokens = Tokens(folder, manifest, 0, manifest.tokens)
    return Corpus(tokens, TextSpec.defined_by(definition.decode()), manifest.digest)
