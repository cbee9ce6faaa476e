import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file

import zoo
from tests.helpers import stripes
from zoo.models import binary_connect
from zoo.models.binary_connect import BinaryNet, layers

KEY = jax.random.key(0)
H = layers.limit((6, 5))
W = jnp.linspace(-H, H, 30).reshape(6, 5).at[0, 1].set(0)
KEYS = jax.random.split(KEY, 5000)


@pytest.mark.parametrize(
    ("kind", "values"),
    [("deterministic", [-1, 1]), ("stochastic", [-1, 1]), ("ternary", [-1, 0, 1])],
)
def test_weights_take_few_values_and_pass_their_gradient_on(kind, values):
    drawn = jax.vmap(lambda key: layers.discretize(W, kind, key))(KEYS)
    np.testing.assert_array_equal(np.unique(drawn), np.float32(H) * np.float32(values))
    mean = np.where(W >= 0, H, -H) if kind == "deterministic" else W
    np.testing.assert_allclose(drawn.mean(0), mean, atol=0.05 * H)
    gradient = jax.grad(lambda w: jnp.sum(layers.discretize(w, kind, KEY) ** 2) / 2)(W)
    np.testing.assert_array_equal(gradient, layers.discretize(W, kind, KEY))


def test_powers_of_two_have_the_right_mean_and_a_bounded_shift():
    x = jnp.array([0, 1 / 16, 0.3, -0.75, 1, 5, -13, 1e-4, 900])
    drawn = jax.vmap(lambda key: layers.power_of_two(key, x))(KEYS)
    assert set(np.unique(abs(drawn))) <= {0, *2.0 ** np.arange(-4, 5)}
    np.testing.assert_allclose(drawn.mean(0), [*x[:-2], 1 / 16, 16], rtol=0.02)


def test_quantized_backprop_changes_only_the_weights_gradient_and_not_its_mean():
    x, targets = jax.random.uniform(KEY, (2, 8, 6), minval=0.1, maxval=3)
    variables = BinaryNet(6, ()).init(KEY, x)

    def run(quantized, key):
        def loss(params, x):
            (margins, _), _ = BinaryNet(6, (), quantized).apply(
                {**variables, "params": params}, x, train=True, rngs={"noise": key}, mutable=True
            )
            return jnp.sum(margins * targets)

        value, (params, dx) = jax.value_and_grad(loss, (0, 1))(variables["params"], x)
        return value, dx, params["head"]["kernel"]

    exact, drawn = run(False, KEY), jax.jit(jax.vmap(lambda key: run(True, key)))(KEYS)
    for i in range(2):
        np.testing.assert_allclose(drawn[i][0], exact[i], rtol=1e-4, atol=1e-5)
    assert drawn[2].std(0).min() > 0.05
    np.testing.assert_allclose(drawn[2].mean(0), exact[2], atol=0.03 * abs(exact[2]).max())


def test_probabilities_keep_the_order_of_any_margins():
    margins = np.float32([[-30, -20, -25], [0.6, -0.6, -4], [-3.1, -2.9, -3]])
    p = binary_connect.probabilities(margins)
    np.testing.assert_array_equal(np.argsort(p), np.argsort(margins))
    np.testing.assert_allclose(p[1], [0.8, 0.2, 0], atol=0.01)  # (f + 1)/2


def test_random_weights_stay_clipped_and_batch_norm_knows_the_tested_ones():
    images, labels = stripes(400)
    flags = {"weights": "ternary", "quantized_backprop": True, "select": "last"}
    run = zoo.train("binary_connect", preset="tiny", data=(images, labels), **flags)
    w = run.params["params"]["layers_0"]["kernel"]
    assert abs(w).max() == np.float32(layers.limit(w.shape))
    drive = binary_connect.features(run.spec, {"image": images}) @ w
    seen = run.params["batch_stats"]["layers_0"]["norm"]["var"]
    assert np.median(seen / drive.var(0)) == pytest.approx(1, abs=0.08)
    with pytest.raises(zoo.Refusal, match="--test-signs"):
        run.export("bits.safetensors", "packed")


def test_the_packed_file_has_a_bit_for_each_weight():
    run = zoo.train("binary_connect", preset="tiny")
    [path] = run.export("bits.safetensors", "packed")
    arrays = load_file(path)
    assert arrays["0/signs"].nbytes + arrays["1/signs"].nbytes == (784 * 64 + 64 * 10) / 8
    assert path.stat().st_size < 10_000
