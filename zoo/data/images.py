"""Images, from any reader, become training, validation and test splits."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Int, UInt8

from zoo.data.classes import (
    ClassOptions,
    ClassSpec,
    describe,
    divide,
    number_labels,
    warn_of_repeats,
)
from zoo.data.splits import Data, Rows, digest, for_validation, most_held_out
from zoo.data.stored_images import MAX_BYTES, StoredImages, subset
from zoo.errors import Refusal
from zoo.options import Count
from zoo.recipe import Batch

Pixels = UInt8[np.ndarray, "examples height width channels"]

STATISTICS_PIXELS = 2**20  # the mean and deviation come from about this many, evenly spread
RESIZE_RULE = (
    "Turn the image upright by its EXIF tag, lay transparency on white, convert it to grey or "
    "RGB, and call PIL.ImageOps.fit(image, (width, height), BILINEAR): scale, then centre-crop."
)
LAYOUT = "Lay images out as FOLDER/CLASS/IMAGE, or as FOLDER/train/CLASS/IMAGE."


@dataclass(frozen=True)
class ImageOptions(ClassOptions):
    """A `Config` inherits these flags if its model takes images."""

    image_size: Count | None = None
    """Scale and centre-crop to this square. None: as they are; 64 for mixed or large files."""

    def size(self, spec: "ImageSpec | None") -> tuple[int, int] | None:
        """The height and width that are asked for, or else those that `spec` was trained on."""
        if self.image_size:
            return self.image_size, self.image_size
        return spec.shape[:2] if spec else None


@dataclass(frozen=True, kw_only=True)
class ImageSpec(ClassSpec):
    """Batches hold `image`, uint8 [batch, *shape], and `label`."""

    shape: tuple[int, int, int]
    mean: tuple[float, ...]  # of the training images, per channel, on a scale of 0 to 255
    std: tuple[float, ...]
    kind: str = "images"
    unit: ClassVar[str] = "images"
    reads: ClassVar[tuple[str, ...]] = ("image",)  # what `inputs` gives, and a trained model takes

    @property
    def size(self) -> int:
        """The numbers in one image."""
        return math.prod(self.shape)

    def standardize(self, images: Any) -> Any:
        return (images - np.float32(self.mean)) / np.float32(self.std)

    def destandardize(self, x: Any) -> Any:
        """Standardised images as `intensities`."""
        return self.intensities(x * np.float32(self.std) + np.float32(self.mean))

    def intensities(self, images: Any) -> Any:
        """From 0 to 1, as binary units and sigmoid decoders need them."""
        return images / np.float32(255)

    def how_to_label(self) -> str:
        return LAYOUT

    def require_sides(self, least: int, most: int) -> None:
        height, width, _ = self.shape
        if min(height, width) < least or max(height, width) > most:
            size = min(max(least, min(height, width)), most)
            raise Refusal(
                f"This model takes images of {least} to {most} pixels a side, and these are "
                f"{height}x{width}. Add --image-size {size}."
            )

    def example(self, options: ImageOptions) -> Batch:
        return {"image": np.zeros((1, *self.shape), np.uint8), "label": np.zeros(1, np.int32)}

    def inputs(self, images: Any) -> Rows:
        """New images, made to look like those of training."""
        pixels = as_pixels(images)
        if np.ndim(images) == 3 and pixels.shape[2] <= 4 and pixels.shape[1:3] != self.shape[:2]:
            raise Refusal(f"An array of shape {np.shape(images)} is one image. Pass image[None].")
        return Rows({"image": conform(pixels, self.shape)})

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} images{self.about_classes()}"


def image_format(config: Any, spec: Any) -> tuple[tuple[int, int] | None, int | None]:
    """The size and the channels to decode files to. None leaves it to the files."""
    earlier = spec if isinstance(spec, ImageSpec) else None
    channels = earlier.shape[2] if earlier and earlier.shape[2] in (1, 3) else None
    return (config if isinstance(config, ImageOptions) else ImageOptions()).size(earlier), channels


@dataclass(frozen=True)
class Labelled:
    pixels: Any  # `Pixels`, or `StoredImages`
    labels: Int[np.ndarray, "examples"]  # indices into the set's classes
    files: np.ndarray | None = None  # for messages

    def __getitem__(self, rows: np.ndarray | slice) -> "Labelled":
        files = np.arange(len(self.labels)) if self.files is None else self.files
        return Labelled(subset(self.pixels, rows), self.labels[rows], files[rows])


@dataclass(frozen=True)
class ImageSet:
    """What a reader returns: "train", and "val" and "test" where the source has them."""

    parts: Mapping[str, Labelled]
    classes: tuple[str, ...]  # none if the images have no labels
    kind: ClassVar[str] = "images"

    @classmethod
    def from_arrays(cls, parts: Mapping[str, tuple[Any, Any]]) -> "ImageSet":
        """Each part is (images, labels). Labels are whole numbers, names, or None throughout."""
        pixels = {name: as_pixels(x) for name, (x, _) in parts.items()}
        counts = {name: len(x) for name, x in pixels.items()}
        labels, classes = number_labels({name: y for name, (_, y) in parts.items()}, counts)
        if negative := [name for name in classes if re.fullmatch(r"-\d+", name)]:
            raise Refusal(  # many data sets mark a withheld label so
                f"The labels of images must be names or integers from 0 up, unlike {negative[0]}."
            )
        return cls({name: Labelled(x, labels[name]) for name, x in pixels.items()}, classes)

    @functools.cached_property
    def digest(self) -> str:
        content: list[Any] = [*self.classes]
        for name, part in sorted(self.parts.items()):
            content += [name, part.pixels, part.labels.astype(np.int32)]
        return digest(content)

    def with_validation(self, other: "ImageSet") -> "ImageSet":
        part, classes = for_validation(other.parts), self.classes
        if classes and not other.classes:
            raise Refusal(f"--val-data has no labels, unlike the training data. {LAYOUT}")
        classes += tuple(name for name in other.classes if classes and name not in classes)
        index = np.array([classes.index(name) if classes else 0 for name in other.classes] or [0])
        return ImageSet({**self.parts, "val": replace(part, labels=index[part.labels])}, classes)

    def prepare(
        self, options: ImageOptions, spec: ImageSpec | None = None, like: ImageSpec | None = None
    ) -> Data:
        """The splits of a new run, perhaps for weights trained on `like`, or of a stored `spec`."""
        splits = divide({k: part.labels for k, part in self.parts.items()}, self.classes, options)
        earlier, own = spec or like, self.parts["train"].pixels.shape[1:]
        height, width = options.size(earlier) or own[:2]
        shape = height, width, (earlier.shape if earlier else own)[2]
        parts = {name: self.parts[source][rows] for name, (source, rows) in splits.items()}
        parts = {k: replace(v, pixels=conform(v.pixels, shape)) for k, v in parts.items()}
        if spec is None:
            train = parts["train"]
            mean, std = (like.mean, like.std) if like else statistics(train.pixels)
            classes = describe(train.labels, self.classes, options)
            spec = ImageSpec(shape=shape, mean=mean, std=std, **classes)
            files: Any = {name: part.files for name, part in parts.items()}
            pixels = train.pixels, parts["val"].pixels
            if not any(isinstance(part, StoredImages) for part in pixels):
                warn_of_repeats(*pixels, "images", lambda k, i: files[k][i])
        return Data(spec, {name: self._rows(part, spec) for name, part in parts.items()})

    def as_test(self, options: ImageOptions, spec: ImageSpec) -> Rows:
        """Data that a run has not seen: its most held-out part, whole."""
        part = most_held_out(self.parts)
        return self._rows(replace(part, pixels=conform(part.pixels, spec.shape)), spec)

    def _rows(self, part: Labelled, spec: ImageSpec) -> Rows:
        return Rows({"image": part.pixels, "label": spec.relabel(part.labels, self.classes)})


def statistics(pixels: Pixels) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and deviation."""
    count, height, width, channels = pixels.shape
    values = pixels[:: math.ceil(count * height * width / STATISTICS_PIXELS)].reshape(-1, channels)
    # Rounded, so that a change in NumPy's summation order cannot change a run's identity.
    mean, std = values.mean(0).round(3), values.std(0).round(3).clip(min=1)
    return tuple(mean.tolist()), tuple(std.tolist())


