"""The chain against its exact transition matrix, and the Parzen estimate against its formula."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import multivariate_normal

import zoo
from zoo.layers.corruption import corrupt
from zoo.models.gsn import GSN, chain, parzen

KEY, NOISE = jax.random.key(0), 0.4
STATES = np.array(list(itertools.product([0, 1], repeat=4)), np.float32)
DATA = np.random.RandomState(0).dirichlet(np.full(16, 0.4))


def bernoulli(p):
    """[from, to]: the chance of each of the 16 states under each row of means."""
    return np.prod(np.where(STATES == 1, p[:, None], 1 - p[:, None]), -1).astype(np.float64)


CORRUPTION = bernoulli((1 - NOISE) * STATES + NOISE / 2)


def stationary(transition):
    vector = np.linalg.matrix_power(transition / transition.sum(1, keepdims=True), 4096)[0]
    return vector / vector.sum()


def histogram(bits):
    return (
        np.bincount(np.int32(bits @ np.array([8, 4, 2, 1])).ravel(), minlength=16)
        / bits[..., 0].size
    )


def test_corrupting_then_denoising_exactly_leaves_the_data_distribution():
    draws = corrupt(KEY, jnp.tile(STATES, (20_000, 1, 1)), "salt_and_pepper", NOISE)
    ours = np.array([histogram(draws[:, i]) for i in range(16)])
    joint = DATA[:, None] * CORRUPTION
    bayes = (joint / joint.sum(0)).T
    np.testing.assert_allclose(stationary(CORRUPTION @ bayes), DATA, atol=1e-6)
    np.testing.assert_allclose(stationary(ours @ bayes), DATA, atol=0.005)


def test_a_trained_chain_samples_its_own_stationary_distribution():
    net, rule = GSN(4, (16,), NOISE), optax.adam(0.02)

    def step(carry, key):
        variables, moments = carry
        x = jax.random.choice(jax.random.fold_in(key, 99), STATES, (128,), p=DATA)
        grads = jax.grad(lambda v: net.apply(v, x, key, 1, method="walkback").mean())(variables)
        updates, moments = rule.update(grads, moments)
        return (optax.apply_updates(variables, updates), moments), None

    variables = net.init(KEY, net.start(STATES, KEY), KEY)
    keys = jax.random.split(KEY, 1500)
    (variables, _), _ = jax.lax.scan(step, (variables, rule.init(variables)), keys)
    _, logits = net.apply(variables, chain.State(STATES, (None,)), KEY)
    exact = stationary(CORRUPTION @ bernoulli(np.asarray(jax.nn.sigmoid(logits))))

    starts = np.zeros((200, 4), np.float32)
    _, means = chain.run(
        net, variables, chain.begin(net, KEY, starts, False), keys[:520], starts, False
    )
    sampled = bernoulli(np.reshape(means[20:], (-1, 4))).mean(0)
    np.testing.assert_allclose(sampled, exact, atol=0.005)
    assert abs(exact - DATA).sum() < 0.6 * abs(1 / 16 - DATA).sum()


def test_parzen_is_a_gaussian_mixture(monkeypatch):
    monkeypatch.setattr(parzen, "CHUNK", 20)  # several chunks, and a short last one
    random = np.random.RandomState(0)
    x, centres = random.rand(11, 2), random.rand(5, 2)
    direct = np.mean([multivariate_normal(centre, 0.3**2).pdf(x) for centre in centres], 0)
    likelihoods, nearest = parzen.compare(x, centres, 0.3)
    np.testing.assert_allclose(likelihoods, np.log(direct))
    assert nearest.tolist() == [np.square(x - centre).sum(1).argmin() for centre in centres]


def test_parzen_has_its_ceiling_when_the_only_centre_is_the_image():
    image = np.random.RandomState(0).rand(1, 784).astype(np.float32)
    assert parzen.compare(image, image, 0.2)[0] == pytest.approx(541.35, abs=0.005)
    assert np.isfinite(parzen.compare(image, 1 - image, 0.01)[0])


def test_the_published_net_has_its_parameters():
    net, x = GSN(784, (1500, 1500)), jnp.zeros((1, 784))
    shapes = jax.eval_shape(net.init, KEY, net.start(x, KEY), KEY)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == 3_429_784


def test_a_sweep_follows_the_equations():
    net, random = GSN(5, (4, 3)), np.random.RandomState(0)
    x, h2 = np.tile(random.rand(5), (50_000, 1)), np.tile(random.randn(3), (50_000, 1))
    state = chain.State(x, (None, h2))
    variables = jax.tree.map(lambda p: p + 0.2, net.init(KEY, state, KEY))
    p = variables["params"]
    (noisy, (h1, h2_next)), logits = net.apply(variables, state, KEY)

    np.testing.assert_allclose(h1, np.tanh(x @ p["W1"] + h2 @ p["W2"].T + p["b1"]), atol=1e-5)
    np.testing.assert_allclose(logits, h1 @ p["W1"].T + p["b0"], atol=1e-5)
    expected = np.tanh(h1 @ p["W2"] + p["b2"] + 2 * random.randn(*h2.shape)) + 2 * random.randn(
        *h2.shape
    )
    for moment in (np.mean, np.std):
        np.testing.assert_allclose(moment(h2_next, 0), moment(expected, 0), atol=0.04)
    assert set(np.unique(noisy)) == {0, 1}
    np.testing.assert_allclose(noisy.mean(0), 0.6 * jax.nn.sigmoid(logits[0]) + 0.2, atol=0.01)


@pytest.mark.parametrize("widths", [(4, 3), (4, 3, 2)])
def test_a_later_sweep_trains_every_layer_through_the_hidden_state(widths):
    net, x = GSN(5, widths), jax.random.uniform(KEY, (8, 5))
    variables = net.init(KEY, net.start(x, KEY), KEY)

    @jax.jit
    def gradient(sweep):
        walk = lambda v: net.apply(v, x, KEY, 4, method="walkback")[sweep].mean()  # noqa: E731
        return jax.grad(walk)(variables)["params"]

    first, later = jax.device_get([gradient(0), gradient(3)])
    assert not first["W2"].any()
    assert all(leaf.any() for leaf in later.values())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return zoo.train("gsn", preset="tiny", out=tmp_path_factory.mktemp("gsn"))


@pytest.fixture(scope="module")
def digits():
    return zoo.load_data("mnist_5k")


@pytest.mark.xdist_group("gsn run")
class TestARun:
    def test_its_chain_starts_at_a_training_image_and_repeats(self, run, digits):
        start = np.rint(255 * run.params["chain"]["start"]).reshape(28, 28, 1)
        assert (digits["train"]["image"] == start).all((1, 2, 3)).any()
        samples = run.sample(120)
        assert samples.shape == (120, 28, 28, 1)
        assert len(np.unique(samples[:, 14, 14])) == 120  # means, and no stretch repeats
        np.testing.assert_array_equal(run.sample(7), samples[:7])
        assert not np.array_equal(run.sample(7, seed=1), samples[:7])

    def test_its_score_is_the_parzen_estimate_of_that_chain(self, run, digits):
        images = digits["test"]["image"].reshape(-1, 784) / 255
        likelihoods, _ = parzen.compare(images, run.sample(200).reshape(-1, 784), 0.2)
        assert run.metrics["test/parzen"] == pytest.approx(likelihoods.mean(), abs=0.01)

    def test_it_starts_at_and_clamps_to_a_given_image(self, run, digits):
        zero, one = digits["test"]["image"][[0, 50]]
        for image, other in ((zero, one), (one, zero)):
            [first] = run.sample(start=image[..., 0])
            assert np.square(first - image / 255).sum() < np.square(first - other / 255).sum()
        known = np.tile(np.arange(28) >= 14, (28, 1))
        filled = run.sample(60, start=zero, known=known)
        np.testing.assert_allclose(filled[:, known], np.tile(zero[known] / 255, (60, 1, 1)), 1e-6)
        # What is not known is not looked at.
        spoiled = np.where(known[..., None], zero, 255 - zero)
        np.testing.assert_array_equal(run.sample(60, start=spoiled, known=known), filled)

    def test_it_denoises(self, run, digits):
        clean = digits["test"]["image"] / np.float32(255)
        noisy = corrupt(KEY, clean, "salt_and_pepper", NOISE)
        restored = run.reconstruct(noisy)
        assert np.square(restored - clean).mean() < 0.3 * np.square(noisy - clean).mean()
        np.testing.assert_allclose(run.decode(run.embed(noisy)), restored, atol=1e-5)

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ({"known": np.ones((28, 28), bool)}, "as `start`"),
            ({"start": np.zeros((28, 28)), "known": np.ones((28, 28))}, "booleans"),
            ({"start": np.zeros((28, 28)), "known": np.ones(28, bool)}, r"shape \(28, 28\)"),
            ({"start": np.zeros((5, 28, 28))}, "one image"),
            ({"start": np.full((28, 28), 2.0)}, "between 0 and 1"),
            ({"prompt": "seven"}, "no option 'prompt'"),
        ],
    )
    def test_it_refuses(self, run, flags, message):
        with pytest.raises(zoo.Refusal, match=message):
            run.sample(**flags)
