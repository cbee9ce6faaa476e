"""Several runs side by side. It reads their records and logs, and no weights."""

import os
from collections.abc import Sequence
from typing import Any

from zoo.errors import Refusal
from zoo.runs.evaluation import by_class
from zoo.runs.folder import Row, RunFolder


def compare(*runs: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """For each run: its result or latest evaluation, and the settings in which the runs differ."""
    if not runs:
        raise Refusal("Name the run folders to compare, as in: zoo compare runs/*")
    rows = [_row(RunFolder(run)) for run in runs]
    settings = [row["settings"] for row in rows]
    # A flag that only some of the models have is a difference only among those.
    differing = {k for s in settings for k in s if any(s[k] != o.get(k, s[k]) for o in settings)}
    for row in rows:
        row["settings"] = {k: v for k, v in row["settings"].items() if k in differing}
    return rows


def curves(runs: Sequence[str | os.PathLike[str]]) -> bytes:
    """A PNG with one panel for each metric, and one line for each run."""
    from zoo.runs import plots

    return plots.overlay({os.fspath(run): RunFolder(run).read_metrics() for run in runs})


def _row(folder: RunFolder) -> dict[str, Any]:
    try:
        record, result, history = folder.read_record(), folder.read_result(), folder.read_metrics()
    except OSError as error:
        raise Refusal(f"Cannot read the run: {error}.") from None
    evaluated = [row for row in history if any(name.startswith("val/") for name in row)]
    latest: Row = (evaluated or history or [{"step": 0}])[-1]
    metrics = result["metrics"] if result else {k: v for k, v in latest.items() if k != "step"}
    settings = {"data": record.data or "arrays", "data_digest": record.data_digest[:8]}
    return {
        "run": folder.name,
        "model": record.model,
        "finished": result is not None,
        "step": (result or latest)["step"],
        "seconds": result["seconds"]["total"] if result else None,
        "settings": {
            **settings,
            "init_from": record.init_from,
            "steps": record.steps,
            "batch_size": record.batch_size,
            "seed": record.seed,
            **record.config,
        },
        "metrics": by_class(metrics)[0],
    }
