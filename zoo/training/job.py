"""Carries out plans: claims each folder, resumes from it, runs the loop and writes the result."""

import contextlib
import dataclasses
import functools
import json
import secrets
import time
from collections.abc import Sequence
from typing import Any

import jax

from zoo import cluster, options
from zoo.console import say
from zoo.errors import Diverged, Failure, Interrupted, Refusal, some
from zoo.recipe import Tree
from zoo.runs import gallery, report
from zoo.runs import record as records
from zoo.runs.checkpoints import Item, Position, Saver
from zoo.runs.evaluation import result_metrics
from zoo.runs.folder import RunFolder
from zoo.runs.gallery import Picture
from zoo.runs.run import Run
from zoo.runs.trained import state_shapes
from zoo.training import storage
from zoo.training.feed import feed_for
from zoo.training.log import Log
from zoo.training.loop import Loop
from zoo.training.member import Member
from zoo.training.plan import Plan
from zoo.training.programs import Programs
from zoo.training.progress import Stopwatch
from zoo.training.resume import reconcile
from zoo.training.signals import StopRequest

SHARING_SECONDS = 10  # for a new file to show on every host


def carry_out(plans: Sequence[Plan], started: float, more: bool = False) -> list[Run | Diverged]:
    """Of several `plans`, which differ only in their seeds, those at one step train together.

    A signal that comes as a run ends lets it finish. It is not forgotten if `more` are to follow.
    """
    outcomes: dict[str, Run | Diverged] = {}
    try:
        with contextlib.ExitStack() as claims:
            at_step: dict[tuple[int, Any], list[Member]] = {}
            for plan in plans:
                plan, folder = _claim(plan, claims)
                if plan.out == plans[0].out:
                    _introduce(plan)
                say(storage.about_folder(folder))
                if member := _resume(plan, folder, Stopwatch(started)):
                    at_step.setdefault((member.position.step, plan.record.phases), []).append(
                        member
                    )
                else:
                    outcomes[plan.out] = Run(folder, plan.record, plan.model, plan.placement)
            for members in at_step.values():
                with StopRequest() as stop:
                    outcomes |= _train(members, stop)
                if more and (signal := max(cluster.gather(stop.signal or 0))):
                    raise Interrupted("Stopped.", signal)
    except OSError as error:
        raise Failure(
            f"Could not write in {some([plan.out for plan in plans])}, or read the data: {error}.\n"
            "Its checkpoints are intact. Fix the cause and run the same command again."
        ) from error
    return [outcomes[plan.out] for plan in plans]


def _claim(plan: Plan, claims: contextlib.ExitStack) -> tuple[Plan, RunFolder]:
    """Returns the plan with the record that the folder now has."""
    folder = cluster.together(lambda: RunFolder(plan.out))
    if cluster.size() > 1:
        _check_same_command(plan)
    cluster.by_leader(lambda: claims.enter_context(folder.claim()))
    if cluster.size() > 1:
        _check_shared(folder)
    record = cluster.by_leader(lambda: reconcile(folder, plan))
    if cluster.size() > 1:
        record = records.decode(cluster.from_leader(record and record.encode()), folder.config)
    return dataclasses.replace(plan, record=record), folder


def _check_same_command(plan: Plan) -> None:
    """Hosts that differ in any of this would wait for each other forever."""
    own = plan.record.identity(plan.model) | {"--model": plan.record.model}
    own |= {"--fsdp": plan.settings.fsdp, "--keep": plan.settings.keep, "--stream": plan.streams}
    own |= {options.flag(name): value for name, value in plan.record.config.items()}
    own |= {"--precision": plan.settings.precision, "--deterministic": plan.settings.deterministic}
    own |= {"the intervals": plan.cadence, "the model's source": plan.record.model_digest[:8]}
    first, *others = cluster.gather({name: str(value) for name, value in own.items()})
    for number, theirs in enumerate(others, 1):
        if differing := [name for name in first if first[name] != theirs.get(name)]:
            listed = some([f"{k} is {theirs.get(k)} and not {first[k]}" for k in differing])
            raise Refusal(f"Process {number} was given another run than process 0: {listed}.")


def _check_shared(folder: RunFolder) -> None:
    """Each host writes its shards of a checkpoint, and reads any of them."""
    mark = folder.path / f".shared-{cluster.from_leader(secrets.token_hex(8))}"

    def look() -> None:
        deadline = time.monotonic() + SHARING_SECONDS
        while not mark.exists():
            if time.monotonic() > deadline:
                raise Refusal(
                    f"The hosts do not share the folder {folder.name}. Put --out on a file system "
                    "that all of them mount, or in a bucket, as in gs://BUCKET/run."
                )
            time.sleep(0.2)

    cluster.by_leader(lambda: folder.write(mark, b"shared"))
    try:
        cluster.together(look)
    finally:
        if cluster.is_leader():
            mark.unlink()


