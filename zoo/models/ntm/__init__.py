"""A Neural Turing machine learns a program from examples of it. See `machine.py`."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int
from msgspec import Meta

from zoo.data import TapeOptions, TapeSpec
from zoo.layers.backprop import BackpropOptions, backprop_phase, mean_loss
from zoo.layers.lengths import by_length
from zoo.layers.rivals import with_rivals
from zoo.models.ntm.machine import Baseline, TuringMachine
from zoo.options import Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Heatmap,
    Mean,
    Objective,
    Outputs,
    Phase,
    Preset,
    Recipe,
    Tree,
)


@dataclass(frozen=True)
class Config(BackpropOptions, TapeOptions):
    controller: Literal["lstm", "feedforward"] = "lstm"
    """The net that steers the heads."""
    units: Size = 100
    """Of the controller."""
    slots: Annotated[int, Meta(ge=3, le=2**16)] = 128
    """Locations in the memory. It cannot copy more vectors than that."""
    width: Size = 20
    """Numbers in each location."""
    baseline: Size | None = None
    """Train an LSTM of this many units beside it, with no memory to address."""


ERROR = Objective("val/bit_error", "lower")
_ADAM = Config(learning_rate=0.005, clip_norm=1.0, schedule="trapezoid", controller="feedforward")
_PAPER = Config(
    controller="feedforward",
    optimizer="rmsprop_momentum",
    beta2=0.95,
    clip_norm=10.0,
    schedule="constant",
    baseline=256,
)

card = Card(
    summary="Neural Turing machine: learns to copy and to recall, and runs on longer inputs",
    paper="Graves, Wayne and Danihelka 2014, Neural Turing Machines",
    data=("tapes",),
    presets={
        "quick": Preset(
            "copies up to 8 generated vectors and is tested on 16, beside an LSTM, offline",
            replace(_ADAM, longest=8, slots=32, width=12, units=64, baseline=64),
            data="copy",
            batch_size=16,
            steps=3000,
        ),
        "fast": Preset(
            "copies up to 20 vectors and is tested on 40, beside an LSTM",
            replace(_ADAM, baseline=256),
            data="copy",
            batch_size=16,
            steps=6000,
        ),
        "recall": Preset(
            "recalls among up to 6 items and is tested on 12, beside an LSTM",
            replace(_ADAM, controller="lstm", learning_rate=0.002, slots=64, baseline=256),
            data="recall",
            batch_size=32,
            steps=3000,
        ),
        "paper": Preset(
            "copying with RMSProp, one sequence at a time",
            _PAPER,
            data="copy",
            batch_size=1,
            steps=50_000,
            evaluations=20,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_ADAM, longest=2, slots=8, width=8, units=32, baseline=8, learning_rate=0.02),
            data="copy",
            batch_size=32,
            steps=400,
            evaluations=2,
        ),
    },
    threshold=(ERROR, 0.25),
    claims=[
        claim
        for preset in ("fast", "recall", "paper")
        for claim in (
            Claim(preset, "test/bit_error", None, "at twice the trained length", "lower"),
            Claim(preset, "test/bit_error/lstm", None, "the same, of an LSTM"),
        )
    ]
    + [
        Claim("paper", "test/bit_error", None, "another controller", options={"controller": "lstm"})
    ],
    inherit=keeping("controller", "units", "width", "baseline"),
)


def network(config: Config, spec: TapeSpec, dtype: Any = np.float32) -> TuringMachine:
    """The Linen module that `config` describes. It takes `unpacked(inputs.T, spec.bits + 2)`."""
    shape = config.units, config.slots, config.width
    return TuringMachine(spec.bits, *shape, config.controller == "lstm", dtype)


def unpacked(numbers: Int[Array, "..."], bits: int) -> Float[Array, "... bits"]:
    """The highest bit first."""
    return (numbers[..., None].astype(np.int32) >> np.arange(bits)[::-1] & 1).astype(np.float32)


def build(config: Config, spec: TapeSpec, compute: Compute) -> Recipe:
    machine = network(config, spec, compute.dtype)

    def run(net: Any, variables: Tree, batch: Batch) -> tuple[Array, Any]:
        logits, weightings = net.apply(variables, unpacked(batch["inputs"].T, spec.bits + 2))
        return logits.swapaxes(0, 1), weightings

    def phase(net: Any) -> Phase:
        def init(_: None, key: Array, sample: Batch) -> Tree:
            return net.init(key, jnp.zeros((1, 1, spec.bits + 2)))

        def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
            logits, targets = run(net, variables, batch)[0], unpacked(batch["targets"], spec.bits)

            def per_bit(x: Array) -> Mean:
                return Mean(x.mean(-1).sum(-1, where=batch["scored"]), batch["scored"].sum(-1))

            losses = optax.sigmoid_binary_cross_entropy(logits, targets)
            return {**batch, "loss": per_bit(losses), "bit_error": per_bit((logits > 0) != targets)}

        return backprop_phase(config, init=init, loss=mean_loss(evaluate), evaluate=evaluate)

    def predict(variables: Tree, batch: Batch) -> Array:
        """Each bit's probability, [batch, time, bits]. It is NaN until the answer begins."""
        bits = jax.nn.sigmoid(run(machine, variables, batch)[0])
        return jnp.where(batch["scored"][..., None], bits, jnp.nan)

    def attend(variables: Tree, batch: Batch) -> Float[Array, "batch 2 slots time"]:
        return run(machine, variables, batch)[1].transpose(2, 1, 3, 0)

    def answer(_: Tree, bits: np.ndarray) -> dict[str, Any]:
        vectors = (bits[~np.isnan(bits[:, 0])] > 0.5).astype(int).astype(str)
        return {"label": " ".join(map("".join, vectors))}

    def figures(variables: Tree, outputs: Outputs, _: Array) -> dict[str, Figure]:
        first = {name: outputs[name][:1] for name in ("inputs", "targets", "scored")}
        both = compute.jit(lambda *given: (predict(*given)[0], attend(*given)[0]))
        return _pictures(spec, first, *jax.device_get(both(variables, first)))

    lstm = config.baseline and phase(Baseline(spec.bits, config.baseline, compute.dtype))
    every = with_rivals(phase(machine), {"lstm": lstm} if lstm else {})
    return Recipe(
        phases=[by_length(every, spec.widths, "inputs", "targets", "scored")],
        select=Objective("val/loss", "lower"),
        predict=predict,
        answer=answer,
        attend=attend,
        figures=figures,
    )


def _pictures(
    spec: TapeSpec, first: Batch, bits: np.ndarray, heads: np.ndarray
) -> dict[str, Figure]:
    targets = np.where(first["scored"], unpacked(first["targets"][0], spec.bits).T, np.nan)
    tape = {"input": unpacked(first["inputs"][0], spec.bits + 2).T, "target": targets}
    # The memory is a ring: turn it so that the slots in use lie in one piece.
    used = heads.max((0, 2)) >= min(0.3, heads.max())
    order = np.roll(np.arange(len(used)), len(used) // 2)
    writing, reading = heads[:, order[used[order]]]
    return {
        "tape": Heatmap.of_bands(
            tape | {"output": bits.T}, "A test sequence, longer than any in training."
        ),
        "heads": Heatmap.of_bands(
            {"write": writing, "read": reading},
            "Where the two heads point (down) at each step of that sequence (across).",
        ),
    }
