"""The benchmark's own logic. Nothing here is timed."""

import json
import sys
from pathlib import Path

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
