"""A hybrid recogniser: a net names each frame's HMM state, and Viterbi the word. See `hmm.py`."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int
from msgspec import Meta

from zoo.data import SpeechOptions, SpeechSpec
from zoo.data.audio import DECIBELS, FEWEST_FRAMES
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.classification import ACCURACY, ClassifierOptions, Judge
from zoo.layers.lengths import by_length
from zoo.layers.linear import Linear
from zoo.layers.noise import dropout_keys
from zoo.models.acoustic.hmm import chains, flat_start, viterbi
from zoo.options import Fraction, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Heatmap,
    Outputs,
    Phase,
    Preset,
    Recipe,
    Tree,
)

QUIET = 255 * (1 - 35 / DECIBELS)  # the flat start takes 35 dB below the peak for silence
ACOUSTIC_SCALE = 0.1  # frames overlap, so a path's probability counts the same evidence many times
RECENT = 0.99  # the decay of the counts behind priors and transitions


@dataclass(frozen=True)
class Config(BackpropOptions, ClassifierOptions, SpeechOptions):
    states: Annotated[int, Meta(ge=1, le=FEWEST_FRAMES)] = 5
    """In each word's HMM."""
    neighbours: Annotated[int, Meta(ge=0, le=50)] = 5
    """Frames that the net sees on each side of the one that it names."""
    widths: tuple[Size, ...] = (256, 256, 256)
    """Units of each hidden layer."""
    dropout: Fraction = 0.1
    """The chance that a hidden unit is left out."""
    realignments: Annotated[int, Meta(ge=0, le=16)] = 2
    """Phases after the flat start. Each learns the alignment that the one before it finds."""


_DIGITS = Config(select="last", learning_rate=2e-3, weight_decay=0.05, warmup_steps=20)
_ANCHOR = "Kymatio's example, on an earlier release"

card = Card(
    summary="Hybrid speech recogniser: a deep net over HMM states, decoded by Viterbi",
    paper="Hinton et al. 2012, Deep Neural Networks for Acoustic Modeling in Speech Recognition",
    data=("speech",),
    presets={
        "quick": Preset(
            "generated tunes of three notes, offline",
            replace(_DIGITS, widths=(128, 128), realignments=1),
            data="tunes",
            batch_size=16,
            steps=800,
            evaluations=4,
        ),
        "fast": Preset(
            "the Free Spoken Digits, with three layers of 256",
            _DIGITS,
            data="fsdd",
            batch_size=16,
            epochs=24,
            evaluations=6,
        ),
        "paper": Preset(
            "the Free Spoken Digits, with five layers of 2,048 on 15 frames",
            replace(_DIGITS, widths=(2048,) * 5, neighbours=7, dropout=0.2, learning_rate=5e-4),
            data="fsdd",
            batch_size=16,
            epochs=60,
            evaluations=12,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(
                _DIGITS,
                bands=16,
                states=3,
                neighbours=1,
                widths=(32,),
                realignments=1,
                learning_rate=0.01,
            ),
            data="tunes",
            batch_size=16,
            steps=200,
            evaluations=2,
        ),
    },
    threshold=(ACCURACY, 0.7),
    claims=[
        Claim("fast", "test/accuracy", 0.98, _ANCHOR, "higher"),
        Claim("fast", "test/accuracy", None, "a new voice", options={"test_speaker": "george"}),
        Claim("paper", "test/accuracy", 0.98, _ANCHOR, "higher"),
    ],
    inherit=lambda config, earlier: (
        keeping("states", "neighbours", "widths", "bands")(config, earlier) | {"test_speaker": None}
    ),
)


class AcousticModel(nn.Module):
    """From a window of frames to the logits of the state in its middle."""

    outputs: int
    neighbours: int
    widths: tuple[int, ...]
    dropout: float = 0.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, frames: Float[Array, "batch time bands"], length: Int[Array, "batch"], train: bool
    ) -> Float[Array, "batch time outputs"]:
        batch, time, _ = frames.shape
        # A window that overhangs the recording repeats its first or its last frame.
        window = np.arange(time)[:, None] + np.arange(-self.neighbours, self.neighbours + 1)
        x = jax.vmap(lambda own, n: own[jnp.clip(window, 0, n - 1)])(frames, length)
        x = x.reshape(batch, time, -1)
        for width in self.widths:
            x = nn.Dropout(self.dropout)(nn.relu(Linear(width, dtype=self.dtype)(x)), not train)
        return Linear(self.outputs, name="head")(x)


def network(config: Config, spec: SpeechSpec, dtype: Any = np.float32) -> AcousticModel:
    """The Linen module that `config` describes. It takes `spec.standardize(frames)`."""
    outputs = 1 + len(spec.classes) * config.states
    return AcousticModel(outputs, config.neighbours, config.widths, config.dropout, dtype)


