import jax
import jax.numpy as jnp
import numpy as np
import pytest

from zoo.layers.corruption import corrupt

X = jnp.full(100_000, 0.25)


@pytest.mark.parametrize(
    ("noise", "shares"),
    [("masking", {0: 0.4, 0.25: 0.6}), ("salt_and_pepper", {0: 0.2, 0.25: 0.6, 1: 0.2})],
)
def test_it_hits_its_share_and_leaves_the_rest_unscaled(noise, shares):
    values, counts = np.unique(corrupt(jax.random.key(0), X, noise, 0.4), return_counts=True)
    assert dict(zip(values.tolist(), counts / len(X), strict=True)) == pytest.approx(
        shares, abs=0.01
    )


def test_a_gaussian_level_is_a_standard_deviation():
    noisy = corrupt(jax.random.key(0), X, "gaussian", 2.0)
    assert (noisy.mean(), noisy.std()) == pytest.approx((0.25, 2.0), abs=0.02)
