"""Image files become pixels of one shape: the same way for training and for prediction."""

import functools
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from zoo import pictures
from zoo.console import say
from zoo.data import files, stored_images
from zoo.data.images import check_size
from zoo.data.splits import digest
from zoo.data.stored_images import StoredImages, Undecodable
from zoo.errors import Refusal, patiently, some
from zoo.pictures import Header

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
SUFFIXES += (".ppm", ".pgm", ".pbm")  # type: ignore[assignment]
LARGEST_KEPT_SIDE, DEFAULT_SIDE = 256, 64
SAMPLE = 1024  # files whose headers predict the shape of all
THREADED_PIXELS = 48 * 48  # smaller files decode faster than threads can pass Python's lock
MANY_FILES, MOST_WORKERS = 8192, 32  # of small files, so many repay the start of other processes

Shape = tuple[int, int, int]


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def read(
    paths: Sequence[str],
    size: tuple[int, int] | None,
    channels: int | None,
    stream: bool | None = False,
) -> Any:
    """`Pixels`, or with `stream` `StoredImages`. None streams what would not fit in memory.

    Where `size` or `channels` is None, the files decide it.
    """

    def shape_for(headers: Sequence[Header | str]) -> Shape:
        sound = [header for header in headers if isinstance(header, Header)]
        colours = 1 if all(header.grey for header in sound) else 3
        return *(size or default_size({header.size for header in sound})), channels or colours

    with pictures.own_limit():
        headers = [pictures.read(path) for path in paths[:: math.ceil(len(paths) / SAMPLE)]]
        sizes = [header.size for header in headers if isinstance(header, Header)]
        large = max(map(math.prod, sizes), default=0) >= THREADED_PIXELS
        pixels: Any = None
        # A second round is needed only if a file outside the sample changes the shape.
        while pixels is None or pixels.shape[1:] != shape_for(headers):
            shape = shape_for(headers)
            too_large = len(paths) * math.prod(shape) > stored_images.MAX_BYTES
            if stream or (stream is None and too_large):
                pixels, into = _stored(paths, shape, large), None
            else:
                check_size(len(paths), shape)
                into = pixels = np.empty((len(paths), *shape), np.uint8)
            if not too_large:  # or the first step would wait for a whole epoch's decoding
                headers = _each(paths, shape, into, large)
            if unreadable := [reason for reason in headers if isinstance(reason, str)]:
                raise Refusal(f"Remove or replace these unreadable images: {some(unreadable, 10)}")
    if size is None:
        announce_resizing({header.size for header in headers if isinstance(header, Header)})
    return pixels


def _stored(paths: Sequence[str], shape: Shape, threads: bool) -> StoredImages:
    def decode(path: str) -> np.ndarray:
        pixels, content = np.empty(shape, np.uint8), patiently(Path(path).read_bytes)
        try:
            with pictures.own_limit():
                outcome = pictures.read(path, pixels, content)
        except Refusal:
            outcome = f"{path} (too many pixels)"
        if isinstance(outcome, str):
            raise Undecodable(outcome.strip())
        return pixels

    @functools.cache
    def listing() -> str:
        sizes = np.array([Path(path).stat().st_size for path in paths], np.int64)
        if empty := [paths[i] for i in np.flatnonzero(sizes == 0).tolist()]:
            raise Refusal(f"Remove or replace these empty images: {some(empty, 10)}")
        return digest([files.spelled("/".join(map(os.path.basename, paths))), sizes])

    return StoredImages(np.array(paths, object), decode, shape, listing, threads)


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


def _each(
    paths: Sequence[str], shape: Shape, into: np.ndarray | None, large: bool
) -> list[Header | str]:
    """Decodes every file on every core, `into` an array or only to see that it can be."""
    cores = min(MOST_WORKERS, os.cpu_count() or 1)
    pool: Any = ThreadPoolExecutor(cores if large else 1)
    step = min(64, math.ceil(len(paths) / cores))
    if not large and cores > 1 and len(paths) >= MANY_FILES:
        import loky  # unlike `multiprocessing`, it does not run the user's script again

        pool, step = loky.ProcessPoolExecutor(min(cores, loky.cpu_count()), timeout=10), 512
    starts, headers = range(0, len(paths), step), []
    with pool:
        chunks = (paths[start : start + step] for start in starts)
        decoded = pool.map(functools.partial(pictures.decode, shape=shape), chunks)
        for start, (found, pixels) in zip(starts, decoded, strict=True):
            headers += found
            if into is not None:
                into[start : start + step] = pixels
    return headers
