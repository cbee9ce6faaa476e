import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo
from tests.helpers import python, signal_at, stripes
from zoo import cli

pytestmark = pytest.mark.xdist_group("commands")


@pytest.fixture
def command(capsys):
    def run(line, code=0):
        assert cli.run(shlex.split(line)) == code
        return capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    run = zoo.train("transformer", preset="tiny", steps=20, out=tmp_path_factory.mktemp("writer"))
    return shlex.quote(str(run.path))


def test_list(command):
    assert [model["name"] for model in json.loads(command("list --json").out)] == zoo.list_models()
    assert "--preset quick" in command("list").out


def test_help_shows_only_the_chosen_models_flags(command):
    convnet, transformer = (
        command(f"train --model {m} -h").out for m in ("convnet", "transformer")
    )
    assert "--arch" in convnet
    assert "--arch" not in transformer
    assert "--heads" in transformer
    assert "--heads" not in convnet
    assert "Attention heads" in transformer
    assert all("--batch-size" in text for text in (convnet, command("train --help").out))


def test_training_ends_with_a_sample_the_result_and_a_next_command_that_works(command):
    out, err = command("train --model transformer --preset tiny --steps 20 --out 'my run'")
    assert "1 cpu device" in err
    assert "train 20/20" in err
    assert "\x1b" not in err
    assert Path("my run/figures/sample.txt").read_text("utf-8").strip() in out
    assert f"{zoo.load('my run').metrics['val/loss']:.4f}" in out
    assert len(command(out.split("Next:   zoo ")[1]).out) > 400
    assert command("train --model transformer --preset tiny --steps 20 --out 'my run'").out == out


def test_flags_override_the_preset(command):
    command("train --model=convnet --preset=tiny --steps=1 --flip --label_smoothing 0.2 --out run")
    config = zoo.load("run").config
    assert (config.flip, config.label_smoothing, config.width) == (True, 0.2, 0.5)


def test_the_printed_command_resumes_instead_of_overwriting(command):
    with signal_at(3):
        _, err = command("train --model convnet --preset tiny --steps 9 --overwrite --flip", 130)
    resume = err.split("To resume:")[1].strip().removeprefix("zoo ")
    assert "Resuming from step 3" in command(resume).err


def test_a_terminal_shows_a_bar_with_metrics_and_time_left(command, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    monkeypatch.setenv("COLUMNS", "100")
    last_bar = command("train --model convnet --preset tiny --steps 4").err.rpartition("━")[2]
    assert "left" in last_bar
    assert "loss" in last_bar


def test_eval_prints_the_stored_result(command, writer):
    result = json.loads(Path(shlex.split(writer)[0], "result.json").read_text())
    del result["seconds"]
    assert json.loads(command(f"eval {writer} --json").out) == result
    assert "val/count" in command(f"eval {writer}").out


def test_sample_is_the_api_on_the_command_line(command, writer):
    flags = "--prompt 'def ' --count 2 --length 9 --temperature 0.7 --top-k 9 --top-p 0.9 --seed 3"
    out = command(f"sample {writer} {flags}").out
    options = {"prompt": "def ", "length": 9, "temperature": 0.7, "top_k": 9, "top_p": 0.9}
    assert (
        out
        == f"\n{'-' * 40}\n".join(zoo.load(shlex.split(writer)[0]).sample(2, 3, **options)) + "\n"
    )
    assert command(f"sample {writer} {flags} --to out.txt").out == ""
    assert Path("out.txt").read_text("utf-8") == out
    assert "already exists" in command(f"sample {writer} --to out.txt", 2).err


def test_sampled_images_go_to_new_files(command):
    run = zoo.train("gsn", preset="tiny", data=stripes(), steps=2, out="run")
    assert [command("sample run").out for _ in range(2)] == ["samples.png\n", "samples-2.png\n"]
    sheet = np.asarray(Image.open("samples.png"))
    assert sheet.shape == (89, 89, 3)  # ten by ten, with a line between
    np.testing.assert_array_equal(sheet[:8, 9:17, :1], np.rint(255 * run.sample(2)[1]))
    command("sample run --count 3 --seed 4 --to chain.npy")
    np.testing.assert_array_equal(np.load("chain.npy"), run.sample(3, seed=4))
    assert ".png or .npy" in command("sample run --to chain.txt", 2).err
    assert "Cannot write" in command("sample run --to nowhere/chain.png", 2).err
    assert "prompt" in command("sample run --prompt seven", 2).err


def test_a_flag_may_take_several_values(command):
    line = "train --model dae --widths 6 4 --noise-levels 0.1 0.2 --no-tied --steps 2 --out run"
    command(line)
    run = zoo.load("run")
    assert (run.config.widths, run.config.noise_levels) == ((6, 4), (0.1, 0.2))
    assert "finished" in command(run.record.command.removeprefix("zoo ")).err


def test_generated_text_cannot_steer_the_terminal(command):
    Path("hostile.txt").write_text("\x1b[2J\x07" * 100)
    out, err = command("train --model transformer --preset tiny --steps 2 --data hostile.txt")
    assert "\\x1b" in out
    assert "\x1b" not in out + err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train", "Choose a model with --model: acoustic"),
        ("train --model", "expected one argument"),
        ("train --model convnet --heads 2", "--heads"),
        ("train --model GSN", "Did you mean 'gsn'"),
        ("train --modle gsn", "Did you mean --model?"),
        ("train --model gsn --prest fast", "Did you mean --preset?"),
        ("train --model gsn --lerning-rate 1", "Did you mean --learning-rate?"),
        ("train --model gsn --lr=1", "Did you mean --learning-rate?"),
        ("train --model gsn --data CIFAR-10", "Did you mean 'cifar10'"),
        ("sample run --cuont 3", "--count"),
        ("train --model convnet --steps many", "--steps"),
        ("train --model convnet --steps -1", "--steps cannot be -1"),
        ("train --model convnet --data mnist", "Could not download"),
        ("eval nowhere", "no folder nowhere"),
        ("sample", "equired"),
    ],
)
def test_bad_input_exits_with_2_and_a_message(command, line, message):
    out, err = command(line, 2)
    assert out == ""
    assert message in err


def test_a_mistyped_path_gets_the_one_beside_it(command):
    Path("shots/my_photos").mkdir(parents=True)
    assert "mean 'shots'?" in command("train --model gsn --data shot", 2).err
    hint = f"mean {Path('shots/my_photos')}?"
    assert hint in command("train --model gsn --data shots/my_fotos/", 2).err


def test_help_and_the_version_import_no_jax():
    code = "import sys, zoo.cli; zoo.cli.run(['--help']); zoo.cli.run(['--version'])"
    assert "flax-zoo 0." in python(f"{code}; assert 'jax' not in sys.modules").stdout


def test_divergence_exits_with_1(command):
    line = "train --model transformer --preset tiny --optimizer sgd --learning-rate 1e30"
    assert "Training diverged" in command(line, 1).err
