"""The end-to-end memory network, with adjacent tying: Aᵏ⁺¹ = Cᵏ, B = A¹ and Wᵀ = the last C."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

START = nn.initializers.normal(0.1)
FEW_WORDS = 512  # up to which one product with the whole table is faster than look-ups


class MemoryNetwork(nn.Module):
    vocabulary: int
    memory: int = 50
    embedding: int = 20
    hops: int = 3
    positions: bool = True
    ages: bool = True
    jitter: float = 0.1

    @nn.compact
    def __call__(
        self,
        facts: Int[Array, "batch facts words"],
        question: Int[Array, "batch words"],
        linear: bool = False,
        key: Array | None = None,
    ) -> tuple[Float[Array, "batch vocabulary"], Float[Array, "batch hops facts"]]:
        """The answer's logits and each hop's attention. `facts` has the latest first.

        `linear` leaves the softmax out of the attention. A `key` jitters the ages.
        """
        shape = self.hops + 1, self.embedding
        tables = self.param("words", START, (self.vocabulary, *shape))  # A¹, C¹, C², ...
        present = (facts > 0).any(-1)

        m = self.sentences(tables, facts)
        if self.ages:
            age = jnp.arange(facts.shape[1])[None]
            if key is not None:  # as if empty memories lay between the facts
                age += jax.random.bernoulli(key, self.jitter, present.shape).cumsum(-1)
            m += self.param("ages", START, (self.memory, *shape))[age.clip(max=self.memory - 1)]
        memories = jnp.unstack(m * present[..., None, None], axis=2)

        u, looks = self.sentences(tables[:, :1], question)[:, 0], []
        for a, c in itertools.pairwise(memories):
            p = (u[:, None] * a).sum(-1)
            if not linear:  # p_i = softmax(uᵀm_i), in which every empty slot scores 0
                empty = jnp.log(self.memory - present.sum(-1, keepdims=True))
                p = nn.softmax(jnp.hstack([jnp.where(present, p, -jnp.inf), empty]))[:, :-1]
            u += (p[..., None] * c).sum(1)  # uᵏ⁺¹ = uᵏ + Σ p_i·c_i
            looks.append(p)
        return (u @ tables[:, -1].T).at[:, 0].set(-1e9), jnp.stack(looks, 1)

    @nn.nowrap
    def sentences(
        self, tables: Float[Array, "vocabulary tables d"], words: Int[Array, "... words"]
    ) -> Float[Array, "... tables d"]:
        """m = Σ_j l_j ∘ A·x_j, with l_kj = 1 + 4·(k − (d+1)/2)·(j − (J+1)/2) / (d·J)"""
        is_word, d = words > 0, self.embedding
        J = is_word.sum(-1, keepdims=True).clip(min=1)
        j, k = jnp.arange(1, words.shape[-1] + 1), jnp.arange(1, d + 1)
        weights = jnp.stack([is_word, is_word * (j - (J + 1) / 2) / J], -2)
        if self.vocabulary <= FEW_WORDS:
            sums = jnp.tensordot(weights @ jax.nn.one_hot(words, self.vocabulary), tables, 1)
        else:
            sums = jnp.einsum("...tj,...jad->...tad", weights, tables[words])
        plain, slanted = jnp.unstack(sums, axis=-3)  # for the two terms of l
        return plain + 4 * (k - (d + 1) / 2) / d * slanted if self.positions else plain
