"""Times the everyday commands at a small and a large size, from a shell and from Python."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

import zoo
from benchmarks import processes
from zoo import console, options
from zoo.data import offline

ZOO = [sys.executable, "-m", "zoo"]
RESNET = {"arch": "resnet", "depth": 18, "shrink": True, "image_size": 96, "batch_size": 16}


def write_inputs(scratch: Path) -> None:
    digits, text = zoo.load_data("mnist_5k")["train"], offline.python_docs().text
    for name, count in {"few": 100, "many": 20_000}.items():
        for i in range(count):
            row = i * 37 % len(digits["label"])
            (folder := scratch / name / str(digits["label"][row])).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(digits["image"][row, ..., 0]).save(folder / f"{i}.png")
    for name, size in {"short": 10**4, "long": 2 * 10**6}.items():
        (scratch / f"{name}.txt").write_text((text * (1 + size // len(text)))[:size], "utf-8")


def row(work: str, words: list[str], call: Callable[[], Any], scratch: Path) -> list[str]:
    """The command with an empty cache and with a full one, then a second call from Python."""
    seconds = []
    for is_cold in (True, False):
        (scratch / "codes.npy").unlink(missing_ok=True)
        seconds.append(processes.ours([*ZOO, *words], scratch, is_cold=is_cold)[0])
    call()
    began = time.perf_counter()
    call()
    return [work, *(f"{x:.3g}" for x in (*seconds, time.perf_counter() - began))]


def rows(scratch: Path) -> list[list[str]]:
    found, runs = [], {}

    def train(work: str, name: str, model: str, **flags: Any) -> None:
        flags |= {"steps": 1, "out": str(scratch / name), "overwrite": True}
        words = ["train", "--model", model, *options.words(flags)]
        found.append(
            row(f"`train --steps 1`, {work}", words, lambda: zoo.train(model, **flags), scratch)
        )
        runs[name] = zoo.load(scratch / name)

    def use(work: str, command: str, name: str, given: str) -> None:
        method = getattr(runs[name], "evaluate" if command == "eval" else command)
        words = [command, name, *["--data"] * (command == "eval"), given]
        words += ["--to", "codes.npy"] * (command == "embed")
        found.append(row(f"`{command}`, {work}", words, lambda: method(scratch / given), scratch))

    def sample(work: str, **flags: Any) -> None:
        words = ["sample", "text", *options.words(flags)]
        found.append(row(f"`sample`, {work}", words, lambda: runs["text"].sample(**flags), scratch))

    train("the small net", "small", "convnet", data=str(scratch / "few"))
    train("ResNet-18", "resnet", "convnet", data=str(scratch / "few"), **RESNET)
    train("the `quick` transformer", "text", "transformer")
    for command in ("eval", "predict", "embed"):
        use("100 PNG files", command, "small", "few")
        use("20,000 PNG files", command, "small", "many")
    use("100 PNG files, ResNet-18", "predict", "resnet", "few")
    use("10,000 characters", "eval", "text", "short.txt")
    use("2,000,000 characters", "eval", "text", "long.txt")
    sample("400 characters")
    sample("64 x 2,000 characters", count=64, length=2000)
    return found


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.commands", description=__doc__).parse_args()
    console.mute(True)
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(scratch := Path(folder))
        heads = ["Work", "Command, first time", "Command again", "Python, second call"]
        print(processes.markdown(heads, rows(scratch)))


if __name__ == "__main__":
    processes.run(main)
