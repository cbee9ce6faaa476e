"""Times a training step of each headline model on the CPU, beside the same model in PyTorch."""

import argparse
import json
import math
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

import zoo
from benchmarks import processes, twins
from benchmarks.processes import markdown, milliseconds
from benchmarks.twins import Case
from zoo import console, devices
from zoo.errors import Failure
from zoo.recipe import Batch, Clock


def seconds_per_step(run: zoo.Run) -> float:
    """By the run's own log."""
    rate = statistics.median(row["speed/examples_per_second"] for row in run.history[1:])
    return run.record.batch_size / rate


def our_losses(run: zoo.Run, batch: Batch, draws: int) -> list[float]:
    """What the training step reports for the run's weights in float32, under many keys."""
    compute = devices.compute_on(run.placement.mesh.devices.flat[0], "float32")
    [phase] = run.model.build(run.config, run.spec, compute).phases
    state = compute.jit(phase.init)(None, jax.random.key(0), batch) | {"weights": run.params}
    loss = compute.jit(lambda s, b, key: phase.step(s, b, key, Clock(0, 1))[1]["loss"])
    return [float(loss(state, batch, jax.random.key(draw))) for draw in range(draws)]


def check_parity(ours: Sequence[float], theirs: Sequence[float]) -> None:
    """The two sides draw other noise, so their means may differ by four standard errors."""
    error = math.hypot(*(statistics.stdev(x) / math.sqrt(len(x)) for x in (ours, theirs)))
    means = statistics.fmean(ours), statistics.fmean(theirs)
    if not math.isclose(*means, rel_tol=1e-4, abs_tol=4 * error):
        raise Failure(f"The two sides do other work: their mean losses are {means} +- {error:.2g}.")


def measure(
    case: Case, python: str, modes: Sequence[str], laps: int, device: str = "cpu"
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        run = case.train(device, scratch := Path(folder))
        with twins.twin_of(run, case, python, scratch) as (ask, batch):
            losses = our_losses(run, batch, case.draws), ask("losses", case.draws)
            check_parity(*losses)
            seconds: dict[str, list[float]] = {side: [] for side in ("ours", *modes)}
            for _ in range(laps):  # in turns, so that all sides meet the same weather
                seconds["ours"].append(seconds_per_step(case.train(device, scratch)))
                for mode in modes:
                    seconds[mode].append(ask("steps", mode, case.stretch, case.stretches))
    return {"model": case.model, "losses": list(map(statistics.fmean, losses)), "seconds": seconds}


def table(results: Sequence[dict[str, Any]]) -> str:
    """Ratios are of the medians. Of a peer's several compiled modes, the fastest counts."""
    is_compiled = len(results[0]["seconds"]) > 2
    modes = ["eager", "compiled"] if is_compiled else ["eager"]
    rows, ratios = [], {mode: list[float]() for mode in modes}
    for result in results:
        ours, eager, *compiled = result["seconds"].values()
        losses = ", ".join(f"{loss:.5g}" for loss in result["losses"])
        rows.append([f"`{result['model']}`", losses, milliseconds(ours)])
        for mode, laps in zip(
            modes, [eager, *sorted(compiled, key=statistics.median)], strict=False
        ):
            ratios[mode].append(statistics.median(laps) / statistics.median(ours))
            rows[-1] += [milliseconds(laps), f"{ratios[mode][-1]:.2f}x"]
    means = (f"{statistics.geometric_mean(values):.2f}x" for values in ratios.values())
    rows.append(["Geometric mean", "", "", *(cell for mean in means for cell in ("", mean))])
    theirs = (cell for mode in modes for cell in (f"PyTorch {mode}, ms", "Ratio"))
    return markdown(["Model", "Loss: ours, theirs", "Our ms", *theirs], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.steps", description=__doc__)
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    flags, cases = twins.parse(parser)
    modes, results = ["eager"] if flags.eager_only else ["eager", "compiled"], []
    console.mute(True)
    for case in cases:
        results.append(measure(case, flags.peer_python, modes, flags.laps))
        console.shout(json.dumps(results[-1]))
    print(table(results))


if __name__ == "__main__":
    processes.run(main)
