"""What to tell a user whose run was only a trial."""

from zoo import data as datasets
from zoo import options
from zoo.console import in_notebook
from zoo.training.plan import Plan


def next_step(plan: Plan) -> str | None:
    """What to run after `quick` on the user's own data, for which that preset was not made."""
    record, presets = plan.record, plan.model.card.presets
    if record.preset != "quick" or record.data == presets["quick"].data:
        return None
    if plan.settings.steps or plan.settings.epochs:  # then the length is the user's choice
        return None
    given = dict(plan.given)
    has_own_tokens = getattr(plan.data.spec, "definition", None)  # which GPT-2 would not know
    if "finetune" in presets and not (record.init_from or has_own_tokens):
        reading = options.names(datasets.KINDS[plan.data.spec.kind][0])
        kept = {"data", "val_data", *reading} - {"context", "tokenizer", "vocab_size"}
        preset, given = "finetune", {k: v for k, v in given.items() if k in kept}
        how = "For a better model, start from published weights"
    else:
        preset, given = None, given | {"steps": 10 * record.steps}
        how = "If its validation curve was still improving, train for longer"
    command = plan.command(preset, given)
    if command is None or in_notebook():
        command = f"preset={preset!r}" if preset else f"steps={given['steps']}"
    return f"That was a short trial: the preset quick. {how}:\n  {command}"
