"""What every model must do. A new module in zoo/models is tested here with no new code."""

import itertools
import json
import sys
from pathlib import Path

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from tests import hosts, toy
from tests.helpers import bits, odd_images, python, stripes, train_until
from zoo import models, options
from zoo.recipe import Clock, Compute
from zoo.runs.folder import measured
from zoo.runs.trained import SAMPLE_SIZE, by_name, example_batch, state_shapes
from zoo.training.feed import feed_for
from zoo.training.plan import make_plan
from zoo.training.programs import Programs
from zoo.training.settings import Settings

NAMES = [*zoo.list_models(), "toy"]


@pytest.fixture(
    scope="module", params=[pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in NAMES]
)
def model(request):
    return toy if request.param == "toy" else request.param


@pytest.fixture(scope="module")
def card(model):
    return models.find(model)[1].card


@pytest.fixture(scope="module")
def unbroken(model, tmp_path_factory):
    return zoo.train(model, preset="tiny", out=tmp_path_factory.mktemp("unbroken"))


@pytest.fixture(scope="module")
def first_steps(model, tmp_path_factory):
    return zoo.train(model, out=tmp_path_factory.mktemp("first"), **first_flags(model))


def first_flags(model):
    """Under batch norm, the gradient of a constant pixel's weight is only rounding error.

    With its usual epsilon Adam makes whole steps of that, which differ from device to device.
    """
    flags = {"preset": "tiny", "steps": 6, "log_every": 1, "eval_every": 6}
    return flags | ({"epsilon": 1e-4} if model in ("mlp", "binary_connect") else {})


def assert_same_curves(one, other):
    assert [row["step"] for row in one] == [row["step"] for row in other] == [1, 2, 3, 4, 5, 6]
    for row, other_row in zip(one, other, strict=True):
        assert measured(row) == pytest.approx(measured(other_row), rel=1e-3, abs=1e-5)


def test_its_card_is_complete(model, card):
    assert {"quick", "tiny"} <= set(card.presets)
    assert {claim.preset for claim in card.claims} <= set(card.presets)
    for preset in card.presets.values():
        assert (preset.steps is None) != (preset.epochs is None)
        assert options.override(preset.config, {}) == preset.config
    for claim in card.claims:
        own = {k: v for k, v in claim.options.items() if k not in options.names(Settings)}
        options.override(card.presets[claim.preset].config, own)
    assert card.threshold


def test_it_passes_its_threshold(unbroken, card):
    objective, threshold = card.threshold
    assert objective.merit(unbroken.metrics[objective.metric]) >= objective.merit(threshold)


