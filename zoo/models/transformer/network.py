"""A decoder-only transformer, with GPT-2's block or a modern one.

             gpt2 (Radford et al. 2019)      modern
positions    learned, added at the input     rotary, on queries and keys
norm         LayerNorm                       RMS without gains, also on queries and keys
activation   GELU                            ReLU²
head         the embedding, transposed       its own matrix
outputs      start small: 0.02 / √(2·layers) start at zero
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from zoo.errors import Refusal
from zoo.layers import attention
from zoo.layers.attention import Cache

Stream = Float[Array, "batch time width"]  # the residual stream, float32 at any dtype


@dataclass(frozen=True)
class Design:
    vocabulary: int
    context: int
    layers: int
    heads: int
    width: int
    modern: bool = False
    encoder: bool = False  # BERT's: the norm follows each sum, and a token sees all the others
    bias: bool = False
    tanh_gelu: bool = False
    dropout: float = 0.0
    rotary_base: float = 10_000.0
    sharpness: float = 1.0  # multiplies the scores, which QK-norm would hold below √d
    dtype: Any = jnp.float32
    fused_attention: bool = False
    remat: bool = False
    by_example: Callable[[Array], Array] = lambda x: x  # see `Compute.by_example`

    def check(self, context: int) -> None:
        multiple = self.heads * (2 if self.modern else 1)  # rotary positions turn pairs of channels
        if self.width % multiple:
            raise Refusal(
                f"--width {self.width} does not split into {self.heads} heads of "
                f"{'an even' if self.modern else 'equal'} size. Use a multiple of {multiple}."
            )
        if context > self.context:
            raise Refusal(
                f"--context {context} is more than the {self.context} --positions that the "
                "weights have."
            )

    def norm(self, x: Stream, name: str) -> Stream:
        if self.modern:
            return rms_norm(x)
        return nn.LayerNorm(1e-12 if self.encoder else 1e-5, use_bias=self.bias, name=name)(x)

    def dense(self, x: Array, features: int, name: str, is_output: bool = False) -> Array:
        if self.modern:
            init = nn.initializers.zeros if is_output else _normal(x.shape[-1] ** -0.5)
        elif self.encoder:  # 0.02 at BERT-Base's width. A narrow net needs more to get going.
            init = _normal(0.02 * math.sqrt(768 / self.width))
        else:
            init = _normal(0.02 / math.sqrt(2 * self.layers) if is_output else 0.02)
        layer = nn.Dense(features, self.bias, self.dtype, kernel_init=init, name=name)
        # As rows, the kernel's gradient is one plain product, which a CPU does far faster.
        return self.by_example(layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], features))

    @property
    def flops(self) -> int:
        """Of training on one token: 6 for each weight that multiplies it, and the attention's.

        It is the count of Chowdhery et al. 2022, appendix B, by which utilisation is compared.
        """
        weights = self.layers * 12 * self.width**2 + self.vocabulary * self.width
        return 6 * weights + 12 * self.layers * self.width * self.context


class Block(nn.Module):
    design: Design
    train: bool

    @nn.compact
    def __call__(
        self,
        x: Stream,
        positions: Int[Array, "time"],
        cache: Cache | None,
        present: Bool[Array, "batch time"] | None = None,
    ) -> tuple[Stream, Cache | None]:
        """Each token sees those that are `present`, or without that those up to itself."""
        d = self.design
        drop = nn.Dropout(d.dropout, deterministic=not self.train)
        batch, time, width = (x := d.by_example(x)).shape
        # An encoder has x = Norm(x + F(x)) in place of x += F(Norm(x)).
        before, after = (_unchanged, d.norm) if d.encoder else (d.norm, _unchanged)

        # x += Attention(Norm(x))
        qkv = d.dense(before(x, "attention_norm"), 3 * width, "qkv")
        q, k, v = jnp.split(qkv.reshape(batch, time, 3 * d.heads, -1).swapaxes(1, 2), 3, axis=1)
        if d.modern:
            q = attention.rotate(rms_norm(q) * d.sharpness, positions, d.context, d.rotary_base)
            k = attention.rotate(rms_norm(k), positions, d.context, d.rotary_base)
        if cache is not None:
            k, v = cache = cache.write(k, v, positions[0])
        if d.fused_attention and cache is None and not (self.train and d.dropout):
            mixed = attention.fused_causal_attention(q, k, v)
        else:
            if present is None:
                weights = attention.causal_weights(q, k, positions)
            else:
                weights = attention.weights(q, k, present[:, None, None])
            self.sow("intermediates", "attention", weights)
            mixed = drop(weights.astype(v.dtype)) @ v
        mixed = mixed.swapaxes(1, 2).reshape(x.shape)
        x = after(
            x + drop(d.dense(mixed, width, "attention_out", is_output=True)), "attention_norm"
        )

        # x += MLP(Norm(x))
        hidden = d.dense(before(x, "mlp_norm"), 4 * width, "mlp_in")
        hidden = jnp.square(nn.relu(hidden)) if d.modern else nn.gelu(hidden, d.tanh_gelu)
        return after(x + drop(d.dense(hidden, width, "mlp_out", is_output=True)), "mlp_norm"), cache


class Transformer(nn.Module):
    design: Design

    @nn.compact
    def __call__(
        self,
        tokens: Int[Array, "batch time"],
        train: bool = False,
        cache: list[Cache] | None = None,
        start: int | Array = 0,
        only: Int[Array, "batch"] | None = None,
    ) -> tuple[Float[Array, "batch time vocabulary"], list[Cache | None]]:
        """Logits for each next token, and the cache with `tokens` written from `start` on.

        With `only`, there are logits for just that position of each row.
        """
        d = self.design
        positions = start + jnp.arange(tokens.shape[1])
        init = _normal(1.0 if d.modern else 0.02)
        embed = nn.Embed(d.vocabulary, d.width, embedding_init=init, name="tokens")
        x = embed(tokens)
        if not d.modern:
            x += nn.Embed(d.context, d.width, embedding_init=init, name="positions")(positions)
        x = nn.Dropout(d.dropout, deterministic=not train)(x)

        caches: list[Cache | None] = [None] * d.layers
        if train and d.remat:
            x = self._rematerialised(x, positions)
        else:
            for i in range(d.layers):
                block = Block(d, train, name=f"block_{i}")
                x, caches[i] = block(x, positions, cache[i] if cache else None)

        x = d.norm(x, "final_norm")
        self.sow("intermediates", "features", x)
        if only is not None:
            x = jnp.take_along_axis(x, only[:, None, None], axis=1)
        if d.modern:
            logits = d.dense(x, d.vocabulary, "head", is_output=True)
        else:
            logits = x.astype(d.dtype) @ embed.embedding.astype(d.dtype).T
        return d.by_example(logits.astype(jnp.float32)), caches

    @nn.nowrap
    def _rematerialised(self, x: Stream, positions: Int[Array, "time"]) -> Stream:
        """The blocks as one loop that keeps only their inputs, and recomputes the rest.

        Written out, a compiler may recompute them all at once. A loop also compiles only once.
        """
        d, block = self.design, Block(self.design, train=True, parent=None)
        each = [self.variables["params"][f"block_{i}"] for i in range(d.layers)]
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)
        keys = jax.random.split(self.make_rng("dropout"), d.layers)

        def layer(x: Stream, own: Any) -> Any:
            return block.apply({"params": own[0]}, x, positions, None, rngs={"dropout": own[1]})

        return jax.lax.scan(jax.checkpoint(layer, prevent_cse=False), x, (stacked, keys))[0]

    @property
    def context(self) -> int:
        return self.design.context

    @nn.nowrap
    def empty_cache(self, batch: int) -> list[Cache]:
        d = self.design
        zeros = jnp.zeros((batch, d.heads, d.context, d.width // d.heads), d.dtype)
        return [Cache(zeros, zeros)] * d.layers


def rms_norm(x: Array) -> Array:
    """x / √mean(x²), computed in float32."""
    exact = x.astype(jnp.float32)
    return (exact * jax.lax.rsqrt(jnp.square(exact).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


def _unchanged(x: Stream, name: str) -> Stream:
    return x


_normal = nn.initializers.normal
