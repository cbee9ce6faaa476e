"""What a trained model is asked about: files or arrays, made to look like its training data."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.console import say
from zoo.data import (
    archives,
    arrays,
    files,
    pair_files,
    passage_files,
    sheets,
    speech,
    stories,
    tables,
    text_files,
)
from zoo.data.images import ImageSpec
from zoo.data.speech import SpeechSpec
from zoo.data.splits import Rows, most_held_out
from zoo.data.stories import StorySpec
from zoo.data.tables import TableSpec
from zoo.data.text import TextSpec
from zoo.errors import Refusal, some
from zoo.options import expand

Chunk = tuple[list[dict[str, Any]], Rows]  # where each example came from, and the examples

CHUNK_BYTES = 2**26  # of pixels that are decoded at a time, so that a folder may be of any size
CHUNK_RECORDINGS = 256


class File(NamedTuple):
    path: str
    name: str  # as the user knows it: an archive's files are elsewhere for a while


def read(given: Any, spec: Any, options: Any) -> Iterator[Chunk]:
    """A path, a list of paths, or the examples themselves. To a model of text, a str is a text."""
    try:
        yield from _read(given, spec, options)
    except OSError as error:
        raise Refusal(f"Cannot read the input: {error}.") from None


def _read(given: Any, spec: Any, options: Any) -> Iterator[Chunk]:
    literal = spec.kind in ("text", "sequences", "pairs", "passages", "tapes")
    items = [given] if isinstance(given, str | os.PathLike) else given
    listed = isinstance(items, list | tuple) and len(items) > 0
    if not (listed and all(isinstance(item, str | os.PathLike) for item in items)):
        yield _from_memory(given, spec, options, {})
    elif isinstance(spec, StorySpec):
        yield from (_stories(item, spec, options) for item in items)
    elif isinstance(spec, SpeechSpec):
        yield from _recordings([expand(item) for item in items], spec, options)
    elif literal:
        texts = [text for item in items for text in _texts(item, spec, options)]
        _, rows = _from_memory([text for _, text in texts], spec, options, {})
        yield [origin for origin, _ in texts], rows
    else:
        yield from _from_paths([expand(item) for item in items], spec, options)


def _from_memory(given: Any, spec: Any, options: Any, origin: dict[str, Any]) -> Chunk:
    if isinstance(spec, TableSpec):
        rows = spec.inputs(sheets.from_python(given, origin.get("input", "The table")), options)
    elif isinstance(spec, TextSpec):
        rows = spec.inputs(given, options.context)
    elif isinstance(spec, ImageSpec) and (pictures := _pillow_images(given)):
        from zoo.pictures import upright

        rows = spec.inputs(np.array([upright(picture, spec.shape) for picture in pictures]))
    elif spec.kind in ("pairs", "passages", "speech", "stories", "tapes"):
        rows = spec.inputs(given, options)
    else:
        rows = spec.inputs(given)
    return [{**origin, "index": i} for i in range(len(rows))], rows


def _pillow_images(given: Any) -> list[Any]:
    items = given if isinstance(given, list | tuple) else [given]
    # Copies, since decoding at a reduced size would change the caller's own.
    return [item.copy() for item in items] if all(hasattr(x, "getexif") for x in items) else []


def _texts(item: Any, spec: Any, options: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Each text and its origin. Unless the model continues texts, a file has one in each line."""
    if isinstance(item, str):
        if re.fullmatch(r"\S+\.(txt|md|jsonl|csv|tsv|zip|gz)|\S+/", item):
            say(f"Taking {item!r} as the text itself. No file of that name was read.")
        yield {"input": item}, item
        return
    with _files([expand(item)], text_files.is_text, "plain text") as found:
        for file in found:
            if isinstance(spec, TextSpec):
                for line, text in text_files.documents(Path(file.path), options):
                    yield {"input": file.name} | ({"line": line} if line else {}), text
            elif spec.kind == "sequences":
                yield from (
                    ({"input": x}, x) for x in files.decode(Path(file.path), "utf-8").split()
                )
            else:
                lines = _lines(Path(file.path), spec, options)
                yield from (({"input": file.name, "line": line}, text) for line, text in lines)


