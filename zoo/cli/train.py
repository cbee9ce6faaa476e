"""`zoo train`: the chosen model's own flags beside the shared ones, and the closing summary."""

import argparse
import dataclasses
import shlex
from collections.abc import Sequence
from typing import Any

import tyro

import zoo
from zoo import cluster, models, options
from zoo.cli import output
from zoo.console import printable
from zoo.errors import Refusal, nearest
from zoo.recipe import Model, Preset
from zoo.runs.run import Run
from zoo.training import train_since
from zoo.training.plan import starting_point
from zoo.training.settings import Settings, check_model

OWN_FLAGS = ("--model", "--preset", "--dry-run", "--help")  # which tyro does not know of


def train(arguments: list[str], started: float) -> None:
    parser = argparse.ArgumentParser("zoo train", add_help=False, allow_abbrev=False)
    parser.add_argument("--model")
    parser.add_argument("--preset")
    parser.add_argument("--sweep", nargs="+", action="extend")  # tyro would keep only the last
    parser.add_argument("--dry-run", action="store_true")
    chosen, rest = parser.parse_known_args(arguments)
    if chosen.model is None:
        advice = f"Choose a model with --model: {', '.join(models.list_models())}, or FILE.py."
        if {"-h", "--help"} & set(rest):
            description = f"{advice} Then --help shows that model's own flags too."
            tyro.cli(Settings, prog="zoo train --model NAME", description=description, args=["-h"])
        _check_flags([word for word in rest if nearest(word, OWN_FLAGS) == "--model"], OWN_FLAGS)
        raise Refusal(advice)
    _, model = models.find(chosen.model)
    check_model(model)
    given = _parse(chosen.model, model, chosen.preset, rest)
    given |= {"sweep": tuple(chosen.sweep)} if chosen.sweep else {}
    result: Any
    if chosen.dry_run:
        result = zoo.dry_run(chosen.model, preset=chosen.preset, **given)
    else:
        result = train_since(started, chosen.model, chosen.preset, given)
    if not cluster.is_leader():
        return
    if chosen.dry_run:
        output.print_estimate(result)
    elif isinstance(result, list):
        output.print_comparison(zoo.compare(*(run.folder.name for run in result)))
    else:
        _summarize(result, chosen.model)


def _parse(name: str, model: Model, chosen: str | None, arguments: list[str]) -> dict[str, Any]:
    """Only the flags that were typed: one that repeats its default can still mean something."""
    preset_name, preset = starting_point(model.card, chosen, None)
    defaults = dataclasses.asdict(Settings()) | dataclasses.asdict(preset.config)
    names = [*defaults, *(f"no_{k}" for k, value in defaults.items() if isinstance(value, bool))]
    typed = _check_flags(arguments, [*OWN_FLAGS, *map(options.flag, names)])
    flags = dataclasses.make_dataclass("Flags", [("run", Settings), ("model", model.Config)])
    presets = "\n".join(f"  {key}: {value.summary}" for key, value in model.card.presets.items())
    parsed = tyro.cli(
        flags,
        args=arguments,
        default=flags(_shown_defaults(preset), preset.config),
        prog=f"zoo train --model {name} [--preset NAME] [--dry-run]",
        description=f"{model.card.summary}. The defaults are those of {preset_name}. "
        f"--dry-run prints what the run would take.\n\n{presets}",
        config=(tyro.conf.OmitArgPrefixes,),
    )
    values = dataclasses.asdict(parsed.run) | dataclasses.asdict(parsed.model)
    return {k: v for k, v in values.items() if {options.flag(k), options.flag(f"no_{k}")} & typed}


def _check_flags(arguments: list[str], known: Sequence[str]) -> set[str]:
    """Returns those that were typed."""
    typed = [word.partition("=")[0].replace("_", "-") for word in arguments if word[:2] == "--"]
    for flag in typed:
        if flag not in known:
            close = nearest(flag, known)
            hint = f"Did you mean {close}?" if close else "--help lists this model's."
            raise Refusal(f"There is no flag {flag}. {hint}")
    return set(typed)


def _shown_defaults(preset: Preset) -> Settings:
    return Settings(
        data=preset.data,
        init_from=preset.init_from,
        steps=preset.steps,
        epochs=preset.epochs,
        batch_size=preset.batch_size,
    )


def _summarize(run: Run, model: str) -> None:
    assert run.result
    for picture in run.figures.values():
        if isinstance(picture.content, str):
            print(f"\n{printable(picture.content).strip()}")
    which = "best" if run.recipe.select else "last"
    seconds = run.result["seconds"]["total"]
    print(f"\n{run.record.model}: {run.record.steps:,} steps in {seconds:.1f} s")
    output.print_metrics(f"The {which} weights, from step {run.step:,}:", run.metrics)
    print(printable(f"Report: {run.folder.name.rstrip('/')}/{run.folder.report.name}"))
    folder, command = shlex.quote(run.folder.name), "sample" if run.recipe.sample else "eval"
    if model not in models.list_models():
        folder += f" --model {shlex.quote(model)}"
    if (
        command == "eval"
        and run.recipe.answer
        and run.spec.kind not in ("sequences", "points", "tapes")
    ):
        command, folder = "predict", f"{folder} FILE..."
    print(printable(f"Next:   zoo {command} {folder}"))
