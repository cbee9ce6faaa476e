"""Images that stay in their files, and are decoded when a batch needs them."""

import functools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zoo.console import shout
from zoo.data.splits import Stored

MAX_BYTES = 8 * 2**30  # of decoded pixels that are held in memory
CHUNK_BYTES = 2**24


class Undecodable(Exception):
    """The file is at fault, and not the disk or the network. The message names it."""


@dataclass(frozen=True)
class StoredImages(Stored):
    keys: np.ndarray  # what `decode` takes, one for each image
    decode: Callable[[Any], np.ndarray]
    image_shape: tuple[int, int, int]
    listing: Callable[[], str]  # a digest of the files' names and sizes
    threads: bool = True  # small files decode faster than threads can pass Python's lock

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.keys), *self.image_shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8)

    def __getitem__(self, rows: Any) -> np.ndarray:
        each: Any = _pool().map if self.threads else map
        return np.array(list(each(self._image, self.keys[rows].tolist())), np.uint8)

    def select(self, rows: Any) -> "StoredImages":
        return replace(self, keys=self.keys[rows])

    def load(self) -> np.ndarray:
        return self[:]

    def content(self) -> Iterator[Any]:
        """The pixels if they could also fit in memory, so that streaming changes no identity."""
        if self.nbytes > MAX_BYTES:
            yield self.listing().encode()
            return
        step = max(1, CHUNK_BYTES // math.prod(self.image_shape))
        yield from (self[start : start + step].data for start in range(0, len(self), step))

    def _image(self, key: Any) -> np.ndarray:
        try:
            return self.decode(key)
        except Undecodable as error:  # one bad file in a million must not end a week's run
            shout(f"Warning: using a grey image in place of {error}.")
            return np.full(self.image_shape, 128, np.uint8)


def subset(pixels: Any, rows: Any) -> Any:
    """Without decoding any that are stored."""
    return pixels.select(rows) if isinstance(pixels, StoredImages) else pixels[rows]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())
