"""A folder of image files with one subfolder per class, and perhaps train/, val/ and test/."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from zoo.console import say
from zoo.data.images import ImageSet, Labelled, check_size, fit
from zoo.errors import Refusal, some

Result = TypeVar("Result")

PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
PARTS |= {"val": "val", "valid": "val", "validation": "val"}
SPLIT_NAME = re.compile(rf"(?i)(\b|_)({'|'.join(PARTS)})(sets?|data)?(\b|_|\d)")  # seg_train
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".ppm", ".pgm", ".pbm"}
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}
GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16L", "I;16B"}
LARGEST_KEPT_SIDE, DEFAULT_SIDE = 256, 64
LAYOUT = "Lay images out as FOLDER/CLASS/IMAGE, or as FOLDER/train/CLASS/IMAGE."


def read(folder: Path, size: tuple[int, int] | None) -> ImageSet:
    """Decodes every file once, to `size` (height, width) if one is given."""
    files = {part: _list(root) for part, root in _roots(folder).items()}
    classes = tuple(sorted({label for listed in files.values() for _, label in listed}))
    if len(classes) > 1 and all(map(SPLIT_NAME.search, classes)):
        raise Refusal(f"In {folder}, {some(classes)} look like splits, not classes. {LAYOUT}")
    paths = [path for listed in files.values() for path, _ in listed]

    headers = [header for header in _in_parallel(_header, paths) if not isinstance(header, str)]
    size = size or _default_size({found for found, _ in headers})
    shape = (*size, 1 if all(grey for _, grey in headers) else 3)
    check_size(len(paths), shape)

    pixels, rows = np.empty((len(paths), *shape), np.uint8), {p: i for i, p in enumerate(paths)}

    def decode(path: Path) -> None:
        pixels[rows[path]] = _decode(path, *shape)

    if unreadable := [reason for reason in _in_parallel(decode, paths) if reason]:
        raise Refusal(f"Remove or replace these unreadable images: {some(unreadable, 10)}")

    index, parts, start = {label: i for i, label in enumerate(classes)}, {}, 0
    for part, listed in files.items():
        labels = np.array([index[label] for _, label in listed])
        names = np.array([str(path)[len(str(folder)) + 1 :] for path, _ in listed], object)
        parts[part] = Labelled(pixels[start : start + len(listed)], labels, names)
        start += len(listed)
    return ImageSet(parts, classes)


def _default_size(sizes: set[tuple[int, int]]) -> tuple[int, int]:
    """The files' own size if they share a small one. `sizes` is empty if none could be read."""
    largest = max(sizes, default=(1, 1))
    if len(sizes) <= 1 and max(largest) <= LARGEST_KEPT_SIDE:
        return largest
    say(f"Resizing the images to {DEFAULT_SIDE}x{DEFAULT_SIDE}. --image-size sets another size.")
    return DEFAULT_SIDE, DEFAULT_SIDE


def _visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name[0] != "." and name.lower() not in CLUTTER)


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return [folder / name for name in _visible(e.name for e in entries if e.is_dir())]


def _roots(folder: Path) -> dict[str, Path]:
    children = _subfolders(folder)
    # A class may be called "train" too, but it holds images where a part holds folders.
    parts = [child for child in children if child.name.lower() in PARTS and _subfolders(child)]
    roots = {PARTS[child.name.lower()]: child for child in parts}
    if len(roots) < len(parts):
        raise Refusal(f"{folder} has two folders for one split: {some(parts, 5)}. Keep one.")
    if roots and (others := [child.name for child in children if child not in parts]):
        say(f"Not using these folders of {folder}, which are not labelled splits: {some(others)}.")
    return roots or {"train": folder}


def _list(root: Path) -> list[tuple[Path, str]]:
    labelled, skipped = [], []
    for where, folders, names in os.walk(root, onerror=_raise, followlinks=True):
        if {"config.json", "metrics.jsonl"} <= set(names):  # a run folder, whose figures are PNG
            folders.clear()
            continue
        folders[:] = _visible(folders)
        label = Path(where).relative_to(root).parts[:1]
        for path in (Path(where, name) for name in _visible(names)):
            if label and path.suffix.lower() in SUFFIXES:
                labelled.append((path, _spelled(label[0])))
            else:
                skipped.append(path.relative_to(root))
    if not labelled:
        raise Refusal(f"Found no images in class folders under {root}. {LAYOUT}")
    if skipped:
        say(f"Skipping files of {root} that are not images in a class folder: {some(skipped)}.")
    return labelled


def _raise(error: OSError) -> None:
    raise error


def _spelled(name: str) -> str:
    """A file name need not be valid Unicode, but a class name must."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _in_parallel(function: Callable[[Path], Result], paths: Sequence[Path]) -> list[Result | str]:
    """Each file's result, or the reason why it cannot be read."""

    def attempt(path: Path) -> Result | str:
        try:
            return function(path)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            return f"\n  {path} ({str(error).replace(f' {str(path)!r}', '')})"

    chunks = (paths[i : i + 32] for i in range(0, len(paths), 32))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [r for results in pool.map(lambda c: list(map(attempt, c)), chunks) for r in results]


def _header(path: Path) -> tuple[tuple[int, int], bool]:
    """The upright (height, width), and whether the file is grey."""
    with Image.open(path, formats=FORMATS) as image:
        sideways = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        width, height = image.size
        return (width, height) if sideways else (height, width), image.mode in GREY_MODES


def _decode(path: Path, height: int, width: int, channels: int) -> np.ndarray:
    with Image.open(path, formats=FORMATS) as file:
        file.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes faster at a reduced size
        image = ImageOps.exif_transpose(file)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip instead of scaling
        image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = fit(image.convert("L" if channels == 1 else "RGB"), height, width)
    return np.asarray(image).reshape(height, width, channels)
