"""Finding the user's files in a folder, and reading one as text."""

import codecs
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from zoo.console import say
from zoo.data.splits import PARTS
from zoo.errors import Refusal, some

CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__"}
MAX_TEXT_BYTES = 2**30  # text and tables are held in memory


@dataclass(frozen=True)
class EncodingOptions:
    encoding: str = "utf-8"
    """The encoding of text and CSV files."""


def visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name[0] != "." and name.lower() not in CLUTTER)


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return [folder / name for name in visible(e.name for e in entries if e.is_dir())]


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and the names of its files, in a fixed order, without clutter or runs."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for where, folders, names in os.walk(root, onerror=fail, followlinks=True):
        is_run = {"config.json", "metrics.jsonl"} <= set(names)
        if is_run or (real := os.path.realpath(where)) in seen:  # a link may lead in a circle
            folders.clear()
            continue
        seen.add(real)
        folders[:] = visible(folders)
        yield Path(where), visible(names)


def find(path: Path, wanted: Callable[[str], bool], what: str) -> list[str]:
    """A file that was named is taken whatever it is called. A folder gives those `wanted`."""
    if not path.is_dir():
        return [str(path)]
    found = [f"{where}{os.sep}{name}" for where, names in walk(path) for name in names]
    if not (taken := list(filter(wanted, found))):
        raise Refusal(f"Found no {what} under {path}.")
    if skipped := [os.path.relpath(name, path) for name in found if not wanted(name)]:
        say(f"Skipping files of {path} that are not {what}: {some(skipped)}.")
    return taken


def part_of(name: str) -> str | None:
    """The split that a name such as train, test.csv or wiki.valid.tokens stands for."""
    words = re.split(r"[._-]", Path(name).stem.lower())
    return PARTS.get(words[-1]) or PARTS.get(words[0])


def spelled(name: str) -> str:
    """A file name need not be valid Unicode, but a class name or a line of output must."""
    return os.fsencode(name).decode(errors="backslashreplace")


def check_text_size(size: int, what: object) -> None:
    if size > MAX_TEXT_BYTES:
        raise Refusal(
            f"{what} has {size / 2**30:.1f} GiB. The limit for text and tables is "
            f"{MAX_TEXT_BYTES / 2**30:g} GiB: use a part of it."
        )


def normalize(text: str) -> str:
    """Line ends become LF, accents join their letters, and a byte-order mark is dropped."""
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", lines)


def decode(path: Path, encoding: str) -> str:
    check_text_size(path.stat().st_size, path)
    fix = "If it is text, name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = path.read_text(encoding)
    except UnicodeDecodeError as error:
        raise Refusal(f"{path} is not {encoding} text at byte {error.start:,}. {fix}") from None
    except (LookupError, UnicodeError) as error:
        raise Refusal(f"Cannot read {path} as {encoding}: {error}. {fix}") from None
    if text.startswith(codecs.BOM_UTF8.decode("latin-1")):
        raise Refusal(f"{path} is marked as UTF-8, and is not {encoding}. Add --encoding utf-8.")
    if "\0" in text:  # valid in UTF-8, but the mark of UTF-16 or of a binary file
        offset = path.read_bytes().index(0)
        raise Refusal(f"{path} is not {encoding} text: byte {offset:,} is zero. {fix}")
    return normalize(text)
