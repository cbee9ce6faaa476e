"""The encoder. The decoder, with its attention, is `zoo.layers.attentive.Decoder`."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from zoo.layers.attentive import Decoder, Encoded
from zoo.layers.linear import Linear
from zoo.layers.recurrent import CELLS


class Translator(nn.Module):
    vocabulary: int  # of the source
    decoder: Decoder
    bidirectional: bool = True

    def __call__(
        self, source: Int[Array, "batch places"], previous: Int[Array, "batch time"], train: bool
    ) -> tuple[Float[Array, "batch time vocabulary"], Float[Array, "batch time places"]]:
        """The logits of each target word, given the one before it, and the alignment α."""
        return self.decoder(self.encode(source, train), previous, train)

    def translate(self, source: Int[Array, "batch places"], **search: Any) -> Array:
        return self.decoder.search(self.encode(source, train=False), **search)

    @nn.compact
    def encode(self, source: Int[Array, "batch places"], train: bool) -> Encoded:
        d, present = self.decoder, source > 0
        words = nn.Embed(self.vocabulary, d.embedding, name="words")(source.T) * d.embedding**0.5
        words = nn.Dropout(d.dropout)(words, not train)

        def read(name: str, units: int) -> Any:
            cell = CELLS[d.cell](units, d.dtype, name=name)
            return cell.read(words, present=present.T, reverse=name == "backward")

        if self.bidirectional:  # Bahdanau et al.: h_j = [→h_j; ←h_j]
            (last, *_), forward = read("forward", d.features // 2)
            (first, *_), backward = read("backward", d.features // 2)
            annotations, summary = jnp.dstack([forward, backward]), jnp.hstack([last, first])
            s = jnp.tanh(Linear(d.units, dtype=d.dtype, name="start")(first))  # s_0 = tanh(W·←h_1)
            carry = s, *[jnp.zeros_like(s)] * (CELLS[d.cell].memories - 1)
        else:  # Sutskever et al.: only the state after the reversed source reaches the decoder
            carry, annotations = read("backward", d.units)
            summary = jnp.zeros((len(source), d.features))
        if d.alignment is None:
            return Encoded(summary[:, None], present[:, :1], carry)
        return Encoded(annotations.swapaxes(0, 1), present, carry)
