"""Our weights in PyTorch's layouts, and the layers that use them by name."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

Batch = dict[str, Tensor]


class Weights:
    def __init__(self, stored: Mapping[str, np.ndarray], device: str) -> None:
        self.trained, self.others = dict[str, Tensor](), dict[str, Tensor]()
        for path, array in stored.items():
            collection, _, name = path.partition("/")
            x = _laid_out(name, torch.tensor(array, device=device))
            if collection == "params":
                self.trained[name] = torch.nn.Parameter(x)
            else:
                self.others[name] = x

    def __getitem__(self, name: str) -> Tensor:
        return self.trained[name]

    def dense(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self[f"{name}/kernel"], self.trained.get(f"{name}/bias"))

    def conv(self, name: str, x: Tensor, stride: int, padding: int = 0) -> Tensor:
        bias = self.trained.get(f"{name}/bias")
        return F.conv2d(x, self[f"{name}/kernel"], bias, stride, padding)

    def batch_norm(self, name: str, x: Tensor, train: bool) -> Tensor:
        running = self.others[f"{name}/mean"], self.others[f"{name}/var"]
        return F.batch_norm(x, *running, self[f"{name}/scale"], self[f"{name}/bias"], train)

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        bias = self.trained.get(f"{name}/bias")
        return F.layer_norm(x, x.shape[-1:], self[f"{name}/scale"], bias)

    def per_capsule(self, name: str, x: Tensor) -> Tensor:
        y = torch.einsum("bki,kio->bko", x, self[f"{name}/weights"])
        return y + self[f"{name}/bias"] if f"{name}/bias" in self.trained else y


def _laid_out(name: str, x: Tensor) -> Tensor:
    layer, _, kind = name.rpartition("/")
    if kind == "kernel" and x.ndim == 4:
        return x.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    if kind == "kernel":  # Flax's attention has an axis for the heads
        matrix = x.flatten(0, -2) if layer.endswith("out") else x.flatten(1)
        return matrix.T.contiguous()
    return x.flatten() if kind == "bias" and "Attention" in layer else x