def as_pixels(images: Any) -> Pixels:
    """Accepts integers from 0 to 255 or floats from 0 to 1, with or without a channel axis."""
    try:
        images = np.asarray(images)
    except ValueError:
        raise Refusal("Images in an array must have one size. Resize them first.") from None
    if images.ndim not in (3, 4) or images.size == 0 or images.dtype.kind not in "iufb":
        raise Refusal(
            "Images must be numbers of shape (count, height, width) or (count, height, width, "
            f"channels). These are {images.dtype} of shape {images.shape}."
        )
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        raise Refusal(
            f"Images of shape {images.shape} seem to have their channels first. "
            "Put them last, with images.transpose(0, 2, 3, 1)."
        )
    if images.dtype != np.uint8:
        top = 255 if images.dtype.kind in "iu" else 1
        if not (images.min() >= 0 and images.max() <= top):
            raise Refusal(
                f"Images of type {images.dtype} must lie between 0 and {top}. These run from "
                f"{images.min()} to {images.max()}. Rescale them, or convert them to uint8."
            )
        images = (images if top == 255 else np.rint(images * np.float32(255))).astype(np.uint8)
    return images if images.ndim == 4 else images[..., None]


def check_size(count: int, shape: Sequence[int]) -> None:
    if (size := count * math.prod(shape)) > MAX_BYTES:
        raise Refusal(
            f"{count:,} images of {shape[0]}x{shape[1]} pixels need {size / 2**30:,.1f} GiB. "
            f"The limit is {MAX_BYTES // 2**30} GiB. Use a smaller --image-size, or a folder of "
            "image files, which is streamed."
        )


def conform(pixels: Any, shape: tuple[int, int, int]) -> Any:
    """Gives `pixels` this height, width and number of channels."""
    if pixels.shape[1:] == shape:
        return pixels
    if isinstance(pixels, StoredImages):
        decode = pixels.decode
        return replace(
            pixels, decode=lambda k: conform(decode(k)[None], shape)[0], image_shape=shape
        )
    from PIL import Image

    from zoo.pictures import fit

    height, width, channels = shape
    check_size(len(pixels), shape)
    if (pixels.shape[-1], channels) == (3, 1):
        pixels = np.stack([np.asarray(Image.fromarray(x).convert("L")) for x in pixels])[..., None]
    elif pixels.shape[-1] not in (1, channels):
        raise Refusal(f"These images have {pixels.shape[-1]} channels, but {channels} are needed.")
    resized = np.empty((len(pixels), height, width, pixels.shape[-1]), np.uint8)
    for i, channel in np.ndindex(len(pixels), pixels.shape[-1]):
        resized[i, ..., channel] = fit(Image.fromarray(pixels[i, ..., channel]), height, width)
    return np.broadcast_to(resized, (len(pixels), *shape))
