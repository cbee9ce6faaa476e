"""From a preset and options to everything that a run needs. Nothing here writes a run folder."""

import dataclasses
import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from zoo import data as datasets
from zoo import devices, models, options
from zoo.data import Data, files
from zoo.data.splits import BalancedRows
from zoo.errors import Refusal, unknown
from zoo.recipe import Card, Model, Phase, Preset, Recipe
from zoo.runs import published
from zoo.runs.folder import RunFolder
from zoo.runs.record import Record, Span
from zoo.runs.run import Run, load
from zoo.runs.trained import Trained
from zoo.training.settings import Settings, check_model
from zoo.training.transfer import Start, choose

RESIDENT_BYTES = 2**31 - 1  # of training data on each device, whose positions are int32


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
    called: str | None  # what --model takes for it, unless it was given as an object
    settings: Settings
    config: Any
    cadence: Cadence
    data: Data
    placement: devices.Placement
    recipe: Recipe
    record: Record
    out: str
    start: Start | None
    given: Mapping[str, Any]  # the options, as the user gave them

    @property
    def streams(self) -> bool:
        return self.settings.stream or self.data.splits["train"].nbytes > RESIDENT_BYTES

    def command(self, preset: str | None, given: Mapping[str, Any]) -> str | None:
        """For the same model with these options. No command can name an object or arrays."""
        return self.record.command and self.called and command_for(self.called, preset, given)


def find_preset(card: Card, name: str) -> Preset:
    if name not in card.presets:
        raise unknown("preset", name, card.presets)
    return card.presets[name]


def starting_point(
    card: Card, name: str | None, init_from: str | os.PathLike[str] | None
) -> tuple[str, Preset]:
    """The preset that flags then override. Unless one is named, it suits the starting weights."""
    if name is not None or not init_from:
        return name or "quick", find_preset(card, "quick" if name is None else name)
    if published.matches(init_from) or RunFolder(init_from).read_record().model in card.adopts:
        name = "finetune" if "finetune" in card.presets else "quick"
        return name, card.presets[name]
    earlier = RunFolder(init_from).read_record()
    name = earlier.preset if earlier.preset in card.presets else "quick"
    data = earlier.data if earlier.data == card.presets[name].data else None  # never other data
    return name, dataclasses.replace(card.presets[name], batch_size=earlier.batch_size, data=data)


def make_plan(model: models.Named, chosen: str | None, given: Mapping[str, Any]) -> Plan:
    """Checks the cheap things first, so that a mistyped option does not wait for a download."""
    name, found = models.find(model)
    check_model(found)
    shared = options.names(Settings)
    options.check_names(given, [*shared, *options.names(found.Config)])
    own = {k: v for k, v in given.items() if k not in shared}
    settings = options.parse(Settings, {k: given[k] for k in shared if k in given and k != "data"})
    preset_name, preset = starting_point(found.card, chosen, settings.init_from)
    config = options.override(preset.config, own)

    source = preset.data if given.get("data") is None else given["data"]
    if source is None:
        what = "Fine-tuning" if settings.init_from else f"The preset {preset_name}"
        raise Refusal(f"{what} has no data of its own. Give yours with --data.")
    location = datasets.locate(source)
    if settings.val_data == "":
        raise Refusal("--val-data is empty. Give a name or a path, or leave the flag out.")
    val_data = datasets.locate(settings.val_data) if settings.val_data else None
    settings = options.override(settings, {"data": location})
    if settings.steps and settings.epochs:
        raise Refusal("--steps and --epochs both say how long to train. Give only one.")
    if "" in (settings.out, settings.init_from):
        empty = "--out" if settings.out == "" else "--init-from"
        raise Refusal(f"{empty} is empty. Name a folder, or leave the flag out.")
    if location and location not in datasets.NAMES and settings.out:
        _check_apart(Path(location), RunFolder(settings.out))
    batch_size = settings.batch_size or preset.batch_size

    init_from, earlier = settings.init_from or preset.init_from, None
    if init_from:
        earlier = _earlier(init_from, name, found, settings)
        is_own_run = isinstance(earlier, Run) and earlier.name == name
        base = earlier.config if chosen is None and is_own_run else preset.config
        inherited = options.override(base, found.card.inherit(base, earlier.config))
        config = options.override(inherited, own)

    accumulate = getattr(config, "accumulate", 1)
    placement = devices.place(
        batch_size,
        accumulate=accumulate,
        fsdp=settings.fsdp,
        platform=settings.device,
        precision=settings.precision,
        deterministic=settings.deterministic,
        use_all=settings.batch_size is not None,
        all_hosts=True,
    )

    like = earlier.spec if earlier else None
    kinds = (like.kind,) if like and like.kind in found.card.data else found.card.data
    content: Any = datasets.read(source, kinds, config, like, settings.stream)
    data_digest, val_digest = content.digest, None
    if val_data:
        content, val_digest = datasets.with_validation(
            content, location, val_data, config, like, settings.stream
        )
    config = datasets.suited(config, content, own)
    data = content.prepare(datasets.options_for(content.kind, config), like=like)
    recipe = found.build(config, data.spec, placement.compute)
    start = choose(earlier, str(init_from), found, config, data.spec, recipe) if earlier else None
    if recipe.balanced:
        data = Data(data.spec, {**data.splits, "train": BalancedRows(data.splits["train"].arrays)})
    if batch_size < (smallest := recipe.smallest_batch * accumulate):
        raise Refusal(f"This model needs a --batch-size of {smallest} or more.")

    length: Settings | Preset = settings if settings.steps or settings.epochs else preset
    steps = length.steps or math.ceil((length.epochs or 1) * len(data.splits["train"]) / batch_size)
    options.parse(Settings, {"steps": steps})  # --epochs can ask for too many
    # Several CPU devices only stand in for a pod, so there speed matters less than a prompt stop.
    simulated = placement.compute.platform == "cpu" and placement.mesh.size > 1
    cadence = Cadence(
        evaluate=settings.eval_every or math.ceil(steps / preset.evaluations),
        log=settings.log_every or min(100, math.ceil(steps / 100)),
        save=settings.save_every,
        dispatch=settings.steps_per_dispatch or (1 if simulated else 100),
    )
    called = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    record = Record(
        model=name,
        model_digest=models.source_digest(found),
        preset=preset_name,
        command=called and location and command_for(called, chosen, given),
        config=msgspec.to_builtins(config),
        seed=settings.seed,
        batch_size=batch_size,
        phases=split_steps(steps, recipe.phases),
        data=location,
        val_data=val_data,
        data_digest=data_digest,
        val_digest=val_digest,
        init_from=init_from,
        init_digest=start.digest if start else None,
        objective=recipe.select or (found.card.threshold[0] if found.card.threshold else None),
        settings=dataclasses.asdict(settings),
        hardware=(placement.hardware,),
        spec=msgspec.to_builtins(data.spec),
    )
    out = _folder(found, settings, record)
    return Plan(
        found, called, settings, config, cadence, data, placement, recipe, record, out, start, given
    )


