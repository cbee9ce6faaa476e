"""Stacked capsules on grey images, with one head of attention."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .images import augmented, padded
from .weights import Batch, Weights


def loss(w: Weights, batch: Batch, c: Any, spec: Any) -> Tensor:
    images = augmented(padded(batch["image"], c.shift), c.shift).permute(0, 3, 1, 2) / 255
    pose, logit, features = _parts(w, images)
    presence = _noisy(logit)
    drawn = _image_likelihood(w, images, pose, presence, features, c.pixel_samples)
    pose, presence = pose.detach(), presence.detach()
    h = _objects(w, pose, presence, features, c.set_layers)
    return -drawn + _object_loss(w, h, pose, presence[..., 0], c, len(spec.classes))


def embed(w: Weights, batch: Batch, c: Any, _: Any) -> Tensor:
    pose, logit, features = _parts(w, padded(batch["image"], c.shift).permute(0, 3, 1, 2) / 255)
    h = _objects(w, pose, logit.sigmoid(), features, c.set_layers)
    there = w.per_capsule("object_decoder/object", h)[..., 6]
    votes = w.per_capsule("object_decoder/vote", h)[..., : c.parts]
    return there.sigmoid() * votes.amax(-1).sigmoid()


def _parts(w: Weights, h: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    for i, stride in enumerate((2, 2, 1, 1)):
        h = F.relu(w.conv(f"part_encoder/Conv_{i}", h, stride), inplace=True)
    h = h.flatten(2).mT + w["part_encoder/position"]
    with torch.autocast(h.device.type, enabled=False):  # as ours: the presences decide a mask
        seen = w.dense("part_encoder/attention", h).softmax(1).mT @ h
        raw, logit, features = w.per_capsule("part_encoder/head", seen).split([6, 1, 16], -1)
    return _pose(raw), logit, features


def _pose(raw: Tensor) -> Tensor:
    """[..., 6] -> the top two rows of each matrix."""
    scales, turn, others = raw.split([2, 1, 3], -1)
    wide, tall = (scales.sigmoid() + 0.01).unbind(-1)
    shear, x, y = (5 * others).tanh().unbind(-1)
    angle = 2 * math.pi * turn[..., 0]
    cos, sin = angle.cos(), angle.sin()
    c, d = tall * sin, tall * cos
    entries = [wide * cos + shear * c, shear * d - wide * sin, x, c, d, y]
    return torch.stack(entries, -1).unflatten(-1, (2, 3))


def _noisy(logits: Tensor) -> Tensor:
    return (logits + 4 * torch.rand_like(logits) - 2).sigmoid()


def _image_likelihood(
    w: Weights,
    images: Tensor,
    pose: Tensor,
    presence: Tensor,
    features: Tensor,
    samples: int | None,
) -> Tensor:
    (count, _, height, width), y = images.shape, images.flatten(1)
    index = torch.arange(samples or height * width, device=y.device)[None]
    times_drawn: Any = 1
    if samples:
        interest = 0.1 + F.max_pool2d(images, 3, 1, 1).flatten(1)
        expected = interest * (samples / interest.sum(1, keepdim=True))
        marks = index + torch.rand(count, samples, device=y.device)
        index = torch.searchsorted(expected.cumsum(1)[:, :-1].contiguous(), marks)
        y, times_drawn = y.gather(1, index), expected.gather(1, index)
    across, down = 2 * (index % width) / (width - 1) - 1, 2 * (index // width) / (height - 1) - 1

    a, b, left, c, d, top = pose.flatten(2)[..., None].unbind(2)
    u, v, determinant = across[:, None] - left, down[:, None] - top, a * d - b * c
    a, b, c, d = (entry / determinant for entry in (a, b, c, d))
    grid = torch.stack([d * u - b * v, a * v - c * u], -1).transpose(0, 1)
    templates = w["part_decoder/templates"][0].sigmoid()
    maps = torch.stack([templates, w["part_decoder/alpha"][0].clamp(max=40)], 1)
    shape, alpha = F.grid_sample(maps, grid, align_corners=True).permute(1, 2, 0, 3)

    hidden = F.relu(w.dense("part_decoder/colour/layers_0", features))
    means = shape * w.dense("part_decoder/colour/layers_2", hidden).sigmoid()
    weights, behind = presence * alpha.exp(), F.softplus(w["part_decoder/background_alpha"]).exp()
    mass = (weights * (-0.5 * (y[:, None] - means).square()).exp()).sum(1)
    mass = mass + behind * (-0.5 * (y - w["part_decoder/background"].sigmoid()).square()).exp()
    return ((mass / (weights.sum(1) + behind)).log() / times_drawn).sum() / count


def _objects(w: Weights, pose: Tensor, presence: Tensor, features: Tensor, layers: int) -> Tensor:
    """The Set Transformer, and each object's own hidden layers."""
    most = (presence == presence.amax(1, keepdim=True)).mT[:, None]

    def dense(i: int, x: Tensor) -> Tensor:
        return w.dense(f"object_encoder/Dense_{i}", x)

    def attend(i: int, queries: Tensor, h: Tensor) -> Tensor:
        at = f"object_encoder/Attention_{i}"
        q = w.dense(f"{at}/query", queries).expand(len(h), -1, -1)
        heads = (x[:, None] for x in (q, w.dense(f"{at}/key", h), w.dense(f"{at}/value", h)))
        return w.dense(f"{at}/out", F.scaled_dot_product_attention(*heads, most)[:, 0])

    def own(i: int, x: Tensor) -> Tensor:
        return w.per_capsule(f"object_decoder/PerCapsule_{i}", x)

    plain = w["part_decoder/templates"][0].detach().sigmoid().flatten(1).expand(len(pose), -1, -1)
    h = dense(0, torch.cat([pose.flatten(2), 1 - presence, features, plain], -1))
    for i in range(layers):
        h = w.layer_norm(f"object_encoder/LayerNorm_{2 * i}", (h + attend(i, h, h)) * presence)
        h = h + dense(2 * i + 1, F.relu(dense(2 * i + 2, h)))
        h = w.layer_norm(f"object_encoder/LayerNorm_{2 * i + 1}", h)
    h = attend(layers, w["object_encoder/queries"], dense(2 * layers + 1, h))
    return F.relu(own(2, own(0, F.relu(own(1, h)))))


