"""A recurrent language model, with plain, GRU or LSTM cells. They are in `zoo.layers.recurrent`."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from msgspec import Meta

from zoo.data import TextOptions, TextSpec
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.layers.linear import Linear
from zoo.layers.recurrent import CELLS, Carry, CellName
from zoo.layers.rivals import with_rivals
from zoo.models import _language
from zoo.models._language import LOSS, loss
from zoo.options import Fraction, Size, keeping
from zoo.recipe import (
    Batch,
    Card,
    Claim,
    Compute,
    Figure,
    Lines,
    Outputs,
    Passage,
    Phase,
    Preset,
    Recipe,
    Tree,
    spread,
)

__all__ = ["LanguageModel", "gradient_norms", "loss", "network"]


@dataclass(frozen=True)
class Config(BackpropOptions, TextOptions):
    cell: CellName = "lstm"
    """The recurrent cell."""
    baselines: bool = False
    """Train the other two cells beside it, with as many units, and compare them."""
    layers: Annotated[int, Meta(ge=1, le=16)] = 1
    """Recurrent layers, each reading the one below."""
    units: Size = 256
    """In each layer."""
    embedding: Size = 32
    """Numbers for each token."""
    dropout: Fraction = 0.0
    """On each layer's output, but never from one step to the next (Zaremba et al. 2014)."""


_SHARED = Config(learning_rate=0.01, clip_norm=1.0, schedule="trapezoid")

card = Card(
    summary="Recurrent language model: plain, GRU or LSTM, and how far back each can learn",
    paper="Hochreiter and Schmidhuber 1997, Long Short-Term Memory; Bengio, Simard and Frasconi "
    "1994; Cho et al. 2014",
    data=("text",),
    presets={
        "quick": Preset(
            "all three cells on the Python reference, offline",
            replace(_SHARED, units=96, baselines=True),
            data="python_docs",
            batch_size=32,
            steps=600,
            evaluations=6,
        ),
        "fast": Preset(
            "one layer of 256 LSTM units on Tiny Shakespeare",
            replace(_SHARED, context=128, weight_decay=0.1, dropout=0.05),
            data="tiny_shakespeare",
            batch_size=32,
            epochs=8,
            evaluations=8,
        ),
        "paper": Preset(
            "two layers of 512 on Tiny Shakespeare, with all three cells",
            replace(
                _SHARED,
                layers=2,
                units=512,
                embedding=64,
                context=256,
                dropout=0.3,
                learning_rate=2e-3,
                weight_decay=0.1,
                baselines=True,
            ),
            data="tiny_shakespeare",
            batch_size=32,
            epochs=40,
            evaluations=20,
        ),
        "tiny": Preset(
            "a few seconds, for tests",
            replace(_SHARED, units=32, embedding=16, context=16, dropout=0.02),
            data="python_docs",
            batch_size=32,
            steps=300,
            evaluations=2,
        ),
    },
    threshold=(LOSS, 2.5),
    claims=[
        Claim("fast", "val/loss", None, "nats per character", "lower"),
        Claim("paper", "val/loss", None, "nats per character", "lower"),
    ],
    inherit=lambda config, earlier: (
        keeping("cell", "layers", "units", "embedding", "baselines")(config, earlier)
        | earlier.same_tokens
    ),
)


class LanguageModel(nn.Module):
    vocabulary: int
    context: int  # the most steps that training ever takes from an empty state
    cell: str = "lstm"
    layers: int = 1
    units: int = 256
    embedding: int = 32
    dropout: float = 0.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        tokens: Int[Array, "batch time"],
        train: bool = False,
        cache: list[Carry] | None = None,
        start: int | Array = 0,
        only: Int[Array, "batch"] | None = None,
        nudge: Float[Array, "time batch embedding"] | float = 0.0,
    ) -> tuple[Float[Array, "batch time vocabulary"], list[Carry]]:
        """Logits for each next token, or for `only` one position, and each layer's last carry."""
        init = nn.initializers.normal(1.0)
        x = nn.Embed(self.vocabulary, self.embedding, embedding_init=init, name="tokens")(tokens.T)
        x, carries = x + nudge, []
        for i, carry in enumerate(cache or self.empty_cache(len(tokens))):
            carry, x = CELLS[self.cell](self.units, self.dtype, name=f"layer_{i}").read(x, carry)
            x = nn.Dropout(self.dropout)(x, not train)
            carries.append(carry)
        self.sow("intermediates", "features", x := x.swapaxes(0, 1))
        if only is not None:
            x = jnp.take_along_axis(x, only[:, None, None], axis=1)
        return Linear(self.vocabulary, dtype=self.dtype, name="head")(x), carries

    @nn.nowrap
    def empty_cache(self, batch: int) -> list[Carry]:
        return [(jnp.zeros((batch, self.units)),) * CELLS[self.cell].memories] * self.layers


