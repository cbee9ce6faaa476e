"""What a trained model is asked about: files or arrays, made to look like its training data."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.console import say
from zoo.data import archives, arrays, files, sheets
from zoo.data.images import ImageSpec
from zoo.data.splits import Rows, most_held_out
from zoo.data.tables import TableSpec
from zoo.data.text import TextSpec
from zoo.errors import Refusal, some
from zoo.options import expand

Chunk = tuple[list[dict[str, Any]], Rows]  # where each example came from, and the examples

CHUNK_BYTES = 2**26  # of pixels that are decoded at a time, so that a folder may be of any size


def read(given: Any, spec: Any, options: Any) -> Iterator[Chunk]:
    """A path, a list of paths, or the examples themselves. To a model of text, a str is a text."""
    literal = spec.kind in ("text", "sequences")
    items = [given] if isinstance(given, str | os.PathLike) else given
    listed = isinstance(items, list | tuple) and len(items) > 0
    if not (listed and all(isinstance(item, str | os.PathLike) for item in items)):
        yield _from_memory(given, spec, options, {})
    elif literal:
        texts = [text for item in items for text in _texts(item, spec, options)]
        _, rows = _from_memory([text for _, text in texts], spec, options, {})
        yield [{"input": name} for name, _ in texts], rows
    else:
        yield from _from_paths([expand(item) for item in items], spec, options)


def _from_memory(given: Any, spec: Any, options: Any, origin: dict[str, Any]) -> Chunk:
    if isinstance(spec, TableSpec):
        rows = spec.inputs(sheets.from_python(given, origin.get("input", "The table")), options)
    elif isinstance(spec, TextSpec):
        rows = spec.inputs(given, options.context)
    elif isinstance(spec, ImageSpec) and (pictures := _pillow_images(given)):
        from zoo.data.image_files import upright

        rows = spec.inputs(np.array([upright(picture, spec.shape) for picture in pictures]))
    else:
        rows = spec.inputs(given)
    return [{**origin, "index": i} for i in range(len(rows))], rows


def _pillow_images(given: Any) -> list[Any]:
    items = given if isinstance(given, list | tuple) else [given]
    # Copies, since decoding at a reduced size would change the caller's own.
    return [item.copy() for item in items] if all(hasattr(x, "getexif") for x in items) else []


def _texts(item: Any, spec: Any, options: Any) -> Iterator[tuple[str, str]]:
    """Each text and its name. A file is one text, or for a task of sequences one in each line."""
    if isinstance(item, str):
        yield item, item
        return
    for path in _expand([expand(item)], lambda name: True):
        text = files.decode(Path(path), getattr(options, "encoding", "utf-8"))
        if isinstance(spec, TextSpec):
            yield files.spelled(path), text
        else:
            yield from ((line, line) for line in text.split())


def _from_paths(paths: Sequence[Path], spec: Any, options: Any) -> Iterator[Chunk]:
    from zoo.data import image_files

    if missing := [path for path in paths if not path.exists()]:
        raise Refusal(f"There is no file or folder {some(missing)}.")
    images = isinstance(spec, ImageSpec)
    wanted = image_files.is_image if images else lambda name: name.lower().endswith(sheets.SUFFIXES)
    waiting: list[tuple[str, str]] = []  # images, by path and by name

    def decode() -> Iterator[Chunk]:
        step = max(1, CHUNK_BYTES // int(np.prod(spec.shape))) if waiting else 1
        for start in range(0, len(waiting), step):
            found, names = zip(*waiting[start : start + step], strict=True)
            pixels = image_files.read(found, spec.shape[:2], 1 if spec.shape[2] == 1 else 3)
            yield [{"input": name} for name in names], spec.inputs(pixels)
        waiting.clear()

    for given in paths:
        with archives.unpacked(given) as root:
            inside = str(root).partition(given.name)[2] if root != given else ""
            for path in _expand([root], wanted):
                name = files.spelled(f"{given}{inside}{path.removeprefix(str(root))}")
                name = files.spelled(path) if root == given else name
                if path.lower().endswith(arrays.SUFFIXES):
                    yield from decode()
                    stored, _ = most_held_out(arrays.load(Path(path)))
                    yield _from_memory(stored, spec, options, {"input": name})
                elif images:
                    waiting.append((path, name))
                elif isinstance(spec, TableSpec):
                    columns = [column.name for column in spec.columns]
                    sheet = sheets.read_csv(Path(path), options.encoding, columns)
                    origins = [{"input": name, "line": line} for line in sheet.lines.tolist()]
                    yield origins, spec.inputs(sheet, options)
                else:
                    raise Refusal(f"This model takes {spec.kind} from a .npy file, unlike {name}.")
            if root != given:  # while the unpacked files still exist
                yield from decode()
    yield from decode()


def _expand(paths: Sequence[Path], wanted: Any) -> Iterator[str]:
    """A file that was named is taken whatever it is called. A folder gives those `wanted`."""
    for path in paths:
        if not path.is_dir():
            yield str(path)
            continue
        found = [f"{where}{os.sep}{name}" for where, names in files.walk(path) for name in names]
        if not (taken := list(filter(wanted, found))):
            raise Refusal(f"Found nothing under {path} that this model takes.")
        if skipped := [name for name in found if not wanted(name)]:
            say(f"Skipping files that this model does not take: {some(skipped)}.")
        yield from taken
