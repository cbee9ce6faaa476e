"""Time to a quality: our `fast` presets against public code, which runs unchanged.

To add a race, describe it in `RACES`. It gains a flag for its peer's checkout and a row.
"""

import gzip
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from zoo.recipe import Objective


@dataclass(frozen=True)
class Race:
    model: str
    data: str  # a name that `--data` takes
    objective: Objective
    quality: float  # what each of our runs must reach
    target: float  # the ratio that we aim for
    peer: str  # its repository on GitHub
    stage: Callable[[Path, Path, Path, str], Path]
    """(checkout, data, empty folder, the peer's Python) -> where to run. It is not timed."""
    arguments: tuple[str, ...]
    score: Callable[[str], float]
    """What the peer printed -> its final value of the metric."""


def stage_mnist_example(checkout: Path, data: Path, scratch: Path, _: str) -> Path:
    """Unpacks MNIST where torchvision looks for it, so that it downloads nothing."""
    raw = scratch / "data/MNIST/raw"
    raw.mkdir(parents=True)
    for file in data.glob("*-ubyte*"):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        (raw / file.name.removesuffix(".gz")).write_bytes(content)
    return shutil.copytree(checkout / "mnist", scratch / "mnist")


def stage_nanogpt(checkout: Path, data: Path, scratch: Path, python: str) -> Path:
    """Lets nanoGPT tokenise the text beforehand. Our own tokenising is on the clock."""
    copy = shutil.copytree(checkout, scratch / "nanoGPT", ignore=shutil.ignore_patterns(".git"))
    shutil.copyfile(data, copy / "data/shakespeare_char/input.txt")
    prepare = [python, "data/shakespeare_char/prepare.py"]
    subprocess.run(prepare, cwd=copy, check=True, stdout=subprocess.DEVNULL)
    return copy


RACES = [
    Race(
        model="convnet",
        data="mnist",
        objective=Objective("test/accuracy", "higher"),
        quality=0.992,
        target=20,
        peer="pytorch/examples",
        stage=stage_mnist_example,
        arguments=("main.py", "--epochs=4", "--no-accel"),
        score=lambda printed: int(re.findall(r"Accuracy: (\d+)/10000", printed)[-1]) / 10_000,
    ),
    Race(
        model="transformer",
        data="tiny_shakespeare",
        objective=Objective("val/loss", "lower"),
        quality=1.88,
        target=10,
        peer="karpathy/nanoGPT",
        stage=stage_nanogpt,
        arguments=(  # the CPU command of its README
            *("train.py", "config/train_shakespeare_char.py", "--device=cpu", "--compile=False"),
            *("--eval_iters=20", "--log_interval=1", "--block_size=64", "--batch_size=12"),
            *("--n_layer=4", "--n_head=4", "--n_embd=128", "--dropout=0.0"),
            *("--max_iters=2000", "--lr_decay_iters=2000"),
        ),
        score=lambda printed: float(re.findall(r"val loss ([\d.]+)", printed)[-1]),
    ),
]
