"""`zoo eval --adversarial` and `--probe`."""

import json

import numpy as np
import pytest

import zoo
from tests.helpers import stripes
from zoo.cli import commands
from zoo.runs import few_labels

SHALLOW = "logistic_regression", "nearest_neighbours", "svm", "random_forest"


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    data = {"train": stripes(200, classes=2), "test": stripes(90, classes=2, seed=1)}
    out = tmp_path_factory.mktemp("linear")
    return zoo.train("mlp", preset="tiny", data=data, widths=[], out=out), data


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    return zoo.train("autoencoder", preset="tiny", out=tmp_path_factory.mktemp("coder"))


def test_on_a_linear_classifier_both_attacks_find_the_worst_case(linear):
    (run, data), found = linear, []
    images, labels = data["test"]
    head = run.params["params"]["head"]
    w, b, sign = np.diff(head["kernel"])[:, 0], np.diff(head["bias"]), 2 * labels - 1
    for epsilon in (0.05, 0.2, 0.22, 1):
        worst = (images.reshape(90, -1) - 255 * epsilon * np.outer(sign, np.sign(w))).clip(0, 255)
        found.append(np.mean(sign * (run.spec.standardize(worst) @ w + b) > 0))
        metrics = run.evaluate(data, adversarial=epsilon)
        assert metrics["test/fgsm_accuracy"] == metrics["test/pgd_accuracy"] == found[-1]
    assert found[0] == 1 > found[2] and found[1] > 0 == found[3]


def test_many_small_steps_hurt_a_convnet_more_than_one(capsys):
    zoo.train("convnet", preset="tiny", out="run")
    capsys.readouterr()
    commands.dispatch("eval", ["run", "--adversarial", "0.1", "--json"])
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    assert metrics["test/pgd_accuracy"] < metrics["test/fgsm_accuracy"] < metrics["test/accuracy"]


def test_a_model_without_gradients_is_not_called_robust():
    run = zoo.train("mlp", preset="xor", data=(data := stripes()), learning_rate=100, steps=200)
    with pytest.raises(zoo.Refusal, match="more robust than it is"):
        run.evaluate(data, adversarial=0.1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"adversarial": 8}, "--adversarial cannot be 8"),
        ({"adversarial": float("nan")}, "--adversarial cannot be nan"),
        ({"adversarial": 0.1}, "for classifiers of images"),
        ({"probe": 9}, "between the 10 classes and the 4,050 training"),
        ({"probe": 5000}, "between the 10 classes and the 4,050 training"),
        ({"probe": 10**6}, "--probe cannot be"),
        ({"probe": 10, "data": stripes()[0]}, "needs training data with labels"),
    ],
)
def test_what_cannot_be_measured_is_refused(coder, flags, message):
    with pytest.raises(zoo.Refusal, match=message):
        coder.evaluate(**flags)


def test_labels_are_drawn_evenly_until_a_class_runs_out():
    labels = np.repeat([0, 1, 3], [50, 2, 30])
    rows = few_labels.chosen(labels, 12)
    assert np.bincount(labels[rows]).tolist() == [5, 2, 0, 5]
    assert len(set(rows)) == 12


def test_with_one_label_a_class_the_neighbours_are_those_of_the_raw_pixels(coder):
    metrics, data = coder.evaluate(probe=10), zoo.load_data("mnist_5k")
    assert metrics.items() > coder.metrics.items()
    known = data["train"]["image"][few_labels.chosen(data["train"]["label"], 10)]
    digits = np.sort(data["train"]["label"][few_labels.chosen(data["train"]["label"], 10)])
    distances = np.square(data["test"]["image"][:, None] - np.float32(known)).sum((2, 3, 4))
    right = digits[distances.argmin(1)] == data["test"]["label"]
    assert metrics["test/few_labels/nearest_neighbours"] == pytest.approx(right.mean())
    assert 0.3 < metrics["test/few_labels/codes"] < 0.7


def test_other_data_brings_its_own_classes_and_size(coder):
    images, labels = (x[:800] for x in zoo.load_data("mnist_5k")["train"].values())
    metrics = coder.evaluate((images[:, ::2, ::2], np.array(["ring", "bar"])[labels]), probe=20)
    assert metrics.pop("val/count") == 160
    assert metrics.keys() == {f"val/few_labels/{name}" for name in ("codes", *SHALLOW)}
    assert min(metrics.values()) >= 0.9


def test_a_detector_of_anomalies_is_probed_with_all_the_classes_of_other_data():
    run = zoo.train("dae", preset="tiny", data=stripes(), finetune=False, normal="0", steps=20)
    assert run.evaluate(stripes(seed=1), probe=9)["val/few_labels/svm"] == 1


def test_on_xor_only_the_linear_learner_on_raw_input_fails(capsys):
    metrics = zoo.train("mlp", preset="tiny", data="xor").evaluate(probe=60)
    assert "unfair start" in capsys.readouterr().err
    failed = [k for k in ("codes", *SHALLOW) if metrics[f"test/few_labels/{k}"] < 0.9]
    assert failed == ["logistic_regression"]
