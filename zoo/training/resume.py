"""What to do about whatever is already in the run folder."""

import dataclasses

from zoo.console import say
from zoo.errors import Refusal, some
from zoo.runs.folder import RunFolder
from zoo.runs.record import Record
from zoo.training.plan import Plan


def reconcile(folder: RunFolder, plan: Plan) -> Record:
    """Starts, continues or extends the run in `folder`, and returns its record. Or refuses."""
    record = plan.record
    if not folder.config.exists():
        if foreign := [path.name for path in folder.outputs()]:
            raise Refusal(
                f"{folder.name} is not a run folder, and training would replace its "
                f"{some(foreign, 6)}. Use another --out."
            )
    else:
        stored = folder.read_record()  # even --overwrite leaves another program's files alone
        if plan.settings.overwrite:
            folder.clear()
        else:
            record = _continue(folder, stored, plan)
            if folder.read_result() and not folder.saved_steps():
                raise Refusal(
                    f"{folder.name} holds a finished run whose checkpoints are gone. "
                    "Restore its state folder, or train again with --overwrite."
                )
            if record == stored:
                return record
            if record.steps != stored.steps:  # first, or a kill here would leave it finished
                folder.result.unlink(missing_ok=True)
                folder.report.unlink(missing_ok=True)
    folder.write(folder.config, record.encode())
    return record


def _continue(folder: RunFolder, stored: Record, plan: Plan) -> Record:
    new = plan.record
    differences: dict[str, tuple[object, object]]
    if stored.model != new.model:
        differences = {"--model": (stored.model, new.model)}
    else:
        had, has = stored.identity(plan.model), new.identity(plan.model)
        differences = {k: (had[k], has.get(k)) for k in had if had[k] != has.get(k)}
        if new.steps > stored.steps:
            del differences["--steps"]
        elif new.steps < stored.steps and stored.extended_from:  # an extension can be cut back
            least = max([stored.extended_from[0], *folder.saved_steps()])
            differences["--steps"] = f"already {least} done", new.steps
            if new.steps >= least:
                del differences["--steps"]
        if "the data's digest" in differences:  # which explains a different spec
            differences.pop("the data's spec", None)
    if differences:
        lines = "".join(f"\n  {k}: {old} there, {now} now" for k, (old, now) in differences.items())
        raise Refusal(
            f"{folder.name} holds a different run:{lines}\n"
            "Use another --out, or add --overwrite to replace that run."
        )
    if stored.model_digest != new.model_digest:
        is_over = new.steps == stored.steps and folder.read_result()
        then = "Its result is that of the earlier source." if is_over else "Using the new source."
        say(f"The source of {new.model} has changed since this run began. {then}")
    record = dataclasses.replace(
        stored,
        command=new.command,
        config=new.config,
        data=new.data or stored.data,
        val_data=new.val_data,
        init_from=new.init_from,
        objective=new.objective,
    )
    if new.steps != stored.steps or not folder.read_result():
        record = dataclasses.replace(
            record, hardware=tuple(dict.fromkeys(stored.hardware + new.hardware))
        )
    if new.steps != stored.steps:
        *earlier, last = stored.phases
        verb = "Extending" if new.steps > stored.steps else "Cutting back"
        say(
            f"{verb} the run from {stored.steps:,} to {new.steps:,} steps. "
            f"The schedule of the phase {last.name!r} is recomputed for its new length."
        )
        resized = dataclasses.replace(last, steps=last.steps + new.steps - stored.steps)
        history = (*stored.extended_from, stored.steps)
        record = dataclasses.replace(record, phases=(*earlier, resized), extended_from=history)
    return record
