"""`--seeds` and `--sweep`: one ordinary run for each combination of values."""

import functools
import itertools
import math
import os
import time
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from zoo import cluster, models, options
from zoo.console import say
from zoo.errors import Diverged, Failure, Interrupted, Refusal, is_out_of_memory
from zoo.recipe import Model
from zoo.runs.folder import RunFolder
from zoo.runs.run import Run
from zoo.runs.trained import state_shapes
from zoo.training.job import carry_out
from zoo.training.plan import Plan, make_plan, reseeded
from zoo.training.settings import Settings, SweepOptions

MOST_RUNS = 10_000
LANES, SMALL_BYTES = 16, 2**26  # seeds in one program, and the most state that each may have
SHARED = ("data", "init_from", "steps", "epochs", "batch_size", "seed")  # that can be swept


def train(
    model: models.Named, preset: str | None, given: Mapping[str, Any], started: float
) -> list[Run]:
    """Runs that diverge are reported and left out."""
    own = options.names(SweepOptions)
    common = {name: value for name, value in given.items() if name not in own}
    grid = _grid(models.find(model)[1], given)
    checked = options.parse(
        Settings, {k: given[k] for k in ("seeds", "together", "seed") if k in given}
    )
    seeds = grid.pop("seed", None) or range(checked.seed, checked.seed + (checked.seeds or 1))
    if (total := len(seeds) * math.prod(map(len, grid.values()))) > MOST_RUNS:
        raise Refusal(f"That is {total:,} runs. The limit is {MOST_RUNS:,}.")

    runs, failures = list[Run](), list[str]()
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    try:
        for point in points:
            each = [_one(common, point | {"seed": seed}) for seed in seeds]
            first = cluster.together(lambda: make_plan(model, preset, each[0]))  # noqa: B023
            if point is points[0] and first.settings.overwrite and common.get("out"):
                folders = [_one(common, p | {"seed": s})["out"] for p in points for s in seeds]
                cluster.by_leader(functools.partial(_forget, folders))
            plans = [reseeded(first, preset, flags) for flags in each]
            for batch in _batches(plans, checked.together):
                done = len(runs) + len(failures)
                numbers = f"s {done + 1} to {done + len(batch)}" if batch[1:] else f" {done + 1}"
                if total > 1:
                    say(f"\nRun{numbers} of {total} {' '.join(options.words(point))}".rstrip())
                for plan, outcome in zip(batch, _carry_out(batch, started), strict=True):
                    if isinstance(outcome, Run):
                        runs.append(outcome)
                        del outcome.params  # or the finished runs would crowd out the next
                    else:
                        failures.append(f"{plan.out}: {str(outcome).splitlines()[0]}")
                        say(failures[-1])
                started = time.perf_counter()
    except Interrupted as stop:
        raise Interrupted.at(
            "Stopped and saved.", _command(first, preset, given), stop.signal
        ) from None
    summary = "".join(f"\n  {failure}" for failure in failures)
    if not runs:
        raise Failure(f"Every run diverged. Try a lower --learning-rate.{summary}")
    if failures:
        say(f"\n{len(failures)} of {total} runs diverged, and are left out:{summary}")
    return runs


def _command(plan: Plan, preset: str | None, given: Mapping[str, Any]) -> str | None:
    """That of the whole sweep, if a command can repeat its runs."""
    typed = {k: _spelled(v) if k == "sweep" else v for k, v in given.items() if k != "sweep" or v}
    return plan.command(preset, typed)


def _forget(folders: Sequence[str]) -> None:
    """All at the start, so that a sweep which is stopped resumes without --overwrite."""
    for folder in map(RunFolder, folders):
        if folder.config.exists():
            with folder.claim():
                folder.read_record()  # which refuses another program's files
                folder.clear()
                folder.config.unlink()


def _grid(model: Model, given: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Each swept flag's values, all checked before any run starts."""
    grid: dict[str, list[Any]] = {}
    for entry in _spelled(given.get("sweep") or ()):
        name, _, listed = entry.partition("=")
        name = name.lstrip("-").replace("-", "_")
        if not listed:
            raise Refusal(
                f"--sweep takes NAME=a,b,c, such as learning-rate=0.1,0.01, not {entry!r}."
            )
        options.check_names([name], [*SHARED, *options.names(model.Config)])
        if name in grid or name in given or (name == "seed" and given.get("seeds")):
            raise Refusal(f"{options.flag(name)} is set twice. Give its values once, in --sweep.")
        kind = Settings if name in SHARED else model.Config
        values = [options.from_text(kind, name, text.strip()) for text in listed.split(",")]
        grid[name] = list(dict.fromkeys(values))
    return grid


def _spelled(sweep: Any) -> tuple[str, ...]:
    """From Python it may be one entry, or a dict of lists."""
    if not isinstance(sweep, Mapping):
        return (sweep,) if isinstance(sweep, str) else tuple(map(str, sweep))
    several = tuple | list | range | np.ndarray
    listed = {
        name: given if isinstance(given, several) else [given] for name, given in sweep.items()
    }
    return tuple(f"{name}={','.join(map(options.spelled, xs))}" for name, xs in listed.items())


def _one(common: Mapping[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    """The options of one run. Under --out, its folder is named for its values."""
    if not common.get("out"):
        return {**common, **point}
    name = ",".join(f"{k}={urllib.parse.quote_plus(options.spelled(x))}" for k, x in point.items())
    return {**common, **point, "out": f"{os.fspath(common['out']).rstrip('/')}/{name}"}


def _batches(plans: Sequence[Plan], together: str) -> Iterator[Sequence[Plan]]:
    """One small model leaves most of an accelerator idle. A CPU gains nothing from several."""
    plan, lanes = plans[0], 1
    if together != "never" and len(plans) > 1:
        is_possible = cluster.size() == plan.settings.fsdp == 1 and not plan.streams
        if together == "always" and not is_possible:
            raise Refusal(
                "--together always needs one host, no --fsdp, and data that is not streamed."
            )
        is_idle = is_possible and plan.placement.compute.platform != "cpu" and _is_small(plan)
        lanes = LANES if together == "always" or is_idle else 1
    return (plans[i : i + lanes] for i in range(0, len(plans), lanes))


def _is_small(plan: Plan) -> bool:
    state = state_shapes(plan.recipe, len(plan.recipe.phases) - 1, plan.data.spec, plan.config)
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) <= SMALL_BYTES


def _carry_out(plans: Sequence[Plan], started: float) -> list[Run | Diverged]:
    try:
        return carry_out(plans, started, more=True)
    except (MemoryError, RuntimeError, ValueError) as error:
        if len(plans) == 1 or not is_out_of_memory(error):
            raise
    say("Together these seeds do not fit in memory. Training them one at a time.")
    return [
        outcome for plan in plans for outcome in carry_out([plan], time.perf_counter(), more=True)
    ]
