"""What word vectors are for: nearest words, analogies, and word2vec's file format."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zoo.data import files
from zoo.data.tokenizers import UNKNOWN
from zoo.errors import Refusal, nearest
from zoo.layers import similarity
from zoo.options import expand


class Vectors:
    """Of a vocabulary of lower-cased words. Word 0 stands for the rare ones, and is left out."""

    def __init__(self, vocabulary: Sequence[str], table: np.ndarray) -> None:
        assert vocabulary[0] == UNKNOWN
        self._words, self._table = vocabulary[1:], table[1:]
        self._index = {word: i for i, word in enumerate(self._words)}
        self._unit = similarity.unit(self._table)

    def nearest(self, query: str, count: int) -> dict[str, float]:
        """To a word, or to a sum such as "king - man + woman", by cosine."""
        terms = re.split(r"(?<=\w)\s*([-+])\s*(?=\w)", files.normalize(query).strip().lower())
        for word in terms[::2]:
            if word not in self._index:
                close = nearest(word, self._words)
                hint = f"Did you mean {close!r}?" if close else 'Give a word, or "a - b + c".'
                raise Refusal(f"{word!r} is not among the {len(self._words):,} known words. {hint}")
        rows = [self._index[word] for word in terms[::2]]
        signs = np.float32([1 if sign == "+" else -1 for sign in ["+", *terms[1::2]]])
        found, cosines = similarity.nearest(self._unit, signs @ self._unit[rows], rows, count)
        return {self._words[i]: cosine for i, cosine in zip(found, cosines.tolist(), strict=True)}

    def analogies(self, path: str | os.PathLike[str], encoding: str) -> dict[str, float]:
        """A line "man king woman queen" is solved if king − man + woman is nearest to queen."""
        try:
            lines = files.decode(expand(path), encoding).lower().split("\n")
        except OSError as error:
            raise Refusal(f"Cannot read the analogies: {error}.") from None
        asked, solved = 0, []
        for number, words in enumerate(map(str.split, lines), 1):
            if not words or words[0].startswith(":"):  # the title of a section
                continue
            if len(words) != 4:
                raise Refusal(
                    f"Line {number:,} of {path} has {len(words)} words. An analogy has 4."
                )
            asked += 1
            if all(word in self._index for word in words):
                a, b, c, d = (self._index[word] for word in words)
                query = self._unit[b] - self._unit[a] + self._unit[c]
                solved.append(d in similarity.nearest(self._unit, query, [a, b, c], 1)[0])
        if not solved:
            raise Refusal(f"None of the {asked:,} analogies in {path} has four known words.")
        return {
            "analogies/accuracy": float(np.mean(solved)),
            "analogies/coverage": len(solved) / asked,
            "analogies/count": len(solved),
        }

    def write(self, path: Path) -> None:
        """As text or, if the name ends in .bin, with each vector as float32."""
        with path.open("wb") as file:
            file.write(f"{len(self._words)} {self._table.shape[1]}\n".encode())
            for word, vector in zip(self._words, self._table.astype("<f4"), strict=True):
                is_binary = path.suffix == ".bin"
                numbers = vector.tobytes() if is_binary else " ".join(map(str, vector)).encode()
                file.write(b"%s %s\n" % (word.encode(), numbers))
