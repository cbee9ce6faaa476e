from pathlib import Path

import jax
import numpy as np
import pytest

import zoo
from tests import published
from zoo.models.bert.network import Bert, mask
from zoo.models.transformer.network import Design

MARKS, BLANK = [0, 1, 2, 3], 1


def test_it_chooses_15_percent_and_hides_them_80_10_10():
    tokens = np.pad(np.full((2000, 40), 7), ((0, 0), (1, 1)), constant_values=(2, 3))
    tokens = np.pad(tokens, ((0, 0), (0, 22)))
    shown, places, chosen = jax.device_get(mask(jax.random.key(0), tokens, MARKS, BLANK, 1000))
    is_chosen = np.zeros(tokens.shape, bool)
    np.put_along_axis(is_chosen, places, chosen, 1)
    assert set(is_chosen.sum(1)) == {6}
    np.testing.assert_allclose(is_chosen.mean(0), 0.15 * (tokens[0] == 7), rtol=0.2)
    np.testing.assert_array_equal(shown[~is_chosen], tokens[~is_chosen])
    fates = [np.mean(shown[is_chosen] == token) for token in (BLANK, 7)]
    np.testing.assert_allclose(fates, [0.8, 0.1], atol=0.01)
    short = mask(jax.random.key(0), np.array([[2, 7, 3], [2, 3, 0]]), MARKS, BLANK, 9)
    assert short.chosen.tolist() == [[True], [False]]


def test_a_token_sees_both_ways_but_no_padding():
    net, place = Bert(Design(9, 8, 1, 2, 8, encoder=True, bias=True), 2), np.array([[1]])
    tokens = np.array([[2, 1, 5, 3]])
    variables = jax.jit(net.init)(jax.random.key(0), tokens, place)
    outputs = jax.jit(
        lambda tokens: jax.numpy.hstack(
            [x.ravel() for x in net.apply(variables, tokens, place)[1:]]
        )
    )
    np.testing.assert_allclose(
        outputs(np.pad(tokens, ((0, 0), (0, 4)))), outputs(tokens), atol=1e-5
    )
    assert not np.allclose(outputs(np.array([[2, 1, 6, 3]])), outputs(tokens), atol=1e-4)


@pytest.mark.slow
def test_it_learns_a_token_that_only_its_right_neighbour_gives_away():
    pairs = np.random.RandomState(0).choice(["ant nest", "bee hive", "cow barn", "dog house"], 9000)
    Path("a.txt").write_text(" ".join(pairs))
    flags = {"vocab_size": 300, "context": 8, "steps": 1000, "batch_size": 64}
    run = zoo.train("bert", preset="tiny", data="a.txt", **flags)
    asked = ["[MASK] hive ant nest cow barn", "ant nest [MASK] house [MASK] barn"]
    assert [answer["label"] for answer in run.answers(asked)] == ["bee", "dog | cow"]
    with pytest.raises(zoo.Refusal, match="Mark one"):
        list(run.answers("no blank"))


@pytest.mark.slow
@pytest.mark.parametrize("start", [None, "bert"])
def test_it_classifies_a_table_of_texts(start):
    random, kinds = np.random.RandomState(0), {"pet": "cat", "thing": "mat"}
    fillers = [" ".join(random.choice(["the", "on", "sat", "and"], 5)) for _ in range(150)]
    rows = [
        f"{x} {word};{label * (i % 3 > 0)}"
        for i, x in enumerate(fillers)
        for label, word in kinds.items()
    ]
    Path("a.csv").write_text("\n".join(["review;kind", *rows]))
    flags = (
        {"init_from": published.write(start)} if start else {"vocab_size": 300, "finetune_share": 4}
    )
    run = zoo.train("bert", preset="tiny", data="a.csv", **flags)
    assert [span.name for span in run.record.phases] == ["pre-training", "fine-tuning"][
        bool(start) :
    ]
    Path("new.csv").write_text("id,review\n1,on the sat on and mat\n2,and on the sat the cat\n")
    answers = [(x["line"], x["label"]) for x in run.answers(Path("new.csv"))]
    assert answers == [(2, "thing"), (3, "pet")]
