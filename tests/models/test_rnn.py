from pathlib import Path

import jax
import numpy as np
import pytest

import zoo
from zoo.models import nnlm, rnn

TOKENS = np.random.RandomState(0).randint(7, size=(4, 40))
NETS = {cell: rnn.LanguageModel(7, 40, cell, 2, 16, 8) for cell in ("plain", "gru", "lstm")}
NETS |= {f"order {n}": nnlm.NeuralLanguageModel(7, 40, n, 4, 8, direct=True) for n in (2, 4)}


@pytest.mark.parametrize("net", NETS.values(), ids=NETS)
def test_reading_in_pieces_with_a_cache_equals_reading_at_once(net):
    """So no token sees its future either."""
    variables, apply = jax.jit(net.init)(jax.random.key(0), TOKENS), jax.jit(net.apply)
    first, cache = apply(variables, TOKENS[:, :20], cache=net.empty_cache(4))
    rest, _ = apply(variables, TOKENS[:, 20:], cache=cache)
    np.testing.assert_allclose(np.hstack([first, rest]), apply(variables, TOKENS)[0], atol=1e-5)


def test_gradients_vanish_faster_without_gates():
    def kept(cell):
        net = rnn.LanguageModel(7, 40, cell, units=32)
        variables = jax.jit(net.init)(jax.random.key(0), TOKENS)
        norms = jax.jit(rnn.gradient_norms, static_argnums=0)(net, variables, TOKENS, TOKENS[:, 0])
        return norms[30] / norms[0]

    assert 0 < 100 * kept("plain") < kept("lstm") < 1


@pytest.mark.slow
def test_it_learns_a_text_that_needs_memory_and_draws_each_cells_gradients():
    Path("a.txt").write_text("aaab aaaac " * 400)
    run = zoo.train("rnn", preset="tiny", data="a.txt", baselines=True)
    assert run.sample(prompt="c aaab ", length=11, temperature=0) == ["c aaab aaaac aaab "]
    assert {"val/loss/plain", "val/loss/gru"} < run.metrics.keys()
    assert "gradients" in run.figures
