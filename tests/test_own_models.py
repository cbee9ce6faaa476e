"""A model from outside the package, by its import path or as an object."""

import json
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest

import zoo
from tests import toy
from zoo import cli, models

pytestmark = pytest.mark.xdist_group("toy")


@pytest.fixture(autouse=True)
def _forget_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(toy.__file__, "mine.py")
    yield
    for name in ("mine", "kit", "kit.inner", "sibling", "broken"):
        sys.modules.pop(name, None)


def command(line):
    return cli.run(shlex.split(line))


def test_a_file_has_the_whole_command_line(capsys):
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


@pytest.mark.parametrize("name", ["mlp", "random"])
def test_a_file_never_passes_for_another_model_or_module(name):
    shutil.copy("mine.py", f"{name}.py")
    assert models.find(f"{name}.py")[0] == f"my_{name}"
    assert hasattr(sys.modules["random"], "shuffle")
    assert models.find("mlp")[1].__name__ == "zoo.models.mlp"


def test_an_edit_to_the_file_is_seen_and_starts_a_new_run():
    first = zoo.train("mine.py", steps=2)
    Path("mine.py").write_text(Path("mine.py").read_text().replace("A toy", "A top"))
    second = zoo.train("mine.py", steps=2)
    assert second.model.card.summary == "A top"
    assert second.path != first.path


CELLS = """
import flax.linen as nn
WIDTH, activation = 8, nn.relu
class Net(nn.Module):
    depth: int = 2
    @nn.compact
    def __call__(self, x):
        return activation(nn.Dense(WIDTH)(x)) + 1
class Model:
    def build(config, spec, compute):
        return lambda: Net().apply
apply = 1
"""


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("8", "9", True),
        ("nn.relu", "nn.tanh", True),
        ("= 2", "= 3", True),
        ("+ 1", "+ 2", True),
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
        ("mien.py", "Cannot read the model mien.py"),
        ("mine.py:biuld", "Did you mean 'build'"),
        ("mine.py:build", "is not a model: it lacks Config, card, build"),
        ("nowhere.net", "no module nowhere"),
        ("json", "There is no model 'json'.* lacks Config"),
        ("fast-weights", "Did you mean 'fast_weights'"),
        ("", "There is no model ''"),
    ],
)
def test_what_is_no_model_is_refused(path, message):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train(path)


def test_an_error_in_the_users_code_is_not_hidden():
    Path("broken.py").write_text("import what_is_not_installed")
    with pytest.raises(ModuleNotFoundError, match="what_is_not_installed"):
        zoo.train("broken")


def test_a_field_that_a_shared_flag_would_hide_is_refused(capsys):
    source = Path("mine.py").read_text().replace("    noise:", "    steps: int = 1\n    noise:")
    Path("mine.py").write_text(source)
    assert command("train --model mine.py") == 2
    assert "every model shares the flag --steps" in capsys.readouterr().err
