"""The benchmark's own logic. Nothing here is timed."""

import itertools
import json
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import zoo
from benchmarks import inference, profile, steps, twins
from benchmarks.__main__ import Lap, main, row
from benchmarks.gpu import __main__ as gpu
from benchmarks.gpu import peers, races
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


def test_of_compiled_peers_the_fastest_counts():
    laps = {"ours": [1], "eager": [9], "compiled": [4], "graphed": [3]}
    line = steps.table([{"model": "a", "losses": [0, 0], "seconds": laps}]).splitlines()[2]
    assert line.endswith("| 9000 | 9.00x | 3000 | 3.00x |")


def test_answers_must_agree():
    rows, text = np.array([[0.2, 0.8]]), "To be, or not"
    inference.check_parity(rows + 1e-5, rows, is_half=False)
    inference.check_parity([text], np.array([text[:-1] + "w"]), is_half=True)
    for ours, theirs in ((rows + 0.01, rows), ([text], np.array([text[:-1] + "w"]))):
        with pytest.raises(zoo.Failure, match="other work"):
            inference.check_parity(ours, theirs, is_half=False)


def test_the_profile_tells_products_from_the_rest():
    def step(x, rows):
        return jax.lax.fori_loop(0, rows[0], lambda _, x: jax.numpy.tanh(x @ x), x)[rows]

    program = jax.jit(step).lower(np.ones((200, 200), "f"), np.arange(9)).compile().as_text()
    kinds = profile.kinds_in(program)
    assert {"Products", "Gathers and scatters", "Elementwise, copies"} <= set(kinds.values())
    [loop] = re.findall(r"%(\S+) = .* while\(", program)
    assert loop not in kinds


def test_what_the_gpu_peers_print_is_read_with_its_times():
    def ended(accuracy, seconds):
        return f"|          |   eval  |     0.9  |   0.9  |   {accuracy}  |   {seconds}  |"

    lines = [
        "|  run  |  epoch  |",
        ended(0.1, 50),
        "|  0  |  7  | 1 | 1 |  | 2 |",
        ended(0.94, 2.5),
    ]
    endless = enumerate(itertools.chain(lines, itertools.repeat(ended(0.93, 2.6))))
    assert peers.read_airbench(endless, 2) == [(3, 2.5, 0.94), (4, 2.6, 0.93)]

    lines = [(9, "step 0: train loss 4.2, val loss 4.3"), (60, "iter 0: loss 4.2, time 1ms")]
    lines += [(61, "iter 10: loss 3"), (62, "iter 20: loss 3")]
    lines += [(70, "step 30: train loss 1.1, val loss 1.5"), (71, "iter 30: loss 1")]
    assert peers.read_nanogpt(lines) == ({0: (4.3, 9), 30: (1.5, 70)}, 0.1)
    assert races.row("work", 1, "peer", 9, why="missed")["ratio"] is None


@pytest.mark.skipif(sys.platform == "win32", reason="JAX has no GPU build for Windows")
def test_the_gpu_command_keeps_what_it_measured_and_goes_on_with_the_rest(monkeypatch, capsys):
    def command(*words):
        flags = ["--data", ".", "--json", "gpu.json", "--rehearse", "--peer-python", "./peer"]
        monkeypatch.setattr(sys, "argv", ["gpu", *flags, *words])
        gpu.main()

    Path("peer").write_text("#!/bin/sh\necho stand-in")  # asked only for PyTorch's version
    Path("peer").chmod(0o755)
    command("seeds/dae")
    assert "| 2 seeds of dae, training |" in capsys.readouterr().out
    stored = Path("gpu.json").read_text()
    with pytest.raises(zoo.Failure, match=r"Not measured: seeds/fast_weights\. "):
        command("seeds", "--minutes", "0")
    assert Path("gpu.json").read_text() == stored
    Path("gpu.json").write_text(stored.replace("stand-in", "other"))
    with pytest.raises(zoo.Refusal, match="another machine"):
        command("seeds")


@pytest.mark.parametrize("case", twins.SIZES["quick"], ids=twins.MODELS)
def test_the_pytorch_twin_has_the_same_loss_and_answers(case):
    """Each `measure` fails if it has not. This needs the parity extra."""
    pytest.importorskip("torch")
    ours, theirs = steps.measure(case, sys.executable, [], laps=0)["losses"]
    assert ours == pytest.approx(theirs, rel=0.01)
    assert inference.measure(case, sys.executable, laps=0, counts=[3])
