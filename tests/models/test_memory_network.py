import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from zoo.layers.rivals import best_of, winner
from zoo.models.memory_network import MemoryNetwork
from zoo.recipe import Clock, Phase

FACTS, QUESTION = np.array([[[1, 2, 3], [4, 5, 0], [6, 1, 2]]]), np.array([[7, 1, 0]])


def logits(facts, **settings):
    net = MemoryNetwork(8, memory=6, embedding=4, **settings)
    variables = jax.tree.map(lambda x: 8 * x, net.init(jax.random.key(0), FACTS, QUESTION))
    return net.apply(variables, facts, QUESTION)[0]


def test_only_ages_see_the_order_of_sentences_and_only_positions_that_of_words():
    swapped = FACTS.copy()
    swapped[0, 0] = 3, 2, 1
    for facts, name in ((FACTS[:, ::-1], "ages"), (swapped, "positions")):
        assert not np.allclose(logits(facts), logits(FACTS), atol=1e-3)
        off = {name: False}
        np.testing.assert_allclose(logits(facts, **off), logits(FACTS, **off), atol=1e-4)


def test_padding_changes_nothing():
    np.testing.assert_allclose(
        logits(np.pad(FACTS, ((0, 0), (0, 2), (0, 4)))), logits(FACTS), atol=1e-4
    )


@pytest.mark.parametrize("few", [0, 512])
def test_a_sentence_is_weighed_as_in_the_authors_code(few):
    table, (d, J) = np.random.RandomState(0).randn(8, 1, 4), (4, 3)
    k, j = np.arange(1, d + 1), np.arange(1, J + 1)[:, None]
    weights = 1 + 4 * (k - (d + 1) / 2) * (j - (J + 1) / 2) / (d * J)
    with mock.patch.object(sys.modules[MemoryNetwork.__module__], "FEW_WORDS", few):
        ours = MemoryNetwork(8, embedding=4).sentences(jnp.asarray(table), jnp.array([5, 2, 7, 0]))
    np.testing.assert_allclose(ours[0], (weights * table[[5, 2, 7], 0]).sum(0), atol=1e-5)


def test_the_restart_with_the_least_training_error_wins():
    def init(_, key, sample):
        return {"x": jax.random.uniform(key)}

    phase = best_of(Phase("", init, lambda s, *_: (s, {"error": s["x"]}), dict, None), 5, "error")
    state, _ = phase.step(phase.init(None, jax.random.key(0), {}), {}, None, Clock(0, 1))
    assert (
        winner(phase.weights(state))["x"]
        == state["restarts"]["x"].min()
        < state["restarts"]["x"][0]
    )


@pytest.mark.slow
def test_it_attends_to_the_supporting_sentence_which_it_was_never_told():
    run = zoo.train("memory_network", preset="tiny", steps=1500)
    facts = ["Mary went to the hall.", "Mary moved to the cellar.", "John went to the office."]
    [told] = run.answers(" ".join([*facts, "Where is Mary?"]))
    assert told["label"] == "cellar"
    assert (
        max(told["attended"], key=lambda x: x["weight"])["sentence"] == "mary moved to the cellar"
    )
    Path("new.txt").write_text(
        "".join(f"{i} {x}\n" for i, x in enumerate([*facts, "Where is John?"], 1))
    )
    assert [(x["line"], x["label"]) for x in run.answers(Path("new.txt"))] == [(4, "office")]
    with pytest.raises(zoo.Refusal, match="never saw these words: bob"):
        run.predict("Where is Bob?")
