"""A model in two phases with no gradient anywhere: it proves that the contract is general.

First k-means finds prototypes, then a perceptron learns to classify by the distances to them.
The two states have different structures, and one holds a typed PRNG key.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from zoo.recipe import Card, Mean, Objective, Phase, Preset, Recipe


@dataclass(frozen=True)
class Config:
    prototypes: int = 32
    noise: float = 0.05
    spoil: str = ""  # "loss" or "state" turns into NaN at the second phase's fifth step


ACCURACY = Objective("val/accuracy", "higher")
_PRESET = Preset("k-means, then a perceptron", Config(), "mnist_5k", 32, steps=90, evaluations=6)

card = Card(
    summary="A toy",
    paper="Rosenblatt 1958",
    data=("images",),
    presets={"quick": _PRESET, "tiny": _PRESET},
    threshold=(ACCURACY, 0.7),
)


def build(config, spec, compute):
    def flatten(batch):
        return batch["image"].reshape(len(batch["image"]), -1) / 255

    def distances(centres, x):
        return jnp.square(x[:, None] - centres).mean(-1)

    def init_centres(_, key, sample):
        centres = flatten(sample)[: config.prototypes]
        return {"centres": centres, "seen": jnp.ones(len(centres), jnp.int32), "key": key}

    def move_centres(state, batch, key, clock):
        own_key, draw = jax.random.split(state["key"])
        x = flatten(batch)
        x += config.noise * (jax.random.normal(key, x.shape) + jax.random.normal(draw, x.shape))
        far = distances(state["centres"], x)
        won = jax.nn.one_hot(far.argmin(-1), config.prototypes)
        seen = state["seen"] + won.sum(0).astype(jnp.int32)
        pull = won.T @ x - won.sum(0)[:, None] * state["centres"]
        centres = state["centres"] + pull / seen[:, None]
        return {"centres": centres, "seen": seen, "key": own_key}, {"loss": far.min(-1).mean()}

    def distortion(centres, batch, _):
        return {"loss": Mean(distances(centres, flatten(batch)).min(-1))}

    def features(weights, batch):
        return jax.nn.softmax(-100 * distances(weights["centres"], flatten(batch)))

    def init_perceptron(previous, _, sample):
        return {"centres": previous["centres"], "w": jnp.zeros((config.prototypes, classes))}

    def correct_mistakes(state, batch, key, clock):
        x = features(state, batch)
        guess = (x @ state["w"]).argmax(-1)
        error = jax.nn.one_hot(batch["label"], classes) - jax.nn.one_hot(guess, classes)
        w = state["w"] + (1 - clock.step / clock.steps) * x.T @ error
        loss = jnp.mean(guess != batch["label"])
        poison = jnp.where(clock.step == 4, jnp.nan, 0.0)
        w += poison if config.spoil == "state" else 0
        loss += poison if config.spoil == "loss" else 0
        return {**state, "w": w}, {"loss": loss}

    def predict(weights, batch):
        return features(weights, batch) @ weights["w"]

    def accuracy(weights, batch, _):
        guess = predict(weights, batch).argmax(-1)
        return {"accuracy": Mean(guess == batch["label"]), "guess": guess}

    classes = len(spec.classes)
    return Recipe(
        phases=[
            Phase("cluster", init_centres, move_centres, lambda s: s["centres"], distortion),
            Phase("classify", init_perceptron, correct_mistakes, lambda s: s, accuracy, share=2),
        ],
        select=ACCURACY,
        score=lambda _, outputs: {"classes_used": len(np.unique(outputs["guess"]))},
        predict=predict,
    )
