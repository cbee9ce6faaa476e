"""A run's pictures, as PNG. They use no global state of Matplotlib's, and no display."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from zoo.recipe import Confusion
from zoo.runs.folder import Row

COLOURS = {"train": "#8fb3d9", "val": "#c2410c"}
MOST_CLASSES = 20  # a larger confusion matrix shows the classes with the most errors


def curves(rows: Sequence[Row], boundaries: Sequence[int]) -> bytes:
    """One panel per metric, with training and validation together and the phases marked."""
    names = list(dict.fromkeys(name.partition("/")[2] for r in rows for name in r if "/" in name))
    names.sort(key=lambda name: name != "loss")
    columns = min(len(names), 2) or 1
    lines = -(-len(names) // columns) or 1
    figure = Figure(figsize=(4.8 * columns, 3.2 * lines))
    for i, name in enumerate(names):
        # Placed by hand: automatic layout draws everything twice.
        line, column = divmod(i, columns)
        left, bottom = (column + 0.14) / columns, (lines - line - 0.84) / lines
        axes = figure.add_axes((left, bottom, 0.81 / columns, 0.73 / lines))
        for split, colour in COLOURS.items():
            points = [(r["step"], r[key]) for r in rows if (key := f"{split}/{name}") in r]
            if points:
                marker = "o" if split == "val" or len(points) == 1 else ""
                axes.plot(*np.transpose(points), color=colour, marker=marker, ms=4, label=split)
        for step in boundaries:
            axes.axvline(step, color="0.7", linestyle=":")
        axes.set_title(name, y=1, loc="left", parse_math=False)
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="center right")
    return _png(figure)


def confusion(matrix: Confusion) -> bytes:
    """True classes down, guesses across. The shade is the share of the row."""
    wrong = matrix.truth != matrix.guess
    errors = np.bincount(
        np.concatenate([matrix.truth[wrong], matrix.guess[wrong]]), minlength=len(matrix.classes)
    )
    shown = np.sort(np.argsort(-errors, kind="stable")[:MOST_CLASSES])
    counts = (matrix.truth == shown[:, None]).astype(float) @ (matrix.guess[:, None] == shown)
    totals = np.bincount(matrix.truth, minlength=len(matrix.classes))[shown]
    shares = counts / totals.clip(min=1)[:, None]
    labels = [_shorten(matrix.classes[i]) for i in shown]

    margin, side = 0.6 + 0.08 * max(map(len, labels)), max(3.0, 0.38 * len(shown))
    size = margin + side + 0.15
    figure = Figure(figsize=(size, size))
    axes = figure.add_axes((margin / size, margin / size, side / size, side / size))
    axes.pcolormesh(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)
    axes.set_axis_off()  # ticks cost more than the rest of the picture
    axes.invert_yaxis()
    count, gap = len(shown), 0.06 * len(shown) / side
    upright = 90 if max(map(len, labels)) > 3 else 0
    for i, label in enumerate(labels):
        axes.text(-gap, i + 0.5, label, ha="right", va="center", parse_math=False)
        axes.text(
            i + 0.5, count + gap, label, ha="center", va="top", rotation=upright, parse_math=False
        )
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.4 else "black"
        text = f"{counts[row, column]:.0f}"
        axes.text(column + 0.5, row + 0.5, text, color=colour, size=8, ha="center", va="center")
    middle = (margin + side / 2) / size
    part = f" (the {count} most confused of {len(errors)})" if count < len(errors) else ""
    figure.text(middle, 0.1 / size, f"predicted class{part}", ha="center")
    figure.text(0.1 / size, middle, "true class", va="center", rotation=90)
    return _png(figure)


def _shorten(label: str) -> str:
    return label if len(label) <= 24 else label[:23] + "…"


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a class name in another script
        figure.savefig(file, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return file.getvalue()
