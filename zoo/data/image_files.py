"""Image files become pixels of one shape: the same way for training and for prediction."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from zoo.console import say
from zoo.data.images import Pixels, check_size, fit
from zoo.errors import Refusal, some

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
SUFFIXES += (".ppm", ".pgm", ".pbm")  # type: ignore[assignment]
GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16L", "I;16B"}
MAX_PIXELS = 2**28  # in one file. The largest phone cameras have 200 million.
LARGEST_KEPT_SIDE, DEFAULT_SIDE = 256, 64
SAMPLE = 1024  # files whose headers predict the shape of all
THREADED_PIXELS = 48 * 48  # smaller files decode faster than threads can pass Python's lock


class Header(NamedTuple):
    size: tuple[int, int]  # height and width, upright
    grey: bool

    @classmethod
    def of(cls, image: Image.Image) -> "Header":
        width, height = image.size
        turn = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
        size = (width, height) if turn in (5, 6, 7, 8) else (height, width)
        return cls(size, image.mode in GREY_MODES)


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def read(paths: Sequence[str], size: tuple[int, int] | None, channels: int | None) -> Pixels:
    """Where `size` or `channels` is None, the files decide it."""

    def shape_for(headers: Sequence[Header | str]) -> tuple[int, int, int]:
        sound = [header for header in headers if isinstance(header, Header)]
        colours = 1 if all(header.grey for header in sound) else 3
        return *(size or default_size({header.size for header in sound})), channels or colours

    with _pixel_limit():
        headers = [_open(path) for path in paths[:: math.ceil(len(paths) / SAMPLE)]]
        sizes = [header.size for header in headers if isinstance(header, Header)]
        threaded = max(map(math.prod, sizes), default=0) >= THREADED_PIXELS
        pixels = None
        # A second round is needed only if a file outside the sample changes the shape.
        while pixels is None or pixels.shape[1:] != shape_for(headers):
            check_size(len(paths), shape := shape_for(headers))
            pixels = np.empty((len(paths), *shape), np.uint8)
            headers = _each(_open, paths, pixels, (os.cpu_count() or 1) if threaded else 1)
            if unreadable := [reason for reason in headers if isinstance(reason, str)]:
                raise Refusal(f"Remove or replace these unreadable images: {some(unreadable, 10)}")
    if size is None:
        announce_resizing({header.size for header in headers if isinstance(header, Header)})
    return pixels


def upright(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    """Decodes an open image to (height, width, channels)."""
    height, width, channels = shape
    image.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes faster at a reduced size
    image.load()
    if image.format != "PNG" or image.info:  # a PNG without metadata has no tag to look for
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip instead of scaling
        image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (width, height):
        image = fit(image, height, width)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)


def default_size(sizes: set[tuple[int, int]]) -> tuple[int, int]:
    """The files' own size if they share a small one. `sizes` is empty if none could be read."""
    largest = max(sizes, default=(1, 1))
    if len(sizes) <= 1 and max(largest) <= LARGEST_KEPT_SIDE:
        return largest
    return DEFAULT_SIDE, DEFAULT_SIDE


def announce_resizing(sizes: set[tuple[int, int]]) -> None:
    if sizes != {default_size(sizes)}:
        say(
            f"Resizing the images to {DEFAULT_SIDE}x{DEFAULT_SIDE}. --image-size sets another size."
        )


def _open(path: str, into: np.ndarray | None = None) -> Header | str:
    """The header, or the reason why the file cannot be read. It is decoded `into` an array."""
    try:
        with open(path, "rb") as file, Image.open(file, formats=FORMATS) as image:  # noqa: PTH123
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise Refusal(
                    f"{Path(path)} has {width:,}x{height:,} pixels. The limit for one image is "
                    f"{MAX_PIXELS:,}. Shrink it, or cut it into tiles."
                )
            header = Header.of(image)
            if into is not None:
                into[:] = upright(image, into.shape)
            return header
    except Refusal:
        raise
    except Image.UnidentifiedImageError:
        return f"\n  {path} (not an image of a known format)"
    except (OSError, ValueError, SyntaxError) as error:
        return f"\n  {path} ({getattr(error, 'strerror', None) or error})"


def _each(
    decode: Callable[..., Header | str], paths: Sequence[str], pixels: Pixels, threads: int
) -> list[Header | str]:
    def chunk(start: int) -> list[Header | str]:
        return list(map(decode, paths[start : start + step], pixels[start : start + step]))

    step = min(64, math.ceil(len(paths) / threads))
    with ThreadPoolExecutor(threads) as pool:
        return [header for done in pool.map(chunk, range(0, len(paths), step)) for header in done]


@contextlib.contextmanager
def _pixel_limit() -> Iterator[None]:
    """Ours stands in for Pillow's, which refuses some photographs and has only a global switch."""
    theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = theirs
