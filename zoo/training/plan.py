"""From a preset and options to everything that a run needs. Nothing here writes a run folder."""

import dataclasses
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from zoo import data as datasets
from zoo import devices, models, options
from zoo.data import Data
from zoo.errors import Refusal, unknown
from zoo.recipe import Card, Model, Phase, Preset, Recipe
from zoo.runs.record import Record, Span
from zoo.training.settings import Settings


@dataclass(frozen=True)
class Cadence:
    """Steps between one and the next."""

    evaluate: int
    log: int
    save: int | None  # None: at each evaluation, and by the clock
    dispatch: int  # at most


@dataclass(frozen=True)
class Plan:
    model: Model
    settings: Settings
    cadence: Cadence
    data: Data
    placement: devices.Placement
    recipe: Recipe
    record: Record
    out: str


def find_preset(card: Card, name: str) -> Preset:
    if name not in card.presets:
        raise unknown("preset", name, card.presets)
    return card.presets[name]


def make_plan(model: str | Model, preset_name: str, given: Mapping[str, Any]) -> Plan:
    """Checks the cheap things first, so that a mistyped option does not wait for a download."""
    name, found = models.find(model)
    preset = find_preset(found.card, preset_name)
    shared = options.names(Settings)
    options.check_names(given, [*shared, *options.names(found.Config)])
    config = options.override(preset.config, {k: v for k, v in given.items() if k not in shared})

    source = preset.data if given.get("data") is None else given["data"]
    if source is None:
        raise Refusal(f"The preset {preset_name} has no data of its own. Give yours with --data.")
    location = datasets.locate(source)
    settings = options.parse(
        Settings, {k: v for k, v in given.items() if k in shared} | {"data": location}
    )
    if settings.steps and settings.epochs:
        raise Refusal("--steps and --epochs both say how long to train. Give only one.")
    if settings.out == "":
        raise Refusal("--out is empty. Name a folder, or leave the flag out.")
    batch_size = settings.batch_size or preset.batch_size
    placement = devices.place(
        batch_size,
        platform=settings.device,
        precision=settings.precision,
        deterministic=settings.deterministic,
        use_all=settings.batch_size is not None,
    )

    content = datasets.read(source, found.card.data, config)
    data = content.prepare(datasets.options_for(content.kind, config))
    recipe = found.build(config, data.spec, placement.compute)
    if batch_size < recipe.smallest_batch:
        raise Refusal(f"This model needs a --batch-size of {recipe.smallest_batch} or more.")

    length: Settings | Preset = settings if settings.steps or settings.epochs else preset
    steps = length.steps or math.ceil((length.epochs or 1) * len(data.splits["train"]) / batch_size)
    options.parse(Settings, {"steps": steps})  # --epochs can ask for too many
    on_cpu = placement.compute.platform == "cpu"  # where a convolution in a rolled loop crawls
    cadence = Cadence(
        evaluate=settings.eval_every or math.ceil(steps / preset.evaluations),
        log=settings.log_every or min(100, math.ceil(steps / 100)),
        save=settings.save_every,
        dispatch=settings.steps_per_dispatch or (1 if on_cpu else 100),
    )
    repeatable = isinstance(model, str) and location is not None
    record = Record(
        model=name,
        model_digest=models.source_digest(found),
        preset=preset_name,
        command=_command(name, preset_name, given) if repeatable else None,
        config=msgspec.to_builtins(config),
        seed=settings.seed,
        batch_size=batch_size,
        phases=split_steps(steps, recipe.phases),
        data=location,
        data_digest=content.digest,
        settings=dataclasses.asdict(settings),
        hardware=(placement.hardware,),
        spec=msgspec.to_builtins(data.spec),
    )
    slug = re.sub(r"[^\w.]+", "_", Path(location).stem if location else "arrays")[:40]
    out = settings.out or f"runs/{name}-{slug}-{record.fingerprint(found)}"
    return Plan(found, settings, cadence, data, placement, recipe, record, out)


def split_steps(steps: int, phases: Sequence[Phase]) -> tuple[Span, ...]:
    """In proportion to the phases' shares, and at least one each."""
    if steps < len(phases):
        raise Refusal(f"--steps {steps} is too few for {len(phases)} phases of a step or more.")
    spans, done, total = [], 0, sum(phase.share for phase in phases)
    for i, phase in enumerate(phases, 1):
        ideal = round(steps * sum(earlier.share for earlier in phases[:i]) / total)
        end = min(max(ideal, done + 1), steps - (len(phases) - i))
        spans.append(Span(phase.name, end - done))
        done = end
    return tuple(spans)


def _command(model: str, preset: str, given: Mapping[str, Any]) -> str:
    """The command that resumes this run, so never with --overwrite."""
    words = ["zoo", "train", "--model", model] + ["--preset", preset] * (preset != "quick")
    return shlex.join(words + options.words({k: v for k, v in given.items() if k != "overwrite"}))
