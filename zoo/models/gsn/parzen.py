"""Judging a model that has samples but no density."""

import numpy as np
from jaxtyping import Float

CHUNK = 2**22  # distances held at once


def compare(
    x: Float[np.ndarray, "examples values"],
    samples: Float[np.ndarray, "samples values"],
    bandwidth: float,
) -> tuple[Float[np.ndarray, "examples"], np.ndarray]:
    """Each example's Parzen log-likelihood, and the index of each sample's nearest example.

    log p(x) = logsumexp_i(−‖x − p_i‖²/(2σ²)) − ln N − D·ln(σ·√(2π))
    """
    count, size = samples.shape
    lengths = np.square(samples).sum(1)
    likelihoods, nearest, distances = [], [], []
    step = max(1, CHUNK // count)
    for start in range(0, len(x), step):
        rows = x[start : start + step]
        squared = np.square(rows).sum(1)[:, None] - 2 * rows @ samples.T + lengths
        least = squared.min(1)
        mass = np.exp((least[:, None] - squared) / (2 * bandwidth**2)).sum(1, dtype=np.float64)
        likelihoods.append(np.log(mass) - least / (2 * bandwidth**2))
        nearest.append(start + squared.argmin(0))
        distances.append(squared.min(0))
    constant = np.log(count) + size * np.log(bandwidth * np.sqrt(2 * np.pi))
    winners = np.array(nearest)[np.argmin(distances, 0), np.arange(count)]
    return np.concatenate(likelihoods) - constant, winners
