"""One layer with tied weights and masking noise."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .weights import Batch, Weights


def loss(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    x = batch["image"].flatten(1) / 255
    h = w.dense("layers_0", x * (torch.rand_like(x) >= c.noise_levels[0])).sigmoid()
    z = torch.addmm(w["layers_0/decoder_bias"], h, w["layers_0/kernel"])
    return F.binary_cross_entropy_with_logits(z, x, reduction="sum") / len(x)


def embed(w: Weights, batch: Batch, *_: Any) -> Tensor:
    return w.dense("layers_0", batch["image"].flatten(1) / 255).sigmoid_()
