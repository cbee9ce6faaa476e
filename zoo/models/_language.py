"""What the models of the next token share: their loss, their sampling and their answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int

from zoo.console import say
from zoo.data import TextSpec
from zoo.layers.decoding import Decoder, Generator, Sampling
from zoo.layers.noise import dropout_keys
from zoo.options import Count, parse
from zoo.recipe import Batch, Compute, Mean, Objective, Tree

LOSS = Objective("val/loss", "lower")
LIKELIEST = 10  # tokens in the answer of `zoo predict`


@dataclass(frozen=True)
class Writing(Sampling):
    """The options of `sample`."""

    prompt: str = ""
    length: Count = 400  # tokens to add


def loss(
    net: Decoder,
    variables: Tree,
    tokens: Int[Array, "batch time"],
    targets: Int[Array, "batch time"],
    dropout_key: Array | None = None,
) -> Float[Array, "batch time"]:
    """−ln p(targets[t] | tokens[:t + 1]) at every position. A key turns dropout on."""
    rngs = dropout_keys(dropout_key)
    logits, _ = net.apply(variables, tokens, train=bool(rngs), rngs=rngs)
    return optax.softmax_cross_entropy_with_integer_labels(logits, targets)


def per_token(losses: Float[Array, "batch time"], batch: Batch) -> Mean:
    return Mean(losses.sum(-1, where=batch["scored"]), batch["scored"].sum(-1))


def duties(net: Decoder, init: Callable[..., Tree]) -> dict[str, Any]:
    """The arguments of a `backprop_phase`."""

    def train_loss(variables: Tree, batch: Batch, key: Array) -> Any:
        return loss(net, variables, batch["tokens"], batch["targets"], key).mean(), ({}, {})

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Mean]:
        return {"loss": per_token(loss(net, variables, batch["tokens"], batch["targets"]), batch)}

    return {
        "init": lambda _, key, sample: init(key, sample["tokens"][:1]),
        "loss": train_loss,
        "evaluate": evaluate,
    }


def abilities(net: Decoder, spec: TextSpec, compute: Compute, writer: Any = None) -> dict[str, Any]:
    """The fields of a `Recipe`. A `writer` samples in place of a `net` that shards its batch."""
    generate = Generator(writer or net, compute.jit)

    def sample(variables: Tree, key: Array, count: int, **options: object) -> list[str]:
        """Continuations of the prompt, each with the prompt in front."""
        writing = parse(Writing, options)
        prompt = spec.prompt(writing.prompt)
        if len(prompt) > net.context:
            say(f"The prompt has {len(prompt)} tokens. The model sees the last {net.context}.")
        sampling = Sampling(writing.temperature, writing.top_k, writing.top_p)
        rows = generate(variables, key, np.tile(prompt, (count, 1)), writing.length, sampling)
        # Decoded after the prompt, since some tokenisers drop the space that opens a text.
        decode, known = spec.tokenizer.decode, prompt.tolist()
        return [writing.prompt + decode(known + row)[len(decode(known)) :] for row in rows.tolist()]

    def predict(variables: Tree, batch: Batch) -> Array:
        """The probability of each token to come next."""
        logits, _ = net.apply(variables, batch["tokens"], only=batch["length"] - 1)
        return jax.nn.softmax(logits[:, 0])

    def answer(_: Tree, probabilities: np.ndarray) -> dict[str, Any]:
        return likeliest(probabilities, lambda token: spec.tokenizer.decode([token]))

    return {"select": LOSS, "sample": sample, "predict": predict, "answer": answer}


def likeliest(probabilities: np.ndarray, spell: Callable[[int], str]) -> dict[str, Any]:
    """An answer with the first few tokens of a vocabulary."""
    found: dict[str, float] = {}
    for token in np.argsort(-probabilities, kind="stable")[:LIKELIEST].tolist():
        found.setdefault(spell(token), float(probabilities[token]))
    return {"label": next(iter(found)), "probabilities": found}


def mean_over_text(
    features: Float[Array, "batch time width"], batch: Batch
) -> Float[Array, "batch width"]:
    written = np.arange(features.shape[1]) < batch["length"][:, None]
    return features.mean(1, where=written[..., None])
