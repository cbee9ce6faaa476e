import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests import toy
from tests.helpers import stripes, train_until

pytestmark = pytest.mark.xdist_group("run")

IMAGES, LABELS = stripes(200, (8, 8, 3))
HOSTILE = np.array(["<script>alert(1)</script>", r"$\bad{$", "猫\x1b[2J"])
DATA = {
    "train": (IMAGES[:150], HOSTILE[LABELS[:150]]),
    "test": (IMAGES[150:], HOSTILE[LABELS[150:]]),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    return zoo.train("convnet", preset="tiny", data=DATA, shift=0, steps=6, out=out)


def edit_config(folder, **changes):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@pytest.mark.parametrize("count", [1, 31, 32, 33, 50])
def test_evaluation_counts_every_example_once(trained, count):
    images, names = IMAGES[-count:], HOSTILE[LABELS[-count:]]
    metrics = trained.evaluate((images, names))
    labels = [trained.spec.classes.index(name) for name in names]
    probabilities = trained.predict(images)
    assert metrics["test/count"] == count
    assert metrics["test/accuracy"] == (probabilities.argmax(-1) == labels).mean()
    loss = -np.log(probabilities[np.arange(count), labels]).mean()
    assert metrics["test/loss"] == pytest.approx(loss, rel=1e-5)


def test_the_training_data_given_again_is_split_as_before(trained):
    assert trained.evaluate(DATA) == trained.metrics
    with pytest.raises(zoo.Refusal, match="trained on arrays"):
        trained.evaluate()


def test_new_images_get_the_preprocessing_of_training(trained):
    flat = np.full((1, 8, 8, 3), 77, np.uint8)
    larger_grey = np.full((1, 20, 30), 77 / 255)
    np.testing.assert_array_equal(trained.predict(larger_grey), trained.predict(flat))
    with pytest.raises(zoo.Refusal, match="is one image"):
        trained.predict(flat[0])


def test_a_run_survives_zipping_and_moving(trained):
    shutil.unpack_archive(shutil.make_archive("run", "zip", trained.path), "new place")
    moved = zoo.load("new place")
    assert set(moved.spec.classes) == set(HOSTILE)
    np.testing.assert_array_equal(moved.predict(IMAGES), trained.predict(IMAGES))


def test_moved_or_changed_data_is_never_evaluated_silently():
    Path("a.txt").write_text("abcd" * 100)
    run = zoo.train("transformer", preset="tiny", data="a.txt", steps=1)
    Path("a.txt").rename("b.txt")
    with pytest.raises(zoo.Refusal, match="If it has moved, name it with --data"):
        run.evaluate()
    assert run.evaluate("b.txt") == run.metrics
    Path("a.txt").write_text("dcba" * 100)
    with pytest.raises(zoo.Refusal, match="has changed since training"):
        run.evaluate()


def test_the_report_is_self_contained_and_keeps_text_as_text():
    Path("<b>.txt").write_text("<script>&</script>\n" * 300)
    run = zoo.train("transformer", preset="tiny", data="<b>.txt", steps=100)
    page = (run.path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script", "<b>", "<link", "http:", "https:"))
    assert page.count("<img") == page.count('src="data:image/png;base64,') == 2


def test_a_classifier_draws_its_confusion_matrix(trained):
    assert (trained.path / "figures/confusion.png").read_bytes().startswith(b"\x89PNG")
    assert (trained.path / "report.html").read_text("utf-8").count("<img") == 3


def test_loading_imports_nothing_that_a_run_names(trained, monkeypatch):
    shutil.copytree(trained.path, "run")
    Path("trap.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(".")
    for name in ("trap", "..trap", "convnet.networks"):
        edit_config("run", model=name)
        with pytest.raises(zoo.Refusal, match="not a built-in model"):
            zoo.load("run")
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "format version 2. Upgrade"),
        ({"format": "other"}, "not written by flax-zoo"),
        ({"batch_size": "many"}, "damaged"),
        ({"spec": {}}, "does not fit convnet"),
        ({"config": {"arch": "vgg"}}, "--arch cannot be 'vgg'"),
        ({"config": {"width": 2.0}}, "does not fit the model"),
    ],
)
def test_an_edited_config_is_refused(trained, changes, message):
    shutil.copytree(trained.path, "run")
    edit_config("run", **changes)
    with pytest.raises(zoo.Refusal, match=message):
        zoo.load("run")


def test_what_is_not_a_run_is_refused(trained):
    shutil.copytree(trained.path, "runs/first")
    with pytest.raises(zoo.Refusal, match="no folder nowhere"):
        zoo.load("nowhere")
    with pytest.raises(zoo.Refusal, match="runs in it: first"):
        zoo.load("runs")
    shutil.rmtree("runs/first/state")
    with pytest.raises(zoo.Refusal, match="no checkpoint yet"):
        zoo.load("runs/first")


def test_a_missing_ability_is_refused(trained):
    with pytest.raises(zoo.Refusal, match="convnet cannot sample"):
        trained.sample()


def test_a_run_stopped_in_an_early_phase_evaluates_but_does_not_predict():
    train_until(15, toy, out="run")
    run = zoo.load("run", toy)
    assert run.evaluate()["val/loss"] == run.metrics["val/loss"]
    with pytest.raises(zoo.Refusal, match="stopped in its phase 'cluster'"):
        run.predict(IMAGES)


@pytest.mark.parametrize("name", ["my runs/é 猫", "[draft] 1", "100%25 #1 {a}", "a|b?*:c"])
def test_awkward_paths(monkeypatch, tmp_path, name):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "home"))
    train_until(1, toy, steps=6, out=f"~/{name}")  # in the phase whose state has a typed key
    zoo.train(toy, steps=6, out=f"home/{name}")
    assert zoo.load(f"home/{name}", toy).step > 2


def test_a_run_can_be_moved_to_an_awkward_name_and_go_on():
    train_until(1, toy, steps=6, out="run")
    Path("run").rename("[old] run")
    assert zoo.train(toy, steps=6, out="[old] run").step > 2
