"""One training step: a batch from data on the device, the loss, its gradient and the update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .weights import Batch, Weights

LATE_RATE = 1e-6  # so that the weights stay as they were trained


def stepper(job: Any, model: Any, w: Weights, data: Batch, mode: str) -> Callable[[], Tensor]:
    """`mode` is eager, compiled, or graphed: compiled, and the whole step one CUDA graph."""
    c, maybe_compile = job.config, (lambda f: f) if mode == "eager" else torch.compile
    is_muon = c.optimizer == "muon"
    hidden = [k for k in w.trained if is_muon and k.endswith("kernel") and "head/" not in k]
    matrices = [w[name] for name in hidden]
    momenta = [torch.zeros_like(matrix) for matrix in matrices]
    others = [x for name, x in w.trained.items() if name not in hidden]
    optimizer = _optimizer(c, others, capturable=mode == "graphed")
    loss = maybe_compile(lambda batch: model.loss(w, batch, c, job.spec))

    @maybe_compile
    @torch.no_grad()
    def muon(grads: list[Tensor]) -> None:
        for matrix, momentum, grad in zip(matrices, momenta, grads, strict=True):
            update = _orthogonal(grad.lerp(momentum.lerp_(grad, 1 - c.momentum), c.momentum))
            matrix.mul_(1 - LATE_RATE * c.weight_decay).sub_(update, alpha=LATE_RATE)

    def step() -> Tensor:
        with torch.autocast(job.device, torch.bfloat16, job.is_half, mode != "graphed"):
            value = loss(_draw(data, job.batch_size, c))
        value.backward()
        if c.clip_norm:
            torch.nn.utils.clip_grad_norm_(w.trained.values(), c.clip_norm, foreach=True)
        optimizer.step()
        if is_muon:
            muon([matrix.grad for matrix in matrices])
        for x in w.trained.values():
            x.grad = None
        return value.detach()

    return _graphed(step) if mode == "graphed" else step


def _optimizer(c: Any, weights: list[Tensor], capturable: bool) -> torch.optim.Optimizer:
    decayed = {"params": [x for x in weights if x.ndim > 1], "weight_decay": c.weight_decay}
    groups = [decayed, {"params": [x for x in weights if x.ndim < 2], "weight_decay": 0.0}]
    if c.optimizer == "sgd":
        return torch.optim.SGD(groups, LATE_RATE, c.momentum, fused=True)
    if c.optimizer == "rmsprop_momentum":
        how = {"momentum": c.momentum, "foreach": True, "capturable": capturable}
        return torch.optim.RMSprop(groups, LATE_RATE, c.beta2, **how)
    betas = c.momentum, c.beta2
    return torch.optim.AdamW(groups, LATE_RATE, betas, fused=True, capturable=capturable)


def _graphed(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """As PyTorch's notes on capturing a whole network prescribe: warm up on a side stream."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        value = step()

    def replay(_: object = step) -> Tensor:  # a graph holds only the addresses of what `step` uses
        graph.replay()
        return value

    return replay


def _draw(data: Batch, count: int, c: Any) -> Batch:
    if "label" in data:
        rows = torch.randint(len(data["label"]), (count,), device=data["label"].device)
        return {name: array[rows] for name, array in data.items()}
    windows = data["tokens"].unfold(0, c.context + 1, 1)
    chosen = windows[torch.randint(len(windows), (count,), device=windows.device)]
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
