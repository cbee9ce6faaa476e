"""Files and names become examples and their spec. There is one reader per format."""

import dataclasses
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from zoo import options
from zoo.console import say
from zoo.data import (
    archives,
    arrays,
    cifar_format,
    corpus,
    downloads,
    files,
    mnist_format,
    offline,
    remote,
    sheets,
    tables,
    tasks,
    text_files,
)
from zoo.data.classes import AnomalyOptions
from zoo.data.corpus import Corpus
from zoo.data.images import ImageOptions, ImageSet, ImageSpec
from zoo.data.splits import Data, for_validation
from zoo.data.tables import Table, TableOptions, TableSpec
from zoo.data.tasks import PointSpec, RetrievalOptions, SequenceSpec, Task
from zoo.data.text import Text, TextOptions, TextSpec
from zoo.errors import Refusal, some, unknown

__all__ = [
    "AnomalyOptions",
    "Data",
    "ImageOptions",
    "ImageSpec",
    "PointSpec",
    "RetrievalOptions",
    "SequenceSpec",
    "TableOptions",
    "TableSpec",
    "TextOptions",
    "TextSpec",
    "load_data",
]

Content = Corpus | ImageSet | Table | Text | Task

OFFLINE = {"mnist_5k": offline.mnist_5k, "python_docs": offline.python_docs}
NAMES = (*OFFLINE, *tasks.GENERATORS, *downloads.CATALOGUE)
KINDS: dict[str, tuple[type, type]] = {
    "images": (ImageOptions, ImageSpec),
    "tables": (TableOptions, TableSpec),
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
    if remote.matches(source):
        return os.fspath(source).rstrip("/")
    if isinstance(source, str) and not source:
        raise Refusal("--data is empty. Give a name or a path.")
    if isinstance(source, str | os.PathLike):
        return str(options.expand(source).absolute())
    return None


def read(
    source: Any, kinds: tuple[str, ...], config: Any, spec: Any = None, stream: bool = False
) -> Content:
    """Reads a name, a path or arrays, and refuses data that is not of one of these `kinds`.

    `spec` is that of weights which the data has to suit, if there are any. With `stream`, images
    stay in their files even if they would fit in memory.
    """
    location = locate(source)
    try:
        if location is None:
            content: Content = arrays.from_python(source)
        elif location.startswith("tfds:"):
            from zoo.data import tfds

            size, _ = _image_format(config, spec)
            field = options_for("text", config).field
            content = tfds.read(location.removeprefix("tfds:"), kinds, size, field, stream)
        elif location in NAMES:
            content = _from_name(location, config)
        elif (local := remote.local(location)).exists():
            # What an archive held is gone after this, and so cannot be read later.
            streams = False if archives.matches(local) else stream or None
            with archives.unpacked(local) as (path, _):
                content = _from_path(path, kinds, config, spec, streams)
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


def with_validation(
    content: Any, own: str | None, source: str, config: Any, spec: Any = None, stream: bool = False
) -> tuple[Content, str]:
    """`content`, which was read from `own`, validated on `source`. Also the digest of that."""
    if isinstance(content, Task):
        raise Refusal("A generated task draws its own validation data. Leave out --val-data.")
    if isinstance(content, ImageSet) and spec is None:  # files are decoded once, to the right shape
        shape = next(iter(content.parts.values())).pixels.shape[1:]
        spec = ImageSpec(shape=shape, mean=(), std=(), classes=content.classes)
    other = read(source, (content.kind,), config, spec, stream)
    if other.digest == content.digest or (own and _is_trained_on(Path(source), Path(own), content)):
        raise Refusal(
            f"--val-data {source} is training data. Keep it apart, or leave the flag out."
        )
    if len(parts := getattr(other, "parts", ())) > 1:
        say(f"Validating on the {for_validation({name: name for name in parts})} part of {source}.")
    return content.with_validation(other), other.digest


def _is_trained_on(path: Path, folder: Path, content: Any) -> bool:
    """Whether `path` lies in the training data's `folder`, and not in a held-out split."""
    path, folder = path.resolve(), folder.resolve()
    if folder not in path.parents or isinstance(content, Corpus):
        return False
    return files.part_of(path.relative_to(folder).parts[0]) not in content.parts.keys() - {"train"}


def suited(config: Any, content: Content, typed: Collection[str]) -> Any:
    """`config`, saying what a prepared corpus has already settled. `typed` are the user's flags."""
    if not isinstance(content, Corpus):
        return config
    if late := [options.flag(name) for name in ("tokenizer", "vocab_size") if name in typed]:
        raise Refusal(f"This data is already tokenised. {late[0]} is a flag of `zoo prepare`.")
    return (
        dataclasses.replace(config, tokenizer="bpe") if isinstance(config, TextOptions) else config
    )


def load_data(source: Any, **flags: Any) -> dict[str, dict[str, np.ndarray]]:
    """The arrays that training would see, by split. Each kind's spec says what they are.

    `source` is what `--data` takes, and `flags` are the options of its kind, such as `image_size`.
    """
    config = options.parse(_AllOptions, flags)
    data = read(source, tuple(KINDS), config).prepare(config)
    return {name: split.loaded() for name, split in data.splits.items()}


@dataclasses.dataclass(frozen=True)
class _AllOptions(ImageOptions, TableOptions, TextOptions, RetrievalOptions):
    pass


def _image_format(config: Any, spec: Any) -> tuple[tuple[int, int] | None, int | None]:
    """The size and the channels to decode files to. None leaves it to the files."""
    earlier = spec if isinstance(spec, ImageSpec) else None
    channels = earlier.shape[2] if earlier and earlier.shape[2] in (1, 3) else None
    return options_for("images", config).size(earlier), channels


def _from_name(name: str, config: Any) -> Content:
    if Path(name).exists():
        say(f"Using the data set named {name}. For the path of that name, write ./{name}")
    if name in OFFLINE:
        return OFFLINE[name]()  # type: ignore[return-value]
    if name in tasks.GENERATORS:
        kind, generate = tasks.GENERATORS[name]
        return generate(options_for(kind, config))
    content = _from_path(downloads.fetch(name), ("images", "text"), None, None)
    if isinstance(content, ImageSet) and (classes := downloads.CATALOGUE[name].classes):
        return ImageSet(content.parts, tuple(classes[int(label)] for label in content.classes))
    return content


def _from_path(
    path: Path, kinds: tuple[str, ...], config: Any, spec: Any, stream: bool | None = False
) -> Content:
    if not {"images", "text", "tables"} & set(kinds):
        raise Refusal(f"This run takes generated {' or '.join(kinds)}, and cannot read {path}.")
    if path.is_file() and arrays.is_stored(path.name):
        return arrays.from_python(arrays.load(path), str(path))
    if path.is_dir() and corpus.matches(path):
        if stream is False:
            raise Refusal(f"A prepared corpus is read where it lies. Unpack {path.name} first.")
        return corpus.read(path)
    wants_table = "images" not in kinds or options_for("tables", config).label is not None
    kind = _kind_in(path, wants_table and "tables" in kinds)
    if kind not in kinds:  # a CSV file is text too, and a table may have any name
        kind = next(
            (k for k in ("text", "images" if path.is_dir() else "tables") if k in kinds), ""
        )
    if kind == "text":
        return text_files.read(path, options_for("text", config))
    if kind == "tables":
        return _read_tables(path, options_for("tables", config), spec)
    if kind != "images" or not path.is_dir():
        raise Refusal(
            f"This model takes {' or '.join(kinds)}, and cannot read {path}. Images come as a "
            "folder, an archive, or a .npy or .npz file. A table is a CSV file."
        )
    for reader in (mnist_format, cifar_format):
        if reader.matches(path):
            return reader.read(path)
    from zoo.data import image_folder

    images = image_folder.read(path, *_image_format(config, spec), stream)
    named = {*getattr(spec, "classes", ()), getattr(config, "normal", None)}
    if not images.classes and path.name in named:  # one class's folder, as a zip of it unwraps to
        return ImageSet(images.parts, (path.name,))
    return images


def _kind_in(path: Path, wants_table: bool) -> str:
    """A folder with any images is of images, unless a table is wanted and lies beside them."""
    if not path.is_dir():
        return "tables" if path.name.lower().endswith(sheets.SUFFIXES) else "text"
    if mnist_format.matches(path) or cifar_format.matches(path):
        return "images"
    from zoo.data.image_folder import has_images

    if not (wants_table and _table_files(path)) and has_images(path):
        return "images"
    return "tables" if _table_files(path) else "text"


def _table_files(folder: Path) -> list[str]:
    names = files.visible(path.name for path in folder.iterdir())
    return [name for name in names if name.lower().endswith(sheets.SUFFIXES)]


def _read_tables(path: Path, settings: TableOptions, spec: Any) -> Table:
    """One file, or a folder with one, or with one for each split."""
    paths = {"train": path}
    if path.is_dir():
        names = _table_files(path)
        parts = [(part, path / name) for name in names if (part := files.part_of(name))]
        paths = dict(parts) if len(names) > 1 else {"train": path / names[0]}
        if not paths or len(paths) < len(parts):
            raise Refusal(
                f"{path} holds several tables: {some(names)}. Name one of them, or call them "
                "train.csv, val.csv and test.csv."
            )
    expected = [settings.label] if settings.label else []
    expected += [column.name for column in spec.columns] if isinstance(spec, TableSpec) else []
    return Table({k: tables.read(file, settings.encoding, expected) for k, file in paths.items()})
