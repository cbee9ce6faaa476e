"""The denoising autoencoder against what theory says that it must learn."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import zoo
from tests.helpers import stripes, train_until
from zoo.layers.corruption import corrupt
from zoo.models import dae

KEY = jax.random.key(0)
SMALL = {"preset": "tiny", "data": stripes(), "widths": (12, 8), "steps": 30}


def fit(layer, draw, sigma, steps=3000, rate=0.02):
    """Trains one layer alone, on fresh data and fresh Gaussian noise."""
    rule = optax.adam(optax.cosine_decay_schedule(rate, steps), b2=0.95)
    variables = layer.init(KEY, draw(KEY))

    def step(carry, key):
        variables, moments = carry
        x = draw(key)
        noisy = corrupt(jax.random.fold_in(key, 1), x, "gaussian", sigma)
        grads = jax.grad(lambda v: layer.apply(v, noisy, x, method="loss").mean())(variables)
        updates, moments = rule.update(grads, moments)
        return (optax.apply_updates(variables, updates), moments), None

    carry = variables, rule.init(variables)
    (variables, _), _ = jax.lax.scan(step, carry, jax.random.split(KEY, steps))
    return lambda x: np.asarray(layer.apply(variables, x))


def test_on_gaussian_data_it_learns_the_optimal_shrinkage():
    s, sigma = 1.0, 0.7
    layer = dae.Autoencoder(1, 16, tied=False, squared=True)
    r = fit(layer, lambda key: s * jax.random.normal(key, (256, 1)), sigma)
    x = np.linspace(-2, 2, 9)[:, None]
    np.testing.assert_allclose(r(x), x * s**2 / (s**2 + sigma**2), atol=0.04)


def test_its_correction_is_the_score_of_the_smoothed_density():
    sigma, x = 0.6, np.linspace(-1.5, 1.5, 13)[:, None]
    layer = dae.Autoencoder(1, 16, tied=False, squared=True)
    r = fit(layer, lambda key: jax.random.rademacher(key, (256, 1), jnp.float32), sigma)
    density = lambda x: sum(jnp.exp(-((x - m) ** 2) / (2 * sigma**2)) for m in (-1, 1))  # noqa: E731
    score = jax.jit(jax.grad(lambda x: jnp.log(density(x)).sum()))(x)
    np.testing.assert_allclose((r(x) - x) / sigma**2, score, atol=0.1)


@pytest.mark.parametrize("tied", [True, False])
def test_linear_and_without_noise_it_projects_onto_the_principal_subspace(tied):
    axes = np.linalg.qr(np.random.RandomState(0).randn(6, 6))[0]
    spreads = np.array([3, 2, 0.8, 0.5, 0.3, 0.1])
    layer = dae.Autoencoder(6, 2, tied, squared=True, activation=lambda a: a)
    r = fit(layer, lambda key: jax.random.normal(key, (256, 6)) * spreads @ axes, sigma=0.0)
    np.testing.assert_allclose(r(np.eye(6)), axes[:2].T @ axes[:2], atol=0.02)


def test_a_phase_leaves_the_other_layers_bit_identical():
    stages = []
    for step in (10, 20):
        train_until(step, "dae", out="run", **SMALL)
        stages.append(zoo.load("run").params["params"])
    stages.append(zoo.train("dae", out="run", **SMALL).params["params"])
    first, second, tuned = stages
    jax.tree.map(np.testing.assert_array_equal, first["layers_0"], second["layers_0"])
    assert not np.array_equal(first["layers_1"]["kernel"], second["layers_1"]["kernel"])
    for k in (0, 1):
        jax.tree.map(np.testing.assert_array_equal, second[f"layers_{k}"], tuned[f"layers_{k}"])
        # Fine-tuning starts from the stack, and moves every layer.
        moved = abs(tuned[f"tuned_{k}"]["kernel"] - second[f"layers_{k}"]["kernel"]).max()
        assert 0 < moved < 0.15


def test_an_upper_layer_restores_clean_codes_from_its_own_noise():
    stack, x = dae.Stack(5, (4, 3)), np.random.RandomState(0).rand(2, 5)
    variables = jax.tree.map(lambda p: p + 0.1, stack.init(KEY, x))
    low, high = (variables["params"][f"layers_{k}"] for k in (0, 1))
    clean = jax.nn.sigmoid(x @ low["kernel"] + low["bias"])
    h = jax.nn.sigmoid(clean * np.array([0, 1, 1, 0]) @ high["kernel"] + high["bias"])
    z = jax.nn.sigmoid(h @ high["kernel"].T + high["decoder_bias"])
    expected = -np.sum(clean * np.log(z) + (1 - clean) * np.log(1 - z), -1)
    found = stack.apply(variables, x, 1, lambda c: c * np.array([0, 1, 1, 0]), method="loss")
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_saturated_units_keep_the_loss_finite():
    layer, x = dae.Autoencoder(4, 3), np.eye(4)
    huge = jax.tree.map(lambda p: 1e4 * p, layer.init(KEY, x))
    found = jax.jit(jax.value_and_grad(lambda v: layer.apply(v, x, x, method="loss").sum()))(huge)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))


@pytest.mark.parametrize("noise", ["masking", "salt_and_pepper", "gaussian"])
def test_a_run_removes_noise_from_new_images(noise):
    run = zoo.train("dae", widths=(200,), noise=noise, steps=1000, batch_size=64, eval_every=1000)
    clean = zoo.load_data("mnist_5k")["test"]["image"] / 255
    noisy = np.asarray(corrupt(KEY, jnp.float32(clean), noise, 0.3)).clip(0, 1)
    restored = run.reconstruct(noisy)
    assert np.square(restored - clean).mean() < 0.6 * np.square(noisy - clean).mean()
    np.testing.assert_allclose(run.decode(run.embed(noisy)), restored, atol=1e-6)
    with pytest.raises(zoo.Refusal, match="cannot predict"):
        run.predict(clean)


def test_the_control_is_the_same_classifier_for_all_the_steps():
    tuned, control = (zoo.train("dae", pretrain=flag, **SMALL) for flag in (True, False))
    assert [(span.name, span.steps) for span in control.record.phases] == [("fine-tuning", 30)]
    for name, layer in control.params["params"].items():
        assert layer["kernel"].shape == tuned.params["params"][name]["kernel"].shape


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"noise_levels": (0.1, 0.2, 0.3)}, "one for each of the 2 --widths"),
        ({"noise_levels": (1.0,)}, "would leave nothing"),
        ({"widths": ()}, "--widths cannot be"),
        ({"pretrain": False, "finetune": False}, "nothing to train"),
        ({"data": stripes(classes=1)}, "--no-finetune"),
    ],
)
def test_it_refuses(flags, message):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train("dae", **SMALL | flags)
