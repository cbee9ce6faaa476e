import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from zoo.layers.recurrent import CELLS, GRU, LSTM

XS = np.random.RandomState(0).randn(6, 2, 3).astype(np.float32)


def started(cell):
    return cell.init(jax.random.key(0), XS, method="read")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_the_lstm_is_flaxs_own():
    variables = started(LSTM(4))
    C, W = (
        np.split(x, 4, 1) for x in (variables["params"]["C"]["kernel"], variables["params"]["W"])
    )
    theirs = {f"i{gate}": {"kernel": C[i]} for i, gate in enumerate("ifgo")}
    for i, gate in enumerate("ifgo"):
        theirs[f"h{gate}"] = {"kernel": W[i], "bias": np.full(4, float(gate == "f"), np.float32)}
    expected = nn.RNN(nn.LSTMCell(4), time_major=True).apply({"params": {"cell": theirs}}, XS)
    np.testing.assert_allclose(LSTM(4).apply(variables, XS, method="read")[1], expected, atol=1e-6)


def test_the_gru_resets_before_its_matrix():
    variables = started(GRU(4))
    params, h = jax.device_get(variables["params"]), np.zeros((2, 4))
    (Cz, Cr, Ch), (Wz, Wr) = np.split(params["C"]["kernel"], 3, 1), np.split(params["W"], 2, 1)
    for x in XS:
        z, r = sigmoid(x @ Cz + h @ Wz), sigmoid(x @ Cr + h @ Wr)
        h = z * h + (1 - z) * np.tanh(x @ Ch + (r * h) @ params["U"])
    np.testing.assert_allclose(GRU(4).apply(variables, XS, method="read")[0][0], h, atol=1e-6)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", CELLS)
def test_padding_changes_no_state(name, reverse):
    cell, present = CELLS[name](4), jnp.broadcast_to(jnp.arange(6)[:, None] < 4, (6, 2))
    variables = started(cell)
    padded, outputs = cell.apply(variables, XS, None, present, reverse, method="read")
    bare, expected = cell.apply(variables, XS[:4], None, None, reverse, method="read")
    np.testing.assert_allclose(padded, bare, atol=1e-6)
    np.testing.assert_allclose(outputs[:4], expected, atol=1e-6)
