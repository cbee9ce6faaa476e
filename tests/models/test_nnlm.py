import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import zoo
from zoo import cli
from zoo.data import TextSpec
from zoo.data.tokenizers import Words
from zoo.models.nnlm import SkipGram, Trigram
from zoo.models.nnlm.trigram import triples
from zoo.runs.vectors import Vectors

WORDS = np.array(["ant", "bee", "cat", "dog", "eel"])
CHAIN = np.random.RandomState(0).dirichlet(np.full(5, 0.4), (5, 5))  # p(w | u, v)


def walk(count):
    words = [0, 1]
    for draw in np.random.RandomState(1).rand(count):
        words.append(int(CHAIN[words[-2], words[-1]].cumsum().searchsorted(draw)))
    return np.array(words)


def surprise(words):
    return -np.log(CHAIN[words[:-2], words[1:-1], words[2:]]).mean()


def test_words_are_lower_cased_and_rare_ones_become_one():
    vocabulary, counts = Words.learn("The cat's hat, the CAT'S mat, <unk> <unk> über Über", 256)
    assert dict(zip(vocabulary, counts, strict=True)) == {
        **{"<unk>": 4, "the": 2, "cat's": 2, ",": 2, "über": 2}
    }
    tokenizer = TextSpec(vocabulary, counts=counts).tokenizer
    assert tokenizer.decode(tokenizer.encode("THE dog,\nÜber")) == "the <unk> , über"


def test_the_trigram_is_a_distribution_and_nears_the_entropy_of_a_chain():
    words = walk(20_000)
    seen = triples(words[None, :-1], words[None, 1:], np.ones((1, len(words) - 1), bool), 6)
    trigram = Trigram(seen[:, :18_000], 6)  # one word never occurs
    every = np.array(list(itertools.product(range(7), range(6), range(6)))).T
    np.testing.assert_allclose(trigram.probabilities(every).reshape(-1, 6).sum(1), 1)
    ours = -np.log(trigram.probabilities(seen[:, 18_000:])).mean()
    assert ours == pytest.approx(surprise(words[18_000 - 1 :]), abs=0.01)


@pytest.mark.slow
def test_the_net_nears_the_entropy_of_a_chain():
    words = walk(30_000)
    Path("a.txt").write_text(" ".join(WORDS[words]))
    run = zoo.train("nnlm", preset="tiny", data="a.txt", context=128, dropout=0, steps=400)
    assert run.metrics["val/loss"] == pytest.approx(surprise(words[27_000:]), abs=0.02)
    assert run.metrics["val/perplexity"] == pytest.approx(np.exp(run.metrics["val/loss"]), rel=1e-5)


def test_common_words_are_dropped_and_near_ones_are_paired_more_often():
    tokens, key = np.tile([1, 2], (400, 16)), jax.random.key(0)
    pairs = SkipGram((0, 1, 1), window=4, subsample=0).pairs(key, tokens, tokens > 0)
    np.testing.assert_allclose(pairs[:, 16].mean(0)[16:22], [0, 1, 0.75, 0.5, 0.25, 0], atol=0.06)
    pairs = SkipGram((0, 999, 1), subsample=0.01).pairs(key, tokens, tokens > 0)
    kept = pairs.any(-1).reshape(-1, 2).mean(0)
    np.testing.assert_allclose(kept, [0.01**0.5 + 0.01, 1], atol=0.015)


def test_at_full_rank_skipgram_is_optimal_at_the_shifted_pmi():
    """u·v = PMI − ln k, with noise in proportion to the counts (Levy and Goldberg 2014)."""
    tokens = 1 + walk(2**16 - 2).reshape(-1, 64)
    joint = np.zeros((6, 6))
    np.add.at(joint, (tokens[:, :-1], tokens[:, 1:]), 1)
    joint = (joint + joint.T)[1:, 1:] / (2 * joint.sum())
    pmi = np.log(joint / np.outer(joint.sum(0), joint.sum(1)))
    model = SkipGram(np.bincount(tokens.ravel()).tolist(), 6, 1, 3, subsample=0, exponent=1)

    @jax.jit
    @jax.grad
    def gradient(products):
        params = {"tokens": {"embedding": products}, "contexts": {"embedding": jax.numpy.eye(6)}}
        total, pairs, _ = model.loss({"params": params}, jax.random.key(0), tokens, tokens > 0)
        return total.sum() / pairs.sum()

    at_best, at_pmi = (abs(gradient(np.pad(x, (1, 0)))).sum() for x in (pmi - np.log(3), pmi))
    assert at_best < 0.02 * at_pmi


@pytest.fixture
def royals():
    table = np.float32([[9, 9, 9], [1, 0, 0], [0, 1, 0], [2, 0, 2], [0, 3, 3], [-1, -1, 0]])
    return Vectors(("<unk>", "man", "woman", "king", "queen", "fähre"), table)


def test_an_analogy_leaves_out_its_own_words(royals):
    assert next(iter(royals.nearest("King - man+woman", 2))) == "queen"
    assert royals.nearest("king", 2) == pytest.approx({"man": 0.5**0.5, "queen": 0.5})
    assert len(royals.nearest("king", 99)) == 4
    with pytest.raises(zoo.Refusal, match="Did you mean 'queen'"):
        royals.nearest("quen", 1)
    Path("a.txt").write_text(
        ": family\nMan King woman queen\nman king woman fähre\n\na b c d\n", "utf-8"
    )
    expected = {"analogies/accuracy": 0.5, "analogies/coverage": 2 / 3, "analogies/count": 2}
    assert royals.analogies("a.txt", "utf-8") == expected
    Path("a.txt").write_text("man king woman queen\nman king\n")
    with pytest.raises(zoo.Refusal, match=r"Line 2 of a\.txt has 2 words"):
        royals.analogies("a.txt", "utf-8")


def test_the_two_formats_of_word2vec(royals):
    royals.write(Path("a.txt"))
    lines = Path("a.txt").read_text("utf-8").splitlines()
    assert (lines[0], lines[-1]) == ("5 3", "fähre -1.0 -1.0 0.0")
    royals.write(Path("a.bin"))
    assert Path("a.bin").read_bytes().startswith(b"5 3\nman \0\0\x80\x3f" + bytes(8) + b"\nwoman ")


@pytest.mark.slow
def test_skipgram_finds_the_words_that_keep_the_same_company(capsys):
    topics, random = [["cat", "dog", "cow"], ["red", "blue", "green"]], np.random.RandomState(0)
    Path("a.txt").write_text(
        " ".join(w for i in range(400) for w in random.choice(topics[i % 2], 30))
    )
    flags = {"objective": "skipgram", "subsample": 0, "out": "run"}
    zoo.train("nnlm", preset="tiny", data="a.txt", **flags)
    capsys.readouterr()
    assert cli.run(["nearest", "run", "cat", "--count", "2", "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)["nearest"]) == {"dog", "cow"}
    assert cli.run(["export", "run", "--format", "word2vec", "--to", "v.txt"]) == 0
    assert Path("v.txt").read_text().startswith("6 16\n")
