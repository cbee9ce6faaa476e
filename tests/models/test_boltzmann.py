"""rbm, dbn and dbm, against enumeration."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.datasets import load_wine

import zoo
from tests.helpers import first_phase, states, stripes
from zoo.layers.sampling import once
from zoo.models import dbm, dbn, rbm
from zoo.models.dbm import DBM
from zoo.models.rbm import RBM, Stack, ais
from zoo.recipe import Clock, Compute

KEY = jax.random.key(0)


def normal(seed, *shapes):
    random = np.random.RandomState(seed)
    return [jnp.float32(random.randn(*shape)) for shape in shapes]


SMALL = RBM(*normal(0, (6, 4), (6,), (4,)))


def joint(machine):
    """−E of every v and h."""
    v, h = states(len(machine.b)), states(len(machine.c))
    return v @ machine.W @ h.T + (v @ machine.b)[:, None] + h @ machine.c


def enumerated_log_z(machine):
    h = states(len(machine.c))
    drive = h @ machine.W.T
    if machine.gaussian:
        own = drive * machine.b + drive**2 / 2 + np.log(2 * np.pi) / 2
    else:
        own = np.logaddexp(0, drive + machine.b)
    return logsumexp(own.sum(-1) + h @ machine.c)


def centred(*machines):
    """The weights of a stack that has these machines, if the data's mean is a half."""
    params = {
        f"layers_{k}": {
            "kernel": m.W,
            "visible_bias": m.b + m.down * m.W.sum(1) / 2,
            "bias": m.c + m.up * m.W.sum(0) / 2,
        }
        for k, m in enumerate(machines)
    }
    return {"params": params, "data": {"mean": jnp.full(len(machines[0].b), 0.5)}}


def histogram(v):
    return np.bincount(np.int32(v) @ 2 ** np.arange(v.shape[1])[::-1], minlength=64) / len(v)


def test_the_free_energy_sums_out_the_hidden_units():
    np.testing.assert_allclose(SMALL.free_energy(states(6)), -logsumexp(joint(SMALL), 1), atol=1e-5)


def test_gibbs_chains_visit_each_state_with_its_probability():
    v = SMALL.gibbs(KEY, jnp.zeros((40_000, 6)), 30)
    np.testing.assert_allclose(histogram(v), jax.nn.softmax(logsumexp(joint(SMALL), 1)), atol=0.006)


def test_the_gradient_of_cd_k_approaches_that_of_the_likelihood():
    machine, data = replace(SMALL, W=1.5 * SMALL.W), jnp.tile(states(6)[[5, 40, 63]], (10_000, 1))

    def exact(W):
        at = replace(machine, W=W)
        return at.free_energy(data).mean() + jax.nn.logsumexp(joint(at))

    def gap(k):
        negatives = machine.gibbs(KEY, data, k)
        estimate = jax.grad(lambda W: replace(machine, W=W).contrast(data, negatives))(machine.W)
        return np.linalg.norm(estimate - jax.grad(exact)(machine.W))

    gaps = [gap(k) for k in (1, 3, 50)]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[2] < 0.02 < 0.1 < gaps[0]


@pytest.mark.parametrize("gaussian", [False, True])
def test_annealing_finds_the_partition_function_both_ways(gaussian):
    W, b, c, base = normal(1, (30, 10), (30,), (10,), (30,))
    machine = RBM(W * (0.15 if gaussian else 0.6), b, c, gaussian)
    chains = machine.gibbs(KEY, jnp.zeros((100, 30)), 500)
    estimates = jax.jit(lambda: ais.log_partition(machine, base, KEY, chains, 2000))()
    np.testing.assert_allclose(estimates, enumerated_log_z(machine), atol=0.1)


