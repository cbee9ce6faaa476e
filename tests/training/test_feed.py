"""Streaming, validation data of its own, and the speeds that a run logs."""

import shutil
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from tests import toy
from tests.helpers import bits, save_images, stripes, train_until
from zoo.data import splits, stored_images
from zoo.layers.convolution import by_patches
from zoo.recipe import Clock
from zoo.training import feed, operations, speed
from zoo.training.feed import feed_for
from zoo.training.plan import make_plan
from zoo.training.programs import Programs

pytestmark = pytest.mark.xdist_group("feed")


@pytest.fixture
def photos():
    save_images("photos", *stripes(90))
    return {"data": "photos", "steps": 24}


@pytest.mark.parametrize("steps_per_dispatch", [1, 5])
def test_streaming_changes_no_bit_and_may_begin_in_mid_run(photos, steps_per_dispatch):
    options = photos | {"steps_per_dispatch": steps_per_dispatch}
    zoo.train(toy, out="resident", **options)
    train_until(4, toy, out="mixed", **options)
    train_until(13, toy, out="mixed", stream=True, **options)
    zoo.train(toy, out="mixed", stream=True, **options)
    assert bits("mixed") == bits("resident")


def test_a_folder_too_large_for_memory_streams_and_outlives_a_bad_file(photos, monkeypatch, capsys):
    monkeypatch.setattr(stored_images, "MAX_BYTES", 100)
    monkeypatch.setattr("zoo.training.plan.RESIDENT_BYTES", 100)
    cut = Path("photos/1/001.png")
    cut.write_bytes(cut.read_bytes()[:70])
    run = zoo.train(toy, **photos)
    assert "is streamed" in (said := capsys.readouterr().err)
    assert f"a grey image in place of {cut.absolute()}" in said
    assert run.evaluate() == run.metrics
    cut.write_bytes(b"")
    with pytest.raises(zoo.Refusal, match=r"001\.png"):
        zoo.train(toy, **photos)


def test_a_slow_reader_shows_in_the_metrics(photos, monkeypatch):
    usual = feed.Streamed._read
    monkeypatch.setattr(feed, "READ_AHEAD", 1)
    monkeypatch.setattr(feed.Streamed, "_read", lambda *a: time.sleep(0.1) or usual(*a))
    monkeypatch.setattr(speed, "peak_flops", lambda _: 1e9)
    options = photos | {"eval_every": 24, "log_every": 8}
    streamed, resident = (zoo.train(toy, stream=on, out=str(on), **options) for on in (True, False))
    assert streamed.history[0]["speed/data_wait"] > resident.history[0]["speed/data_wait"] == 0
    line = streamed.history[0]  # of k-means, whose one product is [32, 32] by [32, 64]
    flops = line["speed/examples_per_second"] * 2 * 32 * 64
    assert (line["speed/tflops"] * 1e12, line["speed/mfu"] * 1e9) == pytest.approx(
        [flops] * 2, 2e-3
    )


def test_flops_are_counted_through_loops_and_gradients():
    def convolve(kernel, x):
        return jax.lax.conv(x, kernel, (2, 2), "SAME").sum()

    def repeat(w):
        return jax.lax.scan(lambda h, _: (h @ w, None), jnp.ones((3, 4)), length=5)[0]

    kernel, x = jnp.ones((7, 3, 5, 5)), jnp.ones((2, 3, 8, 8))
    forward = 2 * (2 * 7 * 4 * 4) * (3 * 5 * 5)
    both = jax.make_jaxpr(jax.value_and_grad(convolve, (0, 1)))(kernel, x)
    assert operations.count_flops(both) == 3 * forward
    assert operations.count_flops(jax.make_jaxpr(repeat)(jnp.ones((4, 4)))) == 5 * 2 * 3 * 4 * 4


@pytest.mark.parametrize(
    ("convolve", "asked", "most"), [(by_patches, None, 100), (None, None, 1), (None, 3, 3)]
)
def test_a_cpu_takes_many_steps_at_once_unless_xla_would_crawl(monkeypatch, convolve, asked, most):
    monkeypatch.setattr("zoo.models.convnet.suited_to", lambda _: convolve)
    plan = make_plan("convnet", "tiny", {"data": stripes(), "steps_per_dispatch": asked})
    programs = Programs([plan], feed := feed_for([plan]), 0, None, starting=True)
    _, metrics = programs.advance(programs.init(None), 0, 1, Clock(0, 1))
    assert feed.most == len(metrics["loss"]) == most


def test_a_profile_is_a_trace_in_the_run_folder():
    zoo.train(toy, profile=True, out="run")
    [trace] = Path("run/tensorboard/plugins/profile").glob("*/*.xplane.pb")
    assert b"_advance" in trace.read_bytes()


def test_a_large_validation_set_is_sampled_on_the_way_and_whole_in_the_result(monkeypatch, capsys):
    monkeypatch.setattr(splits, "PERIODIC_ROWS", 10)
    images, labels = stripes(60, seed=1)
    labels[1::6] = 0  # wrong, and none of them is among every sixth
    np.savez("val.npz", x=images, y=labels)
    save_images("photos", *stripes(90))
    run = zoo.train(toy, data="photos", val_data="val.npz")
    assert "90 train, 60 val images.\nEvaluations on the way take 10" in capsys.readouterr().err
    assert (run.history[-1]["val/accuracy"], run.metrics["val/accuracy"]) == (1, 50 / 60)
    assert zoo.load(run.path, toy).evaluate() == run.metrics
    assert zoo.train(toy, data="photos").path != run.path
    assert run.evaluate(Path("photos").rename("moved")) == run.metrics


def test_validation_data_is_neither_trained_on_nor_a_test_set():
    for name in ("all/a", "all/b", "split/train", "split/valid", "split/test"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.txt").write_text(f"{name} " * 50)
    shutil.copytree("all", "duplicate")
    for same in ("all", "duplicate", "all/b.txt"):
        with pytest.raises(zoo.Refusal, match="is training data"):
            make_plan("transformer", "tiny", {"data": "all", "val_data": same})
    for data, val_data in (("all", "split"), ("split", "split/valid.txt")):
        found = make_plan("transformer", "tiny", {"data": data, "val_data": val_data}).data
        assert (
            found.spec.tokenizer.decode(found.splits["val"].arrays["tokens"]) == "split/valid " * 50
        )


def test_a_streamed_image_has_our_limit_of_size_and_not_pillows(photos, monkeypatch):
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 10)
    held, stored = (zoo.data.read("photos", ("images",), None, stream=on) for on in (False, True))
    assert held.digest == stored.digest
