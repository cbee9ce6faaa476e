"""The generated tasks are what the papers describe, and never change."""

import itertools

import numpy as np
import pytest

import zoo
from zoo.data import tasks


@pytest.fixture(scope="module")
def retrieval():
    return tasks.retrieval(tasks.RetrievalOptions())


@pytest.fixture(scope="module")
def constellations():
    return tasks.constellations(tasks.NoOptions())


def test_their_content_is_part_of_the_run_format(retrieval, constellations):
    assert (retrieval.digest[:16], constellations.digest[:16]) == (
        "b81a7bfd93faecf6",
        "ae69ef199ed717f0",
    )


@pytest.mark.parametrize("pairs", [1, 4, 26])
def test_the_answer_is_the_digit_after_the_letter_that_is_asked_for(pairs):
    splits = zoo.load_data("retrieval", pairs=pairs)
    assert [len(split["label"]) for split in splits.values()] == [100_000, 10_000, 20_000]
    symbols = np.array(list("abcdefghijklmnopqrstuvwxyz0123456789?"))
    for tokens, label in zip(*(a[:300] for a in splits["test"].values()), strict=True):
        story, query = "".join(symbols[tokens]).split("??")
        memory = dict(zip(story[::2], story[1::2], strict=True))
        assert len(memory) == pairs
        assert "".join(memory).isalpha()
        assert memory[query] == str(label)


def test_ignoring_the_query_leaves_the_known_plateau(retrieval):
    tokens, labels = retrieval.parts["train"].values()
    commonest = (tokens[:, 1:8:2, None] == np.arange(26, 36)).sum(1).argmax(-1)
    assert (commonest != labels).mean() == pytest.approx(0.6165, abs=0.005)


def test_constellations_are_whole_squares_and_triangles(constellations):
    sets = constellations.parts["test"]
    assert 0.95 < np.nanmax(abs(constellations.parts["train"]["points"])) <= 1
    assert sets["present"].any(1).all()
    assert (np.isnan(sets["points"]).any(-1) != sets["present"]).all()
    square, triangle = np.sqrt([1, 1, 1, 1, 2, 2]), np.sqrt([1, 1.25, 1.25])
    for i, (shape, sides) in itertools.product(range(100), enumerate([square, triangle, square])):
        corners = sets["points"][i, sets["present"][i] & (sets["owner"][i] == shape)]
        if len(corners):
            found = sorted(np.linalg.norm(a - b) for a, b in itertools.combinations(corners, 2))
            np.testing.assert_allclose(found / found[0], sides, rtol=0.01)
    assert len({row.tobytes() for row in sets["owner"]}) > 5000  # the order gives nothing away


def test_strings_and_tokens_are_the_same_input(retrieval):
    tokens = retrieval.spec.inputs(["c9k8j3f1??c"]).arrays["tokens"]
    assert tokens.tolist() == [[2, 35, 10, 34, 9, 29, 5, 27, 36, 36, 2]]
    for same in (tokens, tokens.tolist(), "c9k8j3f1??c", np.array(["c9k8j3f1??c"])):
        np.testing.assert_array_equal(retrieval.spec.inputs(same).arrays["tokens"], tokens)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["C9k8j3f1??c"], "'C': not among"),
        (["c9??c"], "11 symbols"),
        (["c9k8j3f1??c", "c9??c"], "11 symbols"),
        ([], "11 symbols"),
        (np.full((1, 11), 37), "from 0 to 36"),
        (np.full((1, 11), 0.5), "from 0 to 36"),
    ],
)
def test_other_sequences_are_refused(retrieval, given, message):
    with pytest.raises(zoo.Refusal, match=message):
        retrieval.spec.inputs(given)


@pytest.mark.parametrize("given", [np.zeros((11, 2)), np.full((1, 11, 2), 5), [["x"]], []])
def test_other_points_are_refused(constellations, given):
    with pytest.raises(zoo.Refusal, match=r"from -1 to 1, of shape \(sets, 11, 2\)"):
        constellations.spec.inputs(given)
