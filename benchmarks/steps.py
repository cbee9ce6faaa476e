"""Times a training step of each headline model on the CPU, beside the same model in PyTorch.

python -m benchmarks.steps --peer-python PYTHON [MODEL...]
"""

import argparse
import contextlib
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import zoo
from benchmarks.__main__ import add_peer_python
from zoo import console
from zoo.errors import Failure, Refusal
from zoo.recipe import Batch, Clock, spread
from zoo.runs.trained import by_name

# The steps in one timed stretch, which lasts about a third of a second, and flags beyond `quick`.
MODELS: dict[str, tuple[int, dict[str, Any]]] = {
    "convnet": (50, {}),
    "transformer": (10, {}),
    "dae": (80, {}),
    "gsn": (30, {"parzen_samples": 100}),
    "capsules": (40, {}),
    "fast_weights": (100, {"baselines": False}),
}
STRETCHES, DRAWS = 10, 400  # in one lap; of the noise, to compare the losses
LATE_RATE = 1e-5


def our_lap(model: str, scratch: Path) -> tuple[zoo.Run, float]:
    """A whole run, timed by its own log. The first stretch warms up."""
    stretch, flags = MODELS[model]
    steps = stretch * (STRETCHES + 1)
    flags = flags | {"steps": steps, "log_every": stretch, "eval_every": steps}
    run = zoo.train(model, device="cpu", out=scratch / "run", overwrite=True, **flags)
    rate = statistics.median(row["speed/examples_per_second"] for row in run.history[1:])
    return run, run.record.batch_size / rate


def our_losses(run: zoo.Run, batch: Batch) -> list[float]:
    """What the training step reports for the run's weights, under each of many keys."""
    [phase] = run.recipe.phases
    state = phase.init(None, jax.random.key(0), batch) | {"weights": run.params}
    loss = jax.jit(lambda key: phase.step(state, batch, key, Clock(0, 1))[1]["loss"])
    return [float(loss(jax.random.key(draw))) for draw in range(DRAWS)]


def check_parity(ours: Sequence[float], theirs: Sequence[float]) -> None:
    """The two sides draw other noise, so their means may differ by four standard errors."""
    error = math.hypot(*(statistics.stdev(x) / math.sqrt(len(x)) for x in (ours, theirs)))
    means = statistics.fmean(ours), statistics.fmean(theirs)
    if not math.isclose(*means, rel_tol=1e-4, abs_tol=4 * error):
        raise Failure(f"The two sides do other work: their mean losses are {means} +- {error:.2g}.")


def write_job(run: zoo.Run, scratch: Path) -> Batch:
    """All that the peer needs. Returns the batch on which the losses are compared."""
    record, data = run.record, zoo.load_data(run.record.data)["train"]
    batch = {name: spread(rows, record.batch_size) for name, rows in data.items()}
    if run.spec.kind == "text":
        windows = data["tokens"][: record.batch_size * (run.config.context + 1)]
        windows = windows.reshape(record.batch_size, -1).astype(np.int32)
        batch = {"tokens": windows[:, :-1], "targets": windows[:, 1:]}
    for name, arrays in {"weights": by_name(run.params), "data": data, "batch": batch}.items():
        np.savez(scratch / name, **arrays)
    job = {k: getattr(record, k) for k in ("model", "config", "spec", "batch_size")}
    job |= {"stretch": MODELS[run.name][0], "stretches": STRETCHES, "draws": DRAWS}
    (scratch / "job.json").write_text(json.dumps(job | {"rate": LATE_RATE}))
    return batch


@contextlib.contextmanager
def peer(python: str, scratch: Path) -> Iterator[Callable[[str], Any]]:
    """It stays for all the laps, so that it compiles once."""
    command, pipe = [python, "-m", "benchmarks.pytorch", str(scratch)], subprocess.PIPE
    root = Path(__file__).parent.parent
    with subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, text=True) as process:

        def ask(request: str) -> Any:
            print(request, file=process.stdin, flush=True)
            if not (answer := process.stdout and process.stdout.readline()):
                raise Failure(f"The peer failed at {request!r}. See above for why.")
            return json.loads(answer)

        yield ask


def measure(model: str, python: str, modes: Sequence[str], laps: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        run, _ = our_lap(model, scratch := Path(folder))
        batch = write_job(run, scratch)
        with peer(python, scratch) as ask:
            losses = our_losses(run, batch), ask("losses")
            check_parity(*losses)
            seconds: dict[str, list[float]] = {side: [] for side in ("ours", *modes)}
            for _ in range(laps):  # in turns, so that all sides meet the same weather
                for side, times in seconds.items():
                    times.append(our_lap(model, scratch)[1] if side == "ours" else ask(side))
    return {"model": model, "losses": list(map(statistics.fmean, losses)), "seconds": seconds}


def table(results: Sequence[dict[str, Any]]) -> str:
    """Ratios are of the medians."""
    _, *modes = results[0]["seconds"]
    heads = ["Model", "Loss: ours, theirs", "Our ms"]
    lines = [heads + [cell for mode in modes for cell in (f"PyTorch {mode}, ms", "Ratio")]]
    ratios: dict[str, list[float]] = {mode: [] for mode in modes}
    for result in results:
        times = {k: ", ".join(f"{1e3 * x:.3g}" for x in xs) for k, xs in result["seconds"].items()}
        median = {side: statistics.median(laps) for side, laps in result["seconds"].items()}
        losses = ", ".join(f"{loss:.5g}" for loss in result["losses"])
        lines.append([f"`{result['model']}`", losses, times["ours"]])
        for mode in modes:
            ratios[mode].append(median[mode] / median["ours"])
            lines[-1] += [times[mode], f"{ratios[mode][-1]:.2f}x"]
    means = (f"{statistics.geometric_mean(values):.2f}x" for values in ratios.values())
    lines.append(["Geometric mean", "", "", *(cell for mean in means for cell in ("", mean))])
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.steps", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: all six")
    add_peer_python(parser, "one that has PyTorch")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    parser.add_argument("--laps", type=int, default=3)
    flags = parser.parse_args()
    if set(flags.models) - set(MODELS) or flags.laps < 1:
        parser.error(f"give one lap or more, of any of {', '.join(MODELS)}")
    modes, results = ["eager"] if flags.eager_only else ["eager", "compiled"], []
    console.mute(True)
    for model in flags.models or MODELS:
        results.append(measure(model, flags.peer_python, modes, flags.laps))
        console.shout(json.dumps(results[-1]))
    print(table(results))


if __name__ == "__main__":
    try:
        main()
    except (Refusal, Failure, OSError) as error:
        sys.exit(f"Error: {error}")
