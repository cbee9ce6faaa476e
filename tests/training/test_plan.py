import types
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests import toy
from tests.helpers import save_images, stripes
from zoo.training.plan import make_plan, split_steps


def plan(model="convnet", preset="quick", **options):
    return make_plan(model, preset, {"data": stripes(), **options})


@given(st.lists(st.floats(0.001, 100), min_size=1, max_size=5), st.integers(5, 10_000))
def test_steps_are_split_in_proportion_and_at_least_one_each(shares, steps):
    phases = [types.SimpleNamespace(name="", share=share) for share in shares]
    lengths = np.array([span.steps for span in split_steps(steps, phases)])
    assert lengths.sum() == steps
    assert lengths.min() >= 1
    assert (abs(lengths - steps * np.array(shares) / sum(shares)) <= len(shares)).all()


def test_epochs_count_passes_over_the_training_part():
    assert plan(epochs=2.5, batch_size=10).record.steps == 27  # 2.5 · 108 / 10
    assert plan(preset="fast", steps=7).record.steps == 7


def test_the_default_folder_follows_the_identity_and_nothing_else():
    usual = plan().out
    assert usual.startswith("runs/convnet-arrays-")
    harmless = {"eval_every": 3, "save_every": 3, "log_every": 3, "keep": 5, "device": "cpu"}
    assert plan(**harmless, seed=np.int64(0), flip=False).out == usual
    assert plan(width=1).out == plan(width=1.0).out
    changes = [{"seed": 1}, {"steps": 9}, {"batch_size": 8}, {"flip": True}, {"width": 2}]
    others = {plan(**change).out for change in [*changes, {"data": stripes(seed=1)}]}
    assert len(others - {usual}) == 6


def test_an_edited_model_gets_a_new_folder(monkeypatch):
    usual = plan().out
    monkeypatch.setattr("zoo.models.source_digest", lambda _: "edited")
    assert plan().out != usual


def test_another_optimizer_drops_the_rate_and_decay_of_the_preset():
    def rate_and_decay(**options):
        config = plan(preset="paper", **options).record.config
        return config["learning_rate"], config["weight_decay"]

    assert rate_and_decay(optimizer="sgd") == (0.1, 1e-4)
    assert rate_and_decay(optimizer="adamw") == (None, 0)
    assert rate_and_decay(optimizer="adamw", learning_rate=0.1) == (0.1, 0)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("convent", {}, "Did you mean 'convnet'"),
        (object(), {}, "lacks Config, card, build"),
        ("convnet", {"preset": "papr"}, "Did you mean 'paper'"),
        ("convnet", {"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ("convnet", {"data": "mnsit"}, "Did you mean 'mnist'"),
        ("convnet", {"data": "no/such.txt"}, "no file or folder no/such.txt"),
        ("convnet", {"data": ""}, "--data is empty"),
        ("convnet", {"data": "python_docs"}, "takes images, but python_docs holds text"),
        ("convnet", {"data": __file__}, "Images come as a folder"),
        ("transformer", {"data": "."}, "Found no plain text under"),
        ("transformer", {"preset": "gpt2"}, "Give yours with --data"),
        ("convnet", {"steps": 0}, "--steps cannot be 0"),
        ("convnet", {"steps": 1.5}, "--steps cannot be 1.5"),
        ("convnet", {"steps": 1, "epochs": 1}, "Give only one"),
        ("convnet", {"epochs": 1e9}, "--steps cannot be"),
        ("convnet", {"epochs": 1e308}, "--epochs cannot be"),
        ("convnet", {"batch_size": 1}, "--batch-size of 2 or more"),
        ("convnet", {"data": "~nobody-at-all/x"}, "no file or folder"),
        ("convnet", {"out": "caf\udce9"}, "not valid Unicode"),
        ("convnet", {"seed": -1}, "--seed cannot be -1"),
        ("convnet", {"learning_rate": float("nan")}, "--learning-rate cannot be nan"),
        ("convnet", {"learning_rate": float("inf")}, "--learning-rate cannot be inf"),
        ("convnet", {"dropout": 1}, "--dropout cannot be 1"),
        ("convnet", {"arch": "vgg"}, "Choose from: small, resnet"),
        ("convnet", {"precision": "float16"}, "Choose from: auto, float32, bfloat16"),
        ("convnet", {"device": "gpu"}, r"(?s)cannot use --device gpu.*\[cuda\]"),
        ("convnet", {"out": ""}, "--out is empty"),
        (toy, {"steps": 1}, "too few for 2 phases"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(model, options, message):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train(model, **options)
    assert not any(Path().iterdir())


@pytest.mark.parametrize("out", ["set", "set/0"])
def test_a_run_folder_may_not_hide_the_data(out):
    save_images("set", *stripes(12))
    with pytest.raises(zoo.Refusal, match="the data's own files"):
        zoo.train("mlp", data="set", out=out)
