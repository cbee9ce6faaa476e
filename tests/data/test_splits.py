import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from zoo.data import splits
from zoo.data.splits import Order, Rows, Windows

small = st.integers(1, 30)


@given(size=small, batch=small, seed=st.integers(0, 2**31 - 1))
def test_each_epoch_holds_each_example_once(size, batch, seed):
    stream = Order(Rows({"x": np.zeros(size)}), seed, batch).batches(0, 3 * size).ravel()
    assert (np.sort(stream.reshape(-1, size)) == np.arange(size)).all()


@given(size=small, batch=small, step=st.integers(0, 50), count=st.integers(1, 5))
def test_a_batch_does_not_depend_on_what_was_asked_before(size, batch, step, count):
    rows = Rows({"x": np.zeros(size)})
    whole = Order(rows, 1, batch).batches(0, step + count)
    np.testing.assert_array_equal(Order(rows, 1, batch).batches(step, count), whole[step:])


def test_the_order_is_part_of_the_run_format():
    """A run that was started by one release must see the same examples in the next."""
    rows, text = Rows({"x": np.zeros(5)}), Windows({"tokens": np.zeros(20)}, 4)
    assert Order(rows, 7, 4).batches(0, 3).tolist() == [[4, 1, 2, 3], [0, 3, 2, 0], [1, 4, 1, 4]]
    assert Order(text, 7, 4).batches(0, 2).tolist() == [[0, 4, 8, 12], [12, 8, 0, 4]]


@given(extra=st.integers(1, 200), context=small)
def test_evaluation_scores_every_token_after_the_first_once(extra, context):
    tokens = np.arange(context + extra)
    split = Windows({"tokens": tokens}, context)
    batch = split.take(split.in_order())
    np.testing.assert_array_equal(batch["targets"][batch["scored"]], tokens[1:])
    np.testing.assert_array_equal(batch["tokens"][batch["scored"]], tokens[:-1])


@given(extra=st.integers(1, 200), context=small)
def test_training_windows_stay_inside_the_text(extra, context):
    split = Windows({"tokens": np.arange(context + extra)}, context)
    batch = split.take(Order(split, 0, len(split)).batches(0, 8).ravel())
    assert batch["scored"].all()
    np.testing.assert_array_equal(batch["targets"], batch["tokens"] + 1)


@given(count=st.integers(2, 5000), seed=st.integers(0, 99))
def test_a_large_text_is_shuffled_without_a_table(count, seed):
    order = splits._cipher(count, np.random.RandomState(seed))(np.arange(count))
    assert sorted(order) == list(range(count))
    assert count < 1000 or abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.15


def test_the_order_of_a_trillion_tokens_is_part_of_the_run_format_too():
    text = Windows({"tokens": np.broadcast_to(np.uint8(0), 10**12)}, 1024)
    assert Order(text, 7, 3).batches(10**8).tolist() == [[320814877960, 139030059272, 494474653960]]
