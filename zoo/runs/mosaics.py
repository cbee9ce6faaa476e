"""Figures that are laid out pixel by pixel, as PNG: grids, their animations, and attention."""

import functools
import io
import itertools
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from zoo.recipe import Attention, Film, Grid

WIDTH = 960  # that a figure aims for
MOST_ZOOM = 8
LINE = 18  # pixels from one line of text to the next
FRAME_MILLISECONDS = 120
INK, GLOW = (31, 41, 55), (249, 115, 22)


def tile(images: np.ndarray, columns: int, gap: int = 1) -> np.ndarray:
    """Images from 0 to 1 as one RGB picture of bytes. A white `gap` parts its rows."""
    count, height, width, channels = (images := np.asarray(images)).shape
    columns = min(columns, count)
    colours = images if channels == 3 else images.mean(-1, keepdims=True).repeat(3, -1)
    cells = np.full((-(-count // columns) * columns, height + gap, width + 1, 3), 255, np.uint8)
    cells[:count, :height, :-1] = np.rint(255 * np.nan_to_num(colours).clip(0, 1))
    rows = cells.reshape(-1, columns, height + gap, width + 1, 3).swapaxes(1, 2)
    return rows.reshape(-1, columns * (width + 1), 3)[:-1, :-1]


def grid(figure: Grid) -> bytes:
    count, height, width, _ = figure.images.shape
    columns, font = min(figure.columns, count), _font("DejaVuSans", 13)
    zoom = _zoom(columns * (width + 1))
    rows, labels = list(map(str, figure.rows)), list(map(str, figure.labels))
    lines = max((label.count("\n") + 1 for label in labels), default=0)
    gap = 1 + int(np.ceil(lines * LINE / zoom))
    sheet = _zoomed(tile(figure.images, columns, gap), zoom)
    margin = int(max(map(font.getlength, rows))) + 12 if rows else 0
    page = Image.new("RGB", (margin + sheet.width, sheet.height), "white")
    page.paste(sheet, (margin, 0))
    pen, across, down = ImageDraw.Draw(page), zoom * (width + 1), zoom * (height + gap)
    for row, label in enumerate(rows):
        pen.text((margin - 8, row * down + zoom * height / 2), label, INK, font, "rm")
    for i, label in enumerate(labels):
        row, column = divmod(i, columns)
        for number, line in enumerate(label.split("\n")):
            at = margin + column * across + zoom * width / 2, row * down + zoom * height
            pen.text((at[0], at[1] + number * LINE), _fitted(line, font, across), INK, font, "ma")
    return _png(page)


def film(figure: Film) -> bytes:
    """An animated PNG. A viewer that cannot play it shows its first frame."""
    sheets = [tile(images, figure.columns) for images in figure.frames]
    channels = slice(None) if figure.frames.shape[-1] == 3 else 0
    zoom = _zoom(sheets[0].shape[1])
    first, *others = (_zoomed(sheet[..., channels], zoom) for sheet in sheets)
    return _png(first, save_all=True, append_images=others, duration=FRAME_MILLISECONDS)


def attention(figure: Attention) -> bytes:
    """A panel for each head. Each line repeats the text up to a token, lit where that one looks."""
    font, step, down = _font("DejaVuSansMono", 13), 8, 14  # the size of a character
    tokens = ["".join(c if c.isprintable() else "¶" for c in t)[:12] or "?" for t in figure.tokens]
    widths = [step * len(token) for token in tokens]
    text = Image.new("L", (sum(widths), down))
    pen = ImageDraw.Draw(text)
    for i, character in enumerate("".join(tokens)):
        pen.text((step * i, -1), character, 255, font)
    written = np.tri(len(tokens)).repeat(widths, 1)[:, None] * np.asarray(text)
    letters = Image.fromarray(written.reshape(-1, text.width).astype(np.uint8))

    across, high = max(letters.width, 128) + 24, letters.height + 2 * LINE
    columns = min(len(figure.heads), max(1, WIDTH // across))
    page = Image.new("RGB", (columns * across, -(-len(figure.heads) // columns) * high), "white")
    places = itertools.product(range(0, page.height, high), range(0, page.width, across))
    for name, weights, (y, x) in zip(figure.heads, figure.weights, places, strict=False):
        light = np.nan_to_num(weights).clip(0, 1) ** 0.7  # so that faint attention shows
        glow = (255 * light).astype(np.uint8).repeat(widths, 1).repeat(down, 0)
        page.paste(GLOW, (x, y + LINE + 2), Image.fromarray(glow))
        page.paste(INK, (x, y + LINE + 2), letters)
        ImageDraw.Draw(page).text((x, y), name, INK, _font("DejaVuSans-Bold", 13))
    return _png(page)


def _zoom(width: int) -> float:
    """A whole number of screen pixels to each of the images', so that nothing is blurred."""
    return min(MOST_ZOOM, max(1, WIDTH // width)) if width < 2 * WIDTH else WIDTH / width


def _zoomed(sheet: np.ndarray, zoom: float) -> Image.Image:
    size = max(1, round(zoom * sheet.shape[1])), max(1, round(zoom * sheet.shape[0]))
    how = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BILINEAR
    return Image.fromarray(sheet).resize(size, how)


def _fitted(label: str, font: ImageFont.FreeTypeFont, width: float) -> str:
    forms = (label, *(label[:n] + "…" for n in range(min(len(label), 40), 0, -1)))
    return next((form for form in forms if font.getlength(form) <= width), "…")


@functools.cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), f"fonts/ttf/{name}.ttf"), size)


def _png(image: Image.Image, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), "png", compress_level=3, **options)
    return file.getvalue()
