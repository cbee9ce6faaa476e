import jax
import numpy as np
import pytest

from zoo.layers.decoding import Sampling, choose

P = np.array([0.15, 0.5, 0.05, 0.3])


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Sampling(), P),
        (Sampling(temperature=0.5), P**2),
        (Sampling(temperature=0), [0, 1, 0, 0]),
        (Sampling(temperature=1e-300), [0, 1, 0, 0]),
        (Sampling(top_k=2), P * [0, 1, 0, 1]),
        (Sampling(top_k=99), P),
        (Sampling(top_p=0.85), P * [1, 1, 0, 1]),
        (Sampling(top_p=0.01), [0, 1, 0, 0]),
        (Sampling(top_k=2, top_p=0.6), [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_frequencies(sampling, weights):
    logits = np.tile(np.log(P, dtype=np.float32), (20_000, 1))
    tokens = jax.jit(choose, static_argnums=2)(jax.random.key(0), logits, sampling)
    frequencies, want = np.bincount(tokens, minlength=4) / 20_000, weights / np.sum(weights)
    np.testing.assert_allclose(frequencies, want, atol=0.015)
    assert (frequencies[want == 0] == 0).all()
