import dataclasses
import math
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from zoo.data import TextSpec
from zoo.layers.decoding import Generator, Sampling
from zoo.models import transformer
from zoo.recipe import Compute

KEY = jax.random.key(0)
TOKENS = np.random.RandomState(0).randint(0, 65, (2, 16))
both_blocks = pytest.mark.parametrize("block", ["gpt2", "modern"])


def network(config, vocabulary=65, compute=None):
    spec = TextSpec(tuple(map(chr, range(vocabulary))))
    return transformer.network(config, spec, compute or Compute())


def scrambled(block, context=16, compute=None):
    """A small net with no weight at zero, so that every path matters."""
    config = transformer.Config(
        block=block, layers=2, heads=2, width=16, context=context, bias=True
    )
    net, random = network(config, compute=compute), np.random.RandomState(1)
    shapes = jax.eval_shape(network(config).init, KEY, TOKENS)
    return net, jax.tree.map(lambda x: random.normal(0, 0.3, x.shape).astype("f"), shapes)


@both_blocks
def test_it_equals_the_equations_written_out_in_numpy(block):
    net, variables = scrambled(block)
    p, tokens, modern = variables["params"], TOKENS[0], block == "modern"

    def rms(x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6)

    def norm(x, w, name):
        if modern:
            return rms(x)
        z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return z * w[name]["scale"] + w[name]["bias"]

    def linear(x, w):
        return x @ w["kernel"] + w["bias"]

    def rotary(x):
        z = (x[:, :4] + 1j * x[:, 4:]) * np.exp(
            1j * np.outer(range(16), 1e4 ** -(np.arange(4) / 4))
        )
        return np.hstack([z.real, z.imag])

    x = p["tokens"]["embedding"][tokens] + (0 if modern else p["positions"]["embedding"])
    for w in (p["block_0"], p["block_1"]):
        qkv = linear(norm(x, w, "attention_norm"), w["qkv"]).reshape(16, 3, 2, 8)
        heads = []
        for q, k, v in qkv.transpose(2, 1, 0, 3):
            q, k = (rotary(rms(q)), rotary(rms(k))) if modern else (q, k)
            weights = np.tril(np.exp(q @ k.T / math.sqrt(8)))
            heads.append(weights / weights.sum(-1, keepdims=True) @ v)
        x = x + linear(np.hstack(heads), w["attention_out"])
        h = linear(norm(x, w, "mlp_norm"), w["mlp_in"])
        h = np.maximum(h, 0) ** 2 if modern else h * (1 + np.vectorize(math.erf)(h / 2**0.5)) / 2
        x = x + linear(h, w["mlp_out"])
    x = norm(x, p, "final_norm")
    want = linear(x, p["head"]) if modern else x @ p["tokens"]["embedding"].T
    np.testing.assert_allclose(jax.jit(net.apply)(variables, TOKENS)[0][0], want, atol=1e-4)


@both_blocks
def test_a_token_never_sees_its_future(block):
    net, variables = scrambled(block)
    changed = TOKENS.copy()
    changed[:, 9] = (changed[:, 9] + 1) % 65
    before, after = (jax.jit(net.apply)(variables, tokens)[0] for tokens in (TOKENS, changed))
    np.testing.assert_array_equal(before[:, :9], after[:, :9])
    assert (np.abs(before - after)[:, 9:].max(-1) > 0).all()


@both_blocks
def test_cached_decoding_equals_the_full_pass(block):
    net, variables = scrambled(block)
    apply, cache, pieces = jax.jit(net.apply), net.empty_cache(2), []
    for start, stop in [(0, 5), *((t, t + 1) for t in range(5, 16))]:
        logits, cache = apply(variables, TOKENS[:, start:stop], cache=cache, start=start)
        pieces.append(logits)
    np.testing.assert_allclose(np.hstack(pieces), apply(variables, TOKENS)[0], atol=1e-4)


@both_blocks
@pytest.mark.parametrize("given", [1, 70, 80, 90])  # with and without prefill, full and overfull
def test_greedy_generation_equals_rerunning_the_whole_window(block, given):
    net, variables = scrambled(block, context=80)
    prompt, apply = np.random.RandomState(2).randint(0, 65, (1, given)), jax.jit(net.apply)
    window, want = prompt[0, -80:].tolist(), []
    for _ in range(100):
        window = window[40:] if len(window) > 80 else window
        logits, _ = apply(variables, np.array([window + [0] * (80 - len(window))]))
        want.append(int(np.asarray(logits)[0, len(window) - 1].argmax()))
        window.append(want[-1])
    assert Generator(net)(variables, KEY, prompt, 100, Sampling(0)).tolist() == [want]


@both_blocks
def test_the_first_loss_is_that_of_a_uniform_guess(block):
    net = network(transformer.Config(block=block, layers=2))
    loss = jax.jit(lambda: transformer.loss(net, net.init(KEY, TOKENS), TOKENS, TOKENS[::-1]))()
    assert loss.mean() == pytest.approx(math.log(65), abs=0.1)


@pytest.mark.parametrize(
    ("config", "vocabulary", "count"),
    [
        (transformer.Config(), 65, 804_096),
        (transformer.card.presets["paper"].config, 65, 10_745_088),
        (transformer.card.presets["gpt2"].config, 50_257, 124_439_808),
    ],
)
def test_parameter_counts(config, vocabulary, count):
    shapes = jax.eval_shape(network(config, vocabulary).init, KEY, TOKENS)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == count