def _object_loss(
    w: Weights, h: Tensor, pose: Tensor, presence: Tensor, c: Any, clusters: int
) -> Tensor:
    def layer(name: str, x: Tensor) -> Tensor:
        return w.per_capsule(f"object_decoder/{name}", x).float()

    count, objects, _ = h.shape
    raw, logit = layer("object", h).split([6, 1], -1)
    deformation = layer("deformation", h)
    relations = _pose((w["object_decoder/relations"] + deformation).unflatten(-1, (6, -1)).mT)
    viewer = _pose(raw)[:, :, None]
    votes = (viewer[..., :2, None] * relations[..., None, :, :]).sum(-2)
    votes = votes + F.pad(viewer[..., 2:], (2, 0))
    vote_logit, scale = layer("vote", h).chunk(2, -1)
    scale, weight = F.softplus(scale + 0.5) + 0.01, _noisy(logit) * _noisy(vote_logit)

    distance = (pose[:, None] - votes).square().sum((-2, -1))
    fit = -distance / (2 * scale.square()) - 6 * scale.log() - 3 * math.log(2 * math.pi)
    joint = (weight + 1e-16).log() + fit
    evidence = torch.logaddexp(joint.logsumexp(1), joint.new_full((), 2 * math.log(0.01)))
    mass, present = (joint - evidence[:, None]).exp().sum(-1), weight.amax(-1)

    def entropy(mass: Tensor) -> Tensor:
        p = mass / (mass.sum(-1, keepdim=True) + 1e-8)
        return -(p * (p + 1e-16).log()).sum(-1)

    return (
        (c.deformation / 2 * deformation.square().sum() - (presence * evidence).sum()) / count
        + c.prior_within * (present.sum(1) - objects / clusters).square().mean()
        + c.prior_between * (present.sum(0) - count / clusters).square().mean()
        + c.posterior_within * entropy(mass).mean()
        - c.posterior_between * entropy(mass.sum(0))
    )
