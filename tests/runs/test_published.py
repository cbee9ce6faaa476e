import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import zoo
from tests import published
from tests.helpers import python
from tests.published import BLANKED, IMAGE, LOGITS, TEXT, our_logits


@pytest.mark.parametrize("name", LOGITS)
def test_logits_are_those_of_pytorch(name):
    trained = zoo.load(published.write(name))
    given, place = {"gpt2": (TEXT, -1), "bert": (BLANKED, 7)}.get(name, (IMAGE, ...))
    logits = our_logits(trained, given)[0, place]
    np.testing.assert_allclose(logits[:5], LOGITS[name], atol=1e-4)


def test_padding_is_no_token_and_the_end_of_a_text_is_one():
    trained = zoo.load(published.write("gpt2"))
    assert trained.predict("the").shape == (1, 260)
    assert trained.spec.tokenizer.encode("<|endoftext|>").tolist() == [0]


def test_fine_tuning_starts_from_the_weights_keeps_the_positions_and_exports_them_back():
    Path("a.txt").write_text(TEXT * 50)
    before = zoo.load(published.write("gpt2"))
    flags = {"context": 8, "steps": 1, "learning_rate": 1e-9}
    run = zoo.train("transformer", data="a.txt", init_from="gpt2", **flags)
    assert (run.record.preset, run.config.positions, run.config.layers) == ("finetune", 64, 2)
    run.export("back")
    for after in (run, zoo.load("back")):
        np.testing.assert_allclose(our_logits(after, TEXT), our_logits(before, TEXT), atol=1e-5)
    with pytest.raises(zoo.Refusal, match="more than the 64 --positions"):
        zoo.train("transformer", data="a.txt", init_from="gpt2", context=65)


def edit_config(**changes):
    path = Path("gpt2/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def drop_a_weight():
    weights = load_file("gpt2/model.safetensors")
    del weights["h.1.ln_2.bias"]
    save_file(weights, "gpt2/model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("gpt2/model.safetensors").rename("gpt2/pytorch_model.bin"), "run code"),
        (lambda: Path("gpt2/model.safetensors").write_bytes(b"<html>"), "is damaged"),
        (lambda: Path("gpt2/tokenizer.json").unlink(), "no tokenizer.json"),
        (drop_a_weight, "lacks 'h.1.ln_2.bias'"),
        (lambda: edit_config(n_positions=32), "do not fit its config.json"),
        (lambda: edit_config(n_layer=1), "has weights that"),
        (lambda: edit_config(model_type="llama"), "is a 'llama'"),
        (lambda: edit_config(layer_norm_epsilon=1e-3), "does not offer"),
    ],
)
def test_a_folder_that_cannot_be_taken_exactly_is_refused(spoil, message):
    published.write("gpt2")
    spoil()
    with pytest.raises(zoo.Refusal, match=message):
        zoo.load("gpt2")


def test_a_name_comes_from_the_hubs_cache_and_a_missing_one_names_the_manual_route():
    model = Path("hub/models--someone--tiny")
    (model / "snapshots").mkdir(parents=True)
    (model / "refs").mkdir()
    (model / "refs/main").write_text(commit := "0" * 40)
    Path(published.write("gpt2")).rename(model / "snapshots" / commit)
    code = """
import zoo
print(zoo.load("hf:someone/tiny").config.width)
try:
    zoo.load("hf:someone/other")
except zoo.Refusal as refusal:
    print(refusal)
"""
    printed = python(code, HF_HUB_CACHE="hub", HF_HUB_OFFLINE="1").stdout
    assert printed.startswith("16\nCannot get config.json of hf:someone/other")
    assert "give the local path" in printed
