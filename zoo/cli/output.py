"""Results as tables and files. Users' text stays text in all of them, and no file is replaced."""

import contextlib
import csv
import io
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from zoo.console import printable
from zoo.errors import Refusal
from zoo.options import expand, flag, spelled


def print_metrics(title: str, metrics: Mapping[str, float]) -> None:
    from zoo.runs.evaluation import by_class, format_metric

    overall, heading, classes = by_class(metrics)
    print(title)
    print_table([[name, format_metric(value)] for name, value in overall.items()])
    if classes:
        print(f"{heading}:")
        print_table(classes)


def print_estimate(estimate: Mapping[str, Any]) -> None:
    counts = {name: estimate[name] for name in ("parameters", "steps", "examples", "tokens")}
    rows = [[name, f"{count:,}"] for name, count in counts.items() if count]
    print(f"On {estimate['placement']}:")
    print_table(
        [*rows, ["epochs", f"{estimate['epochs']:.3g}"], ["FLOPs", f"{estimate['flops']:.3g}"]]
    )
    names = {"state": "weights and optimiser", "working": "activations and gradients"}
    sizes = {names.get(k, k): size for k, size in estimate["bytes"].items() if size is not None}
    print("Memory on each device, in MiB:")
    print_table([[name, f"{size / 2**20:,.1f}"] for name, size in sizes.items()])


def print_comparison(rows: Sequence[Mapping[str, Any]]) -> None:
    """One line for each run or, where some differ only in their seeds, for each such group."""
    from zoo.runs.comparison import DIGESTS
    from zoo.runs.evaluation import format_metric

    names = list(dict.fromkeys(name for row in rows for name in row["metrics"]))
    measures = [name for name in names if not name.endswith(("/count", "/majority_baseline"))]
    hidden = set()
    for path, digest in DIGESTS.items():  # it matters only where one path has stood for two
        sources = {(row["settings"].get(path), row["settings"].get(digest)) for row in rows}
        hidden |= {digest} if len(sources) == len(dict(sources)) else set()
    groups = {row["group"]["rank"]: row for row in reversed(rows)}
    if grouped := len(groups) < len(rows):
        hidden.add("seed")
    progress = ["runs"] if grouped else ["step", "seconds"]
    table = [["run", "model", *progress, *measures, "differences"]]
    for _, row in sorted(groups.items()):
        group, name = row["group"], row["run"]
        figures = {k: format_metric(mean) for k, mean in group["mean"].items()}
        figures |= {k: f"{figures[k]} +- {spread:.4f}" for k, spread in group["spread"].items()}
        if grouped:
            waiting = f" (+{group['unfinished']} unfinished)" if group["unfinished"] else ""
            name, progress = re.sub(r"seed=\d+$", "seed=*", name), [f"{group['count']}{waiting}"]
        else:
            seconds = f"{row['seconds']:,.1f}" if row["finished"] else "unfinished"
            progress = [f"{row['step']:,}", seconds]
        flags = [f"{flag(k)} {spelled(v)}" for k, v in row["settings"].items() if k not in hidden]
        scores = [figures.get(measure, "") for measure in measures]
        table.append([name, row["model"], *progress, *scores, " ".join(flags)])
    print_table(table, left=(0, 1, len(table[0]) - 1))


def print_table(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> None:
    """The columns `left` are words, and the others numbers."""
    cells = [list(map(_one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.ljust(width) if i in left else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print(f"  {'  '.join(padded)}".rstrip())


def line_for(answer: Mapping[str, Any]) -> str:
    """Where the input came from, its label and how sure that is, between tabs."""
    where = ":".join(str(answer[key]) for key in ("input", "line", "index") if key in answer)
    if "label" not in answer:
        return f"{_one_line(where)}\t{json.dumps(answer['output'])}"
    label = answer["label"]
    number = answer["probabilities"][label] if "probabilities" in answer else answer.get("score")
    cells = [where, label, *([] if number is None else [f"{number:.4g}"])]
    cells += [look["sentence"] for look in answer.get("attended", ())]
    return "\t".join(map(_one_line, cells))


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def write_csv(answers: Iterable[Mapping[str, Any]], to: Path, by_class: bool) -> None:
    """With a byte-order mark, by which spreadsheets know UTF-8."""
    with created(to) as file, io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", "") as text:
        writer = csv.writer(text)
        for count, answer in enumerate(answers):
            row = {"input": answer["input"], "row": answer.get("line", answer.get("index", ""))}
            row |= {k: answer[k] for k in ("label", "score", "threshold", "output") if k in answer}
            if probabilities := answer.get("probabilities"):
                row["probability"] = probabilities[answer["label"]]
                row |= {f"p({name})": p for name, p in probabilities.items() if by_class}
            if count == 0:
                writer.writerow(row)
            writer.writerow(map(_inert, row.values()))
    print(printable(str(to)))


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts as a formula does, unless an apostrophe comes first."""
    if isinstance(cell, str) and not re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell):
        # Also after a semicolon or a tab, where a spreadsheet in another language splits cells.
        return re.sub(r"(^|[;\t\r\n])(?=[ \"]*[-=+@])", r"\1'", cell)
    return cell


def write_texts(samples: Sequence[str], to: Path | None) -> None:
    text = f"\n{'-' * 40}\n".join(samples)
    if to is None:
        print(printable(text))
        return
    with created(to) as file:
        file.write(f"{text}\n".encode(errors="backslashreplace"))


def write_images(samples: Any, to: Path | None) -> None:
    import numpy as np
    from PIL import Image

    from zoo.runs.mosaics import tile

    with created(to := to or unused("samples", ".png")) as file:
        if to.suffix.lower() == ".npy":
            np.save(file, samples)
        else:
            Image.fromarray(tile(samples, math.ceil(math.sqrt(len(samples))))).save(file, "png")
    print(printable(str(to)))


def unused(stem: str, suffix: str) -> Path:
    names = (Path(f"{stem}-{n}{suffix}" if n > 1 else stem + suffix) for n in itertools.count(1))
    return next(path for path in names if not os.path.lexists(path))


def check_new(to: Path | None, suffix: str | None = None) -> None:
    """Before the work, so that none is wasted."""
    if to and suffix and to.suffix.lower() != suffix:
        raise Refusal(f"--to must end in {suffix}, unlike {to}.")
    if to and os.path.lexists(expand(to)):
        raise Refusal(f"{to} already exists. Remove it, or give --to another name.")


@contextlib.contextmanager
def created(to: Path) -> Iterator[IO[bytes]]:
    """A new file, which does not stay behind half written."""
    try:
        file = expand(to).open("xb")
        try:
            with file:
                yield file
        except BaseException:
            expand(to).unlink()
            raise
    except OSError as error:
        raise Refusal(f"Cannot write {to}: {error}.") from None
