"""One training step: a batch from data in memory, the loss, its gradient, AdamW or Muon."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import capsules, losses
from .losses import Batch
from .weights import Weights


def loss_of(model: str) -> Callable[[Weights, Batch, Any, Any], Tensor]:
    return getattr(capsules if model == "capsules" else losses, model)


def stepper(job: Any, w: Weights, data: Batch, compiled: bool) -> Callable[[], Tensor]:
    """The rates are those of a run's last steps, so that the weights stay as they were trained."""
    c, maybe_compile = job.config, torch.compile if compiled else lambda function: function
    is_muon = c.optimizer == "muon"
    hidden = [k for k in w.trained if is_muon and k.endswith("kernel") and "head/" not in k]
    matrices = [w[name] for name in hidden]
    momenta = [torch.zeros_like(matrix) for matrix in matrices]
    others = [x for name, x in w.trained.items() if name not in hidden]
    decayed = {"params": [x for x in others if x.ndim > 1], "weight_decay": c.weight_decay}
    groups = [decayed, {"params": [x for x in others if x.ndim < 2], "weight_decay": 0.0}]
    adam = torch.optim.AdamW(groups, job.rate, (c.momentum, c.beta2), fused=True)
    loss = maybe_compile(lambda batch: loss_of(job.model)(w, batch, c, job.spec))

    @maybe_compile
    @torch.no_grad()
    def muon(grads: list[Tensor]) -> None:
        for matrix, momentum, grad in zip(matrices, momenta, grads, strict=True):
            update = _orthogonal(grad.lerp(momentum.lerp_(grad, 1 - c.momentum), c.momentum))
            matrix.mul_(1 - job.rate * c.weight_decay).sub_(update, alpha=job.rate)

    def step() -> Tensor:
        value = loss(_draw(data, job.batch_size, c))
        value.backward()
        if c.clip_norm:
            torch.nn.utils.clip_grad_norm_(w.trained.values(), c.clip_norm, foreach=True)
        adam.step()
        if is_muon:
            muon([matrix.grad for matrix in matrices])
        for x in w.trained.values():
            x.grad = None
        return value

    return step


def _draw(data: Batch, count: int, c: Any) -> Batch:
    if "label" in data:
        rows = torch.randint(len(data["label"]), (count,))
        return {name: array[rows] for name, array in data.items()}
    windows = data["tokens"].unfold(0, c.context + 1, 1)
    chosen = windows[torch.randint(len(windows), (count,))]
    return {"tokens": chosen[:, :-1].contiguous(), "targets": chosen[:, 1:].contiguous()}


def _orthogonal(update: Tensor) -> Tensor:
    """Five Newton-Schulz iterations, on the wide form of the matrix."""
    x = update.flatten(1)
    is_tall, scale = len(x) > x.shape[1], max(1, len(x) / x.shape[1]) ** 0.5
    x = (x.T if is_tall else x) / (x.norm() + 1e-8)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (scale * (x.T if is_tall else x)).reshape(update.shape)