def reseeded(plan: Plan, chosen: str | None, given: Mapping[str, Any]) -> Plan:
    """The plan for options that differ from `plan`'s only in the seed and the folder."""
    settings = options.override(plan.settings, {k: given[k] for k in ("seed", "out") if k in given})
    record = dataclasses.replace(
        plan.record,
        seed=settings.seed,
        command=plan.command(chosen, given),
        settings=dataclasses.asdict(settings),
    )
    out = _folder(plan.model, settings, record)
    return dataclasses.replace(plan, settings=settings, record=record, out=out, given=given)


def _folder(model: Model, settings: Settings, record: Record) -> str:
    slug = re.sub(r"[^\w.]+", "_", Path(record.data).stem if record.data else "arrays")[:40]
    return settings.out or f"runs/{record.model}-{slug}-{record.fingerprint(model)}"


def _check_apart(data: Path, out: RunFolder) -> None:
    """Readers pass over run folders, so a run among the data's files would hide them."""
    inside = out.is_local and Path(out.path).is_relative_to(data.resolve())
    foreign = inside and out.path.is_dir() and not out.config.exists()
    if foreign and files.visible(child.name for child in out.path.iterdir()):
        raise Refusal(f"--out {out.name} holds the data's own files. Name a new folder.")


def _earlier(init_from: str, name: str, model: Model, settings: Settings) -> Trained:
    is_published, out = published.matches(init_from), settings.out
    device: devices.Platform = "cpu" if settings.fsdp > 1 else "auto"  # they may fit no other
    if not is_published and out and RunFolder(out).path == RunFolder(init_from).path:
        raise Refusal("--out is the folder of --init-from. Fine-tuning makes a run of its own.")
    earlier = load(init_from, device=device) if is_published else None
    theirs = earlier.name if earlier else RunFolder(init_from).read_record().model
    if theirs != name and theirs not in model.card.adopts:
        raise Refusal(f"{init_from} holds weights for --model {theirs}, not for {name}.")
    return earlier or load(init_from, model if theirs == name else None, device=device)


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


def command_for(model: str, preset: str | None, given: Mapping[str, Any]) -> str:
    """The command that resumes this run: never with --overwrite, nor as one of many hosts."""
    left_out = "overwrite", "coordinator", "processes", "process_id", "distributed"
    words = ["zoo", "train", "--model", model] + (["--preset", preset] if preset else [])
    return shlex.join(words + options.words({k: v for k, v in given.items() if k not in left_out}))
