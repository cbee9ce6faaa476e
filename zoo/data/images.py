"""Labelled images, from any reader, become training, validation and test splits."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
from jaxtyping import Int, UInt8
from msgspec import Meta

from zoo.console import say
from zoo.data.splits import Data, Rows, digest
from zoo.errors import Refusal, some
from zoo.options import Count
from zoo.recipe import Batch

Pixels = UInt8[np.ndarray, "examples height width channels"]

MAX_BYTES = 8 * 2**30  # of decoded pixels, which are held in memory
STATISTICS_PIXELS = 2**20  # the mean and deviation come from about this many, evenly spread


@dataclass(frozen=True)
class ImageOptions:
    """A `Config` inherits these flags if its model takes images."""

    image_size: Count | None = None
    """Scale and centre-crop to this square. None: as they are; 64 for mixed or large files."""
    val_fraction: Annotated[float, Meta(gt=0, lt=1)] = 0.1
    """The part of each class that is held out for validation, unless the data has its own."""


@dataclass(frozen=True)
class ImageSpec:
    """Batches hold `image`, uint8 [batch, *shape], and `label`, an index into `classes`."""

    shape: tuple[int, int, int]
    classes: tuple[str, ...]
    mean: tuple[float, ...]  # of the training images, per channel, on a scale of 0 to 255
    std: tuple[float, ...]
    kind: str = "images"
    unit: ClassVar[str] = "images"

    def standardize(self, images: Any) -> Any:
        return (images - np.float32(self.mean)) / np.float32(self.std)  # type: ignore[arg-type]

    def intensities(self, images: Any) -> Any:
        """From 0 to 1, as binary units and sigmoid decoders need them."""
        return images / np.float32(255)

    def require_classes(self, alternative: str = "") -> None:
        if len(self.classes) < 2:
            problem = f"A classifier needs two classes or more. This data has {self.classes}."
            raise Refusal(problem + alternative)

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
        return f"{'x'.join(map(str, self.shape))} images of {some(self.classes)}"


@dataclass(frozen=True)
class Labelled:
    pixels: Pixels
    labels: Int[np.ndarray, "examples"]  # indices into the set's classes
    files: np.ndarray | None = None  # for messages

    def __getitem__(self, rows: np.ndarray) -> "Labelled":
        files = np.arange(len(self.labels)) if self.files is None else self.files
        return Labelled(self.pixels[rows], self.labels[rows], files[rows])


@dataclass(frozen=True)
class ImageSet:
    """What a reader returns: "train", and "val" and "test" where the source has them."""

    parts: Mapping[str, Labelled]
    classes: tuple[str, ...]
    kind: ClassVar[str] = "images"

    @classmethod
    def from_arrays(cls, parts: Mapping[str, tuple[Any, Any]]) -> "ImageSet":
        """Each part is (images, labels). Labels are whole numbers or names."""
        arrays = {name: (as_pixels(x), np.asarray(y)) for name, (x, y) in parts.items()}
        for name, (pixels, labels) in arrays.items():
            if labels.shape != (len(pixels),):
                raise Refusal(
                    f"The {name} data has {len(pixels):,} images but labels of shape "
                    f"{labels.shape}. Give one label per image."
                )
            if labels.dtype.kind not in "iubUO" or (labels.dtype.kind == "i" and labels.min() < 0):
                raise Refusal(
                    f"The {name} labels must be names or integers from 0 up. "
                    f"These are {labels.dtype} and include {labels.min()}."
                )
            if labels.dtype == object:
                arrays[name] = pixels, labels.astype(str)
        values = np.unique(np.concatenate([labels for _, labels in arrays.values()]))
        return cls(
            {name: Labelled(x, values.searchsorted(y)) for name, (x, y) in arrays.items()},
            tuple(map(str, values)),
        )

    @functools.cached_property
    def digest(self) -> str:
        content: list[str | np.ndarray] = [*self.classes]
        for name, part in sorted(self.parts.items()):
            content += [name, part.pixels, part.labels.astype(np.int32)]
        return digest(content)

    def prepare(self, options: ImageOptions, spec: ImageSpec | None = None) -> Data:
        """The splits of a new run or, given its `spec`, of a stored one."""
        if "train" not in self.parts:
            raise Refusal(f"This data has only a {' and a '.join(self.parts)} part, no train.")
        height, width, channels = self.parts["train"].pixels.shape[1:]
        shape = (options.image_size or height, options.image_size or width, channels)
        parts = {k: replace(v, pixels=conform(v.pixels, shape)) for k, v in self.parts.items()}
        if "val" not in parts:
            held_out = _stratified(parts["train"].labels, options.val_fraction)
            parts["train"], parts["val"] = parts["train"][~held_out], parts["train"][held_out]
        if spec is None:
            spec = self._describe(parts["train"])
            _warn_of_repeats(parts["train"], parts["val"])
        names = [name for name in ("train", "val", "test") if name in parts]
        return Data(spec, {name: self._rows(parts[name], spec) for name in names})

    def as_test(self, options: ImageOptions, spec: ImageSpec) -> Rows:
        """Data that a run has not seen: its most held-out part, whole."""
        part = next(self.parts[name] for name in ("test", "val", "train") if name in self.parts)
        return self._rows(replace(part, pixels=conform(part.pixels, spec.shape)), spec)

    def _describe(self, train: Labelled) -> ImageSpec:
        count, height, width, channels = train.pixels.shape
        stride = math.ceil(count * height * width / STATISTICS_PIXELS)
        values = train.pixels[::stride].reshape(-1, channels)
        # Rounded, so that a change in NumPy's summation order cannot change a run's identity.
        mean, std = values.mean(0).round(3), values.std(0).round(3).clip(min=1)
        classes = tuple(self.classes[label] for label in np.unique(train.labels))
        return ImageSpec(
            (height, width, channels), classes, tuple(mean.tolist()), tuple(std.tolist())
        )

    def _rows(self, part: Labelled, spec: ImageSpec) -> Rows:
        """Labels go by name, so a part may lack a class, but may not add one."""
        index = {name: i for i, name in enumerate(spec.classes)}
        labels = np.array([index.get(name, -1) for name in self.classes], np.int32)[part.labels]
        if strangers := [repr(self.classes[i]) for i in np.unique(part.labels[labels < 0])]:
            raise Refusal(
                f"The held-out images have classes that training lacks: {some(strangers)}. "
                f"Remove or rename them. Training has {some(spec.classes, 10)}."
            )
        return Rows({"image": part.pixels, "label": labels})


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
            f"The limit is {MAX_BYTES // 2**30} GiB. Use a smaller --image-size."
        )


def fit(image: Any, height: int, width: int) -> Any:
    """The one resize rule: scale a Pillow image to cover the size, then crop its centre."""
    from PIL import Image, ImageOps

    return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)


def conform(pixels: Pixels, shape: tuple[int, int, int]) -> Pixels:
    """Gives `pixels` this height, width and number of channels."""
    if pixels.shape[1:] == shape:
        return pixels
    from PIL import Image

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


def _stratified(labels: np.ndarray, fraction: float) -> np.ndarray:
    """Marks `fraction` of each class, leaving at least one on each side. It ignores the seed."""
    order = np.random.RandomState(0).permutation(len(labels))
    by_class = order[np.argsort(labels[order], kind="stable")]
    held_out = np.zeros(len(labels), bool)
    for rows in np.split(by_class, np.bincount(labels).cumsum()[:-1]):
        held_out[rows[: min(max(1, round(fraction * len(rows))), len(rows) - 1)]] = True
    if not held_out.any():
        raise Refusal(
            "Every class has just one image, so none can be held out for validation. "
            "Give each class at least two."
        )
    return held_out


def _warn_of_repeats(train: Labelled, val: Labelled) -> None:
    def name(part: Labelled, row: int) -> str:
        return str(row if part.files is None else part.files[row])

    held_out = {image.tobytes(): row for row, image in enumerate(val.pixels)}
    twins = {held_out.get(image.tobytes()): row for row, image in enumerate(train.pixels)}
    if pairs := [f"{name(val, v)} = {name(train, t)}" for v, t in twins.items() if v is not None]:
        say(
            f"Warning: {len(pairs):,} validation images are also training images, which "
            f"flatters the validation score: {some(pairs)}."
        )
