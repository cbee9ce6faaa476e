"""The memory in its attention form, with the inputs of all steps from one lookup."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .weights import Batch, Weights


def loss(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    return F.cross_entropy(_logits(w, batch["tokens"], c), batch["label"])


def predict(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    return _logits(w, batch["tokens"], c).float().softmax(-1)


def _logits(w: Weights, tokens: Tensor, c: Any) -> Tensor:
    table = w.dense("cell/C", w.dense("expand", w["embedding"]))
    first, *later = F.embedding(tokens.T, table).unbind()
    strengths = c.fast_rate * c.decay ** torch.arange(len(later), device=tokens.device).flip(0)

    def settle(z: Tensor) -> Tensor:
        return F.relu(w.layer_norm("cell/LayerNorm_0", z))

    states = [settle(first)]
    for x in later:
        z, past = torch.addmm(x, states[-1], w["cell/W/kernel"].T), torch.stack(states)
        looks = (past * F.relu(z)).sum(-1, keepdim=True) * strengths[-len(past) :, None, None]
        states.append(settle(z + (looks * past).sum(0)))
    return w.dense("head", F.relu(w.dense("hidden", states[-1])))
