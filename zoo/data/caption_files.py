"""A folder of images, and their captions in COCO's JSON or in a CSV file."""

import collections
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

import msgspec

from zoo.console import say
from zoo.data import files, image_files, sheets
from zoo.data.captions import Captioned, CaptionOptions, Captions
from zoo.data.images import image_format
from zoo.data.splits import PARTS
from zoo.data.stored_images import subset
from zoo.errors import Refusal, some

LAYOUT = "Put the images in a folder, with COCO's JSON or a CSV file of the columns image,caption."
TABLES = (*sheets.SUFFIXES, "captions.txt")

Entry = tuple[str, str, str]  # where it stands, the image's name, and the caption


class _Image(msgspec.Struct):
    id: int | str
    file_name: str


class _Annotation(msgspec.Struct):
    image_id: int | str
    caption: str


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]


def read(path: Path, options: CaptionOptions, spec: Any, stream: bool | None = False) -> Captions:
    """`path` is the folder, or the file of captions in it."""
    root = path if path.is_dir() else path.parent
    root = root.parent if root.name == "annotations" else root
    found = [where / name for where, names in files.walk(root) for name in names]
    lists = [path]
    if path.is_dir():
        lists = [file for file in found if file.name.lower().endswith((".json", *TABLES))]
        lists = [file for file in lists if "caption" in file.name.lower()] or lists
    if not lists:
        raise Refusal(f"Found no captions under {path}. {LAYOUT}")
    index = _Index(root, [file for file in found if image_files.is_image(file.name)])

    parts: dict[str, dict[Path, list[str]]] = {}
    for file in lists:
        part = parts.setdefault(_part(file.relative_to(root)) if path.is_dir() else "train", {})
        for where, name, caption in _entries(file, options):
            if not caption.strip():
                raise Refusal(f"{where} has no caption for {name}.")
            image = index.locate(name, file, where)
            part.setdefault(image, []).append(" ".join(caption.split()))
    images = [image for part in parts.values() for image in sorted(part)]
    if twice := [image for image, count in collections.Counter(images).items() if count > 1]:
        raise Refusal(f"These images have captions in two splits: {some(twice)}. Keep each in one.")
    if bare := sorted(index.images - set(images)):
        say(f"Leaving out the images that have no caption: {some(bare)}.")

    pixels = image_files.read(list(map(str, images)), *image_format(options, spec), stream)
    captioned, start = {}, 0
    for name, part in parts.items():
        rows = slice(start, start := start + len(part))
        captioned[name] = Captioned(subset(pixels, rows), [part[image] for image in sorted(part)])
    return Captions(captioned)


def _part(file: PurePath) -> str:
    """Of captions_val2017.json, or of val/captions.csv."""
    return next((PARTS[x] for x in re.findall("[a-z]+", str(file).lower()) if x in PARTS), "train")


class _Index:
    """Images by every ending of their paths, since a list may name them from another folder."""

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self.images, self._folders = set(images), set[str]()
        self._by_ending = collections.defaultdict(list)
        for image in images:
            parts = tuple(map(files.normalize, image.relative_to(root).parts))
            self._folders.update(parts[:-1])
            for i in range(len(parts)):
                self._by_ending[parts[i:]].append(image)

    def locate(self, name: str, listed_in: Path, where: str) -> Path:
        parts = PureWindowsPath(files.normalize(name)).parts
        if (beside := listed_in.parent.joinpath(*parts)) in self.images:
            return beside
        # dogs/1.png is not cats/1.png, if there are dogs.
        least = 2 if self._folders.intersection(parts[-2:-1]) else 1
        endings = (parts[i:] for i in range(len(parts) - least + 1))
        found = next(filter(None, map(self._by_ending.get, endings)), list[Path]())
        if len(found) != 1:
            problem = f"which could be {some(found)}" if found else "but there is no such image"
            raise Refusal(f"{where} names {name}, {problem}.")
        return found[0]


def _entries(file: Path, options: CaptionOptions) -> Iterator[Entry]:
    if file.suffix.lower() == ".json":
        return _from_json(file, options)
    if file.name.lower().endswith((*TABLES, ".txt")):
        return _from_table(file, options)
    raise Refusal(f"{file} is no file of captions. {LAYOUT}")


def _from_json(file: Path, options: CaptionOptions) -> Iterator[Entry]:
    try:
        coco = msgspec.json.decode(files.decode(file, options.encoding), type=_Coco)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise Refusal(f"{file} does not hold captions in COCO's format: {error}.") from None
    names = {str(image.id): image.file_name for image in coco.images}
    if not coco.annotations:
        raise Refusal(f"{file} has no annotations.")
    for number, annotation in enumerate(coco.annotations, 1):
        where = f"Annotation {number:,} of {file}"
        if (name := names.get(str(annotation.image_id))) is None:
            raise Refusal(f"{where} has the image_id {annotation.image_id}, which no image has.")
        yield where, name, annotation.caption


def _from_table(file: Path, options: CaptionOptions) -> Iterator[Entry]:
    sheet = sheets.read_csv(file, options.encoding, [options.field or "caption"])
    counts = {k: sum(map(image_files.is_image, x.tolist())) for k, x in sheet.columns.items()}
    if not counts[images := max(counts, key=counts.__getitem__)]:
        raise Refusal(f"No column of {file} names image files. {LAYOUT}")
    if image_files.is_image(images):
        raise Refusal(f"{file} begins with a caption. Add the header line image,caption.")
    others = [name for name in sheet.columns if name != images]
    name = options.field or (others[0] if len(others) == 1 else "caption")
    captions = sheet.columns[sheet.require(name, "which should hold the captions (see --field)")]
    for line, image, caption in zip(sheet.lines, sheet.columns[images], captions, strict=True):
        yield f"Line {line:,} of {file}", image, caption
