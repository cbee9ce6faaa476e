import jax
import numpy as np
import pytest

import zoo
from zoo.data.pairs import Pair, Pairs
from zoo.models import seq2seq
from zoo.models._writing import compared

SOURCE, TARGET = np.array([[9, 8, 7, 3], [5, 3, 0, 0]]), np.array([[2, 6, 7], [2, 9, 3]])


@pytest.mark.parametrize(
    "flags",
    [{}, {"attention": False}, {"attention": False, "encoder": "reversed", "cell": "lstm"}],
    ids=["Bahdanau", "Cho", "Sutskever"],
)
def test_extra_padding_changes_nothing(flags):
    config = seq2seq.Config(vocab_size=256, embedding=4, units=7, alignment=4, **flags)
    net = seq2seq.network(
        config, Pairs({"train": [Pair("a", "b"), Pair("c", "d")]}).prepare(config).spec
    )
    variables = jax.jit(net.init, static_argnums=3)(jax.random.key(0), SOURCE, TARGET, False)
    apply = jax.jit(lambda source: net.apply(variables, source, TARGET, False))
    logits, alpha = apply(np.pad(SOURCE, ((0, 0), (0, 3))))
    np.testing.assert_allclose(logits, apply(SOURCE)[0], atol=1e-5)
    assert not np.allclose(logits, apply(np.pad(SOURCE[::-1], ((0, 0), (0, 3))))[0], atol=1e-3)
    assert not alpha[1, :, 2:].any()


def test_bleu_is_of_the_whole_set_in_lower_case():
    ours, theirs = ["A b c d e", "x y"], [["a b c d f"], ["p q r", "x y"]]
    precisions = 6 / 7, 4 / 5, 2 / 3, 1 / 2
    assert compared(ours, theirs) == pytest.approx(
        {"bleu": 100 * np.prod(precisions) ** 0.25, "exact": 0.5}
    )


@pytest.mark.slow
def test_reversing_strings_gives_an_antidiagonal_alignment():
    random = np.random.RandomState(0)
    words = ["".join(random.choice(list("abcdefgh"), random.randint(3, 9))) for _ in range(3000)]
    data = words, [word[::-1] for word in words]
    run = zoo.train("seq2seq", preset="tiny", data=data, steps=600, val_fraction=0.03)
    assert run.metrics["val/exact"] > 0.9
    assert [answer["label"] for answer in run.answers(["abcdefgh", "dead"])] == ["hgfedcba", "daed"]
    # Each sentence opens with a space. An annotation also knows its neighbours.
    looks = run.attend(["abcdefgh"])[0, 1:9].argmax(-1)
    assert abs(looks - np.arange(8, 0, -1)).max() <= 1
    with pytest.raises(zoo.Refusal, match="up to 100 tokens"):
        run.predict(["abc" * 40])
