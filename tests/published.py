"""Folders in the Hub's format, with seeded weights, and what PyTorch computes from them.

`test_parity.py` checks the `LOGITS` against transformers and timm. The other tests need neither.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer

TEXT = "the cat sat on the mat, and the dog sat on the cat.\n"
IMAGE = np.random.RandomState(1).randint(0, 256, (1, 40, 40, 3)).astype(np.uint8)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BLANKED = "The cats sat on the [MASK], and the dog."
LOGITS = {  # the first five: of the token after TEXT, of the blank, or of the classes of IMAGE
    "bert": [0.00832, -0.87833, -0.83901, 0.32673, 1.14959],
    "gpt2": [1.88863, -0.57795, 0.8644, -1.38738, -1.05781],
    "resnet18": [1.47082, -0.89748, 0.45031, -1.3843, 0.71463],
    "resnet50": [-5.3922, 0.16049, 0.6377, -2.3247, -1.6891],
}


def write(name):
    folder, random = Path(name), np.random.RandomState(0)
    folder.mkdir()
    config, shapes = (
        _resnet(name) if "resnet" in name else {"gpt2": _gpt2, "bert": _bert}[name](folder)
    )

    def draw(key, shape):
        if len(shape) > 1:
            return random.uniform(-1, 1, shape) * (3 / np.prod(shape[1:])) ** 0.5
        return random.uniform(-0.3, 0.3, shape) + key.endswith(("weight", "var", "gamma"))

    weights = {key: draw(key, shape).astype(np.float32) for key, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return name


def _gpt2(folder, width=16):
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [TEXT], 260, special_tokens=["<|endoftext|>"], show_progress=False
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    shapes = {"wte.weight": (264, width), "wpe.weight": (64, width)}  # four rows are padding
    layers = {"ln_f": (width,)}
    for at in ("h.0", "h.1"):
        layers |= {f"{at}.ln_1": (width,), f"{at}.ln_2": (width,)}
        layers |= {f"{at}.attn.c_attn": (width, 3 * width), f"{at}.attn.c_proj": (width, width)}
        layers |= {f"{at}.mlp.c_fc": (width, 4 * width), f"{at}.mlp.c_proj": (4 * width, width)}
    for layer, shape in layers.items():
        shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[-1:]}
    config = {"model_type": "gpt2", "vocab_size": 264, "activation_function": "gelu_new"}
    return config | {"n_layer": 2, "n_head": 2, "n_embd": width, "n_positions": 64}, shapes


def _bert(folder, width=16):
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] the cat ##s sat on mat , and dog ."
    BertWordPieceTokenizer({x: i for i, x in enumerate(words.split())}).save(
        str(folder / "tokenizer.json")
    )
    tables = {"word": 15, "position": 64, "token_type": 2}
    shapes = {f"bert.embeddings.{k}_embeddings.weight": (n, width) for k, n in tables.items()}
    square, norms = (width, width), ["bert.embeddings", "cls.predictions.transform"]
    layers = {"bert.pooler.dense": square, "cls.predictions.transform.dense": square}
    for at in ("bert.encoder.layer.0", "bert.encoder.layer.1"):
        parts = "self.query", "self.key", "self.value", "output.dense"
        layers |= {f"{at}.attention.{part}": square for part in parts}
        layers[f"{at}.intermediate.dense"] = 4 * width, width
        layers[f"{at}.output.dense"] = width, 4 * width
        norms += [f"{at}.attention.output", f"{at}.output"]
    for layer, shape in layers.items():
        shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
    shapes |= {f"{norm}.LayerNorm.{part}": (width,) for norm in norms for part in ("gamma", "beta")}
    config = {
        "model_type": "bert",
        "vocab_size": 15,
        "hidden_size": width,
        "intermediate_size": 4 * width,
    }
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}
    return config, shapes | {"cls.predictions.bias": (15,)}


def _resnet(name):
    shapes = {}

    def layer(conv, norm, *shape):
        shapes[f"{conv}.weight"] = (*shape, shape[-1])
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{norm}.{part}"] = shape[:1]

    layer("conv1", "bn1", channels := 64, 3, 7)
    for stage, blocks in enumerate((2, 2, 2, 2) if name == "resnet18" else (3, 4, 6, 3)):
        width = 64 * 2**stage
        plan = [(width, 3)] * 2 if name == "resnet18" else [(width, 1), (width, 3), (4 * width, 1)]
        for block in range(blocks):
            at, entering = f"layer{stage + 1}.{block}", channels
            for i, (leaving, size) in enumerate(plan, 1):
                layer(f"{at}.conv{i}", f"{at}.bn{i}", leaving, channels, size)
                channels = leaving
            if channels != entering:
                layer(f"{at}.downsample.0", f"{at}.downsample.1", channels, entering, 1)
    data = {"input_size": [3, 40, 40], "mean": MEAN, "std": STD}
    config = {"architecture": name, "num_classes": 5, "pretrained_cfg": data}
    return config, shapes | {"fc.weight": (5, channels), "fc.bias": (5,)}


def our_logits(trained, inputs):
    from zoo.models import bert, convnet, transformer
    from zoo.recipe import Compute

    jit = Compute(compiler_options=trained.placement.compute.compiler_options).jit
    if trained.name == "convnet":
        net = convnet.network(trained.config, trained.spec)
        return np.asarray(jit(net.apply)(trained.params, trained.spec.standardize(inputs)))
    if trained.name == "bert":  # at every token, though the row is padded
        rows = trained.spec.inputs([inputs], trained.config).arrays["tokens"]
        net = bert.network(trained.config, trained.spec, Compute())
        return np.asarray(jit(net.apply)(trained.params, rows, np.flatnonzero(rows)[None])[1])
    net = transformer.network(trained.config, trained.spec, Compute())
    tokens = trained.spec.tokenizer.encode(inputs).astype(np.int32)
    return np.asarray(jit(net.apply)(trained.params, tokens[None])[0])
