"""The neural probabilistic language model, in the letters of Bengio et al. 2003."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from zoo.layers.linear import Linear

Earlier = Float[Array, "batch order-2 embedding"]  # the vectors of the words before a window


class NeuralLanguageModel(nn.Module):
    vocabulary: int
    context: int
    order: int = 5  # n
    embedding: int = 30  # m
    units: int = 100  # h
    direct: bool = False
    dropout: float = 0.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        tokens: Int[Array, "batch time"],
        train: bool = False,
        cache: Earlier | None = None,
        start: int | Array = 0,
        only: Int[Array, "batch"] | None = None,
    ) -> tuple[Float[Array, "batch time vocabulary"], Earlier]:
        """Logits for each next word, or for `only` one position, and the last words' vectors."""
        (batch, time), drop = tokens.shape, nn.Dropout(self.dropout, deterministic=not train)
        C = nn.Embed(self.vocabulary, self.embedding, name="tokens")
        read = jnp.hstack([self.empty_cache(batch) if cache is None else cache, C(tokens)])
        # x = (C(w_{t−n+1}), ..., C(w_{t−1}))
        x = drop(jnp.dstack([read[:, i : i + time] for i in range(self.order - 1)]))
        if only is not None:
            x = jnp.take_along_axis(x, only[:, None, None], axis=1)
        hidden = drop(jnp.tanh(Linear(self.units, dtype=self.dtype, name="hidden")(x)))
        # y = b + W·x + U·tanh(d + H·x), with W and U side by side
        features = jnp.dstack([hidden, x]) if self.direct else hidden
        return Linear(self.vocabulary, dtype=self.dtype, name="head")(features), read[:, time:]

    @nn.nowrap
    def empty_cache(self, batch: int) -> Earlier:
        return jnp.zeros((batch, self.order - 2, self.embedding))
