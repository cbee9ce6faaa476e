"""The peer of `benchmarks.steps`. It answers each line of its input with one line of JSON.

losses: those of the job's batch, under fresh noise. eager, compiled: the seconds of one step.
"""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from .training import loss_of, stepper
from .weights import Weights

WARM_UP = 10


def main(folder: Path) -> None:
    def tensors(name: str) -> dict[str, torch.Tensor]:
        stored = np.load(folder / f"{name}.npz").items()
        return {k: torch.tensor(x if k == "image" else x.astype(np.int64)) for k, x in stored}

    def weights() -> Weights:
        return Weights(np.load(folder / "weights.npz"))

    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # as XLA does
    job = json.loads((folder / "job.json").read_bytes(), object_hook=lambda x: SimpleNamespace(**x))
    modes = {"eager": False, "compiled": True}
    steps = {mode: stepper(job, weights(), tensors("data"), modes[mode]) for mode in modes}
    for request in map(str.strip, sys.stdin):
        if request == "losses":
            arguments = weights(), tensors("batch"), job.config, job.spec
            print([loss_of(job.model)(*arguments).item() for _ in range(job.draws)], flush=True)
            continue
        laps = []
        for count in (WARM_UP, *[job.stretch] * job.stretches):
            began = time.perf_counter()
            losses = [steps[request]().item() for _ in range(count)]
            laps.append((time.perf_counter() - began) / count)
        assert np.isfinite(losses).all(), losses
        print(np.median(laps[1:]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
