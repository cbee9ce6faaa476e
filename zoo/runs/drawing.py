"""`zoo.draw`: a picture of images or of runs, for a notebook or a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo import recipe
from zoo.errors import Refusal
from zoo.runs import comparison
from zoo.runs.gallery import Picture
from zoo.runs.run import Run

MOST_IMAGES = 10_000


def draw(what: Any, columns: int = 16, *, labels: Sequence[Any] = (), caption: str = "") -> Picture:
    """Draws images, a dict of rows of them, a figure of `zoo.recipe`, or the curves of runs.

    Images are [count, height, width, channels], as bytes or as floats from 0 to 1. One more axis
    in front makes the frames of an animation. `labels` go under the images.
    """
    if isinstance(what, recipe.Figure):
        picture = Picture.of(what)
        return Picture(picture.content, caption or picture.caption)
    runs = what if isinstance(what, list | tuple) else [what]
    if runs and all(isinstance(run, Run) for run in runs):
        return Picture(comparison.curves(runs), caption)
    rows: list[str] = []
    if isinstance(what, Mapping):
        rows, parts = list(map(str, what)), list(map(_intensities, what.values()))
        if len(shapes := {part.shape for part in parts}) != 1 or parts[0].ndim != 4:
            raise Refusal(f"Rows must be equally many images of one size, unlike {list(shapes)}.")
        images, columns = np.concatenate(parts), len(parts[0])
    else:
        images = _intensities(what)
    if not isinstance(columns, int | np.integer) or columns < 1:
        raise Refusal(f"columns must be a whole number from 1 on, unlike {columns!r}.")
    if len(labels) and (images.ndim == 5 or len(labels) != len(images)):
        raise Refusal(f"Give one label for each still image, not {len(labels)} for {len(images)}.")
    if images.ndim == 5:
        return Picture.of(recipe.Film(images, columns, caption))
    return Picture.of(recipe.Grid(images, columns, caption, rows, labels))


def _intensities(images: Any) -> np.ndarray:
    needed = "Images to draw are [count, height, width, channels], with up to 4 channels"
    try:
        array = np.asarray(images)
    except ValueError:
        raise Refusal(f"{needed}, and of one size.") from None
    if array.ndim == 2 or (array.ndim == 3 and array.shape[-1] <= 4):  # just one
        array = array[None]
    array = array[..., None] if array.ndim == 3 else array
    is_numbers = np.can_cast(array.dtype, float, "same_kind")
    if array.ndim not in (4, 5) or array.shape[-1] > 4 or not (array.size and is_numbers):
        raise Refusal(f"{needed}. These are {array.dtype} of shape {np.shape(images)}.")
    if (count := np.prod(array.shape[:-3])) > MOST_IMAGES:
        raise Refusal(f"That is {count:,} images. The limit for a picture is {MOST_IMAGES:,}.")
    return array.astype(np.float32) / (255 if array.dtype.kind in "iu" else 1)
