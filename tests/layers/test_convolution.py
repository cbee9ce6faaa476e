import flax.linen as nn
import jax
import numpy as np
import pytest

from zoo.layers import convolution


@pytest.mark.parametrize(
    ("shape", "side", "stride", "padding"),
    [
        ((6, 9, 8, 1), 5, 2, "VALID"),
        ((7, 8, 11, 5), 3, 1, 1),
        ((4, 8, 9, 6), 3, 2, "SAME"),
        ((3, 7, 8, 5), 1, 2, 0),
        ((1, 7, 8, 5), 3, 2, 1),
        ((2, 21, 18, 3), 11, 4, 2),
        ((2, 2, 6, 5), 4, 2, [(0, 2), (0, 0)]),
    ],
)
@pytest.mark.parametrize("cached", [1, 2**20])
def test_it_has_the_values_and_gradients_of_xla(monkeypatch, shape, side, stride, padding, cached):
    monkeypatch.setattr(convolution, "CACHED", cached)
    random = np.random.RandomState(0)
    x, kernel = random.randn(*shape), random.randn(side, side, shape[-1], 3)

    def results(convolve):
        layer = nn.Conv(
            3, (side, side), stride, padding, use_bias=False, conv_general_dilated=convolve
        )
        y, back = jax.vjp(lambda x, k: layer.apply({"params": {"kernel": k}}, x), x, kernel)
        return y, *back(jax.numpy.sin(y))

    with jax.enable_x64():
        both = (jax.jit(results, static_argnums=0)(f) for f in (convolution.by_patches, None))
        for ours, theirs in zip(*both, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-10)