def test_a_trained_machines_likelihood_is_the_enumerated_one():
    images = 255 * (zoo.load_data("mnist_5k")["train"]["image"] > 127).astype(np.uint8)
    data = {"train": images, "test": images[3::7]}
    run = zoo.train("rbm", preset="tiny", data=data, width=12, temperatures=3000)
    machine = Stack(run.config, run.spec, Compute(), [12]).machine(run.params)
    exact = -machine.free_energy(data["test"].reshape(-1, 784) / 255).mean()
    assert run.metrics["test/log_likelihood"] == pytest.approx(
        float(exact - enumerated_log_z(machine)), abs=0.3
    )


def test_a_tables_density_is_that_of_its_standardised_columns():
    """Without weights, the machine is a Gaussian of the given deviation."""
    rows = np.random.RandomState(0).randn(4000, 3) * [1, 10, 100]
    run = zoo.train("rbm", preset="tiny", data=rows, steps=1, learning_rate=1e-9, deviation=0.5)
    each = -np.log(0.5 * np.sqrt(2 * np.pi)) - 1 / (2 * 0.5**2)
    assert run.metrics["val/log_likelihood"] == pytest.approx(3 * each, abs=0.5)
    assert run.embed(rows[:5]).shape == (5, 16)


@pytest.mark.parametrize("persistent", [True, False])
def test_only_persistent_chains_go_on_from_step_to_step(persistent):
    config = replace(rbm.card.presets["tiny"].config, persistent=persistent)
    _, phase = first_phase(rbm, config, stripes())
    batch = {"image": stripes(8)[0]}
    before = phase.init(None, KEY, batch)
    params = before["weights"]["params"]["layers_0"]
    params["kernel"] *= 100
    own, ends = before["weights"]["chains"]["layer_1"], []
    for _ in range(2):
        own["state"] = 1 - own["state"]
        after, _ = jax.jit(phase.step)(before, batch, KEY, Clock(0, 9))
        ends.append(after["weights"]["chains"]["layer_1"]["state"])
    assert set(np.unique(ends)) == {0, 1}
    assert np.array_equal(*ends) != persistent


def test_the_likelihood_of_other_images_needs_no_labels():
    run = zoo.train("rbm", preset="tiny")
    digits = zoo.load_data("mnist_5k")["test"]["image"]
    own, upturned = (run.evaluate(x)["test/log_likelihood"] for x in (digits, digits[:, ::-1]))
    assert own == run.metrics["test/log_likelihood"] > upturned + 10


def test_a_belief_net_dreams_in_its_top_machine_and_passes_down_once():
    config = dbn.Config(widths=(6, 4), sample_sweeps=30)
    spec, _ = first_phase(dbn, config, stripes(shape=(3, 1, 1)))
    bottom = RBM(*normal(2, (3, 6), (3,), (6,)))
    weights = centred(bottom, SMALL) | {"chains": {"layer_2": {"state": jnp.zeros((40_000, 6))}}}
    dreams = Stack(config, spec, Compute(), config.widths).dream(weights, KEY).reshape(-1, 3)
    chances, means = jax.nn.softmax(logsumexp(joint(SMALL), 1)), bottom.visible(states(6))
    for power in (1, 2):
        np.testing.assert_allclose((dreams**power).mean(0), chances @ means**power, atol=0.006)


@pytest.mark.slow
def test_a_belief_net_classifies_a_table_with_and_without_pretraining():
    for pretrain in (True, False):
        flags = {"pretrain": pretrain, "dropout": 0.1, "val_fraction": 0.3}
        run = zoo.train("dbn", preset="tiny", data=load_wine(return_X_y=True), **flags)
        assert run.metrics["val/error"] < 0.1


DEEP = DBM(*normal(3, (5, 4), (4, 3), (5,), (4,), (3,)))


def enumerated(deep):
    """ln p(v) + ln Z of every v."""
    v, h1, h2 = states(5), states(4), states(3)
    lower = v @ deep.W1 @ h1.T + (v @ deep.b0)[:, None] + h1 @ deep.b1
    return logsumexp(lower[:, :, None] + h1 @ deep.W2 @ h2.T + h2 @ deep.b2, (1, 2))


