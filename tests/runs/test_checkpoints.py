import json
import shutil
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import zoo
from tests import toy
from tests.helpers import bits, saved_steps, snapshot, train_until
from zoo.runs.checkpoints import Checkpoints, Position, Saver
from zoo.runs.folder import RunFolder

pytestmark = pytest.mark.xdist_group("checkpoints")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    zoo.train(toy, out=folder / "finished")
    train_until(50, toy, out=folder / "stopped")
    assert saved_steps(folder / "stopped") == [45, 50]
    return folder


@pytest.fixture
def stopped(originals):
    return Path(shutil.copytree(originals / "stopped", "run"))


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


DAMAGE = {
    "flipped state": lambda step: flip_a_bit(largest_file(step / "state")),
    "flipped weights": lambda step: flip_a_bit(largest_file(step / "weights")),
    "flipped note": lambda step: flip_a_bit(step / "note/metadata"),
    "truncated": lambda step: truncate(largest_file(step / "state")),
    "missing file": lambda step: largest_file(step / "state").unlink(),
    "missing item": lambda step: shutil.rmtree(step / "state"),
    "missing note": lambda step: shutil.rmtree(step / "note"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(
    originals, stopped, damage, capsys
):
    DAMAGE[damage](stopped / "state/50")
    zoo.train(toy, out=stopped)
    messages = capsys.readouterr().err
    assert f"{Path('state/50')} is damaged" in messages
    assert "Resuming from step 45" in messages
    assert bits(stopped) == bits(originals / "finished")
    assert (stopped / "state/50.damaged-1").is_dir()


def test_no_damage_to_any_file_yields_wrong_weights():
    """Every file of a checkpoint, flipped, cut and removed in turn."""
    folder, trees = RunFolder("run"), {s: {"w": jax.numpy.arange(999.0) + s} for s in (1, 2)}
    Path("run").mkdir()
    with Saver(folder, keep=2) as saver:
        for step, tree in trees.items():
            saver.save(Position(step), tree, tree)
    for path in [p for p in Path("run/state/2").rglob("*") if p.is_file() and p.stat().st_size]:
        content = path.read_bytes()
        for spoil in (flip_a_bit, truncate, Path.unlink):
            spoil(path)
            saver = Saver(folder, keep=2)
            position, tree = saver.restore(
                saver.newest_first(), lambda _: {"weights": trees[1], "state": trees[1]}
            )
            np.testing.assert_array_equal(tree["w"], trees[position.step]["w"])
            if position.step == 2:  # the damage was harmless, so training must go on from here
                with saver:
                    assert saver.newest_first() == [2, 1]
            path.write_bytes(content)


@pytest.mark.parametrize("value", [1.0000001, np.nan, np.inf])
def test_values_that_read_cleanly_but_are_not_ours_are_damage(value, capsys):
    folder, tree = RunFolder("run"), {"w": jax.numpy.ones(2)}
    Path("run").mkdir()
    with Saver(folder, keep=2) as saver:
        for step in (1, 2):
            saver.save(Position(step), tree, tree)
    with ocp.StandardCheckpointer() as orbax:
        orbax.save(folder.state / "2/weights", {"w": np.float32([1, value])}, force=True)
    position, _ = Checkpoints(folder).weights([2, 1], lambda _: tree)
    assert position.step == 1
    assert "the digest of weights/w is wrong" in capsys.readouterr().err


def test_with_no_sound_checkpoint_it_refuses_and_changes_nothing(stopped):
    for step in (45, 50):
        flip_a_bit(largest_file(stopped / f"state/{step}/weights"))
    before = snapshot(stopped / "state")
    for attempt in (lambda: zoo.train(toy, out=stopped), lambda: zoo.load(stopped, toy)):
        with pytest.raises(zoo.Refusal, match=r"No checkpoint .* is sound"):
            attempt()
    assert snapshot(stopped / "state") == before


def test_a_finished_run_with_a_damaged_last_step_is_repaired(originals):
    shutil.copytree(originals / "finished", "run")
    DAMAGE["flipped state"](Path("run/state/90"))
    zoo.train(toy, out="run")
    assert bits("run") == bits(originals / "finished")


def test_leftovers_of_a_kill_are_ignored_and_cleared(originals, stopped, capsys):
    half_written, half_deleted = stopped / "state/60.orbax-checkpoint-tmp", stopped / "state/30"
    shutil.copytree(stopped / "state/50", half_written)
    shutil.copytree(stopped / "state/50/state", half_deleted / "state")
    with (stopped / "metrics.jsonl").open("a") as log:
        log.write('{"step": 51, "train/loss": 9.0}\n{"step": 52, "tra')
    zoo.train(toy, out=stopped)
    assert "damaged" not in capsys.readouterr().err
    assert not half_written.exists()
    assert not half_deleted.exists()
    assert bits(stopped) == bits(originals / "finished")


def test_the_latest_and_the_best_are_kept_across_restarts():
    folder, tree = RunFolder("run"), {"w": jax.numpy.ones(2)}
    Path("run").mkdir()
    for step, merit in enumerate([None, -2.0, -1.0, -3.0, None, -4.0], 1):
        with Saver(folder, keep=2) as saver:
            saver.save(Position(step, merit=merit), tree, tree)
    assert saved_steps("run") == [3, 5, 6]
    assert Checkpoints(folder).best_first() == [3, 6, 5]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"w": ((3,), "float32")}, r"w: stored float32\[2\], needed float32\[3\]"),
        ({"w": ((2,), "bfloat16")}, r"w: stored float32\[2\], needed bfloat16\[2\]"),
        ({"w": ((2,), "float32"), "b": ((), "int32")}, "b: stored nothing"),
        ({}, "needed nothing"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(shapes, message):
    folder, tree = RunFolder("run"), {"w": jax.numpy.ones(2)}
    Path("run").mkdir()
    with Saver(folder, keep=1) as saver:
        saver.save(Position(1), tree, tree)
    target = {name: jax.ShapeDtypeStruct(*shape) for name, shape in shapes.items()}
    with pytest.raises(zoo.Refusal, match=message):
        Checkpoints(folder).weights([1], lambda _: target)


def test_plain_orbax_reads_the_weights(originals):
    run = zoo.load(originals / "finished", toy)
    weights = ocp.StandardCheckpointer().restore(run.path / f"state/{run.step}/weights")
    np.testing.assert_equal(jax.device_get(weights), jax.device_get(run.params))
    assert json.loads((run.path / "result.json").read_text())["step"] == run.step


@pytest.mark.parametrize(
    "error", [OSError(5, "Input/output error"), ValueError("UNAVAILABLE: 503")]
)
def test_a_read_that_fails_for_a_while_costs_no_checkpoint(error, monkeypatch):
    zoo.train(toy, steps=4, out="run")
    before = snapshot("run")
    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", mock.Mock(side_effect=error))
    with pytest.raises(zoo.Failure, match="may well be sound"):
        zoo.train(toy, steps=4, out="run")
    assert snapshot("run") == before
