import jax
import numpy as np
import pytest

from zoo.layers.noise import in_bulk


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
@pytest.mark.parametrize("shape", [(5,), (3, 41, 57)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_numbers_are_those_of_jax(impl, shape, dtype):
    key = jax.random.key(2**31 - 5, impl=impl)

    def draw(key):
        return jax.random.uniform(jax.random.split(jax.random.fold_in(key, 7))[1], shape, dtype)

    np.testing.assert_array_equal(draw(in_bulk(key)), draw(key))


def test_a_large_draw_has_no_loop_and_a_raw_key_still_serves():
    def loops(wrap):
        draw = jax.jit(lambda key: jax.random.uniform(wrap(key), (100, 100)))
        return "stablehlo.while" in draw.lower(jax.random.key(0)).as_text()

    assert not loops(in_bulk)
    raw = jax.random.PRNGKey(3)
    np.testing.assert_array_equal(in_bulk(raw), raw)
