"""How fast a run trains: its throughput, its waits for data, its use of the hardware, its trace."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from zoo.console import say
from zoo.devices import Placement
from zoo.runs.folder import RunFolder
from zoo.training.feed import Feed
from zoo.training.plan import Plan

# TFLOP/s of one JAX device in dense bfloat16, as its maker states it. The first match counts.
PEAKS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
    "A100": 312,
    "TPU v4 lite": 137,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5e": 197,
    "TPU v5": 459,
    "TPU v6": 920,
}
PROFILED = range(5, 10)  # dispatches of one step, past the slow first ones


def peak_flops(placement: Placement) -> float | None:
    """Of all the run's devices, where it is known."""
    kind = placement.mesh.devices.flat[0].device_kind
    peak = next((peak for name, peak in PEAKS.items() if name in kind), None)
    is_half = np.dtype(placement.compute.dtype).name == "bfloat16"
    return peak * 1e12 * placement.mesh.size if peak and is_half else None


class Meter:
    """Times the dispatches. Evaluations and saves do not count."""

    def __init__(self, plan: Plan, feed: Feed, flops: float, step: int) -> None:
        self._feed, self._flops, self._peak = feed, flops, peak_flops(plan.placement)
        self._examples, self._context = plan.record.batch_size, getattr(feed.split, "context", 0)
        self._totals = np.zeros(3)  # steps, seconds, and seconds of waiting, since the last reading
        self._lap = np.zeros(3)  # the same, for each step of the last dispatch
        self._done = step
        self.restart()

    def restart(self) -> None:
        self._since, self._waited = time.perf_counter(), self._feed.waited

    def lap(self, done: int) -> None:
        """The device has finished the steps up to `done`."""
        if steps := done - self._done:
            spent = time.perf_counter() - self._since, self._feed.waited - self._waited
            self._lap, self._done = np.array([steps, *spent]) / steps, done
            self.restart()

    def count_step(self) -> None:
        self._totals += self._lap

    def read(self) -> dict[str, float]:
        (steps, seconds, waited), self._totals = self._totals.tolist(), np.zeros(3)
        rate = steps / max(seconds, 1e-9)
        speeds = {"examples_per_second": rate * self._examples}
        if self._context:
            speeds["tokens_per_second"] = rate * self._examples * self._context
        speeds |= {"data_wait": waited / max(seconds, 1e-9), "tflops": rate * self._flops / 1e12}
        if self._peak:
            speeds["mfu"] = rate * self._flops / self._peak
        return {f"speed/{name}": float(f"{value:.4g}") for name, value in speeds.items()}


class Profiler:
    """Traces a few steps into `folder`, if there is one."""

    def __init__(self, folder: RunFolder | None) -> None:
        self._folder, self._dispatches, self._tracing = folder, 0, contextlib.ExitStack()

    @property
    def is_done(self) -> bool:
        return self._folder is None or self._dispatches > PROFILED.stop

    def before_dispatch(self) -> None:
        if self._folder and self._dispatches == PROFILED.start:
            self._tracing.enter_context(_trace(self._folder))
        if self._dispatches == PROFILED.stop:
            self._tracing.close()
        self._dispatches += 1

    def close(self) -> None:
        if self._folder and self._dispatches <= PROFILED.start:
            say(f"No trace was written: --profile skips the first {PROFILED.start} steps.")
        self._tracing.close()


@contextlib.contextmanager
def _trace(folder: RunFolder) -> Iterator[None]:
    """Each host adds its own. It is written here first, since the profiler knows no buckets."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            yield
        into = folder.tensorboard / "plugins" / "profile" / "trace"
        into.mkdir(parents=True, exist_ok=True)
        for file in Path(scratch).rglob("*.*.*"):
            folder.write(into / f"{jax.process_index()}-{file.name}", file.read_bytes())
    say(f"Wrote a trace to {into}.")
