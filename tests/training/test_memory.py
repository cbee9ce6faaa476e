"""Three ways to fit a larger model, and the dry run that measures them."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import zoo
from tests.helpers import python, stripes, train_until
from zoo import cli, models
from zoo.data import TextSpec
from zoo.recipe import Compute
from zoo.runs.folder import measured
from zoo.runs.trained import weight_shapes

pytestmark = pytest.mark.xdist_group("memory")

SHORT = {"preset": "tiny", "steps": 4, "log_every": 1, "eval_every": 4}


def assert_same(one, other):
    for row, same in zip(one.history, other.history, strict=True):
        assert measured(row) == pytest.approx(measured(same), rel=1e-4)


def test_accumulated_gradients_are_those_of_the_whole_batch():
    options = SHORT | {"dropout": 0, "optimizer": "sgd", "learning_rate": 1.0}
    whole, parts = (zoo.train("transformer", accumulate=k, **options) for k in (1, 4))
    assert_same(whole, parts)
    with pytest.raises(zoo.Refusal, match=r"32 does not divide among --accumulate 5. Use 30 or 35"):
        zoo.train("transformer", accumulate=5, **options)


def test_batch_statistics_see_each_part_in_turn():
    images, labels = stripes()
    still = SHORT | {"data": (0 * images + np.uint8(labels)[:, None, None, None], labels)}
    still |= {"steps": 1, "learning_rate": 1e-12, "shift": 0, "accumulate": 4}
    variances = zoo.train("convnet", **still).params["batch_stats"]["BatchNorm_0"]["var"]
    assert variances.min() == pytest.approx(0.9**4, abs=0.02)  # of a channel that hardly varies


def test_rematerialising_changes_no_result_and_may_begin_in_mid_run():
    options = SHORT | {"layers": 2, "dropout": 0}
    plain = zoo.train("transformer", out="plain", **options)
    train_until(2, "transformer", out="mixed", **options)
    assert_same(plain, zoo.train("transformer", out="mixed", remat=True, **options))


def test_a_dry_run_shows_what_each_saves_and_writes_nothing(capsys):
    options = {"preset": "tiny", "layers": 3, "context": 128, "dropout": 0}
    plain, parts, again = (
        zoo.dry_run("transformer", **options, **flags)["bytes"]["working"]
        for flags in ({}, {"accumulate": 4}, {"remat": True})
    )
    assert parts < plain / 3
    assert again < plain * 0.7
    assert cli.run(["train", "--model", "transformer", "--preset", "tiny", "--dry-run"]) == 0
    assert f"{500 * 32 * 16:,}" in capsys.readouterr().out
    assert not any(Path().iterdir())


def test_a_sharded_state_is_never_whole_on_a_device():
    code = """
import jax, json, zoo
from zoo.training.programs import Programs
from zoo.runs.checkpoints import Saver

shares = []
def watch(state):
    matrices = [x for x in jax.tree.leaves(state) if x.ndim == 2]
    shares.extend(x.addressable_data(0).size / x.size for x in matrices)
advance, save = Programs.advance, Saver.save
Programs.advance = lambda self, state, *rest: watch(state) or advance(self, state, *rest)
Saver.save = lambda self, at, *trees: watch(trees) or save(self, at, *trees)
for options in ({"steps": 1}, {"steps": 2}, {"steps": 1, "init_from": "run", "out": "tuned"}):
    watch(zoo.train("mlp", **{"preset": "tiny", "fsdp": 4, "out": "run", **options}).params)
sizes = [zoo.dry_run("mlp", preset="tiny", fsdp=n)["bytes"]["state"] for n in (1, 4)]
zoo.dry_run("mlp", preset="tiny", fsdp=4, widths=[9, 999])
print(json.dumps([sorted(set(shares)), sizes[1] / sizes[0]]))
"""
    done = python(code, JAX_NUM_CPU_DEVICES="4")
    assert done.stderr.count("--fsdp 4 divides none of their axes") == 1
    shares, ratio = json.loads(done.stdout)
    assert (shares, ratio) == ([0.25], pytest.approx(0.25, abs=0.01))


@pytest.mark.parametrize(
    ("preset", "count"), [("gpt2-medium", 354_823_168), ("gpt2-xl", 1_557_611_200)]
)
def test_the_named_sizes_are_those_of_the_released_models(preset, count):
    model, spec = models.find("transformer")[1], TextSpec(("",) * 50_257, ())
    config = model.card.presets[preset].config
    shapes = weight_shapes(model.build(config, spec, Compute()), 0, spec, config)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == count
