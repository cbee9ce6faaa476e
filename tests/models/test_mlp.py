import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics

import zoo
from tests.helpers import first_phase, stripes
from zoo.data.splits import BalancedRows, Order
from zoo.layers.classification import report
from zoo.models import mlp
from zoo.models.mlp import MLP, layers, rules
from zoo.recipe import Clock

KEY = jax.random.key(0)


def test_testing_a_softmax_is_the_geometric_mean_over_all_dropout_masks():
    """Srivastava et al.'s scaling rule is exact for one layer. It fails if dropout scales twice."""
    net, x = MLP(3, (), input_dropout=0.5), np.array([[1.0, -2.0, 0.5]])
    kernel = np.random.RandomState(0).randn(3, 3)
    variables = {"params": {"head": {"kernel": kernel, "bias": np.ones(3)}}}
    drawn = net.apply(variables, x.repeat(200, 0), train=True, rngs={"dropout": jax.random.key(0)})
    each_mask = np.unique(np.round(drawn, 5), axis=0)
    assert len(each_mask) == len(list(itertools.product([0, 1], repeat=3)))
    mean = jax.nn.softmax(jax.nn.log_softmax(each_mask).mean(0))
    np.testing.assert_allclose(jax.nn.softmax(net.apply(variables, x))[0], mean, atol=1e-4)


def rare_cases(count, seed):
    """At 50 to 1, and so alike that the majority is the likelier class nearly everywhere."""
    random, rare = np.random.RandomState(seed), np.arange(count) % 51 == 0
    return random.randn(count, 2) + 0.9 * rare[:, None], np.where(rare, "ill", "well")


def test_at_fifty_to_one_the_default_finds_the_rare_class(capsys):
    data = {"train": rare_cases(5100, 0), "test": rare_cases(5100, 1)}
    run = zoo.train("mlp", preset="tiny", data=data)
    assert "each class equally often" in capsys.readouterr().err
    assert run.metrics["test/majority_baseline"] == pytest.approx(50 / 51)
    assert run.metrics["test/count/ill"] == 100
    assert run.metrics["test/balanced_accuracy"] > 0.68  # the best possible is 0.74
    curve = [row["val/balanced_accuracy"] for row in run.history if "val/loss" in row]
    assert run.metrics["val/balanced_accuracy"] == pytest.approx(max(curve))
    natural = zoo.train("mlp", preset="tiny", data=data, sampling="natural")
    assert natural.metrics["test/recall/ill"] < 0.1 < 0.6 < run.metrics["test/recall/ill"]


def test_balanced_sampling_draws_each_class_equally_and_in_time_every_example():
    labels = np.repeat([0, 2, 3], [100, 17, 3])
    drawn = Order(BalancedRows({"label": labels}), 0, 120).batches(0, 30)
    assert {tuple(np.bincount(labels[epoch])) for epoch in drawn} == {(40, 0, 40, 40)}
    assert len(np.unique(drawn)) == 120


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_the_measures_by_class_are_those_of_scikit_learn():
    random = np.random.RandomState(0)
    label, guess = random.choice([0, 0, 0, 1, 3], 200), random.choice([0, 1, 2], 200)
    ours = report(label, guess, "abcde")
    theirs = metrics.precision_recall_fscore_support(label, guess, zero_division=0)
    for name, values in zip(["precision", "recall", None, "count"], theirs, strict=True):
        if name:
            assert [ours[f"{name}/{c}"] for c in "abcd"] == pytest.approx(values)
    assert ours["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(label, guess))
    assert "count/e" not in ours


def test_a_table_without_a_label_lists_its_columns():
    with pytest.raises(zoo.Refusal, match=r"--label. The columns are 'x', 'y'"):
        zoo.train("mlp", data={"x": range(9), "y": range(9)})


def test_select_last_passes_over_a_luckier_checkpoint():
    noise = np.random.RandomState(0).randn(2000, 8), np.arange(2000) % 2
    options = {"preset": "tiny", "data": noise, "eval_every": 10}
    best, last = (zoo.train("mlp", select=which, **options) for which in ("best", "last"))
    assert best.step < last.step == 200


def test_two_maxout_pieces_make_a_rectifier_or_an_absolute_value():
    x = np.linspace(-2, 2, 9)[:, None]
    weights = {"kernel": np.array([[1.0, 1, 0, -1]]), "bias": np.zeros(4)}  # piece by piece
    params = {"Dense_0": weights, "head": {"kernel": np.eye(2), "bias": np.zeros(2)}}
    units = MLP(2, (2,), pieces=2).apply({"params": params}, x)
    np.testing.assert_allclose(units, np.hstack([x.clip(min=0), abs(x)]))
    assert layers.activate(np.array([[-3.0, -1.0]]), 2) == -1  # no rectifier follows


def test_max_norm_shortens_only_the_incoming_weights_that_are_too_long():
    kernel, bias = np.array([[3, 0.3], [4, 0.4]]), np.array([9.0, 9.0])
    bounded = layers.max_norm({"kernel": kernel, "bias": bias}, 1.0)
    np.testing.assert_allclose(bounded["kernel"], [[0.6, 0.3], [0.8, 0.4]], rtol=1e-6)
    np.testing.assert_array_equal(bounded["bias"], bias)


def test_the_perceptron_learns_by_rosenblatts_rule():
    config = replace(mlp.card.presets["xor"].config, learning_rate=1.0)
    spec, phase = first_phase(mlp, config, stripes())
    images, labels = stripes(20)
    state, step = phase.init(None, KEY, {"image": images}), jax.jit(phase.step)
    w = np.zeros((65, 3))
    for image, label in zip(images, labels, strict=True):
        x = np.append(spec.standardize(image), 1)
        guess = (x @ w).argmax()
        w[:, label] += x
        w[:, guess] -= x
        state, _ = step(state, {"image": image[None], "label": label[None]}, KEY, Clock(0, 1))
    head = state["weights"]["params"]["head"]
    assert w.any()
    np.testing.assert_allclose(np.vstack([head["kernel"], head["bias"]]), w, atol=1e-4)


def test_the_perceptron_fails_xor_and_a_hidden_layer_does_not():
    assert zoo.train("mlp", preset="xor").metrics["test/error"] >= 0.2
    assert zoo.train("mlp", preset="xor", rule="backprop", widths=[16]).metrics["test/error"] == 0


@pytest.mark.parametrize("weights", [4, 64])
def test_perturbation_is_unbiased_and_its_variance_grows_with_the_weights(weights):
    w = jnp.linspace(1, 2, weights)

    def estimate(key):
        loss = lambda w: (jnp.sum(w**2) / 2, {})  # noqa: E731
        return rules.by_perturbation(loss, w, key, size=0.01, trials=2)[1]

    estimates = jax.vmap(estimate)(jax.random.split(KEY, 4000))
    assert np.linalg.norm(estimates.mean(0) - w) < 0.15 * np.linalg.norm(w)
    np.testing.assert_allclose(estimates.var(0).sum(), (weights - 1) * (w @ w) / 2, rtol=0.1)


def test_maxout_learns_by_perturbation_within_its_norm():
    flags = {"rule": "perturbation", "trials": 4, "activation": "maxout", "max_norm": 0.5}
    run = zoo.train("mlp", preset="tiny", data=stripes(), widths=[4], **flags)
    assert run.metrics["val/error"] == 0
    assert np.linalg.norm(run.params["params"]["Dense_0"]["kernel"], axis=0).max() < 0.5001
