"""What happens to a folder that already holds something."""

import json
import shutil
from pathlib import Path

import pytest

import zoo
from tests import toy
from tests.helpers import bits, snapshot, stripes, train_until
from zoo.runs.folder import RunFolder

pytestmark = pytest.mark.xdist_group("resume")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return zoo.train(toy, out=tmp_path_factory.mktemp("original")).path


@pytest.fixture
def finished(original):
    return Path(shutil.copytree(original, "run"))


def test_a_finished_run_says_so_and_gives_its_stored_result(finished, capsys):
    before = snapshot(finished)
    run = zoo.train(toy, out=finished, log_every=7, eval_every=7, keep=1)
    assert "This run is finished" in capsys.readouterr().err
    assert run.result == json.loads(before["result.json"])
    assert snapshot(finished) == before


def test_a_run_killed_just_before_its_result_gets_the_same_result(finished, original):
    (finished / "result.json").unlink()
    zoo.train(toy, out=finished)
    assert bits(finished) == bits(original)


@pytest.mark.parametrize(
    ("model", "options", "difference"),
    [
        (toy, {"seed": 1, "prototypes": 8}, "--prototypes: 32 there, 8 now\n  --seed: 0 there, 1"),
        (toy, {"batch_size": 16}, "--batch-size: 32 there, 16 now"),
        (toy, {"steps": 80}, "--steps: 90 there, 80 now"),
        (toy, {"steps": 100, "noise": 0}, "--noise: 0.05 there, 0.0 now\nUse"),
        (toy, {"data": stripes()}, "the data's digest"),
        ("convnet", {}, "--model: tests.toy there, convnet now"),
    ],
)
def test_a_different_run_is_refused_with_the_differences(finished, model, options, difference):
    before = snapshot(finished)
    with pytest.raises(zoo.Refusal, match=f"(?s)holds a different run:.*{difference}"):
        zoo.train(model, out=finished, **options)
    assert snapshot(finished) == before


def test_more_steps_extend_the_last_phase(finished, capsys):
    before = (finished / "metrics.jsonl").read_text()
    zoo.train(toy, out=finished, steps=120)
    assert "Extending the run from 90 to 120 steps" in capsys.readouterr().err
    run = zoo.load(finished, toy)
    assert [span.steps for span in run.record.phases] == [30, 90]
    assert run.record.extended_from == (90,)
    assert (finished / "metrics.jsonl").read_text().startswith(before)
    assert run.history[-1]["step"] == 120
    zoo.train(toy, out=finished, steps=120)
    assert "This run is finished" in capsys.readouterr().err


def test_a_mistyped_extension_can_be_cut_back(finished):
    train_until(95, toy, out=finished, steps=1_000_000)
    with pytest.raises(zoo.Refusal, match="--steps: already 95 done there, 90 now"):
        zoo.train(toy, out=finished)
    assert zoo.train(toy, out=finished, steps=100).history[-1]["step"] == 100


def test_a_result_without_checkpoints_is_not_trained_over(finished):
    shutil.rmtree(finished / "state")
    before = snapshot(finished)
    with pytest.raises(zoo.Refusal, match="checkpoints are gone"):
        zoo.train(toy, out=finished)
    assert snapshot(finished) == before


def test_a_changed_source_is_announced(finished, monkeypatch, capsys):
    monkeypatch.setattr("zoo.models.source_digest", lambda _: "edited")
    zoo.train(toy, out=finished)
    assert "has changed since this run began" in capsys.readouterr().err


def test_overwrite_removes_only_the_runs_own_files(finished):
    (finished / "notes.txt").write_text("mine")
    run = zoo.train(toy, out=finished, overwrite=True, steps=3, seed=1)
    assert run.history[-1]["step"] == 3
    assert not (finished / "state/90").exists()
    assert (finished / "notes.txt").read_text() == "mine"


def test_overwrite_with_bad_input_removes_nothing(finished):
    before = snapshot(finished)
    with pytest.raises(zoo.Refusal):
        zoo.train(toy, out=finished, overwrite=True, data="missing.txt")
    assert snapshot(finished) == before


@pytest.mark.parametrize("file", ["config.json", "result.json", "figures/holiday.png"])
def test_another_programs_files_are_never_replaced(file):
    Path("mine", file).parent.mkdir(parents=True)
    Path("mine", file).write_text('{"theme": "dark"}')
    with pytest.raises(zoo.Refusal, match=r"not a run folder|not written by flax-zoo"):
        zoo.train(toy, out="mine", overwrite=True)
    assert snapshot("mine") == {str(Path(file)): b'{"theme": "dark"}'}


def test_two_runs_cannot_share_a_folder():
    with RunFolder("run").claim(), pytest.raises(zoo.Refusal, match="Another process is training"):
        zoo.train(toy, out="run")


def test_a_place_that_cannot_be_written_is_refused():
    Path("file").write_text("mine")
    for out in ("file", "file/run"):
        with pytest.raises(zoo.Refusal, match=f"Cannot write to {out}"):
            zoo.train(toy, out=out)


def test_a_place_that_cannot_rename_is_refused_before_the_first_step(monkeypatch):
    def forbid(*_):
        raise PermissionError("renaming is not supported")

    monkeypatch.setattr("os.replace", forbid)
    with pytest.raises(zoo.Refusal, match="renaming is not supported"):
        zoo.train(toy, out="run")
    assert not Path("run/config.json").exists()
