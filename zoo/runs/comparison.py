"""Several runs side by side. It reads their records and logs, and no weights."""

import json
import math
import os
import statistics
from collections.abc import Sequence
from typing import Any

from zoo.errors import Refusal
from zoo.runs.evaluation import by_class
from zoo.runs.folder import Row, RunFolder, measured
from zoo.runs.record import Record

# A path may have moved, or have held other content: runs are told apart by its digest.
DIGESTS = {"data": "data_digest", "val_data": "val_digest", "init_from": "init_digest"}


def compare(*runs: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """For each run: its result or latest evaluation, and the settings in which the runs differ.

    Runs that differ only in their seeds share a "group". The best on validation comes first.
    """
    if not runs:
        raise Refusal("Name the run folders to compare, as in: zoo compare runs/*")
    try:
        folders = {folder.path: folder for run in runs for folder in _runs_in(RunFolder(run))}
        found = [(folder.read_record(), folder) for folder in folders.values()]
        rows = [_row(record, folder) for record, folder in found]
    except OSError as error:
        raise Refusal(f"Cannot read the run: {error}.") from None
    groups: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        same = row["settings"] | dict.fromkeys(["seed", *DIGESTS])
        groups.setdefault(json.dumps([row["model"], same], sort_keys=True), []).append(row)
    summaries = [(_summary(members), members) for members in groups.values()]

    # Scores of different kinds have no order, so those runs stay as they were given.
    objective, *others = {record.objective for record, _ in found}
    if objective and not others and objective.metric.startswith("val/"):

        def standing(pair: tuple[dict[str, Any], Any]) -> tuple[bool, float]:
            mean = pair[0]["mean"].get(objective.metric)
            return pair[0]["count"] > 0, -math.inf if mean is None else objective.merit(mean)

        summaries.sort(key=standing, reverse=True)
    settings = [row["settings"] for row in rows]
    # A flag that only some of the models have is a difference only among those.
    values = {k: {repr(s[k]) for s in settings if k in s} for k in set().union(*settings)}
    return [
        row
        | {"settings": {k: v for k, v in row["settings"].items() if len(values[k]) > 1}}
        | {"group": {"rank": rank, **summary}}
        for rank, (summary, members) in enumerate(summaries, 1)
        for row in sorted(members, key=lambda row: not row["finished"])
    ]


def mean_and_spread(values: Sequence[float]) -> tuple[float, float | None]:
    """The spread is the sample's standard deviation, which one value does not have."""
    if len(values) == 1 or not all(map(math.isfinite, values)):
        return values[0] if len(values) == 1 else sum(values), None
    return statistics.fmean(values), statistics.stdev(values)


def _summary(members: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Of the finished runs, or else of where the others stand."""
    finished = [row for row in members if row["finished"]]
    counted = [row["metrics"] for row in finished or members]
    names = [name for name in counted[0] if all(name in metrics for metrics in counted)]
    both = {name: mean_and_spread([metrics[name] for metrics in counted]) for name in names}
    return {
        "count": len(finished),
        "unfinished": len(members) - len(finished),
        "mean": {name: mean for name, (mean, _) in both.items()},
        "spread": {name: spread for name, (_, spread) in both.items() if spread is not None},
    }


def _runs_in(folder: RunFolder) -> list[RunFolder]:
    """The folder itself, unless it only holds runs, as that of a sweep does."""
    names = [] if folder.config.exists() else folder.runs_inside()
    return [RunFolder(f"{folder.name.rstrip('/')}/{name}") for name in names] or [folder]


def curves(runs: Sequence[str | os.PathLike[str]]) -> bytes:
    """A PNG with one panel for each metric, and one line for each run."""
    from zoo.runs import plots

    return plots.overlay({folder.name: folder.read_metrics() for folder in map(RunFolder, runs)})


def _row(record: Record, folder: RunFolder) -> dict[str, Any]:
    result, history = folder.read_result(), folder.read_metrics()
    evaluated = [row for row in history if any(name.startswith("val/") for name in row)]
    latest: Row = (evaluated or history or [{"step": 0}])[-1]
    metrics = result["metrics"] if result else measured(latest)
    sources: dict[str, Any] = {}
    for path, name in DIGESTS.items():
        digest = getattr(record, name)
        sources |= {path: getattr(record, path), name: digest and digest[:8]}
    return {
        "run": folder.name,
        "model": record.model,
        "finished": result is not None,
        "step": (result or latest)["step"],
        "seconds": result["seconds"]["total"] if result else None,
        "settings": {
            **sources,
            "data": record.data or "arrays",
            "steps": record.steps,
            "batch_size": record.batch_size,
            "seed": record.seed,
            **record.config,
        },
        "metrics": by_class(metrics)[0],
    }
