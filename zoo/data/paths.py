"""Chooses the reader for a file or a folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from zoo.data import (
    arrays,
    cifar_format,
    corpus,
    mnist_format,
    pair_files,
    passage_files,
    sheets,
    speech,
    stories,
    tables,
    text_files,
)
from zoo.data.images import ImageSet, image_format
from zoo.data.kinds import Content, options_for
from zoo.data.tables import Table, TableOptions, TableSpec
from zoo.errors import Refusal

# Of the kinds that no file's name gives away. A model that takes one of them takes no other.
READERS: dict[str, Callable[[Path, Any, Any], Content]] = {
    "pairs": pair_files.read,
    "passages": passage_files.read,
    "speech": speech.read,
    "stories": stories.read,
}


def read(
    path: Path, kinds: tuple[str, ...], config: Any, spec: Any, stream: bool | None = False
) -> Content:
    if kinds == ("captions",):
        from zoo.data import caption_files

        return caption_files.read(path, options_for("captions", config), spec, stream)
    if len(kinds) == 1 and (own := READERS.get(kinds[0])):
        return own(path, options_for(kinds[0], config), spec)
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

    images = image_folder.read(path, *image_format(config, spec), stream)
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

    if not (wants_table and tables.files_in(path)) and has_images(path):
        return "images"
    return "tables" if tables.files_in(path) else "text"


def _read_tables(path: Path, settings: TableOptions, spec: Any) -> Table:
    expected = [settings.label] if settings.label else []
    expected += [column.name for column in spec.columns] if isinstance(spec, TableSpec) else []
    return Table(
        {
            k: tables.read(file, settings.encoding, expected)
            for k, file in tables.by_part(path).items()
        }
    )