def build(config: Config, spec: SpeechSpec, compute: Compute) -> Recipe:
    net: Any = network(config, spec, compute.dtype)
    judge, words = Judge(config, spec, ACCURACY), chains(len(spec.classes), config.states)
    spec.require_classes()

    def logits(variables: Tree, batch: Batch, key: Array | None = None) -> Array:
        given = spec.standardize(batch["frames"]), batch["length"], key is not None
        return net.apply(variables, *given, rngs=dropout_keys(key))

    def hybrid(variables: Tree, batch: Batch) -> tuple[Array, Array]:
        """ln p(x | state) = ln p(state | x) − ln p(state) + a constant, and each state's a_jj."""
        frames, visits = (variables["counts"][name] + 1e-3 for name in ("frames", "visits"))
        emissions = nn.log_softmax(logits(variables, batch)) - jnp.log(frames / frames.sum())
        return emissions, (1 - visits / frames).clip(0.1, 0.99)

    def decode(variables: Tree, batch: Batch) -> Float[Array, "batch words"]:
        emissions, stay = hybrid(variables, batch)
        each_word = jax.vmap(viterbi, (1, 0, None))
        scores, _ = jax.vmap(each_word, (0, None, 0))(
            emissions[..., words], stay[words], batch["length"]
        )
        return ACOUSTIC_SCALE * scores

    def align(aligner: Tree, batch: Batch) -> Int[Array, "batch time"]:
        """Each frame's state, given its word: by an earlier net, or evenly if there is none."""
        chain = jnp.asarray(words)[batch["label"]]
        if aligner is None:
            evenly = jax.vmap(flat_start, (0, 0, None, None))
            path = evenly(batch["frames"].max(-1), batch["length"], config.states, QUIET)
        else:
            emissions, stay = hybrid(aligner, batch)
            emissions = jnp.take_along_axis(emissions, chain[:, None], -1)
            _, path = jax.vmap(viterbi)(emissions, stay[chain], batch["length"])
        return jnp.take_along_axis(chain, path, -1)

    def init(previous: Tree, key: Array, sample: Batch) -> Tree:
        if previous:
            return {**usable(previous), "aligner": usable(previous)}
        variables = net.init(
            key, spec.standardize(sample["frames"][:1]), sample["length"][:1], False
        )
        return {**variables, "counts": {k: jnp.zeros(net.outputs) for k in ("frames", "visits")}}

    def usable(state: Tree) -> Tree:
        return {name: state["weights"][name] for name in ("params", "counts")}

    def loss(variables: Tree, batch: Batch, key: Array) -> Any:
        states, guesses = align(variables.get("aligner"), batch), logits(variables, batch, key)
        heard = jnp.arange(states.shape[1]) < batch["length"][:, None]
        losses = optax.softmax_cross_entropy_with_integer_labels(guesses, states)
        entered = heard & (jnp.diff(states, prepend=-1) != 0)
        counts = {
            name: RECENT * variables["counts"][name]
            + jax.nn.one_hot(states, net.outputs).sum((0, 1), where=counted[..., None])
            for name, counted in {"frames": heard, "visits": entered}.items()
        }
        return losses.mean(where=heard), ({}, {"counts": counts})

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        scores, label = decode(variables, batch), batch["label"]
        losses = optax.softmax_cross_entropy_with_integer_labels(scores, label)
        return {**batch, **judge(losses, scores, label)}

    def phase(name: str) -> Phase:
        whole = backprop_phase(config, init=init, loss=loss, evaluate=evaluate, name=name)
        return replace(by_length(whole, spec.widths, "frames"), weights=usable)

    def figures(variables: Tree, outputs: Outputs, _: Array) -> dict[str, Figure]:
        first = {name: rows[:1] for name, rows in outputs.items()}
        both = compute.jit(lambda *given: (nn.softmax(logits(*given)[0]), align(*given)[0]))
        posteriors, path = jax.device_get(both(variables, first))
        picture = _alignment(spec, first, words[first["label"][0], :-1], posteriors, path)
        return {"alignment": picture, "confusion": judge.confusion(outputs)}

    names = ["flat start", *(f"realignment {i + 1}" for i in range(config.realignments))]
    return Recipe(
        phases=list(map(phase, names)),
        predict=lambda variables, batch: nn.softmax(decode(variables, batch)),
        figures=figures,
        **judge.duties,
    )


def _alignment(
    spec: SpeechSpec, first: Batch, chain: np.ndarray, posteriors: np.ndarray, path: np.ndarray
) -> Heatmap:
    length, word = first["length"][0], spec.classes[first["label"][0]]
    parts = {
        "mel bands": (first["frames"][0].T[::-1] / 255) ** 2,
        "p(state)": posteriors[:, chain].T,
        "Viterbi": path == chain[:, None],
    }
    caption = (
        f"A held-out {word!r}, a frame every 10 ms: its spectrum, the net's belief in silence and "
        "in each state of that word, and the path that Viterbi finds."
    )
    return Heatmap.of_bands({name: part[:, :length] for name, part in parts.items()}, caption)
