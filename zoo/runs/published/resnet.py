"""timm's ResNets, as `convnet`'s weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo.data import ImageSpec
from zoo.models import convnet
from zoo.models.convnet.networks import IMAGENET_RESNETS

MODEL = "convnet"
ARCHITECTURES = {f"resnet{depth}": depth for depth in IMAGENET_RESNETS}


def describe(theirs: Mapping[str, Any], _: object) -> tuple[convnet.Config, ImageSpec]:
    data = theirs["pretrained_cfg"]
    channels, height, width = data["input_size"]
    spec = ImageSpec(
        shape=(height, width, channels),
        classes=tuple(map(str, theirs.get("label_names") or range(theirs["num_classes"]))),
        mean=tuple(round(255 * x, 3) for x in data["mean"]),
        std=tuple(round(255 * x, 3) for x in data["std"]),
    )
    depth = ARCHITECTURES[theirs["architecture"]]
    return convnet.Config(arch="resnet", depth=depth, shrink=True), spec


def convert(
    theirs: Mapping[str, np.ndarray], config: convnet.Config, _: ImageSpec
) -> dict[str, np.ndarray]:
    # Linen numbers the layers in the order in which they run: a block's own, then its shortcut.
    layers, bottleneck = [("conv1", "bn1")], config.depth >= 50
    for stage, blocks in enumerate(IMAGENET_RESNETS[config.depth], 1):
        for block in range(blocks):
            at = f"layer{stage}.{block}"
            layers += [(f"{at}.conv{i}", f"{at}.bn{i}") for i in range(1, 3 + bottleneck)]
            if block == 0 and (stage > 1 or bottleneck):
                layers.append((f"{at}.downsample.0", f"{at}.downsample.1"))

    ours = {"params/head/kernel": theirs["fc.weight"].T, "params/head/bias": theirs["fc.bias"]}
    for i, (conv, norm) in enumerate(layers):
        ours |= {
            f"params/Conv_{i}/kernel": theirs[f"{conv}.weight"].transpose(2, 3, 1, 0),
            f"params/BatchNorm_{i}/scale": theirs[f"{norm}.weight"],
            f"params/BatchNorm_{i}/bias": theirs[f"{norm}.bias"],
            f"batch_stats/BatchNorm_{i}/mean": theirs[f"{norm}.running_mean"],
            f"batch_stats/BatchNorm_{i}/var": theirs[f"{norm}.running_var"],
        }
    return ours
