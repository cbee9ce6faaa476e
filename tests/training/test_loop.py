import asyncio
import signal
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from tests import toy
from tests.helpers import bits, saved_steps, signal_at, stripes, train_until
from zoo.recipe import Mean, Objective, Phase, Recipe
from zoo.training import loop
from zoo.training.signals import StopRequest

HIGHEST_SCORE = Objective("val/score", "higher")


def probe(score=lambda step: 0.0 * step, select=HIGHEST_SCORE):
    """A model whose state is its step count, and which reports what the loop hands it."""

    def init(previous, key, sample):
        return jnp.zeros(()) if previous is None else previous

    def step(state, batch, key, clock):
        seen = {"draw": jax.random.uniform(key), "first": batch["label"][0]}
        return state + 1, {**seen, "clock": clock.step, "length": clock.steps, "done": state}

    def evaluate(weights, batch, key):
        return {"score": Mean(jnp.full(len(batch["label"]), score(weights)))}

    phases = [Phase(name, init, step, lambda state: state, evaluate) for name in ("one", "two")]
    recipe = Recipe(phases, select)
    return types.SimpleNamespace(Config=toy.Config, card=toy.card, build=lambda *_: recipe)


def column(run, name):
    return [row[name] for row in run.history if name in row]


OPTIONS = {"data": stripes(), "steps": 20, "log_every": 1, "eval_every": 4}


@pytest.mark.parametrize("steps_per_dispatch", [1, 8])
def test_each_step_gets_its_own_key_and_its_place_in_the_phase(steps_per_dispatch):
    run = zoo.train(probe(), steps_per_dispatch=steps_per_dispatch, **OPTIONS)
    assert column(run, "train/done") == list(range(20))
    assert column(run, "train/clock") == list(range(10)) * 2
    assert set(column(run, "train/length")) == {10}
    assert len(set(column(run, "train/draw"))) == 20
    assert [row["step"] for row in run.history if "val/score" in row] == [4, 8, 10, 12, 16, 20]


def test_the_seed_changes_the_noise_and_the_order():
    one, other = (zoo.train(probe(), seed=seed, **OPTIONS) for seed in (0, 1))
    assert column(one, "train/draw") != column(other, "train/draw")
    assert column(one, "train/first") != column(other, "train/first")


def test_a_line_holds_the_mean_since_the_line_before_even_across_a_stop():
    options = OPTIONS | {"log_every": 5, "eval_every": 20, "out": "run"}
    train_until(3, probe(), **options)
    assert column(zoo.train(probe(), **options), "train/done") == [2, 7, 12, 17]


def test_only_evaluated_steps_of_the_last_phase_compete():
    model = probe(lambda step: -step)  # earlier is better, but steps 1 to 10 are phase one
    options = OPTIONS | {"save_every": 7, "keep": 1, "out": "run"}
    train_until(11, model, **options)
    run = zoo.train(model, **options)
    assert (run.step, run.params, run.metrics["val/score"]) == (12, 12, -12)
    assert zoo.load("run", model).params == 12
    assert saved_steps("run") == [12, 20]


def test_without_a_selection_the_latest_weights_are_used():
    run = zoo.train(probe(lambda step: -step, select=None), out="run", **OPTIONS)
    assert run.step == 20
    assert saved_steps("run") == [16, 20]


def test_a_long_gap_between_evaluations_still_saves(monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    zoo.train(
        probe(),
        out="run",
        **OPTIONS | {"steps": 6, "eval_every": 100, "keep": 9, "steps_per_dispatch": 1},
    )
    assert saved_steps("run") == [1, 2, 3, 4, 5, 6]


def test_many_steps_per_dispatch_resume_bit_for_bit():
    zoo.train(toy, out="whole", steps_per_dispatch=8)
    for step in (5, 30, 52):
        train_until(step, toy, out="broken", steps_per_dispatch=8)
    zoo.train(toy, out="broken", steps_per_dispatch=8)
    assert bits("broken") == bits("whole")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"spoil": "loss"}, "train/loss is nan"),
        ({"spoil": "loss", "steps_per_dispatch": 8}, "train/loss is nan"),
        ({"spoil": "state", "save_every": 5}, "w is not finite"),
    ],
)
def test_a_non_finite_step_stops_the_run_and_is_never_saved(options, cause):
    with pytest.raises(zoo.Failure, match=f"{cause} at step 35. The checkpoint of step 30 is"):
        zoo.train(toy, out="run", **options)
    assert saved_steps("run")[-1] == 30
    assert not Path("run/result.json").exists()
    assert "NaN" not in Path("run/metrics.jsonl").read_text()


def test_a_non_finite_evaluation_stops_the_run():
    with pytest.raises(zoo.Failure, match=r"val/score is inf at step 4\. Nothing was saved"):
        zoo.train(probe(lambda step: step / 0), **OPTIONS)


def test_a_signal_during_the_last_step_lets_the_run_finish():
    with signal_at(20):
        assert zoo.train(probe(), **OPTIONS).result["step"] == 20


def test_the_callers_signal_handlers_come_back():
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    train_until(2, probe(), **OPTIONS)
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


def test_it_runs_inside_an_event_loop_and_in_a_thread():
    async def notebook_cell():
        zoo.train(toy, steps=3, out="cell")
        return zoo.load("cell", toy)

    with ThreadPoolExecutor() as pool:
        threaded = pool.submit(zoo.train, toy, steps=3, out="thread").result()
    np.testing.assert_equal(asyncio.run(notebook_cell()).metrics, threaded.metrics)


def test_whole_set_scores_join_the_result():
    assert zoo.train(toy).metrics["test/classes_used"] == 10


def test_tensorboard_holds_the_logged_metrics():
    from tensorboardX.proto.event_pb2 import Event

    run = zoo.train(probe(), out="run", **OPTIONS)
    [file] = Path("run/tensorboard").iterdir()
    content, values = file.read_bytes(), []
    while content:  # a record: length, its checksum, the event, its checksum
        length = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        values += [v.simple_value for v in event.summary.value if v.tag == "train/done"]
    assert values == column(run, "train/done")


def test_a_second_ctrl_c_stays_one_even_if_a_library_reports_it_as_an_error():
    with pytest.raises(KeyboardInterrupt), StopRequest():
        signal.raise_signal(signal.SIGINT)
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as error:
            raise RuntimeError("callback failed") from error
