"""The benchmark's own logic. Nothing here is timed."""

import json
import sys
from pathlib import Path

import pytest

import zoo
from benchmarks import steps
from benchmarks.__main__ import Lap, main, row
from benchmarks.races import RACES
from tests.helpers import idx_bytes, stripes


def test_a_ratio_is_of_medians_and_only_given_for_reached_quality():
    theirs = [Lap(90, 1.9), Lap(100, 1.9), Lap(500, 1.9)]
    assert "| 20.0x |" in row(RACES[1], [Lap(1, 1.8), Lap(5, 1.88), Lap(6, 1.8)], theirs)
    assert "| missed 1.88 |" in row(RACES[1], [Lap(1, 1.8), Lap(5, 1.881)], theirs)


def test_it_runs_both_sides_on_the_same_files(monkeypatch, capsys):
    Path("data/mnist").mkdir(parents=True)
    for prefix in ("train", "t10k"):
        images, labels = stripes(30, (8, 8))
        Path(f"data/mnist/{prefix}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        Path(f"data/mnist/{prefix}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    Path("peer/mnist").mkdir(parents=True)
    Path("peer/mnist/main.py").write_text(
        "labels = open('../data/MNIST/raw/t10k-labels-idx1-ubyte', 'rb').read()[8:]\n"
        "print(f'Accuracy: 1/10000\\nAccuracy: {len(labels)}/10000')"
    )
    Path("torch.py").write_text("__version__ = 'stand-in'")
    monkeypatch.setenv("ZOO_DATA", "data")
    flags = ["--examples", "peer", "--seeds", "1", "--json", "laps.json"]
    monkeypatch.setattr(sys, "argv", ["benchmarks", *flags])
    main()
    laps = json.loads(Path("laps.json").read_text())["races"]["convnet"]
    assert laps["peer"][0]["score"] == 0.003
    assert f"| {laps['ours'][0]['score']:.4f} | pytorch/examples |" in capsys.readouterr().out


def test_losses_must_agree_as_far_as_their_noise_can_tell():
    steps.check_parity([1.0, 1.0], [1.00001, 1.00001])
    steps.check_parity([0.9, 1.1] * 200, [0.91, 1.11] * 200)
    for ours, theirs in (([1.0, 1.0], [1.001, 1.001]), ([0.9, 1.1] * 200, [0.95, 1.15] * 200)):
        with pytest.raises(zoo.Failure, match="other work"):
            steps.check_parity(ours, theirs)


def test_step_ratios_are_of_medians_and_their_mean_is_geometric():
    laps = {"a": {"ours": [1, 1, 9], "eager": [8, 8, 1]}, "b": {"ours": [2], "eager": [1]}}
    rows = [{"model": name, "losses": [0, 0], "seconds": x} for name, x in laps.items()]
    ratios = [line.split()[-2] for line in steps.table(rows).splitlines()[2:]]
    assert ratios == ["8.00x", "0.50x", "2.00x"]


@pytest.mark.parametrize("model", steps.MODELS)
def test_the_pytorch_twin_has_the_same_loss(model):
    """`measure` fails if it has not. This needs the parity extra."""
    pytest.importorskip("torch")
    ours, theirs = steps.measure(model, sys.executable, [], laps=0)["losses"]
    assert ours == pytest.approx(theirs, rel=0.01)
