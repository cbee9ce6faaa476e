"""Two hidden layers. Nothing is computed that the loss does not need."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .weights import Batch, Weights


def loss(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    def salt_and_pepper(x: Tensor) -> Tensor:
        draw = torch.rand_like(x)
        return torch.where(draw < c.input_noise, draw < c.input_noise / 2, x)

    def noisy(a: Tensor) -> Tensor:
        return a.add(torch.randn_like(a), alpha=c.hidden_noise)

    clean = batch["image"].flatten(1) / 255
    h1 = torch.addmm(w["b1"], salt_and_pepper(clean), w["W1"]).tanh()
    logits = F.linear(h1, w["W1"], w["b0"])
    total = F.binary_cross_entropy_with_logits(logits, clean)
    for _sweep in range((c.walkback or 4) - 1):
        h2 = noisy(noisy(torch.addmm(w["b2"], h1, w["W2"])).tanh())
        x = salt_and_pepper((torch.rand_like(logits) < logits.detach().sigmoid()).float())
        h1 = torch.addmm(w["b1"], x, w["W1"]).addmm(h2, w["W2"].T).tanh()
        logits = F.linear(h1, w["W1"], w["b0"])
        total = total + F.binary_cross_entropy_with_logits(logits, clean)
    return total


def embed(w: Weights, batch: Batch, *_: Any) -> Tensor:
    return torch.addmm(w["b1"], batch["image"].flatten(1) / 255, w["W1"]).tanh_()
