import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from tests.helpers import states, stripes
from zoo.models.experts import Gated, Switch
from zoo.models.experts.gates import reinforce
from zoo.training.operations import count_flops

KEY = jax.random.key(0)
X = jax.random.normal(KEY, (37, 6))


def lopsided(switch):
    """The first expert gets most inputs, and the last none."""
    params = switch.init(KEY, X)["params"]
    params["router"]["bias"] = jnp.array([1.5, 0, 0, -50])
    return params


def masked_dense(params, x):
    p = jax.nn.softmax(x @ params["router"]["kernel"] + params["router"]["bias"])
    hidden = jax.nn.relu(jnp.einsum("bi,eih->beh", x, params["up"]) + params["bias"])
    every = jnp.einsum("beh,eho->beo", hidden, params["down"])
    return jnp.einsum("be,beo->bo", p * jax.nn.one_hot(p.argmax(-1), 4), every)


@pytest.mark.parametrize("train", [True, False])
def test_dispatch_is_the_masked_dense_result_and_so_is_its_gradient(train):
    switch = Switch(4, 5, capacity=4)
    params = lopsided(switch)

    def sparse(params, x):
        return switch.apply({"params": params}, x, train)[0]

    def both(f):
        return jax.jit(jax.value_and_grad(lambda *given: jnp.sin(f(*given)).sum(), (0, 1)))(
            params, X
        )

    ours = both(sparse)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, both(masked_dense))
    gradient = ours[1][0]
    assert gradient["router"]["kernel"].any()
    used = set(switch.apply({"params": params}, X)[2].tolist())
    assert {e for e in range(4) if gradient["up"][e].any()} == used < {0, 1, 2, 3}


def test_in_training_only_an_overflow_skips_the_layer():
    switch = Switch(4, 5, capacity=1)
    params = lopsided(switch)
    y, imbalance, expert = switch.apply({"params": params}, X, True)
    place = np.array([np.sum(expert[:i] == e) for i, e in enumerate(expert)])
    assert place.max() >= 10
    np.testing.assert_allclose(y, masked_dense(params, X) * (place < 10)[:, None], atol=1e-5)
    assert imbalance > 1.5


def test_more_experts_multiply_no_more():
    def products(experts):
        switch, x = Switch(experts, 128), jnp.zeros((1024, 256))
        params = jax.eval_shape(switch.init, KEY, x)
        return count_flops(jax.make_jaxpr(lambda p: switch.apply(p, x, True))(params))

    assert products(64) < 1.2 * products(4)


def test_the_unbiased_estimator_has_the_enumerated_gradient():
    a, count = jnp.array([-1.0, 0.3, 1.2]), 200_000

    def loss(g):
        return 3 + jnp.square(g @ jnp.array([1.0, -2, 0.5]) - 0.4)

    def expected(a):
        g = states(3)
        return jnp.prod(jax.nn.sigmoid(a * (2 * g - 1)), -1) @ loss(g)

    g = jax.random.bernoulli(KEY, jax.nn.sigmoid(a), (count, 3)).astype(float)
    estimate = jax.grad(lambda a: reinforce(jnp.tile(a, (count, 1)), g, loss(g)))(a)
    np.testing.assert_allclose(estimate, jax.grad(expected)(a), atol=0.01)


@pytest.mark.parametrize("straight_through", [True, False])
def test_gates_are_hard_and_only_straight_through_passes_a_gradient(straight_through):
    net = Gated(3, 4, 20, 0.1, straight_through)
    params = net.init(KEY, X)["params"]

    def total(params):
        return net.apply({"params": params}, X, True, rngs={"gates": KEY})["features"].sum()

    assert jax.grad(total)(params)["gates"]["kernel"].any() == straight_through
    tested = net.apply({"params": params}, X)
    assert set(np.count_nonzero(tested["features"], -1)) == {2}


@pytest.mark.parametrize("gating", ["straight_through", "reinforce"])
def test_gates_learn_and_stay_near_their_target(gating):
    run = zoo.train("experts", preset="tiny", data=stripes(600), gating=gating, units=100)
    assert run.metrics["val/error"] < 0.05
    assert run.history[-1]["train/open_gates"] == pytest.approx(0.1, abs=0.02)