def test_it_resumes_bit_for_bit(model, unbroken):
    """Stops at the first step, mid-phase, around each phase boundary and before the last step."""
    *boundaries, total = itertools.accumulate(span.steps for span in unbroken.record.phases)
    around = [boundary + offset for boundary in boundaries for offset in (-1, 0, 1)]
    for step in sorted({1, total // 2 + 3, *around, total - 1}):
        stop = train_until(step, model, preset="tiny", out="broken")
        assert f"saved at step {step:,}." in str(stop)
    resumed = zoo.train(model, preset="tiny", out="broken")
    assert bits("broken") == bits(unbroken.path)
    jax.tree.map(np.testing.assert_array_equal, resumed.params, unbroken.params)


def test_it_loads_and_evaluates_to_its_stored_result_every_time(model, unbroken):
    loaded = zoo.load(unbroken.path, model)
    jax.tree.map(np.testing.assert_array_equal, loaded.params, unbroken.params)
    assert loaded.evaluate() == loaded.evaluate() == loaded.metrics == unbroken.metrics


def test_its_first_steps_agree_on_one_and_four_devices(model, first_steps):
    code = (
        "import json, sys, zoo; from tests import toy\n"
        "model = toy if sys.argv[1] == 'toy' else sys.argv[1]\n"
        "zoo.train(model, out='four', **json.loads(sys.argv[2]))"
    )
    name = "toy" if model is toy else model
    done = python(code, name, json.dumps(first_flags(model)), JAX_NUM_CPU_DEVICES="4")
    assert "on 4 cpu devices" in done.stderr
    four = zoo.load("four", model)  # saved on four devices, loaded on one
    assert_same_curves(four.history, first_steps.history)
    assert four.evaluate() == pytest.approx(four.metrics, rel=1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="JAX has no CPU collectives there")
def test_its_first_steps_agree_on_two_hosts_of_two_devices(model, first_steps):
    name = "toy" if model is toy else repr(model)
    flags = first_flags(model) | {"fsdp": 2, "out": "pod"}
    hosts.script(f"from tests import toy\nzoo.train({name}, **{flags}, **JOIN)").succeed()
    pod = zoo.load("pod", model)
    assert_same_curves(pod.history, first_steps.history)
    assert pod.evaluate() == pytest.approx(pod.metrics, rel=1e-4)


def test_it_lowers_for_a_tpu(model, unbroken):
    compute = Compute("tpu", jnp.bfloat16)
    recipe = models.find(model)[1].build(unbroken.config, unbroken.spec, compute)
    batch, key = example_batch(unbroken.spec, unbroken.config, 8), jax.random.key(0)
    for i, phase in enumerate(recipe.phases):
        state = state_shapes(recipe, i, unbroken.spec, unbroken.config)
        lower = jax.export.export(jax.jit(phase.step), platforms=["tpu"])
        assert lower(state, batch, key, Clock(0, 1)).platforms == ("tpu",)


def test_many_steps_per_dispatch_take_the_same_steps(model, first_steps):
    many = zoo.train(model, out="many", steps_per_dispatch=4, **first_flags(model))
    assert_same_curves(many.history, first_steps.history)


def test_it_does_not_recompile_as_it_goes(model, unbroken):
    """Ten times the steps, evaluations and saves lower no more programs."""
    lowered = []

    def listen(event, _, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            lowered.append(details["fun_name"])

    def programs(steps):
        lowered.clear()
        zoo.train(model, preset="tiny", steps=steps, eval_every=3, save_every=6)
        return sorted(lowered)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        short, long = programs(4), programs(40)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert short == long
    assert sum("advance" in name for name in long) == len(unbroken.record.phases)


def test_in_bfloat16_its_state_and_metrics_stay_float32(model, unbroken):
    recipe = models.find(model)[1].build(
        unbroken.config, unbroken.spec, Compute(dtype=jnp.bfloat16)
    )
    arrays = zoo.data.options_for(unbroken.spec.kind, unbroken.config)
    batch = jax.tree.map(lambda x: x.repeat(SAMPLE_SIZE, 0), unbroken.spec.example(arrays))
    key = jax.random.key(0)
    for i, phase in enumerate(recipe.phases):
        state, metrics = jax.eval_shape(
            phase.step,
            state_shapes(recipe, i, unbroken.spec, unbroken.config),
            batch,
            key,
            Clock(0, 1),
        )
        rows = jax.eval_shape(phase.evaluate, phase.weights(state), batch, key)
        assert all(leaf.dtype != jnp.bfloat16 for leaf in jax.tree.leaves((state, metrics, rows)))


def test_it_takes_other_images_and_its_abilities_give_arrays(model, card):
    if "images" not in card.data:
        with pytest.raises(zoo.Refusal, match="holds images"):
            zoo.train(model, preset="tiny", data=stripes())
        return
    images, labels = odd_images()
    sized = getattr(card.presets["tiny"].config, "image_size", None)
    flags = {"image_size": None} if sized else {}
    run = zoo.train(model, preset="tiny", data=(images, labels), steps=4, **flags)
    able = {name for name, ability in vars(run.recipe).items() if ability}
    assert able & {"predict", "embed", "sample"}
    if "predict" in able:
        assert run.predict(images[:5]).shape == (5, 4)
    if "embed" in able:  # alone or among others, and as bytes or floats
        np.testing.assert_allclose(run.embed(images[3:4] / 255), run.embed(images)[3:4], atol=1e-5)
    drawings = {
        "sample": lambda: run.sample(5),
        "decode": lambda: run.decode(run.embed(images[:5])),
        "reconstruct": lambda: run.reconstruct(images[:5]),
    }
    for name in able & set(drawings):
        drawn = drawings[name]()
        assert (type(drawn), drawn.shape) == (np.ndarray, (5, 22, 27, 3))
        assert 0 <= drawn.min() < drawn.max() <= 1
    if "decode" in able:
        with pytest.raises(zoo.Refusal, match="as `embed` returns them"):
            run.decode(run.embed(images[:5])[0])


def test_its_export_computes_what_it_does(unbroken):
    if not (name := next((k for k in ("predict", "embed") if getattr(unbroken.recipe, k)), None)):
        return
    path, _ = unbroken.export("model.mlir", "stablehlo")
    data = zoo.data.read(unbroken.record.data, (unbroken.spec.kind,), unbroken.config)
    split = data.prepare(zoo.data.options_for(data.kind, unbroken.config), unbroken.spec).splits[
        "val"
    ]
    batch = {"length": np.arange(1, 4, dtype=np.int32), **split.take(np.arange(3))}
    inputs = {key: batch[key] for key in unbroken.spec.reads}
    theirs = jax.export.deserialize(path.read_bytes()).call(*inputs.values())
    ours = jax.jit(unbroken.ability(name))(unbroken.params, inputs)
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


def test_it_starts_from_an_earlier_run(model, unbroken):
    if model is toy:  # whose first phase has other weights than its last
        with pytest.raises(zoo.Refusal, match="do not fit this run"):
            zoo.train(model, init_from=unbroken.path)
        return
    plan = make_plan(model, None, {"init_from": unbroken.path})
    state = Programs([plan], feed_for([plan]), 0, None, starting=True).init(None)
    started, earlier = by_name(plan.recipe.phases[0].weights(state)), by_name(unbroken.params)
    assert [name for name, x in started.items() if not np.array_equal(earlier[name], x)] == []


def test_it_leaves_the_documented_files(unbroken):
    folder = Path(unbroken.path)
    visible = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    files = {"config.json", "metrics.jsonl", "result.json", "report.html"}
    assert visible == files | {"state", "tensorboard", "figures"}
    assert (folder / "figures/curves.png").read_bytes().startswith(b"\x89PNG")
    result = json.loads((folder / "result.json").read_text())
    assert list(result) == ["model", "step", "metrics", "seconds"]
    *parts, total = (result["seconds"][k] for k in ("startup", "compile", "train", "total"))
    assert 0 < sum(parts) <= total
    assert "jax" in json.loads((folder / "config.json").read_text())["versions"]
