"""Our architectures against PyTorch code that we did not write. It needs the `parity` extra.

The tests of released weights skip unless those are cached. HF_HUB_OFFLINE=0 downloads them: 1.5 GB.
"""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

import zoo
from tests import published
from tests.published import BLANKED, IMAGE, LOGITS, MEAN, STD, TEXT, our_logits

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")


def released(name):
    try:
        return zoo.load(f"hf:{name}")
    except zoo.Refusal as refusal:
        if "Cannot get" not in str(refusal):
            raise
        pytest.skip(str(refusal))


@torch.no_grad()
def their_text_logits(source, text, kind="AutoModelForCausalLM"):
    tokens = transformers.AutoTokenizer.from_pretrained(source)(text, return_tensors="pt")
    model, loading = getattr(transformers, kind).from_pretrained(source, output_loading_info=True)
    assert not loading["missing_keys"]
    return model(tokens["input_ids"]).logits.numpy()


@torch.no_grad()
def their_image_logits(model, images):
    pixels = np.float32((images / 255 - MEAN) / STD).transpose(0, 3, 1, 2)
    return model.eval()(torch.tensor(pixels)).numpy()


def assert_agree(ours, theirs):
    print(f"largest difference {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilgpt2"])
def test_released_gpt2(name):
    # Not a repeated phrase: there float32 puts PyTorch itself 3e-3 off its float64 result.
    text = "It's 3.5 km to Zürich,  they said.\n\n猫<|endoftext|>" + inspect.getdoc(sorted)
    assert_agree(our_logits(released(name), text), their_text_logits(name, text))


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-bert/bert-base-cased"])
def test_released_bert(name):
    text = "It's 3.5 km to [MASK], they said in Zürich.\n\n猫 " + inspect.getdoc(sorted)
    theirs = their_text_logits(name, text, "AutoModelForMaskedLM")
    assert_agree(our_logits(released(name), text), theirs)


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_released_resnet(name):
    ours, photographs = released(name), np.array(load_sample_images().images)[:, 100:324, 200:424]
    theirs = timm.create_model(f"hf_hub:{name}", pretrained=True)
    assert_agree(our_logits(ours, photographs), their_image_logits(theirs, photographs))


@pytest.mark.parametrize("name", LOGITS)
def test_the_stored_logits_are_those_of_pytorch(name):
    folder = Path(published.write(name))
    if name == "gpt2":
        fast = {"tokenizer_class": "PreTrainedTokenizerFast"}
        (folder / "tokenizer_config.json").write_text(json.dumps(fast))
        logits = their_text_logits(folder, TEXT)[0, -1]
    elif name == "bert":
        logits = their_text_logits(folder, BLANKED, "AutoModelForMaskedLM")[0, 7]
    else:
        model = timm.create_model(name, num_classes=5, checkpoint_path=folder / "model.safetensors")
        logits = their_image_logits(model, IMAGE)[0]
    assert logits[:5].tolist() == pytest.approx(LOGITS[name], abs=1e-4), logits[:5].round(5)


@pytest.mark.parametrize("flags", [{}, {"tokenizer": "bpe", "bias": True}, {"init_from": "gpt2"}])
def test_transformers_loads_an_exported_run(flags):
    published.write("gpt2")
    Path("a.txt").write_text(TEXT * 50)
    run = zoo.train("transformer", preset="tiny", data="a.txt", steps=20, **flags)
    run.export("exported")
    assert_agree(our_logits(run, TEXT[:16]), their_text_logits("exported", TEXT[:16]))
    tokenizer = transformers.AutoTokenizer.from_pretrained("exported")
    assert tokenizer.decode(tokenizer.encode(TEXT)) == TEXT
