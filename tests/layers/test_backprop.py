import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from tests.helpers import stripes
from zoo.layers.backprop import USUAL_RATES, BackpropOptions, optimizer, rate_factor
from zoo.recipe import Clock

PARAMS = {
    "conv": {"kernel": jnp.ones((3, 3, 2, 8)), "bias": jnp.ones(8)},
    "tokens": {"embedding": jnp.ones((5, 4))},
    "head": {"kernel": jnp.ones((8, 4))},
}


def first_update(grads, **options):
    rule = optimizer(BackpropOptions(**options))
    return jax.jit(rule.update)(grads, rule.init(PARAMS), PARAMS)[0]


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({"schedule": "constant", "warmup_steps": 3}, [0.25, 0.5, 0.75, 1]),
        ({"schedule": "linear"}, [1, 0.75, 0.5, 0.25]),
        ({"schedule": "linear", "warmup_steps": 2}, [1 / 3, 2 / 3, 1, 0.5]),
        ({"schedule": "linear", "warmup_steps": 9}, [0.1, 0.2, 0.3, 0.4]),
        ({"schedule": "cosine", "final_rate": 0.1}, [1, 0.8682, 0.55, 0.2318]),
        ({"schedule": "trapezoid"}, [1, 1, 1, 0.5]),
        ({"schedule": "exponential", "final_rate": 1 / 16}, [1, 0.5, 0.25, 0.125]),
        ({"schedule": "staircase"}, [1, 1, 0.1, 0.01]),
    ],
)
def test_schedules(options, factors):
    got = [rate_factor(BackpropOptions(**options), Clock(step, 4)) for step in range(4)]
    np.testing.assert_allclose(got, factors, atol=1e-4)


@pytest.mark.parametrize("name", ["sgd", "rmsprop", "adagrad", "adamw"])
def test_weight_decay_spares_biases(name):
    update = first_update(jax.tree.map(jnp.zeros_like, PARAMS), optimizer=name, weight_decay=0.1)
    assert (update["conv"]["kernel"] < 0).all()
    assert (update["conv"]["bias"] == 0).all()


def test_rmsprop_with_momentum_accumulates_the_scaled_gradient():
    options = {"learning_rate": 0.1, "beta2": 0.8, "momentum": 0.5, "epsilon": 0.3}
    rule = optimizer(BackpropOptions(optimizer="rmsprop_momentum", **options))
    state, square, velocity = rule.init(jnp.zeros(())), 0.0, 0.0
    for gradient in (2.0, -0.5, 3.0):
        square = 0.8 * square + 0.2 * gradient**2
        velocity = 0.5 * velocity + 0.1 * gradient / np.sqrt(square + 0.3)
        update, state = rule.update(jnp.float32(gradient), state, jnp.zeros(()))
        assert update == pytest.approx(-velocity, rel=1e-5)


def test_the_gradient_is_clipped_to_its_global_norm():
    update = first_update(PARAMS, optimizer="sgd", learning_rate=1.0, clip_norm=2.0)
    assert sum((leaf**2).sum() for leaf in jax.tree.leaves(update)) == pytest.approx(4)


def test_muon_orthogonalises_hidden_kernels_and_leaves_the_rest_to_adam():
    random = np.random.RandomState(0)
    u, v = np.linalg.qr(random.randn(18, 8))[0], np.linalg.qr(random.randn(8, 8))[0]
    grads = jax.tree.map(lambda x: random.randn(*x.shape).astype("f"), PARAMS)
    grads["conv"]["kernel"] = (u * np.geomspace(0.004, 1, 8) @ v.T).reshape(3, 3, 2, 8).astype("f")
    update = first_update(grads, optimizer="muon", learning_rate=1.0, adam_rate=0.5)

    # The singular vectors stay, and the values land near 1 but not on it.
    inner = -u.T @ np.asarray(update["conv"]["kernel"]).reshape(18, 8) @ v
    np.testing.assert_allclose(inner, np.diag(np.diag(inner)), atol=1e-3)
    assert 0.68 <= np.diag(inner).min() < np.diag(inner).max() <= 1.21
    nesterov = 1 + 0.9 * (1 - 0.9) / (1 - 0.9**2)  # the size of that Adam's first step
    for module, name in [("conv", "bias"), ("tokens", "embedding"), ("head", "kernel")]:
        want = -0.5 * nesterov * np.sign(grads[module][name])
        np.testing.assert_allclose(update[module][name], want, 1e-3)


@pytest.mark.parametrize("name", USUAL_RATES)
def test_every_optimizer_learns_at_its_usual_rate(name):
    run = zoo.train("convnet", preset="tiny", data=stripes(), shift=0, steps=50, optimizer=name)
    assert run.metrics["val/accuracy"] == 1
    assert run.metrics["val/loss"] < 0.7
