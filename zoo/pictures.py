"""One image file becomes pixels. Worker processes import this, so it imports no JAX."""

import contextlib
import io
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from zoo.errors import Refusal, is_drive_fault, patiently

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16L", "I;16B"}
MAX_PIXELS = 2**28  # in one file. The largest phone cameras have 200 million.


class Header(NamedTuple):
    size: tuple[int, int]  # height and width, upright
    grey: bool

    @classmethod
    def of(cls, image: Image.Image) -> "Header":
        width, height = image.size
        turn = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
        size = (width, height) if turn in (5, 6, 7, 8) else (height, width)
        return cls(size, image.mode in GREY_MODES)


def fit(image: Image.Image, height: int, width: int) -> Image.Image:
    """The one resize rule: scale a Pillow image to cover the size, then crop its centre."""
    return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)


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


def read(path: str, into: np.ndarray | None = None, content: bytes | None = None) -> Header | str:
    """The header, or the reason why the file cannot be read. It is decoded `into` an array."""

    def attempt() -> Header:
        file = open(path, "rb") if content is None else io.BytesIO(content)  # noqa: PTH123, SIM115
        with file, Image.open(file, formats=FORMATS) as image:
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

    try:
        return patiently(attempt)
    except Refusal:
        raise
    except Image.UnidentifiedImageError:
        return f"\n  {path} (not an image of a known format)"
    except (OSError, ValueError, SyntaxError) as error:
        reason = getattr(error, "strerror", None) or error
        if is_drive_fault(error):  # at once, since every other file might take as long to fail
            raise Refusal(f"Cannot read {path} ({reason}). Check its drive.") from None
        return f"\n  {path} ({reason})"


def decode(paths: Sequence[str], shape: Sequence[int]) -> tuple[list[Header | str], np.ndarray]:
    pixels = np.empty((len(paths), *shape), np.uint8)
    with own_limit():
        return list(map(read, paths, pixels)), pixels


_theirs: list[int | None] = []  # Pillow's limit, then None for each further user of `own_limit`
_lock = threading.Lock()


@contextlib.contextmanager
def own_limit() -> Iterator[None]:
    """Ours stands in for Pillow's, which refuses some photographs and has only a global switch."""
    with _lock:
        _theirs.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _lock:
            Image.MAX_IMAGE_PIXELS = _theirs.pop()
