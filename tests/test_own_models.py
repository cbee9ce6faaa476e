"""A model from outside the package, by its import path or as an object."""

import json
import py_compile
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest

import zoo
from tests import toy
from tests.helpers import python
from zoo import cli, models

pytestmark = pytest.mark.xdist_group("toy")


@pytest.fixture(autouse=True)
def _own_file(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(toy.__file__, "mine.py")


def command(line):
    return cli.run(shlex.split(line))


def test_a_file_has_the_whole_command_line(capsys):
    edit("mine.py", "frozen=True", "frozen=True, slots=True")
    assert command("train --model mine.py --prototypes 8 --steps 6 --out run") == 0
    assert "Next:   zoo eval run --model mine.py" in capsys.readouterr().out
    assert command("eval run") == 2
    assert "--model FILE.py" in capsys.readouterr().err
    assert command("eval run --model mine.py --json") == 0
    run = zoo.load("run", "mine.py")
    assert json.loads(capsys.readouterr().out)["metrics"] == run.metrics
    assert (run.name, run.config.prototypes) == ("mine", 8)
    assert command(run.record.command.removeprefix("zoo ")) == 0
    assert "finished" in capsys.readouterr().err


def test_every_spelling_of_an_import_path():
    Path("kit").mkdir()
    Path("kit/sibling.py").write_text("from tests.toy import *")
    Path("kit/near.py").write_text("from sibling import *")
    Path("kit/inner.py").write_text(
        "from tests import toy\nclass Net:\n  Config, card, build = toy.Config, toy.card, toy.build"
    )
    spellings = {"mine": "mine", "./mine.py": "mine", Path("mine.py").absolute(): "mine"}
    spellings |= {"kit.inner:Net": "Net", "kit/inner.py:Net": "Net", "kit/near.py": "near"}
    assert {path: models.find(path)[0] for path in spellings} == spellings


@pytest.mark.parametrize(("stem", "name"), [("mlp", "my_mlp"), ("random", "random")])
def test_a_file_never_passes_for_another_model_or_module(stem, name):
    shutil.copy("mine.py", f"{stem}.py")
    assert models.find(f"{stem}.py")[0] == name
    assert hasattr(sys.modules["random"], "shuffle")
    assert models.find("mlp")[1].__name__ == "zoo.models.mlp"


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text("utf-8").replace(old, new), "utf-8")


def test_an_edit_starts_a_new_run_and_is_announced_for_the_old_one(capsys):
    first = zoo.train("mine.py", steps=2)
    edit("mine.py", "/ 255", "/ 2.0")
    second = zoo.train("mine.py", steps=2)
    assert second.history[0]["val/loss"] > 1000 * first.history[0]["val/loss"]
    assert "has changed" not in capsys.readouterr().err
    zoo.load(first, "mine.py")
    assert "has changed" in capsys.readouterr().err
    zoo.train("mine.py", steps=2, out=first)
    assert "that of the earlier source" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["net.py", "net"])
def test_the_files_beside_a_model_are_its_own_and_current(path, monkeypatch, tmp_path):
    def found():
        model = models.find(path)[1]
        return model.build(), models.source_digest(model)

    seen = []
    for k in (1, 2):
        (tmp_path / str(k)).mkdir()
        monkeypatch.chdir(tmp_path / str(k))
        Path("sibling.py").write_text(f"K = {k}")
        Path("net.py").write_text(
            "import sibling\nConfig = card = 0\ndef build(): return sibling.K"
        )
        seen.append(found())
    edit("sibling.py", "2", "3")
    values, digests = zip(*seen, found(), strict=True)
    assert (values, len(set(digests))) == ((1, 2, 3), 3)


def test_the_digest_is_the_same_in_every_process():
    """Or the same command would not resume."""
    Path("mine.py").write_text(CELLS + "Config = card = Model.Config = Model.card = 0")
    code = "from zoo import models as m; print(m.source_digest(m.find('mine:Model')[1]))"
    first = python(code, PYTHONHASHSEED="1").stdout
    py_compile.compile("mine.py")
    assert python(code, PYTHONHASHSEED="2").stdout == first


def test_failed_figures_say_how_to_keep_the_training(capsys):
    edit("mine.py", "select=ACCURACY", "select=ACCURACY, figures=lambda *_: {'a/b': 1}")
    with pytest.raises(TypeError, match="none of the figures"):
        zoo.train("mine.py", steps=2)
    out = capsys.readouterr().err.split("--out ")[1].strip()
    edit("mine.py", "b': 1", "b': Grid(np.zeros((1, 2, 2, 1)), 1, '', labels=[7])")
    edit("mine.py", "import Card,", "import Card, Grid,")
    assert list(zoo.train("mine.py", steps=2, out=out).figures) == ["curves", "a_b"]
    assert "Resuming from step 2" in capsys.readouterr().err


CELLS = """
import flax.linen as nn, jax, numpy as np, optax
WIDTH, activation = 8, nn.relu
PARTS = nn.Sequential([nn.Dense(55)]), optax.adam(0.5), np.arange(4), jax.random.key(6)
class Net(nn.Module):
    depth: int = 2
    @nn.compact
    def __call__(self, x):
        return activation(nn.Dense(WIDTH)(x)) + 1
class Model:
    def build(config, spec, compute):
        return lambda: (Net().apply, PARTS, config in {"a", "b", "c"})
apply = 1
"""


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("8", "9", True),
        ("nn.relu", "nn.tanh", True),
        ("= 2", "= 3", True),
        ("+ 1", "+ 2", True),
        *((old, new, True) for old, new in [("55", "56"), ("0.5", "0.1"), ("(4)", "(3)")]),
        ("(6)", "(7)", True),
        ('"c"', '"d"', True),
        ("apply = 1", "apply = 2", False),
        ("import", "\n\nimport", False),
    ],
)
def test_an_object_is_identified_by_the_code_that_it_reaches(old, new, matters, monkeypatch):
    def digest(source):
        monkeypatch.setitem(sys.modules, "cells", cells := types.ModuleType("cells"))
        exec(source, vars(cells))
        return models.source_digest(cells.Model)

    assert (digest(CELLS) != digest(CELLS.replace(old, new))) == matters


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("mien.py", "Cannot read the model .*mien.py"),
        ("mine.py:biuld", "Did you mean 'build'"),
        ("mine.py:build", "is not a model: it lacks Config, card, build"),
        ("nowhere.net", "no module nowhere"),
        ("json", "There is no model 'json'.* lacks Config"),
        ("fast-weights", "Did you mean 'fast_weights'"),
        ("convnets", "Did you mean 'convnet'"),
        ("", "There is no model ''"),
    ],
)
def test_what_is_no_model_is_refused(path, message):
    Path("convnets.py").write_text("raise SystemExit")
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train(path)


def test_an_error_in_the_users_code_is_not_hidden():
    Path("broken.py").write_text("import what_is_not_installed")
    with pytest.raises(ModuleNotFoundError, match="what_is_not_installed"):
        zoo.train("broken")


def test_a_field_that_a_shared_flag_would_hide_is_refused(capsys):
    edit("mine.py", "    noise:", "    steps: int = 1\n    noise:")
    assert command("train --model mine.py") == 2
    assert "every model shares the flag --steps" in capsys.readouterr().err
