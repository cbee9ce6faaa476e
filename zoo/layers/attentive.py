"""A recurrent decoder that looks over its input before each word (Bahdanau et al. 2015)."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from zoo.layers.attention import additive_weights
from zoo.layers.beams import beam_search
from zoo.layers.linear import WEIGHTS, Linear, product
from zoo.layers.recurrent import CELLS, Carry


class Encoded(NamedTuple):
    """What an encoder hands over."""

    annotations: Float[Array, "batch places features"]  # h_j. With one place, there is no choice.
    present: Bool[Array, "batch places"]
    carry: Carry  # s_0


class Decoder(nn.Module):
    vocabulary: int
    embedding: int
    units: int
    features: int  # of an annotation
    cell: str = "gru"
    alignment: int | None = None  # hidden units of the attention. None: it takes the first place.
    gated: bool = False  # Xu et al. 2015: a gate scales each look, and the readout is linear
    dropout: float = 0.0
    dtype: Any = jnp.float32

    def setup(self) -> None:
        self.words = nn.Embed(self.vocabulary, self.embedding)
        self.rnn = CELLS[self.cell](self.units, self.dtype)
        self.C = self.param("C", WEIGHTS, (self.features, self.rnn.gates * self.units))
        if self.alignment:
            self.U = Linear(self.alignment, dtype=self.dtype)
            self.W = self.param("W", WEIGHTS, (self.units, self.alignment))
            self.v = self.param("v", nn.initializers.normal(0.05), (self.alignment,))
        if self.gated:
            self.beta = self.param("beta", nn.initializers.zeros, (self.units,))
        self.readout = Linear(self.embedding * (1 if self.gated else 2), dtype=self.dtype)
        self.bias = self.param("bias", nn.initializers.zeros, (self.vocabulary,))
        self.drop = nn.Dropout(self.dropout)

    def __call__(
        self, encoded: Encoded, previous: Int[Array, "batch time"], train: bool = False
    ) -> tuple[Float[Array, "batch time vocabulary"], Float[Array, "batch time places"]]:
        """Given the true word before each: its logits, and where the decoder looked."""
        y, keys = self.drop(self._embed(previous.T), not train), self._keys(encoded)

        def advance(carry: Carry, drive: Array) -> tuple[Carry, Any]:
            carry, c, alpha = self._step(encoded, keys, carry, drive)
            return carry, (carry[0], c, alpha)

        _, seen = jax.lax.scan(advance, encoded.carry, self.rnn.drive(y))
        s, c, alpha, y = (x.swapaxes(0, 1) for x in (*seen, y))
        return self._logits(s, c, y, train), alpha

    def search(
        self, encoded: Encoded, start: int, end: int, length: int, beams: int
    ) -> Int[Array, "batch length"]:
        """Each input's likeliest output. The tokens below `end` are marks, and never written."""
        decoder: Any
        decoder, variables = self.unbind()

        def of_one(encoded: Encoded, keys: Any) -> Array:
            encoded, keys = jax.tree.map(lambda x: x[None], (encoded, keys))

            def step(carry: Carry, previous: Array) -> Any:
                given = encoded, keys, carry, previous
                carry, logits = decoder.apply(variables, *given, method="next_word")
                is_word = jnp.arange(self.vocabulary) >= end
                return carry, jnp.where(is_word, nn.log_softmax(logits), -jnp.inf)

            return beam_search(step, encoded.carry, start, end, length, beams)

        return jax.vmap(of_one)(encoded, self._keys(encoded))

    def next_word(
        self, encoded: Encoded, keys: Any, carry: Carry, previous: Int[Array, "batch"]
    ) -> tuple[Carry, Float[Array, "batch vocabulary"]]:
        y = self._embed(previous)
        carry, c, _ = self._step(encoded, keys, carry, self.rnn.drive(y))
        return carry, self._logits(carry[0], c, y, train=False)

    def _embed(self, words: Array) -> Array:
        return self.words(words) * self.embedding**0.5  # the table is small, since it is also E_o

    def _keys(self, encoded: Encoded) -> Array | None:
        return self.U(encoded.annotations) if self.alignment else None  # U·h_j, the same each step

    def _step(self, encoded: Encoded, keys: Any, carry: Carry, drive: Array) -> Any:
        s, h = carry[0], encoded.annotations
        alpha = jnp.ones((len(s), 1))
        if self.alignment:  # the query is s_{i−1}
            alpha = additive_weights(product(s, self.W, self.dtype), keys, self.v, encoded.present)
        c = (alpha[..., None] * h).sum(1)  # c_i = Σ_j α_ij·h_j
        if self.gated:
            c *= nn.sigmoid(s @ self.beta)[:, None]
        # s_i = f(s_{i−1}, y_{i−1}, c_i)
        carry, _ = self.rnn.step(carry, drive + product(c, self.C, self.dtype))
        return carry, c, alpha

    def _logits(self, s: Array, c: Array, y: Array, train: bool) -> Array:
        t = self.readout(self.drop(jnp.concatenate([s, c, y], -1), not train))
        if not self.gated:
            t = jnp.maximum(*jnp.split(t, 2, -1))  # maxout
        return product(self.drop(t, not train), self.words.embedding.T, self.dtype) + self.bias