@both_blocks
def test_fused_attention_is_given_the_same_problem(block):
    """JAX's reference kernel stands in for cuDNN, which needs a GPU."""
    kernel, asked = jax.nn.dot_product_attention, []

    def reference(*arguments, implementation, **options):
        asked.append(implementation)
        return kernel(*arguments, implementation="xla", **options)

    plain, variables = scrambled(block)
    fused, _ = scrambled(block, compute=Compute(fused_attention=True))
    with mock.patch("jax.nn.dot_product_attention", reference):
        logits, _ = jax.jit(fused.apply)(variables, TOKENS)
        # cuDNN cannot drop attention weights through JAX, so that case must not reach it.
        noisy = fused.clone(design=dataclasses.replace(fused.design, dropout=0.1))
        jax.eval_shape(lambda: transformer.loss(noisy, variables, TOKENS, TOKENS, KEY))
    assert asked == ["cudnn", "cudnn"]
    np.testing.assert_allclose(logits, jax.jit(plain.apply)(variables, TOKENS)[0], atol=1e-4)


@both_blocks
def test_bfloat16_stays_close_to_float32(block):
    exact, variables = scrambled(block)
    half, _ = scrambled(block, compute=Compute(dtype=jnp.bfloat16))
    one, other = (jax.jit(net.apply)(variables, TOKENS)[0] for net in (exact, half))
    assert 0 < np.abs(one - other).mean() < 0.05 * np.abs(one).mean()


SONG = "the cat sat on the mat; naïve 猫 ran.\n"


@pytest.fixture(scope="module")
def singers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("song")
    (folder / "song.txt").write_text(SONG * 200, "utf-8")
    options = {"preset": "tiny", "data": folder / "song.txt", "block": "modern", "steps": 150}
    return {
        name: zoo.train("transformer", out=folder / name, tokenizer=name, **options)
        for name in ("char", "bpe")
    }


@pytest.mark.xdist_group("singers")
class TestSampling:
    @pytest.mark.parametrize("tokenizer", ["char", "bpe"])
    def test_a_loaded_run_recites_what_it_learned(self, singers, tokenizer):
        [text] = zoo.load(singers[tokenizer].path).sample(prompt="the cat", temperature=0)
        assert len(text) >= 407
        assert (SONG * 100).startswith(text.removesuffix("\ufffd"))

    def test_the_seed_decides_the_samples(self, singers):
        one, again, other = (singers["char"].sample(2, seed, temperature=3) for seed in (1, 1, 2))
        assert one == again != other
        assert one[0] != one[1]

    def test_a_long_prompt_is_cropped_aloud(self, singers, capsys):
        [text] = singers["char"].sample(prompt=SONG * 2, length=10, temperature=0)
        assert text == SONG * 2 + SONG[:10]
        assert "The model sees the last 16" in capsys.readouterr().err

    def test_unseen_characters_are_named_or_spelled(self, singers):
        with pytest.raises(zoo.Refusal, match="never saw these characters: 'Z', '☃'"):
            singers["char"].sample(prompt="the Z☃")
        assert singers["bpe"].sample(prompt="the Z☃", length=2)[0].startswith("the Z☃")

    @pytest.mark.parametrize(
        "options", [{"temperature": -1}, {"top_k": 0}, {"top_p": 1.5}, {"count": 0}, {"topk": 1}]
    )
    def test_bad_options_are_refused(self, singers, options):
        with pytest.raises(zoo.Refusal, match=r"cannot be|Did you mean 'top_k'"):
            singers["char"].sample(**options)

    def test_the_validation_loss_scores_every_position_once(self, singers):
        run = singers["char"]
        text = SONG * 200
        ids = run.spec.tokenizer.encode(text[len(text) * 9 // 10 :]).astype(int)
        net = transformer.network(run.config, run.spec, Compute())
        loss = jax.jit(lambda w: transformer.loss(net, run.params, w[None, :-1], w[None, 1:])[0])
        losses = np.concatenate([loss(ids[i : i + 17]) for i in range(0, len(ids) - 1, 16)])
        assert run.metrics["val/count"] == len(losses) == len(ids) - 1
        assert run.metrics["val/loss"] == pytest.approx(losses.mean(), rel=1e-4)

    def test_another_text_is_scored_whole(self, singers):
        Path("other.txt").write_text("tam eht no tas tac", "utf-8")
        metrics = singers["char"].evaluate("other.txt")
        assert metrics["test/count"] == 17
        assert metrics["test/loss"] > 5 * singers["char"].metrics["val/loss"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"width": 50, "heads": 5, "layers": 0}, "--layers"), ({"width": 27}, "a multiple of 6")],
)
def test_refusals(options, message):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train("transformer", **{"heads": 3, **options})


def test_its_figures_take_whatever_it_writes():
    """Here letters and accents that Unicode would join into characters that it never saw."""
    Path("yoruba.txt").write_text("ọmọ́ kékeré náà lọ sí ilé ẹ̀kọ́ ni ode\n" * 400, "utf-8")
    run = zoo.train("transformer", preset="tiny", data="yoruba.txt", steps=1)
    assert list(run.figures) == ["curves", "sample", "attention"]
