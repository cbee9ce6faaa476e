"""Which features of a TFDS data set are its images, labels and text, and which splits it has."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from zoo.console import say
from zoo.data.splits import PARTS
from zoo.errors import Refusal, some, unknown


def features(info: Any) -> dict[str, Any]:
    """By their keys in a record, such as "translation/en". Of a sequence only text is kept."""
    import tensorflow_datasets as tfds

    def leaves(feature: Any, path: tuple[str, ...], repeated: bool) -> Iterator[tuple[str, Any]]:
        if isinstance(feature, tfds.features.FeaturesDict):
            for key, child in sorted(feature.items()):
                yield from leaves(child, (*path, key), repeated)
        elif isinstance(feature, tfds.features.Sequence) and not repeated:
            yield from leaves(feature.feature, path, True)
        elif not repeated or _is_text(feature):
            yield "/".join(path), feature

    return dict(leaves(info.features, (), False))


def content(name: str, info: Any, kinds: tuple[str, ...], field: str | None) -> tuple[str, str]:
    """The kind to read, and the feature that holds it."""
    images = [key for key, feature in features(info).items() if _is_image(feature)]
    texts = [key for key, feature in features(info).items() if _is_text(feature)]
    inputs = _supervised(info, 0)
    if images and "images" in kinds and not (field and "text" in kinds):
        return "images", next(key for key in (*inputs, "image", *images) if key in images)
    if not (texts and "text" in kinds):
        held = " and ".join(kind for kind, keys in [("images", images), ("text", texts)] if keys)
        raise Refusal(
            f"This model takes {' or '.join(kinds)}, but tfds:{name} holds "
            f"{held or 'neither images nor text'}. Its features are "
            f"{some(sorted(info.features.keys()), 10)}. `zoo list` shows what each model takes."
        )
    if field and field not in texts:
        raise unknown(f"text feature of tfds:{name} named", field, texts)
    if key := _choice(texts, [field or "text"], inputs):
        return "text", key
    raise Refusal(
        f"tfds:{name} has several text features: {', '.join(texts)}. Choose one with --field."
    )


def label(name: str, info: Any) -> str | None:
    """The feature that holds the class of an image, if there is an evident one."""
    import tensorflow_datasets as tfds

    labels = [
        key
        for key, feature in features(info).items()
        if isinstance(feature, tfds.features.ClassLabel) and feature.num_classes
    ]
    key = _choice(labels, _supervised(info, 1), ["label"])
    if labels and not key:
        say(f"Reading tfds:{name} as unlabelled: none of {some(labels)} is its main label.")
    elif key and key != "label":
        say(f"Reading the feature {key!r} of tfds:{name} as labels.")
    return key


def splits(name: str, info: Any) -> dict[str, str]:
    """The split that serves as "train", and those for "val" and "test" if there are any."""
    counts = {str(split): found.num_examples for split, found in sorted(info.splits.items())}
    counts = {split: count for split, count in counts.items() if count}
    if not counts:
        raise Refusal(f"tfds:{name} has no examples.")
    parts = {PARTS[split.lower()]: split for split in counts if split.lower() in PARTS}
    if "train" not in parts:

        def fitness(split: str) -> tuple[bool, bool, bool, int]:
            return "train" in split, "test" not in split, split not in parts.values(), counts[split]

        train = max(counts, key=fitness)
        say(f"tfds:{name} has no train split, so its split {train!r} stands in for one.")
        parts = {part: split for part, split in parts.items() if split != train} | {"train": train}
    if others := [split for split in counts if split not in parts.values()]:
        say(f"Not using these splits of tfds:{name}: {some(others)}.")
    return parts


def is_image_file(feature: Any) -> bool:
    import tensorflow_datasets as tfds

    # A LabeledImage is a segmentation mask.
    kinds = tfds.features
    return isinstance(feature, kinds.Image) and not isinstance(feature, kinds.LabeledImage)


def _is_image(feature: Any) -> bool:
    if is_image_file(feature):  # floats are depths or flows, with no known range
        return len(feature.shape) == 3 and feature.np_dtype != np.float32
    return (
        _is_tensor(feature, np.uint8)
        and len(feature.shape) == 3
        and all(feature.shape)
        and feature.shape[2] in (1, 3)
    )


def _is_text(feature: Any) -> bool:
    return _is_tensor(feature, np.object_, np.str_) and feature.shape == ()


def _is_tensor(feature: Any, *dtypes: type) -> bool:
    import tensorflow_datasets as tfds

    return isinstance(feature, tfds.features.Tensor) and feature.np_dtype in dtypes


def _supervised(info: Any, side: int) -> list[str]:
    """The inputs (side 0) or the targets (side 1), which TFDS lets a builder nest."""

    def flat(keys: Any) -> list[str]:
        if isinstance(keys, str):
            return [keys]
        nested = keys.values() if isinstance(keys, dict) else keys
        return [key for item in nested for key in flat(item)]

    return flat((info.supervised_keys or ())[side : side + 1])


def _choice(keys: list[str], *preferences: list[str]) -> str | None:
    """The key that the first decisive preference singles out, or else the only one."""
    for preferred in (*preferences, keys):
        if len(found := set(keys) & set(preferred)) == 1:
            return found.pop()
    return None
