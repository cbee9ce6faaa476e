"""Each model's training loss, noise included. `c` is its config, and `spec` that of the data."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .weights import Weights

Batch = dict[str, Tensor]


def convnet(w: Weights, batch: Batch, c: Any, spec: Any) -> Tensor:
    count, side = batch["image"].shape[:2]
    padded = F.pad(batch["image"][..., 0], (c.shift,) * 4)
    top, left = torch.randint(2 * c.shift + 1, (2, count))
    images = padded.unfold(1, side, 1).unfold(2, side, 1)[torch.arange(count), top, left]
    x = ((images - spec.mean[0]) / spec.std[0])[:, None]
    for i, stride in enumerate((2, 2, 1)):
        x = F.relu(w.batch_norm(f"BatchNorm_{i}", w.conv(f"Conv_{i}", x, stride)), inplace=True)
    x = w.dense("Dense_0", x.permute(0, 2, 3, 1).flatten(1))
    logits = w.dense("head", F.relu(w.batch_norm("BatchNorm_3", x), inplace=True))
    return F.cross_entropy(logits, batch["label"], label_smoothing=c.label_smoothing)


def transformer(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    half = c.width // c.heads // 2
    angles = torch.arange(c.context)[:, None] * c.rotary_base ** (-torch.arange(half) / half)
    cos, sin = angles.cos(), angles.sin()

    def norm(x: Tensor) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], eps=1e-6)

    def rotate(x: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    x = F.embedding(batch["tokens"], w["tokens/embedding"])
    scale = c.sharpness / (2 * half) ** 0.5
    for block in (f"block_{i}" for i in range(c.layers)):
        qkv = w.dense(f"{block}/qkv", norm(x)).unflatten(-1, (3 * c.heads, -1)).transpose(1, 2)
        q, k, v = qkv.chunk(3, 1)
        q, k = rotate(norm(q)), rotate(norm(k))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)
        x = x + w.dense(f"{block}/attention_out", mixed.transpose(1, 2).flatten(2))
        x = x + w.dense(f"{block}/mlp_out", F.relu(w.dense(f"{block}/mlp_in", norm(x))).square())
    return F.cross_entropy(w.dense("head", norm(x)).flatten(0, 1), batch["targets"].flatten())


def dae(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    x = batch["image"].flatten(1) / 255
    h = w.dense("layers_0", x * (torch.rand_like(x) >= c.noise_levels[0])).sigmoid()
    z = torch.addmm(w["layers_0/decoder_bias"], h, w["layers_0/kernel"])
    return F.binary_cross_entropy_with_logits(z, x, reduction="sum") / len(x)


def gsn(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    """Two hidden layers. Nothing is computed that the loss does not need."""

    def salt_and_pepper(x: Tensor) -> Tensor:
        draw = torch.rand_like(x)
        return torch.where(draw < c.input_noise, draw < c.input_noise / 2, x)

    def noisy(a: Tensor) -> Tensor:
        return a.add(torch.randn_like(a), alpha=c.hidden_noise)

    clean = batch["image"].flatten(1) / 255
    h1 = torch.addmm(w["b1"], salt_and_pepper(clean), w["W1"]).tanh()
    logits = F.linear(h1, w["W1"], w["b0"])
    loss = F.binary_cross_entropy_with_logits(logits, clean)
    for _sweep in range((c.walkback or 4) - 1):
        h2 = noisy(noisy(torch.addmm(w["b2"], h1, w["W2"])).tanh())
        x = salt_and_pepper((torch.rand_like(logits) < logits.detach().sigmoid()).float())
        h1 = torch.addmm(w["b1"], x, w["W1"]).addmm(h2, w["W2"].T).tanh()
        logits = F.linear(h1, w["W1"], w["b0"])
        loss = loss + F.binary_cross_entropy_with_logits(logits, clean)
    return loss


def fast_weights(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    """The memory in its attention form, with the inputs of all steps from one lookup."""
    table = w.dense("cell/C", w.dense("expand", w["embedding"]))
    first, *later = F.embedding(batch["tokens"].T, table).unbind()
    strengths = c.fast_rate * c.decay ** torch.arange(len(later)).flip(0)

    def settle(z: Tensor) -> Tensor:
        gains = w["cell/LayerNorm_0/scale"], w["cell/LayerNorm_0/bias"]
        return F.relu(F.layer_norm(z, z.shape[-1:], *gains))

    states = [settle(first)]
    for x in later:
        z, past = torch.addmm(x, states[-1], w["cell/W/kernel"].T), torch.stack(states)
        looks = (past * F.relu(z)).sum(-1, keepdim=True) * strengths[-len(past) :, None, None]
        states.append(settle(z + (looks * past).sum(0)))
    return F.cross_entropy(w.dense("head", F.relu(w.dense("hidden", states[-1]))), batch["label"])