def network(config: Config, spec: TextSpec, dtype: Any = np.float32) -> LanguageModel:
    """The Linen module that `config` describes."""
    shape = config.cell, config.layers, config.units, config.embedding
    return LanguageModel(len(spec.vocabulary), config.context, *shape, config.dropout, dtype)


def gradient_norms(
    net: Any, variables: Tree, tokens: Int[Array, "batch time"], target: Int[Array, "batch"]
) -> Float[Array, "time"]:
    """‖∂ ln p(target) / ∂x_{T−k}‖ for k = 0, 1, ...: how much an input k steps back can teach."""

    def last(nudge: Array) -> Array:
        logits = net.apply(variables, tokens, nudge=nudge)[0][:, -1]
        return jnp.take_along_axis(nn.log_softmax(logits), target[:, None], -1).sum()

    gradient = jax.grad(last)(jnp.zeros((*tokens.T.shape, net.embedding)))
    return jnp.linalg.norm(gradient, axis=-1).mean(-1)[::-1]


def build(config: Config, spec: TextSpec, compute: Compute) -> Recipe:
    cells = [config.cell, *(k for k in CELLS if config.baselines and k != config.cell)]
    nets: dict[str, Any] = {
        cell: network(config, spec, compute.dtype).clone(cell=cell) for cell in cells
    }
    net = nets[config.cell]
    abilities = _language.abilities(net, spec, compute)

    def phase(net: Any) -> Phase:
        return backprop_phase(config, **_language.duties(net, net.init))

    def evaluate(variables: Tree, batch: Batch, key: Array) -> dict[str, Any]:
        return {**every.evaluate(variables, batch, key), "window": batch["targets"]}

    def embed(variables: Tree, batch: Batch) -> Array:
        """The last layer's states, averaged over the text."""
        _, sown = net.apply(variables, batch["tokens"], mutable="intermediates")
        return _language.mean_over_text(sown["intermediates"]["features"][0], batch)

    def reach(variables: Tree, window: Array) -> dict[str, Array]:
        each = {config.cell: variables, **variables.get("rivals", {})}
        return {k: gradient_norms(nets[k], each[k], window[:, :-1], window[:, -1]) for k in cells}

    def figures(variables: Tree, outputs: Outputs, key: Array) -> dict[str, Figure]:
        [text] = abilities["sample"](variables, key, 1, temperature=0.8)
        drawn: dict[str, Figure] = {"sample": Passage(text)}
        if config.context > 1:
            norms = compute.jit(reach)(variables, spread(outputs["window"], 64))
            drawn["gradients"] = _vanishing(jax.device_get(norms))
        return drawn

    every = with_rivals(phase(net), {cell: phase(nets[cell]) for cell in cells[1:]})
    return Recipe([replace(every, evaluate=evaluate)], embed=embed, figures=figures, **abilities)


def _vanishing(norms: dict[str, np.ndarray]) -> Lines:
    decades = {cell: np.log10(x.clip(min=1e-30) / max(x[0], 1e-30)) for cell, x in norms.items()}
    caption = (
        "The gradient of a held-out prediction with respect to each earlier input, relative to "
        "the latest. At -3 an input teaches a thousand times less."
    )
    steps = np.arange(len(next(iter(norms.values()))))
    return Lines(steps, decades, "steps back", "log10 norm", caption)
