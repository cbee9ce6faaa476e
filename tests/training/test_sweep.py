import dataclasses
import json
import math
import shlex
import statistics
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import zoo
from tests import toy
from tests.helpers import bits, stripes, train_until
from zoo import cli
from zoo.runs import comparison
from zoo.runs.folder import measured

pytestmark = pytest.mark.xdist_group("sweep")


def test_a_sweep_writes_ordinary_runs_resumes_and_is_ranked(capsys):
    flags = (
        "--model mlp --preset tiny --steps 20 --seeds 2 --sweep learning-rate=1e-5,.01 --out grid"
    )
    assert cli.run(["train", *flags.split()]) == 0
    _, best, worst = capsys.readouterr().out.splitlines()
    assert best.endswith("--learning-rate 0.01") and worst.endswith("--learning-rate 1e-05")

    rows = zoo.compare("grid")
    assert [(row["group"]["rank"], row["settings"]["seed"]) for row in rows] == [
        (1, 0),
        (1, 1),
        (2, 0),
        (2, 1),
    ]
    errors, group = [row["metrics"]["val/error"] for row in rows[:2]], rows[0]["group"]
    assert (group["count"], group["spread"]["val/error"]) == (2, statistics.stdev(errors))
    assert f"{statistics.mean(errors):.4f} +- {statistics.stdev(errors):.4f}" in best

    alone = zoo.train("mlp", preset="tiny", steps=20, seed=1, learning_rate=0.01)
    assert bits(rows[1]["run"]) == bits(alone.path)
    own_command = json.loads(Path(rows[1]["run"], "config.json").read_text())["command"]
    capsys.readouterr()
    assert cli.run(shlex.split(own_command)[1:]) == cli.run(["train", *flags.split()]) == 0
    assert capsys.readouterr().err.count("This run is finished") == 5


@pytest.mark.parametrize("steps_per_dispatch", [1, 4])
def test_seeds_in_one_program_are_the_runs_that_they_would_be_alone(steps_per_dispatch):
    options = {"data": stripes(), "steps": 30, "seeds": 3, "steps_per_dispatch": steps_per_dispatch}
    alone = zoo.train(toy, out="alone", **options)
    train_until(5, toy, out="both", together="always", **options)
    train_until(12, toy, out="both/seed=1", seed=1, **options | {"seeds": None})  # now it is ahead
    together = zoo.train(toy, out="both", together="always", **options)
    assert len({run.history[0]["train/loss"] for run in together}) == 3
    for one, other in zip(alone, together, strict=True):
        assert [row["step"] for row in other.history] == list(range(1, 31))
        for row, same in zip(one.history, other.history, strict=True):
            assert measured(row) == pytest.approx(measured(same), rel=1e-4)
        assert other.evaluate(stripes()) == other.metrics


def unlucky(config, spec, compute):
    """The toy, but a seed's first phase is spoiled by the toss of a coin."""
    recipe = toy.build(config, spec, compute)
    first, second = recipe.phases

    def init(previous, key, sample):
        state = first.init(previous, key, sample)
        return state | {"centres": state["centres"] / jnp.float32(jax.random.bernoulli(key))}

    return dataclasses.replace(recipe, phases=[dataclasses.replace(first, init=init), second])


@pytest.mark.parametrize("together", ["always", "never"])
def test_a_seed_that_diverges_is_reported_and_the_rest_go_on(together, capsys):
    model = types.SimpleNamespace(Config=toy.Config, card=toy.card, build=unlucky)
    runs = zoo.train(model, data=stripes(), steps=12, seeds=4, together=together, out="all")
    assert 0 < len(runs) < 4
    assert f"{4 - len(runs)} of 4 runs diverged" in capsys.readouterr().err
    group = zoo.compare("all")[0]["group"]
    assert (group["count"], group["unfinished"]) == (len(runs), 4 - len(runs))
    with pytest.raises(zoo.Failure, match="Every run diverged"):
        zoo.train(toy, data=stripes(), steps=12, seeds=2, together=together, spoil="loss")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": "dropout"}, "takes NAME=a,b,c"),
        ({"sweep": "dropuot=0,0.1"}, "Did you mean 'dropout'"),
        ({"sweep": {"dropout": [0.1, 2]}}, "--dropout cannot be 2"),
        ({"sweep": {"widths": [[8, 8], ["x"]]}}, "--widths cannot be 'x'"),
        ({"sweep": "dropout=0,0.1", "dropout": 0.2}, "set twice"),
        ({"sweep": "seed=1,2", "seeds": 2}, "set twice"),
        ({"seeds": 0}, "--seeds cannot be 0"),
        ({"seeds": 10**9}, "The limit is 10,000"),
        ({"seeds": 2, "together": "always", "stream": True}, "not streamed"),
    ],
)
def test_a_bad_sweep_is_refused_before_its_first_run(options, message):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train("mlp", **options)
    assert not any(Path().iterdir())


def test_a_signal_in_one_runs_last_step_keeps_the_next_from_starting():
    train_until(12, toy, data=stripes(), steps=12, seeds=2, out="both")
    assert [(row["run"], row["finished"]) for row in zoo.compare("both")] == [("both/seed=0", True)]


def test_a_sweep_that_overwrites_resumes_without_that_flag():
    options = {
        "data": stripes(),
        "steps": 12,
        "seeds": 2,
        "sweep": {"prototypes": 8},
        "out": "both",
    }
    zoo.train(toy, **options)
    train_until(5, toy, noise=0.1, overwrite=True, **options)
    assert [run.config.noise for run in zoo.train(toy, noise=0.1, **options)] == [0.1, 0.1]
    with pytest.raises(zoo.Refusal, match="one run at a time"):
        zoo.dry_run(toy, **options)


def test_a_score_that_is_not_finite_has_no_spread():
    assert comparison.mean_and_spread([math.inf, 1.0]) == (math.inf, None)
