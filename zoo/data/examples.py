"""What sentences, stories, captions and recordings share: lists of examples, by part."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from zoo.data.classes import ClassOptions, stratified
from zoo.data.splits import digest, for_validation
from zoo.errors import Refusal


@dataclass(frozen=True)
class Examples[Example]:
    parts: Mapping[str, Sequence[Example]]  # "train", and "val" and "test" where there are any
    kind: ClassVar[str]

    def content(self, example: Example) -> Any:
        """What identifies an example, as JSON or arrays. Where it came from does not."""
        return example

    def family(self, example: Example) -> Hashable:
        """Examples of one family would give each other away, so they are held out together."""
        return id(example)

    def stratum(self, example: Example) -> Hashable:
        """Validation takes its share of each."""
        return 0

    @functools.cached_property
    def digest(self) -> str:
        parts = {name: list(map(self.content, part)) for name, part in sorted(self.parts.items())}
        return digest([msgspec.json.encode(parts, enc_hook=lambda x: digest([x])).decode()])

    def with_validation(self, other: Self) -> Self:
        return dataclasses.replace(self, parts={**self.parts, "val": for_validation(other.parts)})

    def divided(self, options: ClassOptions) -> dict[str, Sequence[Example]]:
        """The parts in their order, with validation examples held out if there were none."""
        if "train" not in (parts := dict(self.parts)):
            raise Refusal(f"This data has only a {' and a '.join(parts)} part, no train.")
        if "val" not in parts:
            train = parts["train"]
            families = numbered(map(self.family, train))
            strata = numbered(map(self.stratum, train))[np.unique(families, return_index=True)[1]]
            if np.bincount(strata).max() < 2:
                raise Refusal("There are too few different examples to hold any out. Add more.")
            held_out = stratified(strata, options.val_fraction)[families]
            for name, rows in {"train": ~held_out, "val": held_out}.items():
                parts[name] = [train[i] for i in np.flatnonzero(rows).tolist()]
        return {name: parts[name] for name in ("train", "val", "test") if name in parts}


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """Each key's number, in the order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def are_texts(given: Any) -> bool:
    is_list = hasattr(given, "__len__") and not isinstance(given, str | Mapping)
    return is_list and len(given) > 0 and all(isinstance(text, str) for text in given)
