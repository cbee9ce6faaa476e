"""`--dry-run`: what a run would take, from its compiled step. No weight is made and no file."""

import math
from typing import Any

import jax

from zoo import cluster, models
from zoo.errors import Refusal
from zoo.recipe import Tree
from zoo.training import join
from zoo.training.feed import feed_for
from zoo.training.plan import Plan, make_plan
from zoo.training.programs import Programs


def dry_run(model: models.Named, *, preset: str | None = None, **options: Any) -> dict[str, Any]:
    """Takes what `train` does. The sizes are bytes on each device, in the phase that needs most."""
    if options.get("sweep"):
        raise Refusal(
            "--dry-run measures one run at a time. Give it one value in place of --sweep."
        )
    join(options)
    return estimate(cluster.together(lambda: make_plan(model, preset, options)))[0]


def estimate(plan: Plan) -> tuple[dict[str, Any], Any]:
    """Also returns that phase's compiled step."""
    feed, record, state, phases, flops = feed_for([plan]), plan.record, None, [], 0.0
    for index, (phase, span) in enumerate(zip(plan.recipe.phases, record.phases, strict=True)):
        programs = Programs([plan], feed, index, state, starting=True, step_only=True)
        state, step, flops = programs.shapes, programs.wait(), flops + programs.flops * span.steps
        weights = jax.eval_shape(phase.weights, state)
        sizes = {"state": _on_one_device(state), "data": _on_one_device(feed.shapes())}
        sizes["working"] = step.memory_analysis().temp_size_in_bytes
        phases.append((sum(sizes.values()), sizes, weights, step))
    total, sizes, weights, step = max(phases, key=lambda phase: phase[0])
    examples, context = record.steps * record.batch_size, getattr(feed.split, "context", None)
    limits = plan.placement.mesh.local_devices[0].memory_stats() or {}
    return {
        "placement": str(plan.placement),
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(weights)),
        "steps": record.steps,
        "examples": examples,
        "tokens": context and examples * context,
        "epochs": examples / len(feed.split),
        "flops": flops,
        "bytes": {**sizes, "total": total, "available": limits.get("bytes_limit")},
    }, step


def _on_one_device(tree: Tree) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)
