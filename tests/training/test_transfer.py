import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests.helpers import bits, stripes, train_until
from zoo.runs.trained import by_name

pytestmark = pytest.mark.xdist_group("transfer")

IMAGES, LABELS = stripes(60)
STILL = {"steps": 1, "learning_rate": 1e-12}  # so that the weights stay as they started


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    out = tmp_path_factory.mktemp("earlier")
    return zoo.train("mlp", preset="tiny", data=(IMAGES, LABELS), widths=[12], steps=20, out=out)


@pytest.mark.parametrize("labels", [LABELS, LABELS % 2, np.array(list("abc"))[LABELS]])
def test_the_body_is_taken_and_the_head_is_new_unless_the_classes_are_the_same(
    earlier, labels, capsys
):
    darker_and_larger = np.kron(IMAGES // 2, np.ones((1, 2, 2, 3), np.uint8))
    run = zoo.train("mlp", data=(darker_and_larger, labels), init_from=earlier.path, **STILL)
    assert (run.spec.shape, run.spec.mean) == (earlier.spec.shape, earlier.spec.mean)
    assert [row["step"] for row in run.history] == [1]
    old, new = by_name(earlier.params["params"]), by_name(run.params["params"])
    same = {k for k in new if old[k].shape == new[k].shape and np.allclose(old[k], new[k])}
    head = set() if labels is LABELS else {"head/bias", "head/kernel"}
    assert set(new) - same == head
    assert ("new for this data: params/head/bias" in capsys.readouterr().err) == bool(head)


def test_the_starting_weights_are_part_of_a_runs_identity(earlier):
    options = {"preset": "tiny", "data": (IMAGES, LABELS), "widths": [12], "steps": 20}
    zoo.train("mlp", init_from=earlier.path, out="unbroken", **options)
    train_until(7, "mlp", init_from=earlier.path, out="broken", **options)
    for other in ("unbroken", None):
        with pytest.raises(zoo.Refusal, match="the starting weights"):
            zoo.train("mlp", init_from=other, out="broken", **options)
    zoo.train("mlp", init_from=earlier.path, out="broken", **options)
    assert bits("broken") == bits("unbroken")


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("mlp", {"widths": [13]}, r"is \(12,\) there and \(13,\) here"),
        ("mlp", {"widths": [12, 12]}, "is missing"),
        ("mlp", {"data": (np.ones((9, 2)), np.arange(9) % 2)}, "takes images"),
        ("convnet", {}, "for --model mlp, not for convnet"),
        ("mlp", {"init_from": "nowhere"}, "no folder nowhere"),
    ],
)
def test_weights_that_do_not_fit_are_refused_before_anything_is_written(
    earlier, model, flags, message
):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train(model, **{"data": (IMAGES, LABELS), "init_from": earlier.path, **flags})
    assert not Path("runs").exists()


def test_a_run_cannot_overwrite_what_it_starts_from(earlier):
    with pytest.raises(zoo.Refusal, match="a run of its own"):
        zoo.train("mlp", data="mnist_5k", init_from=earlier.path, out=earlier.path, overwrite=True)


def test_a_character_model_learns_new_characters_and_keeps_its_old_ones():
    Path("a.txt").write_text("bcd " * 100)
    Path("b.txt").write_text("abé " * 100, "utf-8")
    first = zoo.train("transformer", preset="tiny", data="a.txt", steps=1)
    second = zoo.train("transformer", data="b.txt", init_from=first.path, **STILL)
    assert "".join(second.spec.vocabulary) == " bcdaé"
    old, new = (run.params["params"]["tokens"]["embedding"] for run in (first, second))
    np.testing.assert_allclose(new[:4], old, atol=1e-8)
    with pytest.raises(zoo.Refusal, match="only the tokens of --tokenizer char"):
        zoo.train("transformer", data="b.txt", init_from=first.path, tokenizer="bpe")

    Path("new").mkdir()
    Path("new/cover.png").write_bytes(b"\x89PNG")
    Path("new/lines.jsonl").write_text('{"text": "bc"}\n\n{"text": "db "}')
    archive = Path(shutil.make_archive("new", "zip", "new"))
    assert [answer["line"] for answer in first.answers(archive)] == [1, 3]
    np.testing.assert_equal(first.predict(archive), first.predict(["bc", "db "]))


def test_a_table_keeps_the_columns_of_its_starting_weights(capsys):
    table = {"a": range(20), "b": [1, 2, 3, 4] * 5, "kind": ["x", "y"] * 10}
    first = zoo.train("mlp", preset="tiny", data=table, label="kind", steps=1)
    with pytest.raises(zoo.Refusal, match="Give yours with --data"):
        zoo.train("mlp", init_from=first.path)
    for flag in ("ignore", "text_columns"):
        with pytest.raises(zoo.Refusal, match="take 'b' as a number"):
            zoo.train("mlp", init_from=first.path, data=table, **{flag: ["b"]})
    zoo.train("mlp", init_from=first.path, data=table | {"c": range(20)}, steps=1)
    assert "Leaving out 'c', which the weights" in capsys.readouterr().err
