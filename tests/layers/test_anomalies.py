import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import zoo
from tests.helpers import stripes, train_until
from zoo.layers.anomalies import choose_threshold


def test_the_threshold_keeps_its_promise_on_few_examples():
    draws = np.random.RandomState(0).rand(4000, 29)
    flagged = [1 - choose_threshold(scores, 0.1) for scores in draws]
    assert np.mean(flagged) == pytest.approx(0.1, abs=0.005)


def machines(count, seed):
    """A sound machine's readings move together. A faulty one's are as large, but unrelated."""
    random, faulty = np.random.RandomState(seed), np.arange(count) % 10 == 0
    together = random.randn(count, 1) + 0.1 * random.randn(count, 8)
    readings = np.where(faulty[:, None], random.randn(count, 8), together)
    return readings, np.where(faulty, f"fault {seed}", "sound")


def test_anomalous_rows_are_found_by_a_threshold_that_travels_with_the_run():
    data = {"train": machines(1000, 0), "test": machines(1000, 1)}
    options = {
        "preset": "tiny",
        "finetune": False,
        "widths": [128],
        "normal": "sound",
        "steps": 900,
    }
    train_until(2, "dae", data=data, out="run", **options)
    with pytest.raises(zoo.Refusal, match="Resume it first"):
        zoo.load("run").predict(data["test"][0])
    trained = zoo.train("dae", data=data, out="run", **options)
    run, (readings, names) = zoo.load("run"), data["test"]
    assert run.evaluate(data) == trained.metrics
    assert run.spec.counts == (810, 0)
    assert (
        run.metrics["test/auroc"] == roc_auc_score(names != "sound", run.predict(readings)) > 0.99
    )
    flagged = np.array([answer["label"] == "anomaly" for answer in run.answers(readings)])
    assert flagged[names != "sound"].mean() == run.metrics["test/recall/anomaly"] > 0.95
    assert 0.01 < flagged[names == "sound"].mean() < 0.1
    assert next(run.answers([[None] * 8]))["label"] == "anomaly"  # though blanks count as means
    only_faults = run.evaluate((readings[::10], names[::10]))
    assert not {"test/auroc", "test/loss"} & set(only_faults)


def test_anomalous_images_are_found_and_an_unknown_class_is_refused():
    options = {"preset": "tiny", "finetune": False, "widths": [32], "data": stripes(300)}
    assert zoo.train("dae", normal="1", steps=100, **options).metrics["val/auroc"] > 0.99
    with pytest.raises(zoo.Refusal, match="has the classes 0, 1, 2"):
        zoo.train("dae", normal="7", **options)