def _introduce(plan: Plan) -> None:
    record, splits = plan.record, plan.data.splits
    sizes = ", ".join(f"{split.count:,} {name}" for name, split in splits.items())
    say(f"Model {record.model}, preset {record.preset}, on {plan.placement}.")
    say(f"Data {record.data or 'from arrays'}: {plan.data.spec}; {sizes} {plan.data.spec.unit}.")
    if plan.streams:
        say("The training data is streamed.")
    if (periodic := len(splits["val"].periodic())) < splits["val"].count:
        say(
            f"Evaluations on the way take {periodic:,} evenly spaced validation "
            f"{plan.data.spec.unit}, always the same. The result takes all."
        )
    if len(splits["train"]) < record.batch_size:
        say(f"A batch of {record.batch_size} is larger than the data, so it repeats examples.")
    if plan.recipe.balanced:
        counts = plan.data.spec.counts or [1]
        say(
            f"The classes have {min(counts):,} to {max(counts):,} examples. Training takes each "
            "class equally often; --sampling natural would not."
        )
    if plan.start:
        say(plan.start.summary)


def _resume(plan: Plan, folder: RunFolder, stopwatch: Stopwatch) -> Member | None:
    """None if the run has already finished."""

    def shapes(phase: int) -> dict[Item, Tree]:
        """A run goes on only from a checkpoint that also loads."""
        state = state_shapes(plan.recipe, phase, plan.data.spec, plan.config)
        weights = jax.eval_shape(plan.recipe.phases[phase].weights, state)
        return {
            "weights": plan.placement.abstract(weights),
            "state": plan.placement.abstract(state),
        }

    saver = cluster.together(lambda: Saver(folder, plan.settings.keep))
    member = Member(plan, folder, saver, stopwatch)
    if saver.notes or saver.damaged:
        member.position, member.state = saver.restore(saver.newest_first(), shapes)
        is_finished = member.position.step == plan.record.steps and folder.read_result()
        if cluster.from_leader(bool(is_finished)):
            say("This run is finished. --overwrite trains it again.")
            return None
        say(f"Resuming from step {member.position.step:,}.")
        stopwatch.add(member.position.seconds)
    cluster.by_leader(lambda: folder.result.unlink(missing_ok=True))
    return member


def _train(members: Sequence[Member], stop: StopRequest) -> dict[str, Run | Diverged]:
    with contextlib.ExitStack() as stack:
        feed = stack.enter_context(contextlib.closing(feed_for([m.plan for m in members])))
        for member in members:
            stack.enter_context(member.saver)
            files = member.folder if cluster.is_leader() else None
            member.log = cluster.together(functools.partial(Log, files, member.position))
            stack.callback(member.log.close)
        with contextlib.suppress(Diverged):  # raised once every member has its own
            programs = Loop(members, feed, stop).run()
        return {m.plan.out: m.failure or _finish(m, programs) for m in members}


def _finish(member: Member, programs: Programs) -> Run:
    """Tests the best weights, draws the report and, last of all, writes the result."""
    plan, folder, saver = member.plan, member.folder, member.saver
    member.stopwatch.switch("finish")
    position, weights = _best(member, programs)
    validation, held_out = member.validation, plan.data.splits["val"]
    if position is not member.position or len(held_out.periodic()) < held_out.count:
        validation = None
    evaluations = {"val": validation or programs.evaluate(weights, "val")}
    if "test" in plan.data.splits:
        evaluations["test"] = programs.evaluate(weights, "test")
    on_training = functools.partial(programs.evaluate, weights, "train")
    metrics = result_metrics(plan.recipe, weights, evaluations, on_training)
    result: dict[str, Any] = {"model": plan.record.model, "step": position.step, "metrics": metrics}
    outputs, draw = [*evaluations.values()][-1].outputs, plan.recipe.figures
    try:
        figures = draw(weights, outputs, jax.random.key(0)) if draw else {}
        drawn = {name: Picture.of(figure) for name, figure in figures.items()}
    except Exception:  # mending a model changes its default folder
        say(f"The figures failed, but training is saved. To finish it, add --out {plan.out}")
        raise

    def publish() -> None:
        pictures = {"curves": gallery.curves(folder.read_metrics(), plan.record.phases)} | drawn
        gallery.write(folder, pictures)
        body = report.body(plan.record, plan.model.card, position.step, metrics, pictures)
        folder.write(folder.report, report.page(plan.record, body))

    cluster.by_leader(publish)
    saver.wait()
    spent = member.stopwatch.read()
    seconds = {name: spent[name] for name in ("startup", "compile", "train")}
    seconds["total"] = sum(spent.values())
    result["seconds"] = {name: round(value, 3) for name, value in seconds.items()}
    content = json.dumps(result, indent=2).encode() + b"\n"
    cluster.by_leader(lambda: folder.write(folder.result, content))
    run = Run(folder, plan.record, plan.model, plan.placement, (position, weights))
    run.result = result  # which may not show on every host yet
    return run


def _best(member: Member, programs: Programs) -> tuple[Position, Tree]:
    saver, last = member.saver, member.position
    weights, member.state = member.plan.recipe.phases[last.phase].weights(member.state), None
    if saver.best_first()[0] == last.step and member.validation:
        return last, programs.calibrated(weights, member.validation)
    saver.wait()
    shapes = member.plan.placement.abstract(weights)
    competing = [s for s in saver.best_first() if saver.notes[s].position.phase == last.phase]
    return saver.weights(competing, lambda _: shapes)
