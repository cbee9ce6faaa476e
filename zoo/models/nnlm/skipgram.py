"""Skip-gram with negative sampling (Mikolov et al. 2013), for a whole window of text at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from zoo.recipe import Mean, Tree

DRAWS = 64  # noise words, which all the pairs of a window share


@dataclass(frozen=True)
class SkipGram:
    counts: Sequence[int]
    embedding: int = 100
    window: int = 5
    negatives: int = 5  # k
    subsample: float = 1e-3  # t
    exponent: float = 0.75

    def init(self, key: Array) -> Tree:
        shape = len(self.counts), self.embedding
        v = jax.random.uniform(key, shape, minval=-0.5, maxval=0.5) / self.embedding
        return {"params": {"tokens": {"embedding": v}, "contexts": {"embedding": jnp.zeros(shape)}}}

    def pairs(
        self, key: Array, tokens: Int[Array, "batch time"], present: Bool[Array, "batch time"]
    ) -> Bool[Array, "batch centre context"]:
        """Common words are dropped first, so a window reaches past them. Rare ones always are."""
        dropping, shortening = jax.random.split(key)
        ratio = self.subsample * sum(self.counts) / np.maximum(self.counts, 1)  # t/f
        chance = jnp.asarray(np.sqrt(ratio) + ratio, jnp.float32)[tokens] if self.subsample else 1
        kept = present & (tokens > 0) & (jax.random.uniform(dropping, tokens.shape) < chance)
        place = kept.cumsum(-1)
        distance = abs(place[:, :, None] - place[:, None])
        reach = jax.random.randint(shortening, (*tokens.shape, 1), 1, self.window + 1)
        return kept[:, :, None] & kept[:, None] & (distance > 0) & (distance <= reach)

    def loss(
        self, variables: Tree, key: Array, tokens: Int[Array, "batch time"], present: Array
    ) -> Mean:
        """−ln σ(u_o·v_c) − k·E_noise[ln σ(−u·v_c)], for each pair of a centre c and a context o"""
        pairing, drawing = jax.random.split(key)
        pairs, params = self.pairs(pairing, tokens, present), variables["params"]
        v, u = params["tokens"]["embedding"][tokens], params["contexts"]["embedding"]
        weights = np.array([0, *self.counts[1:]]) ** self.exponent
        cumulative = jnp.asarray(weights.cumsum() / weights.sum(), jnp.float32)
        noise = cumulative.searchsorted(jax.random.uniform(drawing, (len(tokens), DRAWS)), "right")

        real = nn.softplus(-jnp.einsum("bcd,bod->bco", v, u[tokens])).sum((1, 2), where=pairs)
        fake = nn.softplus(jnp.einsum("bcd,bnd->bcn", v, u[noise])).mean(-1)
        return Mean(real + self.negatives * (pairs.sum(-1) * fake).sum(-1), pairs.sum((1, 2)))
