"""The small net on digits, and the ResNets for CIFAR."""

import itertools
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from .images import augmented
from .weights import Batch, Weights


def loss(w: Weights, batch: Batch, c: Any, spec: Any) -> Tensor:
    features = embed(w, {"image": augmented(batch["image"], c.shift, c.flip)}, c, spec, train=True)
    logits = w.dense("head", features)
    return F.cross_entropy(logits, batch["label"], label_smoothing=c.label_smoothing)


def predict(w: Weights, batch: Batch, c: Any, spec: Any) -> Tensor:
    return w.dense("head", embed(w, batch, c, spec)).float().softmax(-1)


def embed(w: Weights, batch: Batch, c: Any, spec: Any, train: bool = False) -> Tensor:
    numbers = itertools.count()

    def layer(x: Tensor, stride: int = 1) -> Tensor:
        i, padding = next(numbers), int(c.arch == "resnet")
        return w.batch_norm(f"BatchNorm_{i}", w.conv(f"Conv_{i}", x, stride, padding), train)

    x = ((batch["image"] - spec.mean) / spec.std).permute(0, 3, 1, 2)
    if c.arch == "small":
        for stride in (2, 2, 1):
            x = layer(x, stride).relu_()
        x = w.dense("Dense_0", x.permute(0, 2, 3, 1).flatten(1))
        return w.batch_norm("BatchNorm_3", x, train).relu_()
    x = layer(x).relu_()
    for stage, block in itertools.product(range(3), range(c.depth // 6)):
        shrinks = stage > 0 and block == 0
        f = layer(layer(x, 2 if shrinks else 1).relu_())
        x = F.pad(x[..., ::2, ::2], (0, 0, 0, 0, 0, x.shape[1])) if shrinks else x
        x = (x + f).relu_()
    return x.mean((2, 3))
