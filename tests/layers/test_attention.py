import jax
import jax.numpy as jnp
import numpy as np

from zoo.layers.attention import causal_weights, rotate

Q, K, V = np.random.RandomState(0).randn(3, 2, 3, 6, 8).astype(np.float32)


def test_it_equals_the_attention_in_jax():
    want = jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (Q, K, V)), is_causal=True)
    got = causal_weights(Q, K, jnp.arange(6)) @ V
    np.testing.assert_allclose(got, want.swapaxes(1, 2), atol=1e-5)


def test_rotary_scores_depend_only_on_the_distance():
    def scores(start):
        q, k = (rotate(x, start + jnp.arange(6), context=50, base=100.0) for x in (Q, K))
        return q @ k.swapaxes(2, 3)

    np.testing.assert_allclose(scores(0), scores(41), atol=1e-4)
    assert not np.allclose(scores(0), Q @ K.swapaxes(2, 3), atol=0.1)
