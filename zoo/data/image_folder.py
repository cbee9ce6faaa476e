"""A folder of images: loose or in one subfolder per class, and perhaps in train/, val/, test/."""

import os
import re
from pathlib import Path

import numpy as np

from zoo.console import say
from zoo.data import files, image_files
from zoo.data.images import LAYOUT, ImageSet, Labelled
from zoo.data.splits import PARTS
from zoo.data.stored_images import subset
from zoo.errors import Refusal, some

SPLIT_NAME = re.compile(rf"(?i)(\b|_)({'|'.join(PARTS)})(sets?|data)?(\b|_|\d)")  # seg_train


def read(
    folder: Path,
    size: tuple[int, int] | None,
    channels: int | None = None,
    stream: bool | None = False,
) -> ImageSet:
    """The arguments after `folder` are those of `image_files.read`."""
    listed = {part: _list(root) for part, root in _roots(folder).items()}
    names = sorted({label for found in listed.values() for _, label in found})
    if len(names) > 1 and all(map(SPLIT_NAME.search, names)):
        raise Refusal(f"In {folder}, {some(names)} look like splits, not classes. {LAYOUT}")
    paths = [path for found in listed.values() for path, _ in found]
    pixels = image_files.read(paths, size, channels, stream)

    index, parts, start = {label: i for i, label in enumerate(names)}, {}, 0
    for part, found in listed.items():
        labels = np.array([index[label] for _, label in found])
        shown = [path.removeprefix(f"{folder}{os.sep}") for path, _ in found]
        parts[part] = Labelled(
            subset(pixels, slice(start, start + len(found))), labels, np.array(shown, object)
        )
        start += len(found)
    return ImageSet(parts, tuple(filter(None, names)))


def has_images(folder: Path) -> bool:
    return any(image_files.is_image(name) for _, names in files.walk(folder) for name in names)


def _roots(folder: Path) -> dict[str, Path]:
    children = files.subfolders(folder)
    named = [child for child in children if child.name.lower() in PARTS]
    # A class may be called "train" too, but it holds images where a labelled part holds folders.
    parts = [child for child in named if any(map(has_images, files.subfolders(child)))]
    if not parts and named == children:
        parts = named
    roots = {PARTS[child.name.lower()]: child for child in parts}
    if len(roots) < len(parts):
        raise Refusal(f"{folder} has two folders for one split: {some(parts, 5)}. Keep one.")
    if roots and (others := [child.name for child in children if child not in parts]):
        say(f"Not using these folders of {folder}, which are not labelled splits: {some(others)}.")
    return roots or {"train": folder}


def _list(root: Path) -> list[tuple[str, str]]:
    """Each image's path and class. If no subfolder has any, the loose ones, with the class ""."""
    loose, labelled, skipped = [], [], []  # type: ignore[var-annotated]
    for where, names in files.walk(root):
        inside = where.relative_to(root)
        label = files.spelled(inside.parts[0]) if inside.parts else ""
        images = [(f"{where}{os.sep}{name}", label) for name in names if image_files.is_image(name)]
        (labelled if label else loose).extend(images)
        skipped += [inside / name for name in names if not image_files.is_image(name)]
    if not (labelled or loose):
        found = f" It holds {some(skipped)}." if skipped else ""
        raise Refusal(f"Found no images under {root}.{found} {LAYOUT}")
    if labelled:
        skipped += [Path(path).relative_to(root) for path, _ in loose]
    if skipped:
        what = "images in a class folder" if labelled else "images"
        say(f"Skipping files of {root} that are not {what}: {some(skipped)}.")
    return labelled or loose
