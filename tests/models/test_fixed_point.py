from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import zoo
from tests.helpers import first_phase, stripes
from zoo.models import fixed_point
from zoo.models.fixed_point import formats, propagation
from zoo.models.fixed_point.formats import FLOAT, Groups, quantize
from zoo.models.mlp import MLP
from zoo.recipe import Clock

KEY = jax.random.key(0)
X = jax.random.normal(KEY, (50_000,))


@pytest.mark.parametrize(("bits", "exponent"), [(3, 0), (4, -2), (10, 1)])
def test_rounding_is_to_the_nearest_of_the_values_that_the_bits_hold(bits, exponent):
    grid = np.arange(1 - 2 ** (bits - 1), 2 ** (bits - 1)) * 2.0 ** (exponent - bits + 1)
    q = quantize(X[:2000], exponent, bits)
    np.testing.assert_array_equal(q, grid[abs(np.float64(X[:2000, None]) - grid).argmin(1)])
    np.testing.assert_array_equal(quantize(q, exponent, bits), q)


def test_the_exponent_rises_by_three_when_a_group_grows_eightfold_and_falls_again():
    def settled(x, exponent):
        for _ in range(8):
            exponent = formats.revised(quantize(x, exponent, 10), exponent, 10)
        return exponent

    before = settled(X, jnp.int32(5))
    assert np.mean(abs(X) >= 2.0**before) <= 1e-4 < np.mean(abs(X) >= 2.0 ** (before - 1))
    assert settled(8 * X, before) == before + 3
    assert settled(X, before + 3) == before


@pytest.mark.parametrize(("bits", "tolerance"), [(FLOAT, 1e-6), (24, 1e-5), (10, 0.1)])
def test_the_two_passes_are_backpropagation_to_within_their_bits(bits, tolerance):
    net, x, labels = (
        MLP(3, (5, 4), pieces=2, init_range=0.5),
        X[:48].reshape(8, 6),
        np.arange(8) % 3,
    )
    params = net.init(KEY, x)["params"]

    def loss(logits):
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def rounded(params):
        q = Groups({}, bits)
        logits, passes = propagation.forward(net, params, q, x)
        return propagation.backward(passes, q, jax.grad(loss)(logits))

    exact = jax.jit(jax.grad(lambda params: loss(net.apply({"params": params}, x))))(params)
    gap = optax.tree.norm(optax.tree.sub(rounded(params), exact)) / optax.tree.norm(exact)
    assert (1e-4 if bits == 10 else 0) <= gap < tolerance


@pytest.mark.parametrize("dynamic", [True, False])
def test_every_value_that_is_kept_lies_on_its_own_grid(dynamic):
    config = replace(fixed_point.card.presets["tiny"].config, dynamic=dynamic, rival_bits=())
    _, phase = first_phase(fixed_point, config, stripes())
    batch = dict(zip(("image", "label"), stripes(32), strict=True))
    state, step = jax.jit(phase.init)(None, KEY, batch), jax.jit(phase.step)
    for i in range(30):
        state, _ = step(state, batch, jax.random.fold_in(KEY, i), Clock(i, 30))
    exponents = state["weights"]["exponents"]
    assert (len({int(e) for e in exponents.values()}) > 4) == dynamic
    kept = (state["weights"]["params"], "kept", 12), (state["velocity"], "update", 10)
    for tree, suffix, bits in kept:
        for name, layer in tree.items():
            for part, x in layer.items():
                np.testing.assert_array_equal(
                    quantize(x, exponents[f"{name}/{part}_{suffix}"], bits), x
                )
    assert state.keys() == {"weights", "velocity", "revision"}  # and no finer copy


def test_a_run_that_starts_from_another_keeps_its_exponents():
    earlier = zoo.train("fixed_point", preset="tiny")
    later = zoo.train("fixed_point", preset="tiny", init_from=earlier, steps=1, learning_rate=1e-6)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-3),
        *(run.params["params"] for run in (earlier, later)),
    )


@pytest.mark.slow
def test_ten_bits_match_float32_where_four_fail_and_a_plot_shows_it():
    run = zoo.train("fixed_point", preset="tiny", rival_bits=[4, 32])
    assert run.metrics["test/error"] == pytest.approx(run.metrics["test/error/float32"], abs=0.015)
    assert run.metrics["test/error/4_bits"] > 2 * run.metrics["test/error"]
    assert "bits" in run.figures
    assert run.evaluate(adversarial=0.3)["test/pgd_accuracy"] < 0.05  # rounding is no defence
