"""A corpus of any size, a piece at a time: files, folders and globs, compressed or not."""

import glob
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from etils import epath

from zoo.console import say
from zoo.data import archives, files, remote, text_files, tokenizers
from zoo.data.splits import PARTS
from zoo.errors import Refusal, some
from zoo.options import expand

BLOCK = 2**20  # characters of plain text that are read at a time
LONGEST_LINE = 2**28  # of JSON Lines

Piece = tuple[str, bool]  # some text, and whether it ends a document


def find(sources: Sequence[str | os.PathLike[str]]) -> list[epath.Path]:
    """In the order given, and by name within each. Held-out files beside training ones stay out."""
    parts: dict[epath.Path, set[str]] = {}  # the splits that each file's name speaks of
    for source in [os.fspath(source) for source in sources]:
        found = [(match, file) for match in _matches(source) for file in _texts_in(match)]
        if not found:
            raise Refusal(f"Found no text in {source}.")
        for match, file in found:
            name = "/".join(file.parts[min(len(match.parts) - 1, max(0, len(file.parts) - 2)) :])
            parts[file] = {PARTS[w] for w in re.split(r"[\W_]", name.lower()) if w in PARTS}
    telling = {"val", "test"} - set.intersection(*parts.values())  # unlike a folder called dev
    held_out = [file for file in parts if parts[file] & telling]
    if not held_out or not any("train" in parts[file] for file in parts.keys() - held_out):
        return list(parts)
    say(f"Leaving out {some(held_out)}. Prepare those apart, and name them in --val-data.")
    return [file for file in parts if not parts[file] & telling]


def _matches(source: str) -> list[epath.Path]:
    is_remote = remote.matches(source)
    path = remote.path(source if is_remote else expand(source))
    if path.exists():
        return [path]
    if is_remote:
        return sorted(path.parent.glob(path.name))
    return [epath.Path(match) for match in sorted(glob.glob(os.fspath(path), recursive=True))]  # noqa: PTH207


def _texts_in(path: epath.Path) -> list[epath.Path]:
    def wanted(name: str) -> bool:
        return text_files.is_text(_unpacked_name(name)) and not name.lower().endswith(archives.TARS)

    if not path.is_dir() and not wanted(path.name):
        raise Refusal(f"{path} is not text or JSON Lines. Unpack or convert it first.")
    if remote.matches(path):
        return [
            file for file in remote.walk(path) if files.visible([file.name]) and wanted(file.name)
        ]
    return list(map(epath.Path, files.find(Path(path), wanted, "plain text")))


def _unpacked_name(name: str) -> str:
    stem, suffix = os.path.splitext(name.lower())  # noqa: PTH122
    return stem if suffix in archives.COMPRESSORS else stem + suffix


def pieces(path: epath.Path, encoding: str, field: str | None) -> Iterator[Piece]:
    """A file of plain text is one document, and so is each record of JSON Lines."""
    compressor = archives.COMPRESSORS.get(path.suffix.lower())
    try:
        with path.open("rb") as raw:
            unpacked: Any = compressor(raw) if compressor else raw
            stream = io.TextIOWrapper(unpacked, encoding)
            # Large sets such as C4 call their JSON Lines .json.
            if _unpacked_name(path.name).endswith((*text_files.JSON_LINES, ".json")):
                for _, text in text_files.records(_lines(stream, path), path, field):
                    *first, last = tokenizers.pieces(text)
                    yield from ((piece, False) for piece in first)
                    yield last, True
            else:
                yield from _plain(stream, path, encoding)
    except (UnicodeError, LookupError) as error:
        raise Refusal(f"Cannot read {path} as {encoding}: {error}. Name its --encoding.") from None
    except archives.DAMAGE as error:
        raise Refusal(f"Cannot read {path}: {error}.") from None


def _lines(stream: IO[str], path: epath.Path) -> Iterator[str]:
    while line := stream.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise Refusal(f"{path} has a line of over {LONGEST_LINE:,} characters, the limit.")
        yield line.removeprefix("\ufeff")


def _plain(stream: IO[str], path: epath.Path, encoding: str) -> Iterator[Piece]:
    rest = ""
    while block := stream.read(BLOCK):
        if "\0" in block:
            raise Refusal(
                f"{path} is not {encoding} text: it has a zero byte. Name its --encoding."
            )
        *whole, rest = tokenizers.pieces(rest + block)
        yield from ((files.normalize(piece), False) for piece in whole)
    if rest:
        yield files.normalize(rest), True
