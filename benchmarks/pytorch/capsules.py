"""The loss of stacked capsules, on grey images and with no layer of self-attention."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .losses import Batch
from .weights import Weights


def capsules(w: Weights, batch: Batch, c: Any, spec: Any) -> Tensor:
    images = (batch["image"] / 255).permute(0, 3, 1, 2)
    h = images
    for i, stride in enumerate((2, 2, 1, 1)):
        h = F.relu(w.conv(f"part_encoder/Conv_{i}", h, stride), inplace=True)
    h = h.flatten(2).mT + w["part_encoder/position"]
    seen = w.dense("part_encoder/attention", h).softmax(1).mT @ h
    raw, logit, features = w.per_capsule("part_encoder/head", seen).split([6, 1, 16], -1)
    pose, presence = _pose(raw), _noisy(logit)
    templates = w["part_decoder/templates"][0].sigmoid()
    drawn = _image_likelihood(w, images, templates, pose, presence, features, c.pixel_samples)

    pose, presence = pose.detach(), presence.detach()
    plain = templates.detach().flatten(1).expand(len(images), -1, -1)
    h = _encode(w, torch.cat([pose.flatten(2), 1 - presence, features, plain], -1), presence.mT)
    return -drawn + _object_loss(w, h, pose, presence[..., 0], c, len(spec.classes))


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
    templates: Tensor,
    pose: Tensor,
    presence: Tensor,
    features: Tensor,
    samples: int,
) -> Tensor:
    count, _, height, width = images.shape
    interest = 0.1 + F.max_pool2d(images, 3, 1, 1).flatten(1)
    expected = interest * (samples / interest.sum(1, keepdim=True))
    marks = torch.arange(samples) + torch.rand(count, samples)
    index = torch.searchsorted(expected.cumsum(1)[:, :-1].contiguous(), marks)
    y = images.flatten(1).gather(1, index)
    across, down = 2 * (index % width) / (width - 1) - 1, 2 * (index // width) / (height - 1) - 1

    a, b, left, c, d, top = pose.flatten(2)[..., None].unbind(2)
    u, v, determinant = across[:, None] - left, down[:, None] - top, a * d - b * c
    a, b, c, d = (entry / determinant for entry in (a, b, c, d))
    grid = torch.stack([d * u - b * v, a * v - c * u], -1).transpose(0, 1)
    maps = torch.stack([templates, w["part_decoder/alpha"][0].clamp(max=40)], 1)
    shape, alpha = F.grid_sample(maps, grid, align_corners=True).permute(1, 2, 0, 3)

    hidden = F.relu(w.dense("part_decoder/colour/layers_0", features))
    means = shape * w.dense("part_decoder/colour/layers_2", hidden).sigmoid()
    weights, behind = presence * alpha.exp(), F.softplus(w["part_decoder/background_alpha"]).exp()
    mass = (weights * (-0.5 * (y[:, None] - means).square()).exp()).sum(1)
    mass = mass + behind * (-0.5 * (y - w["part_decoder/background"].sigmoid()).square()).exp()
    return ((mass / (weights.sum(1) + behind)).log() / expected.gather(1, index)).sum() / count


def _encode(w: Weights, members: Tensor, presence: Tensor) -> Tensor:
    h, at = w.dense("object_encoder/Dense_0", members), "object_encoder/Attention_0"
    h = w.dense("object_encoder/Dense_1", h)
    q = w.dense(f"{at}/query", w["object_encoder/queries"]).expand(len(h), -1, -1)
    k, v = w.dense(f"{at}/key", h), w.dense(f"{at}/value", h)
    most = presence == presence.amax(-1, keepdim=True)
    return w.dense(f"{at}/out", F.scaled_dot_product_attention(q, k, v, most))


def _object_loss(
    w: Weights, h: Tensor, pose: Tensor, presence: Tensor, c: Any, clusters: int
) -> Tensor:
    def layer(name: str, x: Tensor) -> Tensor:
        return w.per_capsule(f"object_decoder/{name}", x)

    count, objects, _ = h.shape
    h = F.relu(layer("PerCapsule_2", layer("PerCapsule_0", F.relu(layer("PerCapsule_1", h)))))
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
    evidence = torch.logaddexp(joint.logsumexp(1), torch.tensor(2 * math.log(0.01)))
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
