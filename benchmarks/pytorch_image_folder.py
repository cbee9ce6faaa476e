"""The peer of the `folder` race: torchvision's ImageFolder and DataLoader, and our small net.

python pytorch_image_folder.py FOLDER WORKERS stock|tuned

stock loads as torchvision's tutorials do. tuned skips the loader's round trip through RGB, and
standardises whole batches. Both train with channels last and a fused optimiser.
"""

import math
import sys

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, random_split
from torchvision import datasets, transforms

EPOCHS, BATCH_SIZE = 2, 128


def layer(inputs: int, channels: int, size: int, stride: int) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, channels, size, stride, bias=False)
    return [conv, nn.BatchNorm2d(channels), nn.ReLU()]


def main(folder: str, workers: int, tuned: bool) -> None:
    standardize = transforms.Normalize(0.1307, 0.3081)
    if tuned:
        images = datasets.ImageFolder(folder, transforms.ToTensor(), loader=Image.open)
    else:
        each = [transforms.Grayscale(), transforms.ToTensor(), standardize]
        images, standardize = datasets.ImageFolder(folder, transforms.Compose(each)), nn.Identity()
    train, val = random_split(images, [0.9, 0.1], torch.Generator().manual_seed(0))
    batches = DataLoader(
        train, BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    net = nn.Sequential(
        *(layer(1, 16, 5, 2) + layer(16, 48, 4, 2) + layer(48, 64, 3, 1)),
        *(nn.Flatten(), nn.Linear(64 * 3 * 3, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU()),
        nn.Linear(128, len(images.classes)),
    ).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(net.parameters(), 3e-3, (0.9, 0.99), fused=True)
    steps = EPOCHS * len(batches)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: (1 + math.cos(math.pi * step / steps)) / 2
    )
    for _ in range(EPOCHS):
        for x, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(standardize(x)), labels).backward()
            optimizer.step()
            schedule.step()

    net.eval()
    with torch.no_grad():
        held_out = DataLoader(val, BATCH_SIZE, num_workers=workers)
        print(
            sum((net(standardize(x)).argmax(-1) == labels).sum().item() for x, labels in held_out)
            / len(val)
        )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "tuned")
