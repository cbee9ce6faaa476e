"""Running public code unchanged, and reading its times and scores from what it prints."""

import contextlib
import itertools
import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import timed
from zoo.errors import Failure

Lines = Iterable[tuple[float, str]]  # what a process printed, and how long after its start


@contextlib.contextmanager
def watching(command: list[str], folder: Path) -> Iterator[Lines]:
    """With an empty compilation cache. The process ends when no more of its lines are wanted."""
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    environment["TRITON_CACHE_DIR"] = str(folder / "triton")
    began, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=pipe, text=True) as process:

        def lines() -> Lines:
            yield from ((time.perf_counter() - began, line) for line in process.stdout or ())
            if process.wait():
                raise Failure(f"{' '.join(command)} failed. See above for why.")

        try:
            yield lines()
        finally:
            process.kill()


def stage_airbench(parts: Any, python: str, scratch: Path) -> None:
    """Writes the files that it would make of its own download."""
    (scratch / "cifar10").mkdir()
    convert = (
        "import numpy, torch\nfor name in ('train', 'test'):\n"
        " stored = {k: torch.tensor(x) for k, x in numpy.load(name + '.npz').items()}\n"
        " torch.save(stored | {'classes': list('0123456789')}, name + '.pt')"
    )
    for name in ("train", "test"):
        labels = parts[name].labels.astype(np.int64)
        np.savez(
            scratch / "cifar10" / name, images=np.asarray(parts[name].pixels[:]), labels=labels
        )
    timed([python, "-c", convert], scratch / "cifar10")


def read_airbench(lines: Lines, count: int) -> list[tuple[float, float, float]]:
    """When each of its first runs ended, its own seconds and its accuracy. One warms up before."""
    cells = ((at, [cell.strip() for cell in line.split("|")]) for at, line in lines)
    ends = ((at, float(own[6]), float(own[5])) for at, own in cells if own[2:3] == ["eval"])
    return list(itertools.islice(ends, 1, count + 1))


def read_nanogpt(lines: Lines) -> tuple[dict[int, tuple[float, float]], float]:
    """By step, each validation loss and when it came. Then the median seconds of a step."""
    losses, logged = {}, []
    for at, line in lines:
        if match := re.match(r"step (\d+):.* val loss ([\d.]+)", line):
            losses[int(match[1])] = float(match[2]), at
        elif match := re.match(r"iter (\d+):", line):  # for which it waits for the device
            logged.append((int(match[1]), at))
    paces = ((b - a) / (j - i) for (i, a), (j, b) in itertools.pairwise(logged))
    return losses, statistics.median(paces)
