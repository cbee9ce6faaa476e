import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from zoo.models.ntm.machine import Head, address, read, write

BACK, STAY, FORTH = np.eye(3, dtype=np.float32)[:, None]


def head(key=(0, 0, 0), gate=0.0, shift=STAY):
    one = np.ones((1, 1), np.float32)
    return Head(np.float32([key]), 200 * one, gate * one, shift, 2 * one)


def test_heads_set_by_hand_copy_exactly():
    vectors = np.float32([[1, 1, -1], [-1, 1, 1], [1, -1, 1], [-1, 1, 1]])
    memory, w = jnp.full((1, 3, 6), 1e-6), np.eye(6, dtype=np.float32)[3:4]
    for vector in vectors:
        w = address(head(shift=FORTH), memory, w)  # which wraps around
        memory = write(memory, w, np.ones((1, 3)), vector[None])
    w = address(head(vectors[0], gate=1), memory, w)  # back to the first, by its content
    assert w.argmax() == 4
    for vector in vectors:
        np.testing.assert_allclose(read(memory, w)[0], vector, atol=1e-5)
        w = address(head(shift=FORTH), memory, w)
    assert address(head(shift=BACK), memory, np.eye(6)[:1]).argmax() == 5


@pytest.mark.parametrize("scale", [0, 1, 20])
def test_weights_sum_to_one_and_have_gradients_even_at_zero(scale):
    random = np.random.RandomState(0)
    raw, memory = scale * random.uniform(-1, 1, (8, 10)), scale * random.randn(8, 4, 5)

    def weights(raw, memory):
        return address(Head.of(raw), memory, jnp.eye(5)[np.arange(8) % 5])

    np.testing.assert_allclose(jax.jit(weights)(raw, memory).sum(-1), 1, atol=1e-5)
    gradients = jax.jit(jax.grad(lambda *x: weights(*x)[:, 0].sum(), (0, 1)))(raw, memory)
    assert all(np.isfinite(x).all() for x in gradients)


def test_the_input_is_blank_while_the_answer_is_due():
    splits = zoo.load_data("copy", longest=3)
    assert set(splits["train"]["scored"].sum(1)) == {1, 2, 3}
    test = splits["test"]
    np.testing.assert_array_equal(test["inputs"][:, :6], test["targets"][:, 7:])
    assert (test["inputs"][:, 6] == 256).all()
    assert not test["inputs"][test["scored"]].any()


def test_the_item_to_recall_follows_the_one_that_is_asked():
    test = zoo.load_data("recall", items=2)["test"]
    for inputs, targets, scored in zip(
        test["inputs"], test["targets"], test["scored"], strict=True
    ):
        items = inputs[:16].reshape(4, 4)[:, 1:].tolist()
        assert items[items.index(inputs[17:20].tolist()) + 1] == targets[scored].tolist()


@pytest.mark.slow
def test_it_copies_twice_the_trained_length_where_an_lstm_fails():
    run = zoo.train("ntm", steps=1000)
    assert run.metrics["test/bit_error"] < 0.01 < 0.2 < run.metrics["test/bit_error/lstm"]
    tape = " ".join(f"{i * 37 % 256:08b}" for i in range(1, 13))
    assert [answer["label"] for answer in run.answers([tape, "10000001"])] == [tape, "10000001"]
    with pytest.raises(zoo.Refusal, match="vectors such as 10110010"):
        run.predict("101")
