"""The headline models at the sizes that are timed, each beside its twin in PyTorch."""

import argparse
import contextlib
import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import zoo
from benchmarks.processes import ROOT, add_peer_python
from zoo.errors import Failure
from zoo.recipe import Batch, spread
from zoo.runs.trained import by_name

Ask = Callable[..., Any]


@dataclass(frozen=True)
class Case:
    model: str
    preset: str
    stretch: int  # the steps that are timed at once
    flags: dict[str, Any] = field(default_factory=dict)
    stretches: int = 10  # in one lap
    draws: int = 400  # of the noise, to compare the losses

    def train(self, device: str, scratch: Path) -> zoo.Run:
        """One stretch more than a lap, since the first warms up."""
        steps = self.stretch * (self.stretches + 1)
        flags: dict[str, Any] = {"steps": steps, "log_every": self.stretch, "eval_every": steps}
        flags |= {"device": device, "out": scratch / "run", "overwrite": True} | self.flags
        return zoo.train(self.model, preset=self.preset, **flags)


# None needs a download. A step takes as long on any pixels, so the ResNet's are random.
_DIGITS, _FEW_SAMPLES = {"data": "mnist_5k"}, {"parzen_samples": 100}
_FIRST_LAYER = {"widths": (1000,), "noise_levels": (0.1,), "finetune": False}
_PIXELS = np.random.RandomState(0).randint(256, size=(2560, 32, 32, 3), dtype=np.uint8)
SIZES = {
    "quick": [
        Case("convnet", "quick", 80),
        Case("transformer", "quick", 16),
        Case("dae", "quick", 80),
        Case("gsn", "quick", 40, _FEW_SAMPLES),
        Case("capsules", "quick", 50),
        Case("fast_weights", "quick", 150, {"baselines": False}),
    ],
    "paper": [
        Case("convnet", "paper", 20, {"data": (_PIXELS, np.arange(len(_PIXELS)) % 10)}),
        Case("transformer", "paper", 10, {"data": "python_docs"}, draws=50),
        Case("dae", "paper", 200, _DIGITS | _FIRST_LAYER),
        Case("gsn", "paper", 100, _DIGITS | _FEW_SAMPLES),
        Case("capsules", "paper", 10, _DIGITS, draws=100),
        Case("fast_weights", "paper", 100),
    ],
}
MODELS = [case.model for case in SIZES["quick"]]


@contextlib.contextmanager
def twin_of(run: zoo.Run, case: Case, python: str, scratch: Path) -> Iterator[tuple[Ask, Batch]]:
    """A process with the run's weights and data, and a batch of that data which it has too."""
    record, compute = run.record, run.placement.compute
    data = zoo.load_data(case.flags.get("data", record.data))["train"]
    batch = {name: spread(rows, record.batch_size) for name, rows in data.items()}
    if run.spec.kind == "text":
        windows = data["tokens"][: record.batch_size * (run.config.context + 1)]
        windows = windows.reshape(record.batch_size, -1).astype(np.int32)
        batch = {"tokens": windows[:, :-1], "targets": windows[:, 1:]}
    for name, arrays in {"weights": by_name(run.params), "data": data, "batch": batch}.items():
        np.savez(scratch / name, **arrays)
    job = {k: getattr(record, k) for k in ("model", "config", "spec", "batch_size")}
    job["device"] = "cuda" if compute.platform == "gpu" else "cpu"
    job["is_half"] = np.dtype(compute.dtype).name == "bfloat16"
    (scratch / "job.json").write_text(json.dumps(job))

    command, pipe = [python, "-m", "benchmarks.pytorch", str(scratch)], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as process:

        def ask(*request: Any) -> Any:
            print(json.dumps(request), file=process.stdin, flush=True)
            if not (answer := process.stdout and process.stdout.readline()):
                raise Failure(f"The peer failed at {request!r}. See above for why.")
            return json.loads(answer)

        yield ask, batch


def parse(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[Case]]:
    """Adds the flags that choose among the cases, and reads them."""
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: all six")
    parser.add_argument("--size", choices=SIZES, default="quick")
    parser.add_argument("--laps", type=int, default=3)
    add_peer_python(parser, "one that has PyTorch")
    flags = parser.parse_args()
    if set(flags.models) - set(MODELS) or flags.laps < 1:
        parser.error(f"give one lap or more, of any of {', '.join(MODELS)}")
    return flags, [case for case in SIZES[flags.size] if case.model in (flags.models or MODELS)]