def _lines(path: Path, spec: Any, options: Any) -> Iterable[tuple[int, str]]:
    if spec.kind == "pairs":
        return pair_files.sources(path, options, spec)
    if spec.kind == "passages" and path.name.lower().endswith(sheets.SUFFIXES):
        sheet = sheets.read_csv(path, options.encoding, [options.field or spec.field or "text"])
        texts = passage_files.texts_in(sheet, passage_files.text_column(sheet, options, spec))
        return zip(sheet.lines.tolist(), texts, strict=True)
    lines = files.decode(path, getattr(options, "encoding", "utf-8")).split("\n")
    if spec.kind == "passages" and path.suffix.lower() in text_files.JSON_LINES:
        return text_files.records(lines, path, options.field)
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _stories(item: Any, spec: StorySpec, options: Any) -> Chunk:
    """A story that ends with its question, or files in bAbI's format, with or without answers."""
    if isinstance(item, str):
        return [{"input": item}], spec.inputs([item], options)
    origins, told = [], []
    with _files([expand(item)], text_files.is_text, "plain text") as found:
        for file in found:
            for story, lines in stories.parse(Path(file.path), options.encoding, answered=False):
                origins += [{"input": file.name, "line": line} for line in lines]
                told.append(story)
    return origins, spec.rows(told, options)


def _recordings(paths: Sequence[Path], spec: SpeechSpec, options: Any) -> Iterator[Chunk]:
    with _files(paths, speech.is_audio, "recordings") as found:
        for chunk in itertools.batched(found, CHUNK_RECORDINGS, strict=False):
            sounds = [speech.load(file.path)._replace(name=file.name) for file in chunk]
            yield [{"input": file.name} for file in chunk], spec.inputs(sounds, options)


@contextlib.contextmanager
def _files(paths: Sequence[Path], wanted: Callable[[str], bool], what: str) -> Iterator[list[File]]:
    if missing := [path for path in paths if not path.exists()]:
        raise Refusal(f"There is no file or folder {some(missing)}.")
    with contextlib.ExitStack() as archives_in_use:
        found = []
        for given in paths:
            root, shown = archives_in_use.enter_context(archives.unpacked(given))
            for path in files.find(root, wanted, what):
                found.append(File(path, files.spelled(f"{shown}{path.removeprefix(str(root))}")))
        yield found


def _from_paths(paths: Sequence[Path], spec: Any, options: Any) -> Iterator[Chunk]:
    from zoo.data.image_files import is_image

    of_images = isinstance(spec, ImageSpec)
    wanted = is_image if of_images else lambda name: name.lower().endswith(sheets.SUFFIXES)
    with _files(paths, wanted, "images" if of_images else "tables") as found:
        for stored, group in itertools.groupby(found, lambda file: arrays.is_stored(file.path)):
            if stored:
                yield from (_stored(file, spec, options) for file in group)
            elif of_images:
                yield from _images(list(group), spec)
            else:
                yield from (_table(file, spec, options) for file in group)


def _stored(file: File, spec: Any, options: Any) -> Chunk:
    parts = arrays.load(Path(file.path))
    part = most_held_out({name: name for name in parts})
    if len(parts) > 1:
        say(f"Taking only the {part} part of {file.name}.")
    return _from_memory(parts[part][0], spec, options, {"input": file.name})


def _images(found: Sequence[File], spec: ImageSpec) -> Iterator[Chunk]:
    from zoo.data import image_files

    height, width, channels = spec.shape
    step = max(1, CHUNK_BYTES // (height * width * channels))
    for start in range(0, len(found), step):
        paths, names = zip(*found[start : start + step], strict=True)
        pixels = image_files.read(paths, (height, width), 1 if channels == 1 else 3)
        yield [{"input": name} for name in names], spec.inputs(pixels)


def _table(file: File, spec: Any, options: Any) -> Chunk:
    if not isinstance(spec, TableSpec):
        raise Refusal(f"This model takes {spec.kind} from a .npy file, unlike {file.name}.")
    columns = [column.name for column in spec.columns]
    sheet = tables.read(Path(file.path), options.encoding, columns)
    origins = [{"input": file.name, "line": line} for line in sheet.lines.tolist()]
    return origins, spec.inputs(sheet, options)
