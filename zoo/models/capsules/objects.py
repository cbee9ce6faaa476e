"""The object capsule autoencoder: an object is a viewpoint, and fixed relations to its parts."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from zoo.models.capsules.geometry import Pose
from zoo.models.capsules.parts import PerCapsule, noisy_presence

Votes = Float[Array, "batch objects votes"]

DUMMY = 0.01  # both the weight and the density of a component that takes what nothing explains
CODE, HIDDEN = 32, 128


class Objects(NamedTuple):
    viewer: Pose  # OV_k, from object to viewer: [batch, objects, 1]
    relations: Pose  # OP_km, from part to object: [batch, objects, votes]
    scale: Votes  # λ_km, the standard deviation of a vote
    vote_presence: Votes  # a_k · a_km
    logit: Float[Array, "batch objects"]  # of a_k
    deformation: Float[Array, "batch"]  # ½‖the input's change to OP‖²

    @property
    def votes(self) -> Pose:
        """V_km = OV_k · OP_km"""
        return self.viewer @ self.relations

    @property
    def presence(self) -> Float[Array, "batch objects"]:
        """A_k = max_m a_k · a_km: the code by which images are clustered."""
        return self.vote_presence.max(-1)


class ObjectDecoder(nn.Module):
    """Each object has MLPs of its own, which turn its encoding into its votes."""

    votes: int
    similarity: bool = False
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, h: Float[Array, "batch objects width"], key: Array | None = None) -> Objects:
        batch, objects, _ = h.shape
        h = PerCapsule(CODE, dtype=self.dtype)(nn.relu(PerCapsule(HIDDEN, dtype=self.dtype)(h)))
        h = nn.relu(PerCapsule(HIDDEN, dtype=self.dtype)(h))
        viewer, logit = jnp.split(PerCapsule(6 + 1, name="object")(h), [6], axis=-1)
        # No bias, or the deformation could hold what is constant.
        deformation = PerCapsule(6 * self.votes, False, self.dtype, name="deformation")(h)
        start = nn.initializers.normal(math.sqrt(2 / (objects * (self.votes + 6))))  # Glorot's
        constant = self.param("relations", start, deformation.shape[1:])
        relations = (constant + deformation).reshape(batch, objects, 6, self.votes)
        vote_logit, scale = jnp.split(
            PerCapsule(2 * self.votes, dtype=self.dtype, name="vote")(h), 2, axis=-1
        )
        keys = (None, None) if key is None else jax.random.split(key)
        return Objects(
            viewer=Pose.from_raw(viewer[..., None], 2, self.similarity),
            relations=Pose.from_raw(relations, 2, self.similarity),
            scale=nn.softplus(scale + 0.5) + 0.01,
            vote_presence=noisy_presence(logit, keys[0]) * noisy_presence(vote_logit, keys[1]),
            logit=logit[..., 0],
            deformation=jnp.square(deformation).sum((1, 2)) / 2,
        )


def log_normal(x: Sequence[Array], mean: Sequence[Array], scale: Array) -> Array:
    """ln N(x; mean, scale²·I), where the vectors are lists of their coordinates."""
    distance = sum(jnp.square(a - b) for a, b in zip(x, mean, strict=True))
    return -distance / (2 * scale**2) - len(x) * (jnp.log(scale) + math.log(2 * math.pi) / 2)


def explain(
    weight: Float[Array, "batch votes #parts"], log_density: Float[Array, "batch votes parts"]
) -> tuple[Float[Array, "batch parts"], Float[Array, "batch votes parts"]]:
    """ln(Σ_k weight_km · density_km + the dummy), and the log posterior of each vote."""
    joint = jnp.log(weight + 1e-16) + log_density
    evidence = jnp.logaddexp(jax.nn.logsumexp(joint, axis=1), 2 * math.log(DUMMY))
    return evidence, joint - evidence[:, None]


def prior_sparsity(presence: Float[Array, "batch objects"], classes: float) -> tuple[Array, Array]:
    """An example should use one class's share of the objects, and an object that of the batch."""
    batch, objects = presence.shape
    within = jnp.mean(jnp.square(presence.sum(1) - objects / classes))
    between = jnp.mean(jnp.square(presence.sum(0) - batch / classes))
    return within, between


def posterior_sparsity(mass: Float[Array, "batch objects"]) -> tuple[Array, Array]:
    """The entropy over objects of the mass that they explain: in one example, and in the batch."""

    def entropy(mass: Array) -> Array:
        p = mass / (mass.sum(-1, keepdims=True) + 1e-8)
        return -jnp.sum(p * jnp.log(p + 1e-16), -1)

    return entropy(mass).mean(), entropy(mass.sum(0))
