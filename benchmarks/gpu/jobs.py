"""Each job of `benchmarks.gpu` is a process of this module, which writes its result as JSON.

python -m benchmarks.gpu.jobs JOB SETTING-AS-JSON FILE
"""

import dataclasses
import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

import zoo
from benchmarks import inference, processes, steps
from benchmarks.bare import Bare
from benchmarks.gpu import races
from benchmarks.gpu.races import Row, Setting, row
from benchmarks.twins import MODELS, SIZES, Case
from zoo import console, devices
from zoo.runs.record import versions

LAPS, SEEDS = 2, 16


def machine(setting: Setting, scratch: Path) -> Row:
    hardware = devices.place(1, platform="cpu" if setting.rehearsal else "gpu").hardware
    asking = "import torch; print(torch.__version__)"
    torch = processes.timed([setting.python, "-c", asking], scratch)[1].strip()
    return {"hardware": hardware, **versions(), "torch": torch, "rehearsal": setting.rehearsal}


def paper(model: str, setting: Setting) -> Case:
    """A rehearsal keeps the papers' designs, so that it still compares the two sides' results."""
    case = SIZES["paper"][MODELS.index(model)]
    if not setting.rehearsal:
        return case
    narrow = {"transformer": {"layers": 2, "width": 48, "context": 32}}.get(model, {})
    flags = case.flags | {"batch_size": 4} | narrow
    return dataclasses.replace(case, stretch=2, stretches=1, draws=30, flags=flags)


def step(model: str, setting: Setting, _: Path) -> Row:
    modes = ["eager"] if setting.rehearsal else ["eager", "compiled", "graphed"]
    return steps.measure(paper(model, setting), setting.python, modes, LAPS, setting.device)


def infer(model: str, setting: Setting, _: Path) -> list[Row]:
    counts = (1, 8) if setting.rehearsal else inference.COUNTS
    return inference.measure(paper(model, setting), setting.python, 1, setting.device, counts)


def seeds(model: str, setting: Setting, scratch: Path) -> list[Row]:
    """The whole `quick` preset, with its programs already in the cache."""
    count = 2 if setting.rehearsal else SEEDS
    flags = SIZES["quick"][MODELS.index(model)].flags | setting.small(steps=10)
    flags |= {"device": setting.device, "overwrite": True}

    def lap(**many: Any) -> tuple[float, float]:
        for _ in range(2):
            began = time.perf_counter()
            runs = zoo.train(model, out=scratch / str(len(many)), **flags, **many)
        return (runs[0] if many else runs).result["seconds"]["train"], time.perf_counter() - began

    laps = zip(("training", "whole call"), lap(seeds=count, together="always"), lap(), strict=True)
    peer = f"{count} times one seed"
    return [row(f"{count} seeds of {model}, {part}", a, peer, count * b) for part, a, b in laps]


def loop(model: str, setting: Setting, scratch: Path) -> list[Row]:
    """Three of the `paper` preset's intervals, each with its logs, evaluation and checkpoint."""
    case = paper(model, setting)
    bare = Bare(case, setting.device)
    interval = 2 if setting.rehearsal else bare.plan.cadence.evaluate
    flags = {"steps": 3 * interval, "eval_every": interval, "log_every": bare.plan.cadence.log}
    alone = bare.seconds_per_step(math.ceil(interval / 2)) * 3 * interval
    run = dataclasses.replace(case, flags=case.flags | flags).train(setting.device, scratch)
    assert run.result
    return [row(f"The loop of {model}", run.result["seconds"]["train"], "its bare steps", alone)]


JOBS: dict[str, Callable[[Setting, Path], Any]] = {
    "machine": machine,
    **{f"step/{model}": partial(step, model) for model in MODELS},
    "gpt2": races.gpt2,
    "shakespeare": races.shakespeare,
    "cifar": races.cifar,
    **{f"seeds/{model}": partial(seeds, model) for model in ("fast_weights", "dae")},
    **{f"loop/{m}": partial(loop, m) for m in ("convnet", "transformer", "fast_weights")},
    **{f"inference/{model}": partial(infer, model) for model in MODELS},
}


def main() -> None:
    job, described, file = sys.argv[1:]
    setting = msgspec.json.decode(described, type=Setting, dec_hook=lambda _, path: Path(path))
    console.mute(True)
    (scratch := Path(file).with_name("scratch")).mkdir()
    Path(file).write_text(json.dumps(JOBS[job](setting, scratch)))


if __name__ == "__main__":
    processes.run(main)
