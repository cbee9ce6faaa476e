"""The part capsule autoencoder: an image is a few learned templates, each at some pose."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.layers.convolution import Convolve
from zoo.models.capsules.geometry import Pose, warp

Images = Float[Array, "batch height width channels"]

SMALLEST_CANVAS = 23  # what the encoder's four convolutions shrink to one position
FEATURES = 16


class Parts(NamedTuple):
    pose: Pose  # x_m, [batch, parts]
    presence: Float[Array, "batch parts"]  # d_m
    features: Float[Array, "batch parts features"]  # z_m


class Pixels(NamedTuple):
    """Where the image likelihood is measured. Each pixel there stands for `weight` pixels."""

    x: Float[Array, "#batch 1 pixels"]
    y: Float[Array, "#batch 1 pixels"]
    values: Float[Array, "batch pixels channels"]
    weight: Float[Array, "batch pixels"] | float

    @classmethod
    def every(cls, images: Images) -> "Pixels":
        batch, height, width, channels = images.shape
        x, y = _coordinates(jnp.arange(height * width)[None], height, width)
        return cls(x, y, images.reshape(batch, -1, channels), 1.0)

    @classmethod
    def some(cls, images: Images, samples: int, key: Array) -> "Pixels":
        """A stratified sample that favours bright pixels and their neighbours.

        With its weights, it estimates any sum over all the pixels without bias.
        """
        batch, height, width, channels = images.shape
        interest = 0.1 + nn.max_pool(images.mean(-1, keepdims=True), (3, 3), padding="SAME")
        expected = interest.reshape(batch, -1) * samples / interest.sum((1, 2))
        marks = jnp.arange(samples) + jax.random.uniform(key, (batch, samples))
        index = jax.vmap(jnp.searchsorted)(expected.cumsum(1)[:, :-1], marks)
        at = jnp.arange(batch)[:, None], index
        x, y = _coordinates(index, height, width)
        return cls(x, y, jnp.asarray(images).reshape(batch, -1, channels)[at], 1 / expected[at])


def _coordinates(index: Array, height: int, width: int) -> tuple[Array, Array]:
    row, column = jnp.divmod(index[:, None], width)
    return 2 * column / (width - 1) - 1, 2 * row / (height - 1) - 1


class Mixture(NamedTuple):
    """Each pixel is a mixture of unit Gaussians: one for each part, and one for the background."""

    weights: Float[Array, "batch parts pixels"]  # not normalised
    means: list[Float[Array, "batch parts pixels"]]  # one array for each channel
    background_weight: Float[Array, ""]
    background: Float[Array, "channels"]

    def total(self) -> Float[Array, "batch pixels"]:
        return self.weights.sum(1) + self.background_weight

    def log_likelihood(self, pixels: Pixels) -> Float[Array, "batch"]:
        """ln p(y) = Σ_ij ln Σ_m p_mij · N(y_ij; T_mij, 1), less the Gaussians' constant."""
        y = jnp.unstack(pixels.values[:, None], axis=-1)

        def density(means: Any) -> Array:  # pixels lie in [0, 1], so this cannot underflow
            return jnp.exp(-sum(jnp.square(a - b) for a, b in zip(y, means, strict=True)) / 2)

        mass = (self.weights * density(self.means)).sum(1)
        mass += self.background_weight * density(self.background)[:, 0]
        return jnp.sum(pixels.weight * jnp.log(mass / self.total()), -1)

    def layers(self) -> Float[Array, "batch parts pixels channels"]:
        """What each part adds to the mean image."""
        return (self.weights / self.total()[:, None])[..., None] * jnp.stack(self.means, -1)

    def mean(self) -> Float[Array, "batch pixels channels"]:
        behind = (self.background_weight / self.total())[..., None] * self.background
        return self.layers().sum(1) + behind


def noisy_presence(logits: Array, key: Array | None) -> Array:
    """In training, U(−2, 2) on the logits makes any presence but 0 and 1 unreliable."""
    noise = 0 if key is None else jax.random.uniform(key, logits.shape, minval=-2, maxval=2)
    return jax.nn.sigmoid(logits + noise)


class PartEncoder(nn.Module):
    parts: int
    channels: int
    dtype: Any = jnp.float32
    convolve: Convolve | None = None

    @nn.compact
    def __call__(self, images: Images, key: Array | None = None) -> Parts:
        h, how = images, {"dtype": self.dtype, "conv_general_dilated": self.convolve}
        for stride in (2, 2, 1, 1):
            h = nn.relu(nn.Conv(self.channels, (3, 3), stride, "VALID", **how)(h))
        h = h.reshape(len(h), -1, self.channels)
        h += self.param("position", nn.initializers.zeros, h.shape[1:])
        # Each part chooses where to look, then reads its numbers from what it sees there.
        where = jax.nn.softmax(nn.Dense(self.parts, name="attention")(h), axis=1)
        seen = jnp.einsum("bpm,bpc->bmc", where, h)
        numbers = PerCapsule(6 + 1 + FEATURES, name="head")(seen)
        pose, logit, features = jnp.split(numbers, [6, 7], axis=-1)
        return Parts(Pose.from_raw(pose, axis=-1), noisy_presence(logit[..., 0], key), features)


class PerCapsule(nn.Module):
    """A dense layer with separate weights for each capsule."""

    width: int
    use_bias: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "batch capsules in"]) -> Float[Array, "batch capsules out"]:
        _, capsules, fan_in = x.shape
        init = nn.initializers.lecun_normal(batch_axis=0)
        weights = self.param("weights", init, (capsules, fan_in, self.width)).astype(self.dtype)
        y = jnp.einsum("bki,kio->bko", x.astype(self.dtype), weights).astype(jnp.float32)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (capsules, self.width))
        return y


class PartDecoder(nn.Module):
    parts: int
    side: int
    canvas: tuple[int, int, int]

    def setup(self) -> None:
        shape = self.parts, self.side, self.side
        self.logits = self.param("templates", _distinct, (self.canvas[2], *shape))
        self.alpha = self.param("alpha", nn.initializers.zeros, (1, *shape))
        self.background = self.param("background", nn.initializers.zeros, self.canvas[2:])
        self.background_alpha = self.param("background_alpha", nn.initializers.zeros, (1,))
        self.colour = nn.Sequential([nn.Dense(32), nn.relu, nn.Dense(self.canvas[2]), nn.sigmoid])

    def templates(self) -> Float[Array, "channels parts side side"]:
        return nn.sigmoid(self.logits)

    def __call__(self, parts: Parts, pixels: Pixels) -> Mixture:
        maps = jnp.concatenate([self.templates(), self.alpha.clip(max=40)])  # exp stays finite
        *shapes, alpha = warp(maps, parts.pose, pixels.x, pixels.y)
        colours = jnp.unstack(self.colour(parts.features)[..., None], axis=-2)
        return Mixture(
            weights=parts.presence[..., None] * jnp.exp(alpha),  # p_mij ∝ d_m · exp(alpha_mij)
            means=[shape * colour for shape, colour in zip(shapes, colours, strict=True)],
            background_weight=jnp.exp(nn.softplus(self.background_alpha[0])),
            background=nn.sigmoid(self.background),
        )


def _distinct(key: Array, shape: tuple[int, ...]) -> Array:
    """Orthogonal to each other, then scaled to lie between 0 and 1."""
    logits = nn.initializers.orthogonal(column_axis=1)(key, shape)
    return (logits - logits.min()) / (logits.max() - logits.min())
