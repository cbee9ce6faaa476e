"""`zoo prepare`: tokenises a corpus once, in bounded memory and on every core."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any

import msgspec
import numpy as np
from etils import epath

from zoo import options
from zoo.console import say
from zoo.data import documents, remote, tokenizers
from zoo.data.corpus import MANIFEST, TOKENIZER, Manifest, shard_name
from zoo.data.documents import Piece
from zoo.data.splits import digest
from zoo.data.text import TextOptions
from zoo.errors import Failure, Refusal, some

SHARD_TOKENS = 2**28
BATCH = 2**21  # characters that are tokenised at once
SAMPLE, SAMPLE_FILES = 2**25, 64  # the characters that bpe is learned from, and their files
LINE_SECONDS = 10


@dataclass(frozen=True)
class _Options(TextOptions):
    tokenizer: str = "bpe"
    vocab_size: tokenizers.VocabularySize = 32_768


def prepare(*sources: str | os.PathLike[str], to: str | os.PathLike[str], **flags: Any) -> Manifest:
    """Tokenises files, folders or globs into the folder `to`, which `data=` then takes.

    `flags` are `tokenizer` (bpe, hf:NAME or a tokenizer.json), `vocab_size`, `field`, `encoding`.
    """
    options.check_names(flags, ["tokenizer", "vocab_size", "field", "encoding"])
    settings = options.parse(_Options, flags)
    if not sources or not os.fspath(to):
        raise Refusal("Name the text to tokenise, and with --to a new folder for its tokens.")
    if settings.tokenizer == "char":
        raise Refusal("A corpus cannot have --tokenizer char. For bytes, use --vocab-size 256.")
    folder = remote.path(to if remote.matches(to) else options.expand(to))
    try:
        leftovers = _leftovers(folder)
        paths = documents.find(sources)
        paths = [path for path in paths if not _absolute(path).is_relative_to(_absolute(folder))]
        tokenizer = _tokenizer(paths, settings)
        folder.mkdir(parents=True, exist_ok=True)
        for path in leftovers:
            path.unlink()
        pieces = (
            p for path in paths for p in documents.pieces(path, settings.encoding, settings.field)
        )
        return _write(pieces, tokenizer, folder)
    except OSError as error:
        raise Failure(f"Could not prepare {to}: {error}.") from None


def _absolute(path: epath.Path) -> epath.Path:
    return path if remote.matches(path) else path.resolve()


def _leftovers(folder: epath.Path) -> list[epath.Path]:
    """The files of an earlier try that was cut short. Anything else is the user's."""
    if not folder.exists():
        return []
    paths = list(folder.iterdir()) if folder.is_dir() else [folder]
    ours = {shard_name(number) for number in range(len(paths))}
    ours |= {TOKENIZER} if folder / shard_name(0) in paths else set()
    if others := sorted(path.name for path in paths if path.name not in ours):
        raise Refusal(f"{folder} already holds {some(others)}. Remove it, or name another --to.")
    return paths


def _tokenizer(paths: Sequence[epath.Path], settings: _Options) -> tokenizers.Subwords:
    if settings.tokenizer != "bpe":
        return tokenizers.Subwords.defined_by(tokenizers.definition_of(settings.tokenizer))
    chosen, sample = paths[:: len(paths) // SAMPLE_FILES + 1], list[str]()
    for path in chosen:
        pieces = documents.pieces(path, settings.encoding, settings.field)
        sample += [text for text, _ in next(_batches(pieces, SAMPLE // len(chosen)), [])]
    say(f"Learning byte pairs from {sum(map(len, sample)):,} characters.")
    # One place is kept for the end of a document.
    return tokenizers.BytePairs(*tokenizers.BytePairs.learn(sample, settings.vocab_size - 1))


def _batches(pieces: Iterable[Piece], characters: int) -> Iterator[list[Piece]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece[0]) + 64) >= characters:  # a short text has its overhead
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _write(pieces: Iterator[Piece], tokenizer: tokenizers.Subwords, folder: epath.Path) -> Manifest:
    end = tokenizer.end_of_document()
    dtype: Any = "<u2" if len(tokenizer.vocabulary) <= 2**16 else "<u4"

    def encode(batch: list[Piece]) -> np.ndarray:
        encoded = zip(tokenizer.encode_each([text for text, _ in batch]), batch, strict=True)
        return np.concatenate([np.array(ids + [end] * last, dtype) for ids, (_, last) in encoded])

    batches, count, reported = _batches(pieces, BATCH), 0, time.monotonic()
    with contextlib.closing(_Shards(folder)) as shards, ThreadPoolExecutor(1) as encoder:
        batch = next(batches, None)
        while batch:
            count += sum(last for _, last in batch)
            encoding, batch = encoder.submit(encode, batch), next(batches, None)  # read meanwhile
            shards.write(encoding.result())
            if time.monotonic() - reported > LINE_SECONDS:
                say(f"{shards.tokens:,} tokens, {count:,} documents")
                reported = time.monotonic()
    if not count:
        raise Refusal("Those files hold no text.")

    definition = tokenizer.to_json().encode()
    (folder / TOKENIZER).write_bytes(definition)
    hashes = {TOKENIZER: hashlib.sha256(definition), **shards.hashes}
    manifest = Manifest(
        dtype=dtype,
        tokens=shards.tokens,
        documents=count,
        shard_tokens=SHARD_TOKENS,
        end_of_document=end,
        sha256={name: hasher.hexdigest() for name, hasher in hashes.items()},
        digest=digest([*tokenizer.vocabulary, shards.whole.hexdigest()]),
    )
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    return manifest


class _Shards:
    """One stream of tokens, cut into files of equal length."""

    def __init__(self, folder: epath.Path) -> None:
        self.tokens, self.whole, self.hashes = 0, hashlib.sha256(), dict[str, Any]()
        self._folder = folder
        self._file: IO[bytes] | None = None

    def write(self, tokens: np.ndarray) -> None:
        while len(tokens):
            number, used = divmod(self.tokens, SHARD_TOKENS)
            name = shard_name(number)
            if self._file is None or not used:
                self.close()
                self._file, self.hashes[name] = (self._folder / name).open("wb"), hashlib.sha256()
            part, tokens = np.split(tokens, [SHARD_TOKENS - used])
            for sink in (self._file.write, self.hashes[name].update, self.whole.update):
                sink(part.tobytes())
            self.tokens += len(part)

    def close(self) -> None:
        if self._file:
            self._file.close()
