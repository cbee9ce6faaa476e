"""A picture of where the captioner looked for each word."""

import numpy as np

from zoo.data import CaptionSpec
from zoo.recipe import Grid

SHOWN_WORDS = 11
GLOW = np.float32([1, 0.5, 0.1])


def looks(spec: CaptionSpec, images: np.ndarray, tokens: np.ndarray, maps: np.ndarray) -> Grid:
    """From images as bytes, [count, height, width, channels], and their `predict` and `attend`."""
    from scipy.ndimage import zoom

    sentences = [spec.lexicon.sentence(row)[:SHOWN_WORDS] for row in tokens]
    columns, size = 1 + max(map(len, sentences)), images.shape[1:3]
    cells = np.ones((len(images), columns, *size, 3), np.float32)
    labels = np.full(cells.shape[:2], "", object)
    for i, (image, sentence) in enumerate(zip(spec.intensities(images), sentences, strict=True)):
        cells[i, 0] = image if image.shape[-1] == 3 else image.mean(-1, keepdims=True)
        for t, word in enumerate(spec.lexicon.spell(sentence)):
            alpha = maps[i, t] / maps[i, t].max()
            light = zoom(
                alpha, np.divide(size, alpha.shape), order=1, mode="nearest", grid_mode=True
            )
            cells[i, t + 1], labels[i, t + 1] = (
                0.6 * cells[i, 0] + 0.55 * light[..., None] * GLOW,
                word,
            )
    caption = "Held-out images, lit where the decoder looked as it wrote each word."
    return Grid(cells.reshape(-1, *size, 3).clip(0, 1), columns, caption, labels=[*labels.flat])
