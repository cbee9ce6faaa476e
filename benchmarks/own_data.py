"""Times three jobs on users' own data, on the CPU, and prints a table.

python -m benchmarks.own_data --peer-python PYTHON [folder] [generate] [predict]
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from benchmarks.processes import add_peer_python, ours, run, timed
from zoo.console import say
from zoo.data import mnist_format
from zoo.data.downloads import fetch
from zoo.errors import Refusal

HERE = Path(__file__).parent
ZOO = [sys.executable, "-m", "zoo"]
LAPS = 3


def row(job: str, mine: Sequence[float], peer: str, theirs: Sequence[float], target: str) -> str:
    ratio = f"{statistics.median(theirs) / statistics.median(mine):.2f}x" if theirs else ""
    times = [", ".join(f"{seconds:.1f}" for seconds in laps) for laps in (mine, theirs)]
    return f"| {job} | {times[0]} | {peer} | {times[1]} | {ratio} | {target} |"


def write_digits(folder: Path, count: int) -> None:
    digits = mnist_format.read(fetch("mnist")).parts["train"]
    for i, (image, label) in enumerate(zip(digits.pixels[:count], digits.labels, strict=False)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / str(label) / f"{i}.png")


def folder(python: str, scratch: Path) -> list[str]:
    """The peer runs with each number of workers, and its fastest counts."""
    write_digits(scratch / "digits", 60_000)
    command = [*ZOO, "train", "--model", "convnet", "--data", "digits", "--out", "run"]
    command += ["--overwrite", "--epochs", "2", "--batch-size", "128", "--eval-every", "1000"]
    command += ["--shift", "0", "--label-smoothing", "0", "--warmup-steps", "0"]
    mine, theirs = [], defaultdict[str, dict[int, list[float]]](lambda: defaultdict(list))
    for _ in range(LAPS):
        mine.append(ours(command, scratch)[0])
        result = json.loads((scratch / "run/result.json").read_text())
        say(f"ours: {result['seconds']}, accuracy {result['metrics']['val/accuracy']:.4f}")
        for style, workers in itertools.product(("stock", "tuned"), {0, 1, 2, os.cpu_count() or 2}):
            peer = [python, str(HERE / "pytorch_image_folder.py"), "digits", str(workers), style]
            seconds, accuracy = timed(peer, scratch)
            theirs[style][workers].append(seconds)
            say(f"{style}, {workers} workers: {seconds:.1f} s, accuracy {float(accuracy):.4f}")
    rows = []
    for style, laps in theirs.items():
        workers, best = min(laps.items(), key=lambda item: statistics.median(item[1]))
        name = f"ImageFolder, {style}, {workers} workers"
        rows.append(row("Two epochs on 60,000 PNG files", mine, name, best, "2x"))
    return rows


def generate(python: str, scratch: Path) -> list[str]:
    script, laps = str(HERE / "generation.py"), []
    for _ in range(LAPS):
        printed = [ours([sys.executable, script, "zoo"], scratch)[1]]
        printed.append(timed([python, script, "transformers"], scratch)[1])
        laps.append([line.split(" ", 2) for line in printed])
        if laps[-1][0][2] != laps[-1][1][2]:
            raise Refusal(f"The two sides wrote different texts:\n{''.join(printed)}")
    jobs = ["GPT-2: import, load and write 200 tokens", "GPT-2: the same tokens again"]
    times = [[[float(lap[side][i]) for lap in laps] for side in (0, 1)] for i in (0, 1)]
    return [row(job, a, "transformers", b, "1x") for job, (a, b) in zip(jobs, times, strict=True)]


def predict(_: str, scratch: Path) -> list[str]:
    """The first time, which compiles. A run of each kind is made off the clock."""
    write_digits(scratch / "few", 100)
    Image.effect_mandelbrot((4000, 3000), (-2, -1, 1, 1), 50).convert("RGB").save(scratch / "a.jpg")
    rows = []
    for preset, net in (("quick", "the small net"), ("finetune", "ResNet-18")):
        flags = ["--preset", preset, "--data", "few", "--steps", "1", "--out", preset]
        ours([*ZOO, "train", "--model", "convnet", *flags], scratch)
        laps = [ours([*ZOO, "predict", preset, "a.jpg"], scratch)[0] for _ in range(LAPS)]
        rows.append(row(f"`zoo predict`, one photograph, {net}", laps, "", [], "4 s"))
    return rows


JOBS: dict[str, Callable[[str, Path], list[str]]] = {
    "folder": folder,
    "generate": generate,
    "predict": predict,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.own_data", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; default all")
    add_peer_python(parser, "one with the parity extra")
    flags = parser.parse_args()
    if set(flags.jobs) - set(JOBS):
        parser.error(f"the jobs are {', '.join(JOBS)}")
    print("| Job | Our seconds | Peer | Its seconds | Ratio | Target |\n" + "| --- " * 6 + "|")
    for job in flags.jobs or JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            print(*JOBS[job](flags.peer_python, Path(scratch)), sep="\n", flush=True)


if __name__ == "__main__":
    run(main)
