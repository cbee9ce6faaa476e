"""The peer's process. It reads a job from a folder, and answers each line of JSON with one.

["losses", draws], ["steps", mode, stretch, stretches], ["infer", ability, file, seconds, options]
"""

import functools
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..clock import seconds_per_call
from .training import stepper
from .weights import Batch, Weights

WARM_UP = 10


class Peer:
    def __init__(self, folder: Path) -> None:
        described = (folder / "job.json").read_bytes()
        self.folder = folder
        self.job = job = json.loads(described, object_hook=lambda x: SimpleNamespace(**x))
        self.model = importlib.import_module(f".{job.model}", __package__)
        if job.spec.kind == "images":
            statistics = torch.tensor([job.spec.mean, job.spec.std], device=job.device)
            job.spec.mean, job.spec.std = statistics
        self._step = functools.cache(self._new_step)

    def losses(self, draws: int) -> list[float]:
        """Of the job's batch, in float32, under fresh noise."""
        given = self._weights(), self._tensors("batch"), self.job.config, self.job.spec
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return [self.model.loss(*given).item() for _ in range(draws)]

    def steps(self, mode: str, stretch: int, stretches: int) -> float:
        """The seconds of one. Only the last loss of a stretch is waited for."""
        step, laps = self._step(mode), []
        for count in (WARM_UP, *[stretch] * stretches):
            began = time.perf_counter()
            last = [step() for _ in range(count)][-1].item()
            laps.append((time.perf_counter() - began) / count)
            assert np.isfinite(last), last
        return float(np.median(laps[1:]))

    def infer(self, ability: str, name: str, seconds: float, options: dict[str, Any]) -> float:
        """From NumPy or strings and back, as ours goes. The result is left in answer.npy."""
        job, w, inputs = self.job, self._weights(), np.load(self.folder / name)
        ids = {symbol: i for i, symbol in enumerate(getattr(job.spec, "vocabulary", ()))}
        given, function = inputs.tolist() if ids else inputs, getattr(self.model, ability)

        @(torch.no_grad() if job.is_half else torch.inference_mode())  # the latter caches no cast
        @torch.autocast(job.device, torch.bfloat16, job.is_half)
        def call() -> Any:
            x = np.array([[ids[symbol] for symbol in text] for text in given]) if ids else given
            x = torch.from_numpy(x).to(job.device)
            if ability == "sample":
                rows = function(w, x, job.config, **options).tolist()
                return ["".join(job.spec.vocabulary[i] for i in row) for row in rows]
            batch = {"image": x} if job.spec.kind == "images" else {"tokens": x.long()}
            return function(w, batch, job.config, job.spec).float().cpu().numpy()

        np.save(self.folder / "answer", call())
        return seconds_per_call(call, seconds)

    def _new_step(self, mode: str) -> Callable[[], torch.Tensor]:
        return stepper(self.job, self.model, self._weights(), self._tensors("data"), mode)

    def _weights(self) -> Weights:
        return Weights(np.load(self.folder / "weights.npz"), self.job.device)

    def _tensors(self, name: str) -> Batch:
        stored = np.load(self.folder / f"{name}.npz").items()
        arrays = {k: x if k == "image" else x.astype(np.int64) for k, x in stored}
        return {k: torch.tensor(x, device=self.job.device) for k, x in arrays.items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # as XLA does
    torch.backends.cudnn.benchmark = True
    peer = Peer(Path(sys.argv[1]))
    answers, sys.stdout = sys.stdout, sys.stderr  # where a compiler's remarks do no harm
    for request, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(getattr(peer, request)(*arguments)), file=answers, flush=True)
