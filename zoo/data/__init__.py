"""Files and names become examples and their spec. There is one reader per format."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo import options
from zoo.console import say
from zoo.data import cifar_format, downloads, mnist_format, offline, tasks
from zoo.data.images import ImageOptions, ImageSet, ImageSpec
from zoo.data.splits import Data
from zoo.data.tasks import PointSpec, RetrievalOptions, SequenceSpec, Task
from zoo.data.text import Text, TextOptions, TextSpec, read_text
from zoo.errors import Refusal, unknown

__all__ = [
    "Data",
    "ImageOptions",
    "ImageSpec",
    "PointSpec",
    "RetrievalOptions",
    "SequenceSpec",
    "TextOptions",
    "TextSpec",
    "load_data",
]

Content = ImageSet | Text | Task

OFFLINE = {"mnist_5k": offline.mnist_5k, "python_docs": offline.python_docs}
NAMES = (*OFFLINE, *tasks.GENERATORS, *downloads.CATALOGUE)
KINDS: dict[str, tuple[type, type]] = {
    "images": (ImageOptions, ImageSpec),
    "text": (TextOptions, TextSpec),
    "sequences": (RetrievalOptions, SequenceSpec),
    "points": (tasks.NoOptions, PointSpec),
}


def options_for(kind: str, config: Any) -> Any:
    """The data options in a model's `config`, or the defaults if it inherits none."""
    options_type, _ = KINDS[kind]
    return config if isinstance(config, options_type) else options_type()


def locate(source: Any) -> str | None:
    """What a run stores to find its data again: a name or an absolute path; None for arrays."""
    if isinstance(source, str) and (source in NAMES or source.startswith("tfds:")):
        return source
    if isinstance(source, str) and not source:
        raise Refusal("--data is empty. Give a name or a path.")
    if isinstance(source, str | os.PathLike):
        return str(options.expand(source).absolute())
    return None


def read(source: Any, kinds: tuple[str, ...], config: Any, spec: Any = None) -> Content:
    """Reads a name, a path or arrays, and refuses data that is not of one of these `kinds`."""
    location = locate(source)
    side = options_for("images", config).image_size
    size = spec.shape[:2] if isinstance(spec, ImageSpec) else (side, side) if side else None
    try:
        if location is None:
            content: Content = _from_arrays(source)
        elif location.startswith("tfds:"):
            from zoo.data import tfds

            content = tfds.read(location.removeprefix("tfds:"), size)
        elif location in NAMES:
            content = _from_name(location, config)
        elif Path(location).exists():
            content = _from_path(Path(location), kinds, options_for("text", config).encoding, size)
        elif Path(source).name == str(source) and not Path(source).suffix:
            raise unknown("file, folder or data set", str(source), NAMES)
        else:
            raise Refusal(f"There is no file or folder {source}.")
    except (OSError, UnicodeError) as error:
        raise Refusal(f"Cannot read the data: {error}.") from None
    if content.kind not in kinds:
        raise Refusal(
            f"This model takes {' or '.join(kinds)}, but {location or 'the data'} holds "
            f"{content.kind}. `zoo list` shows what each model takes."
        )
    return content


def load_data(source: Any, **flags: Any) -> dict[str, dict[str, np.ndarray]]:
    """The arrays that training would see, by split. Each kind's spec says what they are.

    `source` is what `--data` takes, and `flags` are the options of its kind, such as `image_size`.
    """
    config = options.parse(_AllOptions, flags)
    data = read(source, tuple(KINDS), config).prepare(config)
    return {name: dict(split.arrays) for name, split in data.splits.items()}


@dataclasses.dataclass(frozen=True)
class _AllOptions(ImageOptions, TextOptions, RetrievalOptions):
    pass


def _from_arrays(source: Any) -> ImageSet:
    parts = source if isinstance(source, Mapping) else {"train": source}
    pairs = {
        name: (part.get("image"), part.get("label")) if isinstance(part, Mapping) else part
        for name, part in parts.items()
    }
    paired = all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs.values())
    if not (pairs and paired and set(pairs) <= {"train", "val", "test"}):
        raise Refusal(
            "Data must be a name, a path, a pair (images, labels), or a dict of such pairs "
            'under "train", "val" and "test".'
        )
    return ImageSet.from_arrays(pairs)


def _from_name(name: str, config: Any) -> Content:
    if Path(name).exists():
        say(f"Using the data set named {name}. For the path of that name, write ./{name}")
    if name in OFFLINE:
        return OFFLINE[name]()  # type: ignore[return-value]
    if name in tasks.GENERATORS:
        kind, generate = tasks.GENERATORS[name]
        return generate(options_for(kind, config))
    content = _from_path(downloads.fetch(name), tuple(KINDS), "utf-8", None)
    if isinstance(content, ImageSet) and (classes := downloads.CATALOGUE[name].classes):
        return ImageSet(content.parts, tuple(classes[int(label)] for label in content.classes))
    return content


def _from_path(
    path: Path, kinds: tuple[str, ...], encoding: str, size: tuple[int, int] | None
) -> ImageSet | Text:
    if not {"images", "text"} & set(kinds):
        raise Refusal(f"This run takes generated {' or '.join(kinds)}, and cannot read {path}.")
    if not path.is_dir():
        if "text" not in kinds:
            raise Refusal(
                f"{path} is a file, but this model takes a folder: of class subfolders with "
                "images in them, of MNIST-format files or of CIFAR binary batches."
            )
        return read_text(path, encoding)
    if "images" not in kinds:
        raise Refusal(f"{path} is a folder, but this model takes one text file.")
    for reader in (mnist_format, cifar_format):
        if reader.matches(path):
            return reader.read(path)
    from zoo.data import image_folder

    return image_folder.read(path, size)
