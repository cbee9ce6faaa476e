"""What a run shows: its report, its figures, and `zoo.draw`."""

import dataclasses
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import zoo
from tests import toy
from tests.helpers import stripes, train_until
from zoo import options
from zoo.recipe import Attention, Claim, Passage
from zoo.runs import gallery, report
from zoo.runs.folder import RunFolder
from zoo.training.plan import make_plan

pytestmark = pytest.mark.xdist_group("toy")

IMAGES, _ = stripes(6, (8, 8, 3))


def words(html):
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]+>", " ", html, flags=re.DOTALL).split())


def opened(picture):
    return Image.open(io.BytesIO(picture.content))


@pytest.mark.parametrize(
    ("flags", "error", "shown"),
    [
        ({"preset": "fast"}, 0.0, "0.0000 0 Published: Ba et al. 2016, Table 1. Reached."),
        ({"preset": "fast", "units": 20}, 0.02, "0.0181 Published: Ba et al. 2016, Table 1. Not r"),
        ({"preset": "paper", "units": 20, "cell": "lstm"}, 0.1, "0.6081 Published: Ba"),
        ({"preset": "fast", "steps": 5}, 0.0, "other settings. The run for that figure is --pre"),
        ({"preset": "fast", "pairs": 1}, 0.0, "other settings"),
        ({"units": 20}, 0.0, "is --preset fast --units 20."),
        ({"data": "mnist_5k"}, 0.0, "this run is on mnist_5k, so the two do not compare"),
        ({"data": stripes()}, 0.0, "This run test/error 0.0000 All metrics"),
    ],
)
def test_only_the_claims_own_run_gets_a_verdict(flags, error, shown):
    flags = dict(flags)
    plan = make_plan("fast_weights", flags.pop("preset", None), flags)
    metrics = {"test/error": error, "test/count": 1}
    text = words(report.body(plan.record, plan.model.card, 1, metrics, {}))
    assert shown in text
    assert "eached." not in report.body(
        plan.record, plan.model.card, 1, metrics, {}, finished=False
    )
    assert ("eached." in text) == (shown.endswith(("Reached.", "Not r")))


def test_a_published_metric_that_the_run_lacks_is_not_measured():
    card = dataclasses.replace(toy.card, claims=[Claim("quick", "test/bleu", 3, "X", "higher")])
    record = make_plan(toy, None, {}).record
    assert "test/bleu not measured 3" in words(report.body(record, card, 1, {}, {}))


def test_a_run_shows_itself_from_its_data_and_never_from_a_strangers_markup():
    train_until(40, toy, out="run")
    unfinished = zoo.load("run", toy)._repr_html_()
    assert "unfinished" in unfinished
    assert "<img" in unfinished
    zoo.train(toy, out="run")
    for name in ("report.html", "figures/x.txt"):
        Path("run", name).write_text("<script>alert(1)</script>")
    Path("run/figures/captions.json").write_text('{"curves": "\\"><script>", "../report": ""}')
    Path("secret").write_text("private")
    Path("run/figures/link.txt").symlink_to(Path("secret").absolute())
    run = zoo.load("run", toy)
    assert list(run.figures) == ["curves", "x"]
    assert "<script" not in run._repr_html_()
    assert f"{run.metrics['test/accuracy']:.4f}" in words(run._repr_html_())


def test_a_run_stands_for_its_folder_wherever_one_goes(monkeypatch):
    run = zoo.train(toy, steps=2, out="run")
    assert zoo.compare(run)[0]["run"] == "run"
    assert options.words({"init_from": run}) == ["--init-from", "run"]
    monkeypatch.chdir(shutil.copytree("run", "elsewhere"))
    assert zoo.load(run, toy).path == run.path
    assert opened(zoo.draw([run])).width > 400


def test_figures_that_are_no_longer_drawn_go_and_the_users_own_stay():
    Path("run").mkdir()
    folder, text = RunFolder("run"), gallery.Picture("text", "a caption")
    gallery.write(folder, {"old": text, "kept": text})
    Path("run/figures/notes.txt").write_text("mine")
    gallery.write(folder, {"kept": text})
    assert gallery.read(folder) == {"kept": text, "notes": gallery.Picture("mine")}


def test_images_are_drawn_pixel_for_pixel_however_they_are_given():
    sheet = np.asarray(opened(zoo.draw(IMAGES, 3)))[::8, ::8]
    np.testing.assert_array_equal(sheet[9:, 9:17], IMAGES[4])
    assert zoo.draw(IMAGES / 255) == zoo.draw(IMAGES) == zoo.draw(list(IMAGES))
    assert zoo.draw(IMAGES[0]) == zoo.draw(IMAGES[:1])
    assert zoo.draw(IMAGES[..., 0]) == zoo.draw(IMAGES[..., :1])
    assert zoo.draw(IMAGES, labels="abcdef") != zoo.draw(IMAGES, labels=["猫\n" + "x" * 99] * 6)
    assert opened(zoo.draw({"a": IMAGES, "b": IMAGES})).height == 17 * 8


def test_one_more_axis_is_an_animation():
    frames = ImageSequence.Iterator(opened(zoo.draw(IMAGES.reshape(3, 2, 8, 8, 3))))
    np.testing.assert_array_equal([np.asarray(f)[::8, ::8][:, :8] for f in frames], IMAGES[::2])


def test_attention_lights_the_token_that_is_looked_at():
    weights = np.float32([[[1, 0, 0], [1, 0, 0], [0, 1, 0]]])
    pixels = np.asarray(opened(zoo.draw(Attention(weights, [" ", "  ", " "], ["head"], ""))))
    lit = pixels[27::14, 4::8, 2][:3, :4] < 100
    np.testing.assert_array_equal(lit, [[1, 0, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0]])


def test_a_picture_replaces_no_file():
    zoo.draw(Passage("é")).save("a.txt")
    with pytest.raises(FileExistsError):
        zoo.draw(IMAGES).save("a.txt")
    assert Path("a.txt").read_text("utf-8") == "é"


@pytest.mark.parametrize(
    ("what", "flags", "message"),
    [
        ("a.png", {}, "of shape"),
        ([], {}, "of shape"),
        ([IMAGES[0], IMAGES[0, 1:]], {}, "of one size"),
        (IMAGES.transpose(0, 3, 1, 2), {}, "up to 4 channels"),
        ({"a": IMAGES, "b": IMAGES[1:]}, {}, "equally many"),
        (IMAGES, {"labels": "ab"}, "one label for each"),
        (IMAGES, {"columns": 0}, "from 1 on"),
        (np.zeros((10_001, 2, 2, 1)), {}, "limit"),
    ],
)
def test_what_cannot_be_drawn_is_refused(what, flags, message):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.draw(what, **flags)
