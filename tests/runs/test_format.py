"""Runs that earlier code wrote must open, whole, for good. Never regenerate these fixtures.

Each was stopped half-way. `expected.json` beside it holds what the code that wrote it went on
to compute, and the options of the run.
"""

import json
import shutil
from pathlib import Path

import pytest

import zoo
from tests.helpers import ROOT, stripes


def data_for(model):
    if model == "convnet":
        return stripes(60, (8, 8, 3))
    Path("song.txt").write_text("the cat sat on the mat; naïve 猫 ran.\n" * 50, "utf-8")
    return "song.txt"


def assert_has(metrics, expected, rel):
    """A later release may measure more."""
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=rel)


@pytest.mark.parametrize("archive", sorted(ROOT.glob("tests/fixtures/*.zip")), ids=lambda p: p.stem)
def test_a_stored_run_loads_and_resumes(archive):
    shutil.unpack_archive(archive, ".")
    expected = json.loads(Path("expected.json").read_text())
    stopped = zoo.load("run")
    model = stopped.record.model
    data = data_for(model)
    assert_has(stopped.evaluate(data), expected["stopped"], rel=1e-4)

    options = stopped.record.config | expected["settings"]
    finished = zoo.train(model, data=data, out="run", **options)
    assert_has(finished.metrics, expected["finished"], rel=1e-3)
    assert [row["step"] for row in finished.history] == list(range(1, options["steps"] + 1))
