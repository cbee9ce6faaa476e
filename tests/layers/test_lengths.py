import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from zoo.data.splits import Order, Ragged, widths_for
from zoo.layers.lengths import by_length
from zoo.recipe import Clock, Phase


def test_a_step_runs_at_the_least_width_that_holds_its_batch():
    def step(state, batch, key, clock):
        return state, {"width": batch["x"].shape[1], "other": batch["y"].shape[1]}

    cut = jax.jit(by_length(Phase("", None, step, None, None), (4, 6, 9), "x").step)
    for longest, width in {1: 4, 4: 4, 5: 6, 6: 6, 7: 9, 9: 9}.items():
        batch = {"x": np.zeros((2, 12)), "y": np.zeros((2, 12)), "length": np.array([1, longest])}
        assert cut(0, batch, jax.random.key(0), Clock(0, 1))[1] == {"width": width, "other": 12}


@given(st.lists(st.integers(1, 200), min_size=1, max_size=300), st.integers(1, 16))
def test_every_epoch_has_every_row_in_batches_of_one_width(lengths, size):
    widths = widths_for(lengths := np.array(lengths))
    assert widths[-1] == lengths.max()
    assert 1 <= len(widths) == len(set(widths)) <= 4
    order, count = Order(Ragged({"length": lengths}, widths), 0, size), -(-len(lengths) // size)
    assert set(order.batches(0, count).ravel()) == set(range(len(lengths)))
    if len(widths) > 1:
        later = order.batches(2 * count, count)
        assert set(later.ravel()) == set(range(len(lengths)))
        needs = np.searchsorted(widths, lengths[later])
        assert (needs.min(1) < needs.max(1)).sum() < len(widths)


def test_a_few_long_rows_do_not_set_the_width_of_all():
    assert widths_for(np.array([10] * 99 + [100])) == (10, 100)
    assert widths_for(np.arange(95, 101)) == (100,)
