"""`tfds:NAME`: an image or text data set of TensorFlow Datasets, prepared on first use.

Records are parsed here and decoded by Pillow. That is faster than the decoders of TFDS, handles
16 bits and mixed channels, and runs nothing in TensorFlow.
"""

import io
import itertools
import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from zoo import pictures
from zoo.console import say
from zoo.data import files, image_files, stored_images
from zoo.data.images import ImageSet, Labelled, check_size, conform
from zoo.data.text import Text
from zoo.data.tfds import layout, preparing, records
from zoo.errors import Refusal, some

CHUNK = 256  # images that wait in memory to be decoded
THREADED_BYTES = 2**13  # for smaller files, threads only contend for the interpreter


def read(
    name: str,
    kinds: tuple[str, ...],
    size: tuple[int, int] | None,
    field: str | None = None,
    stream: bool = False,
) -> ImageSet | Text:
    """Whichever of `kinds` the set holds, images first. `field` names the text feature."""
    if not {"images", "text"} & set(kinds):
        raise Refusal(
            f"This run takes generated {' or '.join(kinds)}, and cannot read tfds:{name}."
        )
    builder = records.find(name)
    if builder is None:
        preparing.prepare(name, kinds, field)
        builder = records.find(name)
    kind, key = layout.content(name, builder.info, kinds, field)
    if key not in ("image", "text", field):
        say(f"Reading the feature {key!r} of tfds:{name} as {kind}.")
    splits = layout.splits(name, builder.info)
    if kind == "images":
        return _images(name, builder, splits, key, size, stream)
    return _text(name, builder, splits, key)


def _text(name: str, builder: Any, splits: dict[str, str], key: str) -> Text:
    parts, size, garbled = {}, 0, 0
    for part, split in splits.items():
        documents = []
        for example in records.examples(builder, split):
            for raw in filter(None, example[key].bytes_list.value):
                # Counted as it comes, since the sizes that TFDS records include other features.
                if (size := size + len(raw) + 2) > files.MAX_TEXT_BYTES:
                    raise Refusal(
                        f"The feature {key!r} of tfds:{name} is over the limit for a text, "
                        f"{files.MAX_TEXT_BYTES / 2**30:g} GiB. Choose a smaller config or set."
                    )
                document = raw.decode(errors="replace")
                garbled += document.count("\ufffd") - raw.count("\ufffd".encode())
                documents.append(files.normalize(document))
        if documents:
            parts[part] = "\n\n".join(documents)
    if "train" not in parts:
        raise Refusal(f"The feature {key!r} of tfds:{name} is empty. Choose another with --field.")
    if garbled:
        say(f"Warning: tfds:{name} is not UTF-8 in {garbled:,} places, which become U+FFFD.")
    return Text(parts.pop("train"), held_out=parts)


def _images(
    name: str,
    builder: Any,
    splits: dict[str, str],
    key: str,
    size: tuple[int, int] | None,
    stream: bool,
) -> ImageSet:
    features = layout.features(builder.info)
    label = layout.label(name, builder.info)

    def examples(split: str) -> Iterator[tuple[Any, int]]:
        """Each image that has a label, if the set has any. TFDS marks a withheld one as -1."""
        for example in records.examples(builder, split):
            if (index := example[label].int64_list.value[0] if label else 0) >= 0:
                yield example[key], index

    if label and not any(examples(splits["train"])):
        say(f"The training labels of tfds:{name} are withheld, so it is read as unlabelled.")
        label = None
    if withheld := [split for split in splits.values() if not any(examples(split))]:
        say(f"Not using these splits of tfds:{name}, whose labels are withheld: {some(withheld)}.")
    splits = {part: split for part, split in splits.items() if split not in withheld}
    counts = {split: builder.info.splits[split].num_examples for split in splits.values()}

    parts = {}
    try:
        stored = (image for split in counts for image, _ in examples(split))
        shape = _shape(features[key], stored, size)
        stream |= sum(counts.values()) * math.prod(shape) > stored_images.MAX_BYTES
        if stream and records.is_sequential(builder):
            say(f"tfds:{name} is in TFRecord files, which cannot be streamed, unlike ArrayRecord.")
            stream = False
        if not stream:
            check_size(sum(counts.values()), shape)
        for part, split in splits.items():
            if stream:
                parts[part] = _leave_stored(builder, split, key, label, shape)
            else:
                parts[part] = _decode_all(features[key], examples(split), counts[split], shape)
            if missing := counts[split] - len(parts[part].labels):
                say(f"Skipping {missing:,} images without a label in {split} of tfds:{name}.")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise Refusal(f"An image of tfds:{name} cannot be decoded: {error}.") from None
    return ImageSet(parts, tuple(features[label].names) if label else ())


def _shape(
    feature: Any, images: Iterable[Any], size: tuple[int, int] | None
) -> tuple[int, int, int]:
    """As for an image folder. Headers are read only until they settle what `feature` omits."""
    height, width, channels = feature.shape
    sizes = {(height, width)} if height and width else set()
    sized, grey = bool(size or sizes), channels in (None, 1, 2)
    for image in images:
        if (sized or len(sizes) > 1) and (channels or not grey):
            break
        with _open(image) as file:
            found, is_grey = pictures.Header.of(file)
        sizes.add(found)
        grey &= bool(channels) or is_grey
    if size is None:
        image_files.announce_resizing(sizes)
    return (*(size or image_files.default_size(sizes)), 1 if grey else 3)


def _decode_all(
    feature: Any, examples: Iterator[tuple[Any, int]], most: int, shape: tuple[int, int, int]
) -> Labelled:
    pixels, labels = np.empty((most, *shape), np.uint8), list[int]()
    decode = _from_file if layout.is_image_file(feature) else _from_tensor

    def store(row: int, image: Any) -> None:
        pixels[row] = decode(feature, image, shape)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        while chunk := list(itertools.islice(examples, CHUNK)):
            images, indices = zip(*chunk, strict=True)
            each: Any = pool.map if images[0].ByteSize() > THREADED_BYTES else map
            list(each(store, range(len(labels), most), images))
            labels += indices
    return Labelled(pixels[: len(labels)], np.array(labels, np.int32))


def _leave_stored(
    builder: Any, split: str, key: str, label: str | None, shape: tuple[int, int, int]
) -> Labelled:
    feature, example = layout.features(builder.info)[key], records.by_number(builder, split)
    from_record = _from_file if layout.is_image_file(feature) else _from_tensor

    def decode(number: int) -> np.ndarray:
        image = example(number)[key]
        try:
            return from_record(feature, image, shape)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            where = f"image {number:,} of {split} in tfds:{builder.name}"
            raise stored_images.Undecodable(f"{where} ({error})") from None

    labels, listing = records.labels(builder, split, label), records.listing(builder, split)
    numbers = np.flatnonzero(labels >= 0)
    pixels = stored_images.StoredImages(numbers, decode, shape, lambda: listing)
    return Labelled(pixels, labels[numbers])


def _open(image: Any) -> Image.Image:
    return Image.open(io.BytesIO(image.bytes_list.value[0]), formats=pictures.FORMATS)


def _from_file(_: Any, image: Any, shape: tuple[int, int, int]) -> np.ndarray:
    with _open(image) as file:
        return pictures.upright(file, shape)


def _from_tensor(feature: Any, image: Any, shape: tuple[int, int, int]) -> np.ndarray:
    if image.bytes_list.value:
        pixels = feature.decode_example_np(image.bytes_list.value[0])
    else:
        pixels = np.array(image.int64_list.value, np.uint8)
    return conform(pixels.reshape(1, *feature.shape), shape)[0]
