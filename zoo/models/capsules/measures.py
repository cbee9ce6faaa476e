"""How well codes that were learned without labels agree with the labels."""

import itertools
import warnings
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

Codes = Float[np.ndarray, "examples features"]
Labels = Int[np.ndarray, "examples"]


def matched_accuracy(clusters: Labels, labels: Labels) -> float:
    """The accuracy when each cluster stands for a class of its own, under the best matching."""
    from scipy.optimize import linear_sum_assignment

    counts = np.zeros((clusters.max() + 1, labels.max() + 1))
    np.add.at(counts, (clusters, labels), 1)
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels)


def cluster_accuracy(codes: Codes, labels: Labels, classes: int) -> float:
    """Unsupervised: k-means sees no label. They only name its clusters afterwards."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # untrained codes may not be distinct
        k_means = KMeans(min(classes, len(codes)), n_init=10, random_state=0)
        return matched_accuracy(k_means.fit_predict(codes), labels)


def linear_probe(codes: Codes, labels: Labels) -> Callable[[Codes, Labels], float]:
    """Supervised: fits logistic regression, and returns what measures its accuracy elsewhere."""
    from sklearn.linear_model import LogisticRegression

    mean, scale = codes.mean(0), codes.std() + 1e-6  # one scale, or rare pixels would be inflated
    with warnings.catch_warnings(action="ignore"):  # the last digits of convergence decide nothing
        probe = LogisticRegression(max_iter=200).fit((codes - mean) / scale, labels)
    return lambda others, truth: probe.score((others - mean) / scale, truth)


def misassigned(
    guess: Int[Array, "batch points"],
    truth: Int[Array, "batch points"],
    present: Bool[Array, "batch points"],
    objects: int,
) -> Int[Array, "batch"]:
    """Points given to the wrong object, under each set's best matching of objects to shapes."""
    matchings = jnp.array(list(itertools.permutations(range(objects))))
    return jnp.sum((matchings[:, truth] != guess) & present, -1).min(0)
