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
    files,
    named,
    paths,
    remote,
)
from zoo.data.captions import CaptionOptions, Captions, CaptionSpec
from zoo.data.classes import AnomalyOptions
from zoo.data.corpus import Corpus
from zoo.data.images import ImageOptions, ImageSet, ImageSpec, image_format
from zoo.data.kinds import IN_MEMORY, KINDS, Content, options_for
from zoo.data.named import NAMES, OFFLINE
from zoo.data.pairs import PairOptions, PairSpec
from zoo.data.passages import PassageOptions, Passages, PassageSpec
from zoo.data.speech import SpeechOptions, SpeechSpec
from zoo.data.splits import Data, for_validation
from zoo.data.stories import StoryOptions, StorySpec
from zoo.data.tables import TableOptions, TableSpec
from zoo.data.tapes import TapeOptions, TapeSpec
from zoo.data.tasks import PointSpec, RetrievalOptions, SequenceSpec, Task
from zoo.data.text import Text, TextOptions, TextSpec
from zoo.errors import Refusal, nearest, patiently, unknown

__all__ = [
    "KINDS",
    "NAMES",
    "OFFLINE",
    "AnomalyOptions",
    "CaptionOptions",
    "CaptionSpec",
    "Data",
    "ImageOptions",
    "ImageSpec",
    "PairOptions",
    "PairSpec",
    "PassageOptions",
    "PassageSpec",
    "PointSpec",
    "RetrievalOptions",
    "SequenceSpec",
    "SpeechOptions",
    "SpeechSpec",
    "StoryOptions",
    "StorySpec",
    "TableOptions",
    "TableSpec",
    "TapeOptions",
    "TapeSpec",
    "TextOptions",
    "TextSpec",
    "load_data",
    "options_for",
]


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
            own = IN_MEMORY.get(kinds[0])
            content: Content = (
                own and own.from_python(arrays.by_part(source))
            ) or arrays.from_python(source)
        elif location.startswith("tfds:"):
            from zoo.data import tfds

            size, _ = image_format(config, spec)
            field = getattr(config, "field", None)
            held = ("text",) if kinds == ("passages",) else kinds
            content = tfds.read(location.removeprefix("tfds:"), held, size, field, stream)
        elif location in NAMES:
            content = named.read(location, kinds, config, spec)
        elif (local := remote.local(location)).exists():
            # What an archive held is gone after this, and so cannot be read later.
            streams = False if archives.matches(local) else stream or None

            def from_files() -> Content:
                with archives.unpacked(local) as (path, _):
                    return paths.read(path, kinds, config, spec, streams)

            content = patiently(from_files)
        else:
            raise _missing(os.fspath(source), local)
    except (OSError, UnicodeError) as error:
        raise Refusal(f"Cannot read the data: {error}.") from None
    if isinstance(content, Text) and kinds == ("passages",):
        content = Passages.of(content)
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
    if (
        isinstance(content, ImageSet | Captions) and spec is None
    ):  # files are decoded once, to the right shape
        first: Any = next(iter(content.parts.values()))
        shape = first.pixels.shape[1:]
        spec = ImageSpec(shape=shape, mean=(), std=(), classes=getattr(content, "classes", ()))
    # Pairs are read in the direction of those that train.
    other = read(
        source, (content.kind,), config, content if content.kind == "pairs" else spec, stream
    )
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


def load_data(
    source: Any, kind: str | None = None, **flags: Any
) -> dict[str, dict[str, np.ndarray]]:
    """The arrays that training would see, by split. Each kind's spec says what they are.

    `source` is what `--data` takes, and `flags` are the options of its kind, such as `image_size`.
    Images, tables and text are told apart by their files. For another `kind`, name it.
    """
    if (kind := kind or named.kind_of(source)) and kind not in KINDS:
        raise unknown("kind of data", kind, KINDS)
    config: Any = options.parse(KINDS[kind][0] if kind else _AllOptions, flags)
    content = read(source, (kind,) if kind else tuple(KINDS), config)
    data = content.prepare(options_for(content.kind, config))
    return {name: split.loaded() for name, split in data.splits.items()}


@dataclasses.dataclass(frozen=True)
class _AllOptions(ImageOptions, TableOptions, TextOptions, RetrievalOptions):
    pass


def _missing(source: str, path: Path) -> Refusal:
    beside = files.visible(child.name for child in path.parent.glob("*"))
    if Path(source).name == source and not path.suffix:
        close = filter(None, [nearest(source, beside)])
        return unknown("file, folder or data set", source, [*NAMES, *close])
    name = nearest(path.name, beside)
    hint = f" Did you mean {Path(source).with_name(name)}?" if name else ""
    return Refusal(f"There is no file or folder {source}.{hint}")
