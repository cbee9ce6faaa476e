"""`zoo reproduce`, on a real model whose claims are swapped for cheap ones."""

import dataclasses
import json
from pathlib import Path

import pytest

import zoo
from tests.helpers import bits, signal_at
from zoo import cli, reproduction
from zoo.models import dae
from zoo.recipe import Claim

CHEAP = {"steps": 30, "widths": (8,)}
CLAIMS = [
    Claim("tiny", "test/error", 0.95, "an easy goal", "lower", CHEAP),
    Claim("tiny", "test/accuracy", 0.999, "a hard goal", "higher", CHEAP),
    Claim("tiny", "test/error", 0.5, "a baseline", None, CHEAP | {"pretrain": False}),
]


@pytest.fixture(autouse=True)
def _cheap_claims(monkeypatch):
    paper = [claim for claim in dae.card.claims if claim.preset == "paper"][:1]
    monkeypatch.setattr(dae, "card", dataclasses.replace(dae.card, claims=[*paper, *CLAIMS]))


def test_it_sets_measured_beside_published_and_trains_each_run_once(capsys):
    assert cli.run(["reproduce", "dae", "--preset", "tiny", "--out", "all", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["reached"] for row in rows] == [True, False, None]
    assert rows[0]["run"] == rows[1]["run"] != rows[2]["run"]
    for row in rows:
        run = zoo.load(row["run"])
        assert row["measured"] == run.metrics[row["metric"]]
        assert row["seconds"] == run.result["seconds"]["total"]
        assert row["hardware"].endswith("CPU cores, float32")

    assert cli.run(["reproduce", "dae", "--preset", "tiny", "--out", "all"]) == 0
    printed = capsys.readouterr()
    assert printed.err.count("This run is finished") == 2
    assert printed.out == reproduction.table(rows) + "\n"
    assert "| not reached |" in printed.out.splitlines()[3]


def test_seeds_give_error_bars():
    row, *_ = zoo.reproduce("dae", preset="tiny", seeds=2)
    assert "an easy goal. Reached." in Path(row["run"], "report.html").read_text("utf-8")
    one, other = (run["metrics"]["test/error"] for run in zoo.compare(Path(row["run"]).parent))
    assert row["measured"] == pytest.approx((one + other) / 2)
    assert row["spread"] == pytest.approx(abs(one - other) / 2**0.5)
    assert f"+- {row['spread']:.2g} (2 seeds)" in reproduction.table([row])


def test_it_resumes_where_it_stopped():
    with signal_at(20), pytest.raises(zoo.Interrupted, match="same `zoo reproduce`"):
        zoo.reproduce("dae", preset="tiny")
    resumed, *_ = zoo.reproduce("dae", preset="tiny")
    assert bits(resumed["run"]) == bits(zoo.train("dae", preset="tiny", **CHEAP).path)


def test_a_run_that_cannot_start_stops_no_other(capsys):
    Path("runs/reproduce/dae-tiny-steps-30-widths-8/seed=0/figures").mkdir(parents=True)
    assert cli.run(["reproduce", "dae", "--json"]) == 1  # there is no MNIST to download
    blocked, _, baseline, paper = json.loads(capsys.readouterr().out)
    assert "not a run folder" in blocked["error"]
    assert (baseline["error"], baseline["measured"] > 0) == (None, True)
    assert (paper["measured"], paper["reached"]) == (None, None)
    assert "mnist" in paper["error"]


def test_a_preset_without_claims_is_measured_against_nothing():
    [row] = zoo.reproduce("convnet", preset="tiny")
    assert (row["metric"], row["published"], row["reached"]) == ("val/accuracy", None, None)
    assert row["measured"] > 0.8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["dea"], "dae"), (["dae", "--preset", "papr"], "paper"), (["dae", "--out", ""], "empty")],
)
def test_it_refuses_before_it_trains(arguments, message, capsys, tmp_path):
    assert cli.run(["reproduce", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
