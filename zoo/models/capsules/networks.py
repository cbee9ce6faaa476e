"""The two autoencoders, of images and of points, and their losses."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Bool, Float, Int

from zoo.layers.convolution import Convolve
from zoo.models.capsules.objects import (
    DUMMY,
    ObjectDecoder,
    Objects,
    explain,
    log_normal,
    posterior_sparsity,
    prior_sparsity,
)
from zoo.models.capsules.parts import Images, Mixture, PartDecoder, PartEncoder, Parts, Pixels
from zoo.models.capsules.set_transformer import SetTransformer
from zoo.options import NonNegative
from zoo.recipe import Metrics


@dataclass(frozen=True)
class Penalties:
    """The weights of the loss's terms besides the likelihoods. They are flags of the model."""

    deformation: NonNegative = 10.0
    """On ½‖what the input changes in the relations of objects to their parts‖²."""
    prior_within: NonNegative = 2.0
    """On (an example's total presence - objects / clusters)²."""
    prior_between: NonNegative = 0.35
    """On (an object's total presence - batch size / clusters)², which grows with the batch."""
    posterior_within: NonNegative = 0.7
    """On the entropy of which objects explain an example's parts."""
    posterior_between: NonNegative = 0.2
    """On the negative entropy of which objects explain the batch's parts."""
    too_few_points: NonNegative = 10.0
    """Constellations: on an object being present if it wins one point, or absent if more."""


class Scene(NamedTuple):
    """What the stacked autoencoder makes of a batch of images."""

    parts: Parts
    objects: Objects
    pixels: Mixture
    image_likelihood: Float[Array, "batch"]
    part_likelihood: Float[Array, "batch"]
    posterior: Float[Array, "batch objects parts"]  # that object k is why part m is where it is


class StackedCapsules(nn.Module):
    """`object_encoder` has one output for each object capsule."""

    canvas: tuple[int, int, int]
    object_encoder: SetTransformer
    parts: int = 40
    template_size: int = 11
    channels: int = 128
    pixel_samples: int | None = None  # how many pixels training draws; None: all
    dtype: Any = jnp.float32
    convolve: Convolve | None = None

    def setup(self) -> None:
        self.part_encoder = PartEncoder(self.parts, self.channels, self.dtype, self.convolve)
        self.part_decoder = PartDecoder(self.parts, self.template_size, self.canvas)
        self.object_decoder = ObjectDecoder(self.parts, dtype=self.dtype)

    def __call__(self, images: Images, key: Array | None = None) -> Scene:
        """`images` lie between 0 and 1. A key turns on the noise of training."""
        part_key, pixel_key, object_key = [None] * 3 if key is None else jax.random.split(key, 3)
        parts = self.part_encoder(images, part_key)
        if pixel_key is None or self.pixel_samples is None:
            where = Pixels.every(images)
        else:
            where = Pixels.some(images, self.pixel_samples, pixel_key)
        pixels = self.part_decoder(parts, where)

        # The objects may not move the parts, or every part would collapse onto a pose that is
        # easy to predict. Only the features carry their gradient down.
        pose, presence = stop_gradient((parts.pose, parts.presence))
        templates = stop_gradient(self.part_decoder.templates()).swapaxes(0, 1)
        templates = jnp.tile(templates.reshape(self.parts, -1), (len(images), 1, 1))
        described = [jnp.stack([*pose, 1 - presence], -1), parts.features, templates]
        encodings = self.object_encoder(jnp.concatenate(described, -1), presence)
        objects = self.object_decoder(encodings, object_key)

        # ln p(x) = Σ_m d_m · ln Σ_k a_km · N(x_m; V_km, λ_km²)
        seen = [entry[:, None] for entry in pose]
        fit = log_normal(seen, objects.votes, objects.scale)
        evidence, posterior = explain(objects.vote_presence, fit)
        likelihoods = pixels.log_likelihood(where), jnp.sum(presence * evidence, -1)
        return Scene(parts, objects, pixels, *likelihoods, jnp.exp(posterior))


def image_loss(scene: Scene, weight: Penalties, clusters: int = 10) -> tuple[Array, Metrics]:
    """−ln p(y) − ln p(x) + the penalties, and the two likelihoods."""
    image, part = scene.image_likelihood.mean(), scene.part_likelihood.mean()
    loss = -image - part + _penalty(scene.objects, scene.posterior.sum(-1), weight, clusters)
    return loss, {"image_likelihood": image, "part_likelihood": part}


def _penalty(objects: Objects, mass: Array, weight: Penalties, clusters: int) -> Array:
    within, between = prior_sparsity(objects.presence, clusters)
    focus, spread = posterior_sparsity(mass)
    return (
        weight.deformation * objects.deformation.mean()
        + weight.prior_within * within
        + weight.prior_between * between
        + weight.posterior_within * focus
        - weight.posterior_between * spread
    )


class Constellation(NamedTuple):
    """What the constellation autoencoder makes of a batch of point sets."""

    objects: Objects
    likelihood: Float[Array, "batch"]
    mass: Float[Array, "batch objects"]  # how many points each object explains
    owner: Int[Array, "batch points"]  # the object whose vote explains each point best


class ConstellationCapsules(nn.Module):
    """The object level alone: the parts are points, and any vote may explain any of them."""

    object_encoder: SetTransformer
    votes: int = 4
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        points: Float[Array, "batch points 2"],
        present: Bool[Array, "batch points"],
        key: Array | None = None,
    ) -> Constellation:
        points, presence = jnp.where(present[..., None], points, 0), present.astype(points.dtype)
        decoder = ObjectDecoder(self.votes, True, self.dtype, name="object_decoder")
        objects = decoder(self.object_encoder(points, presence), key)

        # ln p(x) = Σ_m ln Σ_kn (a_k · a_kn / Σ a) · N(x_m; V_kn, λ_kn²)
        x, y, scale, weight = (
            votes.reshape(len(points), -1, 1)
            for votes in (objects.votes.x, objects.votes.y, objects.scale, objects.vote_presence)
        )
        fit = log_normal(jnp.unstack(points[:, None], axis=-1), (x, y), scale)
        evidence, posterior = explain(weight, fit)
        evidence -= jnp.log(weight.sum(1) + DUMMY)
        owner = posterior.argmax(1) // self.votes
        mass = (jnp.exp(posterior) * presence[:, None]).reshape(*objects.logit.shape, -1).sum(-1)
        return Constellation(objects, jnp.sum(presence * evidence, -1), mass, owner)


def constellation_loss(
    found: Constellation, present: Bool[Array, "batch points"], weight: Penalties
) -> tuple[Array, Metrics]:
    logit = found.objects.logit
    wins = jax.nn.one_hot(found.owner, logit.shape[1]).sum(1, where=present[..., None])
    # An object that wins one point should be absent, and one that wins more should be present.
    lonely = jnp.sum(optax.sigmoid_binary_cross_entropy(logit, wins > 1) * (wins > 0), -1)
    part, penalty = found.likelihood.mean(), _penalty(found.objects, found.mass, weight, 2)
    return -part + penalty + weight.too_few_points * lonely.mean(), {"part_likelihood": part}
