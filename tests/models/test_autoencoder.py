import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.linalg import subspace_angles
from scipy.stats import entropy, ortho_group
from sklearn.decomposition import PCA

import zoo
from tests.helpers import stripes
from zoo.layers import sparsity
from zoo.models.autoencoder import RICA, features
from zoo.models.autoencoder.penalties import contraction, pooled

KEY = jax.random.key(0)
RANDOM = np.random.RandomState(0)
W, X = jnp.float32(RANDOM.randn(6, 4)), jnp.float32(RANDOM.randn(9, 6))


def test_the_contraction_is_the_squared_norm_of_the_whole_jacobian():
    def encode(W, x):
        return jax.nn.sigmoid(x @ W)

    def closed(W):
        return contraction(W, encode(W, X) * (1 - encode(W, X))).sum()

    def by_autodiff(W):
        return jnp.square(jax.vmap(jax.jacobian(encode, 1), (None, 0))(W, X)).sum()

    ours, theirs = (jax.jit(jax.value_and_grad(f))(W) for f in (closed, by_autodiff))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, theirs)


def test_a_linear_encoders_contraction_is_weight_decay():
    np.testing.assert_allclose(contraction(W, jnp.ones((9, 4))), np.square(W).sum(), rtol=1e-5)


def test_the_sparsity_penalty_is_the_divergence_of_two_coins():
    mean = np.asarray(jax.nn.sigmoid(X).mean(0))
    expected = [entropy([0.05, 0.95], [p, 1 - p]) for p in mean]
    np.testing.assert_allclose(sparsity.divergence(X, 0.05), expected, rtol=1e-4)


@pytest.mark.parametrize("tied", [True, False])
def test_a_linear_autoencoder_spans_the_principal_components(tied):
    rows = RANDOM.randn(3000, 3) @ RANDOM.randn(3, 10) + 0.3 * RANDOM.randn(3000, 10)
    flags = {"kind": "linear", "width": 3, "tied": tied, "steps": 3000}
    run = zoo.train("autoencoder", preset="tiny", data=rows, **flags)
    x = features(run.spec, {"row": zoo.load_data(rows)["train"]["row"]})
    params = run.params["params"]
    span = params["kernel"] if tied else params["decoder"].T
    assert np.degrees(subspace_angles(span, PCA(3).fit(x).components_.T)).max() < 1
    assert 0.995 < run.metrics["val/variance_against_pca"] <= 1


def test_each_penalty_lowers_what_it_is_for():
    plain, sparse, contractive = (
        zoo.train("autoencoder", preset="tiny", data=stripes(600), kind=kind, penalty=10).metrics
        for kind in ("plain", "sparse", "contractive")
    )
    assert sparse["val/activity"] == pytest.approx(0.05, abs=0.01)
    assert plain["val/activity"] > 0.15
    assert contractive["val/contraction"] < plain["val/contraction"] / 3


def test_rica_without_pools_unmixes_laplacian_sources():
    mixing, net = ortho_group.rvs(5, random_state=0), RICA(5, 5)
    x = jnp.float32(RANDOM.laplace(scale=0.5**0.5, size=(4000, 5)) @ mixing)
    rule, variables = optax.adam(0.01), net.init(KEY, x)

    def step(carry, _):
        def loss(v):
            return jnp.mean(net.apply(v, x, method=RICA.error) + 0.5 * net.apply(v, x).sum(-1))

        updates, state = rule.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    (variables, _), _ = jax.lax.scan(step, (variables, rule.init(variables)), length=500)
    match = abs(mixing @ net.bind(variables).W)
    assert sorted(match.argmax(0)) == [0, 1, 2, 3, 4]
    assert match.max(0).min() > 0.99


def test_a_pool_of_a_sine_and_a_cosine_ignores_phase():
    angles = np.linspace(0, 4 * np.pi, 16, endpoint=False)
    waves = np.cos(angles + np.linspace(0, 6, 7)[:, None])
    pair = np.stack([np.sin(angles), np.cos(angles)], 1)
    np.testing.assert_allclose(pooled(waves @ pair, 2), np.full((7, 1), 8), rtol=1e-5)


@pytest.mark.slow
def test_rica_pools_filters_of_one_orientation():
    run = zoo.train("autoencoder", preset="rica")
    assert run.metrics["val/oriented_filters"] > 0.5
    assert run.metrics["val/pool_agreement"] > 0.5
    assert run.embed(stripes(3, (16, 16, 1))[0]).shape == (3, 32)


def test_rica_refuses_a_table_and_a_broken_pool():
    with pytest.raises(zoo.Refusal, match="takes no table"):
        zoo.train("autoencoder", kind="rica", data="xor")
    with pytest.raises(zoo.Refusal, match="multiple of --pool 3"):
        zoo.train("autoencoder", kind="rica", pool=3, data=stripes())
