"""What translating and captioning share: the loss of a written sentence, and its BLEU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from msgspec import Meta

from zoo.data.lexicon import START, Lexicon
from zoo.options import Fraction
from zoo.recipe import Mean


@dataclass(frozen=True)
class WritingOptions:
    beams: Annotated[int, Meta(ge=1, le=64)] = 5
    """Hypotheses that the search keeps. 1 takes the likeliest word each time."""
    smoothing: Fraction = 0.0
    """The share of each training target that is spread over the whole vocabulary."""


def shifted(lexicon: Lexicon, words: Int[Array, "... time"]) -> Int[Array, "... time"]:
    """What comes before each word."""
    return jnp.roll(words, 1, -1).at[..., 0].set(lexicon.mark(START))


def word_loss(
    logits: Float[Array, "batch time vocabulary"],
    words: Int[Array, "batch time"],
    smoothing: float = 0.0,
) -> Mean:
    """−ln p of each word that is not padding."""
    right = jnp.take_along_axis(logits, words[..., None], -1)[..., 0]
    if smoothing:
        right += smoothing * (logits.mean(-1) - right)
    losses = jax.nn.logsumexp(logits, -1) - right
    return Mean(losses.sum(-1, where=words > 0), (words > 0).sum(-1))


def compared(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Lower-cased sacreBLEU of the whole set, and the share of outputs that equal a reference."""
    from sacrebleu.metrics import BLEU

    most = max(map(len, references))
    streams = [[own[i] if i < len(own) else None for own in references] for i in range(most)]
    bleu = BLEU(lowercase=True, force=True).corpus_score(outputs, streams)  # type: ignore[arg-type]
    exact = [output in own for output, own in zip(outputs, references, strict=True)]
    return {"bleu": bleu.score, "exact": float(np.mean(exact))}