def test_the_mean_field_bound_only_rises_and_stays_below_the_truth():
    bounds = np.array([DEEP.bound(states(5), updates) for updates in (0, 1, 2, 5, 30)])
    assert np.all(np.diff(bounds, axis=0) > -1e-5)
    assert np.mean(bounds[-1] - bounds[0]) > 0.01
    assert np.all((enumerated(DEEP) - 0.5 < bounds[-1]) & (bounds[-1] < enumerated(DEEP)))


def test_mean_field_settles_where_the_middle_layer_hears_both_sides():
    v = states(5)
    mu2 = DEEP.mean_field(v, 50)
    mu1 = jax.nn.sigmoid(v @ DEEP.W1 + mu2 @ DEEP.W2.T + DEEP.b1)
    np.testing.assert_allclose(mu2, jax.nn.sigmoid(mu1 @ DEEP.W2 + DEEP.b2), atol=1e-5)
    np.testing.assert_allclose(DEEP.folded.hidden(DEEP.completed(v, 50)), mu1, atol=1e-5)
    assert enumerated_log_z(DEEP.folded) == pytest.approx(logsumexp(enumerated(DEEP)), abs=1e-4)


def test_without_its_second_weights_it_is_an_rbm():
    cut, shallow = replace(DEEP, W2=0 * DEEP.W2), RBM(DEEP.W1, DEEP.b0, DEEP.b1)
    np.testing.assert_allclose(
        cut.bound(states(5), 1) - enumerated_log_z(cut.folded),
        -shallow.free_energy(states(5)) - enumerated_log_z(shallow),
        atol=1e-4,
    )


@pytest.mark.parametrize("copies", [{"up": 2}, {"down": 2}])
def test_a_doubled_machine_has_the_free_energy_of_one_with_a_layer_twice(copies):
    W, b, c, v = SMALL.W, SMALL.b, SMALL.c, states(6)
    if "up" in copies:
        twice = RBM(jnp.vstack([W, W]), jnp.tile(b, 2), c).free_energy(np.tile(v, 2))
    else:
        twice = RBM(jnp.hstack([W, W]), b, jnp.tile(c, 2)).free_energy(v)
    np.testing.assert_allclose(replace(SMALL, **copies).free_energy(v), twice, atol=1e-5)


def test_the_top_layer_of_a_trained_dbm_varies_with_the_image():
    run = zoo.train("dbm", preset="tiny")
    assert np.median(run.embed(zoo.load_data("mnist_5k")["test"]["image"]).std(0)) > 0.1


def test_the_classifier_of_a_dbm_starts_as_its_mean_field():
    config = replace(dbm.card.presets["tiny"].config, widths=(4, 3), mean_field=50)
    spec, _ = first_phase(dbm, config, stripes(shape=(5, 1, 1)))
    recipe, batch = dbm.build(config, spec, Compute()), {"image": stripes(6, (5, 1, 1))[0]}
    first = RBM(DEEP.W1, DEEP.b0, DEEP.b1 + 1, up=2)
    trained = {"weights": centred(first, RBM(DEEP.W2, DEEP.b1 - 1, DEEP.b2, down=2))}
    weights = recipe.phases[-1].init(trained, KEY, batch)["weights"]
    weights["params"]["head"]["kernel"] = jnp.eye(3)
    mu2 = DEEP.mean_field(batch["image"].reshape(6, 5) / np.float32(255), 50)
    np.testing.assert_allclose(recipe.predict(weights, batch), jax.nn.softmax(mu2), atol=1e-5)


def test_a_costly_score_is_measured_once_for_the_same_weights_and_again_for_others():
    calls, a, b = [], jnp.ones(2), jnp.zeros(2)
    total = once(lambda weights: calls.append(1) or sum(x.sum() for x in weights))
    assert [total([a, a]), total([a, a]), total([a, b])] == [4, 4, 2]
    assert len(calls) == 2
