"""Curves and charts, as PNG. They use no global state of Matplotlib's, and no display."""

import io
import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from zoo.data import files
from zoo.recipe import Confusion, Heatmap, Lines, Scatter
from zoo.runs.folder import Row
from zoo.runs.record import Span

COLOURS = {"train": "#8fb3d9", "val": "#c2410c"}
PALETTE = ("#c2410c", "#0f766e", "#6d28d9", "#ca8a04", "#475569")
MARKERS = "s^Dov"
DPI = 110
MOST_CLASSES = 20  # a larger confusion matrix shows the classes with the most errors


def curves(rows: Sequence[Row], phases: Sequence[Span]) -> bytes:
    """One panel per metric, with training, validation and rivals together and the phases marked."""
    panels: dict[str, list[str]] = {}
    for key in sorted({key for row in rows for key in row if key.startswith(tuple(COLOURS))}):
        panels.setdefault(key.split("/")[1], []).append(key)
    names = sorted(panels, key=lambda name: name != "loss")
    columns = min(len(names), 2) or 1
    lines = -(-len(names) // columns) or 1
    figure = Figure(figsize=(4.8 * columns, 3.2 * lines))
    for i, name in enumerate(names):
        # Placed by hand: automatic layout draws everything twice.
        line, column = divmod(i, columns)
        left, bottom = (column + 0.14) / columns, (lines - line - 0.84) / lines
        axes = figure.add_axes((left, bottom, 0.81 / columns, 0.73 / lines))
        rivals = iter(itertools.cycle(PALETTE[1:]))
        for key in panels[name]:
            split, _, *rival = key.split("/")
            if rival and split == "train":
                continue
            points = [(row["step"], row[key]) for row in rows if key in row]
            axes.plot(
                *np.transpose(points),
                color=next(rivals) if rival else COLOURS[split],
                marker="o" if split == "val" or len(points) == 1 else "",
                ms=4,
                label=" ".join([split, *rival]),
            )
        for step in itertools.accumulate(span.steps for span in phases[:-1]):
            if step < rows[-1]["step"]:
                axes.axvline(step, color="0.7", linestyle=":")
        _dress(axes, name, "step")
    return _png(figure)


def overlay(runs: Mapping[str, Sequence[Row]]) -> bytes:
    """One panel per metric, with a line for each run, and the runs' names below."""
    keys = {key for rows in runs.values() for row in rows for key in row if key.count("/") == 1}
    shown = sorted(key for key in keys if key.startswith("val/") or key == "train/loss")
    columns = min(len(shown), 3) or 1
    lines = -(-len(shown) // columns) or 1
    figure = Figure(figsize=(4.8 * columns, 3.2 * lines + 0.25 * len(runs)), layout="constrained")
    dashes = itertools.cycle(["-", "--", ":", "-."])
    styles = [
        {"color": f"C{c}", "ls": ls} for ls, _ in zip(dashes, runs, strict=False) for c in range(10)
    ]
    for i, key in enumerate(shown, 1):
        axes = figure.add_subplot(lines, columns, i)
        for rows, style in zip(runs.values(), styles, strict=False):
            if points := [(row["step"], row[key]) for row in rows if key in row]:
                marker = "o" if key.startswith("val/") or len(points) == 1 else ""
                axes.plot(*np.transpose(points), marker=marker, ms=3, **style)  # type: ignore[arg-type]
        _dress(axes, key, "step", legend=False)
    handles = [Line2D([], [], **style) for style in styles[: len(runs)]]  # type: ignore[arg-type]
    names = [files.spelled(name)[-60 * columns :] for name in runs]
    legend = figure.legend(handles, names, loc="outside lower left", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return _png(figure)


def _dress(axes: Axes, title: str, x_label: str, legend: bool = True) -> None:
    axes.set_title(title, y=1, loc="left", parse_math=False)
    axes.set_xlabel(x_label)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.spines[["top", "right"]].set_visible(False)
    if not legend:
        return
    # Above the axes, where it can hide no curve.
    spacing = {"handlelength": 1, "handletextpad": 0.4, "columnspacing": 1, "borderpad": 0}
    columns = 2 if len(title) > 12 else 4
    axes.legend(
        frameon=False,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        fontsize=9,
        **spacing,
    )


def lines(plot: Lines) -> bytes:
    figure = Figure(figsize=(4.8, 3.2))
    axes = figure.add_axes((0.14, 0.16, 0.81, 0.73))
    for (name, values), colour in zip(plot.series.items(), itertools.cycle(PALETTE), strict=False):
        axes.plot(plot.x, values, color=colour, marker="o" * (len(values) < 40), ms=4, label=name)
    _dress(axes, plot.y_label, plot.x_label)
    return _png(figure)


def heatmap(plot: Heatmap) -> bytes:
    rows, columns = ([_shorten(label, 48) for label in axis] for axis in (plot.rows, plot.columns))
    longest = max(map(len, columns))
    cell = min(0.32, 8 / max(len(rows), len(columns)))
    left, bottom = 0.3 + 0.08 * max(map(len, rows)), 0.25 + 0.08 * longest
    width, height = left + cell * len(columns) + 0.1, bottom + cell * len(rows) + 0.1
    figure = Figure(figsize=(width, height))
    box = left / width, bottom / height, 1 - (left + 0.1) / width, 1 - (bottom + 0.1) / height
    axes = figure.add_axes(box)
    axes.pcolormesh(plot.values, cmap="Blues", vmin=0)
    axes.set_axis_off()
    axes.invert_yaxis()
    is_sparse = "" in rows and "" in columns
    style: dict[str, Any] = {"parse_math": False, "size": 9 if is_sparse else min(10, 50 * cell)}
    for i, label in enumerate(rows):
        axes.text(-0.2, i + 0.5, label, ha="right", va="center", **style)
    for i, label in enumerate(columns):
        upright = 90 * (longest > 2)
        axes.text(i + 0.5, len(rows) + 0.2, label, ha="center", va="top", rotation=upright, **style)
    return _png(figure)


def scatter(plot: Scatter) -> bytes:
    columns = min(len(plot.points), 6)
    rows = -(-len(plot.points) // columns)
    figure = Figure(figsize=(1.5 * columns, 1.5 * rows))
    for i, (points, colours, shapes) in enumerate(
        zip(plot.points, plot.colours, plot.shapes, strict=True)
    ):
        row, column = divmod(i, columns)
        box = (column + 0.03) / columns, 1 - (row + 0.97) / rows, 0.94 / columns, 0.94 / rows
        low, high = np.nanmin(points, 0), np.nanmax(points, 0)
        reach = 0.62 * (max(high - low) or 1)  # the same both ways, so that a square is square
        xlim, ylim = ((middle - reach, middle + reach) for middle in (low + high) / 2)
        axes = figure.add_axes(box, xlim=xlim, ylim=ylim, xticks=[], yticks=[])
        axes.spines[:].set_color("0.8")
        for shape in np.unique(shapes):
            mine = shapes == shape
            paints = [PALETTE[colour % len(PALETTE)] for colour in colours[mine]]
            x, y = points[mine].T
            axes.scatter(x, y, c=paints, marker=MARKERS[shape % len(MARKERS)], s=22)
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
    labels = [_shorten(matrix.classes[i]) for i in shown.tolist()]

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


def _shorten(label: str, most: int = 24) -> str:
    return label if len(label) <= most else label[: most - 1] + "…"


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a class name in another script
        figure.savefig(file, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
    return file.getvalue()
