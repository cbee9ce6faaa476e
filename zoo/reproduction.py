"""`zoo reproduce`: trains the run behind each claim, and sets what it measured beside the paper."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax

from zoo import models, options
from zoo.console import say
from zoo.errors import Failure, Interrupted, Refusal, unknown
from zoo.recipe import Card, Claim
from zoo.runs.comparison import mean_and_spread
from zoo.runs.run import Run
from zoo.training import train
from zoo.training.settings import SweepOptions

Row = dict[str, Any]

HEADINGS = ["Model", "Preset", "Metric", "Published", "Measured", "Verdict", "Time", "Hardware"]


def reproduce(
    *names: str,
    preset: str | None = None,
    out: str | os.PathLike[str] = "runs/reproduce",
    seeds: int | None = None,
) -> list[Row]:
    """One row for each claim of these models, or of all. Finished runs are not trained again.

    A run that is refused or fails does not stop the others: its rows have an `error`. Each figure
    is the mean of `seeds` runs: by default 3, or 1 on a CPU.
    """
    if not os.fspath(out):
        raise Refusal("--out is empty. Name a folder, or leave the flag out.")
    cards = {name: models.find(name)[1].card for name in names or models.list_models()}
    if preset is not None:
        having = {name: card for name, card in cards.items() if preset in card.presets}
        if not having:
            raise unknown("preset", preset, {p: 0 for card in cards.values() for p in card.presets})
        for name in sorted(set(names) - set(having)):
            say(f"{name} has no preset {preset}, so it is left out.")
        cards = having
    runs: dict[tuple[str, str], list[Claim]] = {}
    for name, card in cards.items():
        for claim in _claims(card, preset):
            runs.setdefault((name, shlex.join(_flags(claim))), []).append(claim)

    seeds = options.parse(SweepOptions, {"seeds": seeds}).seeds
    seeds = seeds or (1 if jax.default_backend() == "cpu" else 3)
    rows = []
    longest_last = sorted(runs.items(), key=lambda run: run[1][0].preset == "paper")
    for number, ((name, flags), claims) in enumerate(longest_last, 1):
        say(f"\nRun {number} of {len(runs)}: {name} {flags}")
        words = [models.find(name)[0], *(word.lstrip("-") for word in _flags(claims[0])[1:])]
        folder = f"{os.fspath(out).rstrip('/')}/{'-'.join(words)}"
        try:
            done = train(
                name, preset=claims[0].preset, out=folder, seeds=seeds, **claims[0].options
            )
            found = {"run": done[0].folder.name, "diverged": seeds - len(done)}
            asked = {flag: x for claim in claims for flag, x in claim.evaluation.items()}
            metrics = [run.evaluate(**asked) if asked else run.metrics for run in done]
            rows += [unmeasured(name, c) | _measure(done, metrics, c) | found for c in claims]
        except (Refusal, Failure) as error:
            say(f"Error: {error}")
            rows += [unmeasured(name, claim) | {"error": str(error)} for claim in claims]
        except Interrupted as stop:
            again = "Stopped and saved. The same `zoo reproduce` goes on from here."
            raise Interrupted(again, stop.signal) from None
    return rows


def _claims(card: Card, preset: str | None) -> Sequence[Claim]:
    if claims := [claim for claim in card.claims if preset in (None, claim.preset)]:
        return claims
    # A preset that claims nothing is a trial, with other data or less of it: it has no goal.
    metric = card.threshold[0].metric if card.threshold else ""
    return [Claim(preset, metric, None, "")] if preset else []


def _flags(claim: Claim) -> list[str]:
    return ["--preset", claim.preset, *options.words(claim.options)]


def unmeasured(model: str, claim: Claim) -> Row:
    return {
        "model": model,
        "preset": claim.preset,
        "options": dict(claim.options),
        "metric": claim.metric,
        "published": claim.published,
        "source": claim.source,
        "better": claim.better,
        **dict.fromkeys(["measured", "spread", "seeds", "diverged", "reached"]),
        **dict.fromkeys(["seconds", "hardware", "run", "error"]),
    }


def _measure(runs: Sequence[Run], metrics: Sequence[Mapping[str, float]], claim: Claim) -> Row:
    run, metric = runs[0], claim.metric
    if metric not in run.metrics and not claim.source:  # a trial may lack `tiny`'s metric
        metric = next(iter(run.metrics))
    measured, spread = mean_and_spread([each[metric] for each in metrics])
    return {
        "metric": metric,
        "measured": measured,
        "spread": spread,
        "seeds": len(runs),
        "reached": claim.is_reached_by(measured),
        "seconds": max(run.result["seconds"]["total"] for run in runs if run.result),
        "hardware": ", then ".join(run.record.hardware),
    }


def cells(row: Mapping[str, Any]) -> list[str]:
    """Under `HEADINGS`."""

    def figure(value: float | None) -> str:
        return "" if value is None else f"{value:.5g}" if abs(value) >= 1 else f"{value:.4g}"

    verdict = {True: "reached", False: "not reached", None: ""}[row["reached"]]
    if row["measured"] is None:
        verdict = "failed" if row["error"] else "not run"
    preset = " ".join([row["preset"], *options.words(row["options"])])
    bar = "" if row["spread"] is None else f" +- {row['spread']:.2g} ({row['seeds']} seeds)"
    bar += f", {row['diverged']} diverged" if row["diverged"] else ""
    figures = figure(row["published"]), figure(row["measured"]) + bar, verdict
    time = "" if row["seconds"] is None else f"{row['seconds']:,.0f} s"
    return [row["model"], preset, row["metric"], *figures, time, row["hardware"] or ""]


def table(rows: Iterable[Mapping[str, Any]]) -> str:
    """Markdown, aligned so that it reads in a terminal too."""
    lines = [HEADINGS, *map(cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
