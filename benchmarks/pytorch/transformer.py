"""Both blocks, with PyTorch's fused attention, and generation with a cache of fixed size."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .weights import Batch, Weights


def loss(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    logits = _logits(w, _states(w, batch["tokens"], c, c.dropout), c)
    return F.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten())


def predict(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    return _logits(w, _states(w, batch["tokens"], c)[:, -1], c).float().softmax(-1)


def embed(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    return _states(w, batch["tokens"], c).mean(1)


def sample(w: Weights, prompts: Tensor, c: Any, length: int, temperature: float) -> Tensor:
    """The prompts and what follows them must fit the context."""
    shape = c.layers, 2, len(prompts), c.heads, c.context, c.width // c.heads
    is_half = torch.is_autocast_enabled(prompts.device.type)
    cache = prompts.new_empty(shape, dtype=torch.bfloat16 if is_half else torch.float32)
    written, start = [prompts], 0
    for _ in range(length):
        logits = _logits(w, _states(w, written[-1], c, cache=cache, start=start)[:, -1], c)
        start += written[-1].shape[1]
        if temperature:  # the first of many exponential clocks: faster than `multinomial`
            logits = (logits / temperature).softmax(-1) / torch.empty_like(logits).exponential_()
        written.append(logits.argmax(-1, keepdim=True))
    return torch.cat(written, 1)


def _logits(w: Weights, x: Tensor, c: Any) -> Tensor:
    return w.dense("head", x) if c.block == "modern" else F.linear(x, w["tokens/embedding"])


def _turns(context: int, half: int, base: float, device: torch.device) -> tuple[Tensor, Tensor]:
    rates = base ** (-torch.arange(half, device=device) / half)
    angles = torch.arange(context, device=device)[:, None] * rates
    return angles.cos(), angles.sin()


_kept_turns = functools.cache(_turns)


def _states(
    w: Weights, tokens: Tensor, c: Any, dropout: float = 0, cache: Any = None, start: int = 0
) -> Tensor:
    is_modern, half, stop = c.block == "modern", c.width // c.heads // 2, start + tokens.shape[1]
    if is_modern:
        turns = _turns if torch.is_grad_enabled() else _kept_turns
        cos, sin = (x[start:stop] for x in turns(c.context, half, c.rotary_base, tokens.device))

    def norm(x: Tensor, name: str = "") -> Tensor:
        return F.rms_norm(x, x.shape[-1:], eps=1e-6) if is_modern else w.layer_norm(name, x)

    def rotate(x: Tensor) -> Tensor:
        a, b = norm(x).chunk(2, -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)

    def drop(x: Tensor) -> Tensor:
        return F.dropout(x, dropout) if dropout else x

    x = F.embedding(tokens, w["tokens/embedding"])
    x = drop(x if is_modern else x + w["positions/embedding"][start:stop])
    scale = (c.sharpness if is_modern else 1) / (2 * half) ** 0.5
    for i in range(c.layers):
        qkv = w.dense(f"block_{i}/qkv", norm(x, f"block_{i}/attention_norm"))
        q, k, v = qkv.unflatten(-1, (3 * c.heads, -1)).transpose(1, 2).chunk(3, 1)
        if is_modern:
            q, k = rotate(q), rotate(k)
        if cache is not None:
            cache[i, 0, :, :, start:stop], cache[i, 1, :, :, start:stop] = k, v
            k, v = cache[i, :, :, :, :stop]
        mixed = F.scaled_dot_product_attention(q, k, v, None, dropout, start == 0, scale=scale)
        x = x + drop(w.dense(f"block_{i}/attention_out", mixed.transpose(1, 2).flatten(2)))
        hidden = w.dense(f"block_{i}/mlp_in", norm(x, f"block_{i}/mlp_norm"))
        hidden = F.relu(hidden).square() if is_modern else F.gelu(hidden)
        x = x + drop(w.dense(f"block_{i}/mlp_out", hidden))
    return norm(x, "final_norm")
