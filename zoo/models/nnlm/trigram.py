"""The paper's baseline: an interpolated trigram (Jelinek and Mercer 1980).

p(w | u, v) = α₀(q)/|V| + α₁(q)·p(w) + α₂(q)·p(w | v) + α₃(q)·p(w | u, v)

The weights α depend on q, how often the context was seen, and are fitted by EM to held-out text.
"""

import numpy as np
from jaxtyping import Float, Int

Triples = Int[
    np.ndarray, "3 count"
]  # u, v and w. Where a window begins, u is the vocabulary's size.

BINS, EM_STEPS = 12, 30  # of the count of (u, v), by powers of two


def triples(tokens: np.ndarray, targets: np.ndarray, scored: np.ndarray, size: int) -> Triples:
    """Of windows [count, time]. So it sees no more of the text than the net does."""
    before = np.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=size)
    return np.stack([before[scored], tokens[scored], targets[scored]]).astype(np.int64)


class Counts:
    def __init__(self, seen: Triples, size: int) -> None:
        self._size, self._total = size, seen.shape[1]
        self._tables = [np.unique(keys, return_counts=True) for keys in self._keys(seen)]

    def _keys(self, triples: Triples) -> list[np.ndarray]:
        (u, v, w), base = triples, self._size + 1
        return [w, v, v * base + w, u * base + v, (u * base + v) * base + w]

    def estimates(self, asked: Triples) -> tuple[Float[np.ndarray, "4 count"], np.ndarray]:
        """The four terms, and q. An unseen context repeats the shorter one's, so each sums to 1."""
        counts = []
        for (keys, table), wanted in zip(self._tables, self._keys(asked), strict=True):
            places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
            counts.append(table[places] * (keys[places] == wanted))
        w, v, vw, uv, uvw = counts
        uv = uv * (asked[0] < self._size)
        bigram = np.where(v > 0, vw / v.clip(min=1), unigram := w / self._total)
        trigram = np.where(uv > 0, uvw / uv.clip(min=1), bigram)
        q = np.ceil(np.log2(1 + uv)).astype(int).clip(max=BINS - 1)
        return np.stack([np.full(len(w), 1 / self._size), unigram, bigram, trigram]), q


class Trigram:
    """Its weights come from the last tenth of the text, and then its counts from all of it."""

    def __init__(self, seen: Triples, size: int) -> None:
        rest, held_out = np.split(seen, [max(1, seen.shape[1] * 9 // 10)], axis=1)
        terms, q = Counts(rest, size).estimates(held_out)
        self._alpha = np.full((4, BINS), 0.25)
        for _ in range(EM_STEPS):
            shares = self._alpha[:, q] * terms
            totals = np.stack([np.bincount(q, x, BINS) for x in shares / shares.sum(0)]) + 0.01
            self._alpha = totals / totals.sum(0)
        self._counts = Counts(seen, size)

    def probabilities(self, asked: Triples) -> Float[np.ndarray, "count"]:
        terms, q = self._counts.estimates(asked)
        return (self._alpha[:, q] * terms).sum(0)
