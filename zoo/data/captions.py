"""Images, each with one or more captions."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec
import numpy as np

from zoo.data.classes import divide
from zoo.data.examples import are_texts
from zoo.data.images import ImageOptions, ImageSpec, as_pixels, conform, statistics
from zoo.data.lexicon import END, Lexicon, LexiconOptions, padded
from zoo.data.splits import Data, Rows, digest, for_validation, most_held_out
from zoo.data.stored_images import subset
from zoo.errors import Refusal, some
from zoo.recipe import Batch

MOST_CAPTIONS, MOST_TOKENS = 20, 256  # of an image, and in a caption

Box = tuple[float, float, float, float]  # top, left, bottom and right, as shares of the image


@dataclass(frozen=True)
class CaptionOptions(ImageOptions, LexiconOptions):
    """A `Config` inherits these flags if its model takes images with captions."""

    field: str | None = None
    """The column of a CSV file that holds the captions. None: caption, or the only other one."""


@dataclass(frozen=True, kw_only=True)
class CaptionSpec(ImageSpec):
    """Batches hold `image` and its `captions` [batch, most, width], each closed by `END`.

    If the data knows where things are, `boxes` [batch, width, 4] has the `Box` of each token of
    the first caption that names one, and zeros elsewhere.
    """

    lexicon: Lexicon
    most: int
    width: int
    has_boxes: bool = False
    kind: str = "captions"

    def example(self, options: ImageOptions) -> Batch:
        boxes = {"boxes": np.zeros((1, self.width, 4), np.float32)} if self.has_boxes else {}
        captions = np.zeros((1, self.most, self.width), np.int32)
        return {"image": np.zeros((1, *self.shape), np.uint8), "captions": captions, **boxes}

    def about_classes(self) -> str:
        return f" with captions in {len(self.lexicon):,} tokens"


@dataclass(frozen=True)
class Captioned:
    pixels: Any  # `Pixels`, or `StoredImages`
    captions: Sequence[Sequence[str]]
    boxes: Sequence[Mapping[int, Box]] | None = None  # by where the word begins in the caption

    def __getitem__(self, rows: np.ndarray | slice) -> "Captioned":
        taken = np.arange(len(self.captions))[rows].tolist()
        boxes = self.boxes and [self.boxes[i] for i in taken]
        return Captioned(subset(self.pixels, rows), [self.captions[i] for i in taken], boxes)


@dataclass(frozen=True)
class Captions:
    parts: Mapping[str, Captioned]
    kind: ClassVar[str] = "captions"

    @classmethod
    def from_python(cls, parts: Mapping[str, tuple[Any, Any]]) -> "Captions | None":
        """Images, and for each a caption or a list of them."""
        found = {}
        for name, (images, given) in parts.items():
            each = given if hasattr(given, "__len__") else []
            captions = [[own] if isinstance(own, str) else own for own in each]
            if not (captions and all(map(are_texts, captions))):
                return None
            if len(pixels := as_pixels(images)) != len(captions):
                raise Refusal(
                    f"There are {len(pixels):,} images, but captions for {len(captions):,}."
                )
            found[name] = Captioned(pixels, [list(map(str, own)) for own in captions])
        return cls(found)

    @functools.cached_property
    def digest(self) -> str:
        content: list[Any] = []
        for name, part in sorted(self.parts.items()):
            content += [name, part.pixels, msgspec.json.encode(part.captions).decode()]
        return digest(content)

    def with_validation(self, other: "Captions") -> "Captions":
        return Captions({**self.parts, "val": for_validation(other.parts)})

    def prepare(
        self,
        options: CaptionOptions,
        spec: CaptionSpec | None = None,
        like: ImageSpec | None = None,
    ) -> Data:
        """`like` may be a classifier's, whose weights become the encoder."""
        unlabelled = {name: np.zeros(len(part.captions), int) for name, part in self.parts.items()}
        parts = {
            k: self.parts[of][rows] for k, (of, rows) in divide(unlabelled, (), options).items()
        }
        earlier, own = spec or like, parts["train"].pixels.shape[1:]
        height, width = options.size(earlier) or own[:2]
        shape = height, width, (earlier.shape if earlier else own)[2]
        parts = {k: replace(part, pixels=conform(part.pixels, shape)) for k, part in parts.items()}
        if isinstance(earlier, CaptionSpec):
            lexicon = earlier.lexicon
        else:
            lexicon = Lexicon.learn((x for own in parts["train"].captions for x in own), options)
        tokens = {name: _encoded(part, lexicon) for name, part in parts.items()}
        if spec is None:
            mean, std = (like.mean, like.std) if like else statistics(parts["train"].pixels)
            spec = CaptionSpec(
                classes=(),
                shape=shape,
                mean=mean,
                std=std,
                lexicon=lexicon,
                most=max(table.shape[1] for table in tokens.values()),
                width=max(table.shape[2] for table in tokens.values()),
                has_boxes=all(part.boxes for part in parts.values()),
            )
        return Data(spec, {name: _rows(parts[name], tokens[name], spec) for name in parts})

    def as_test(self, options: CaptionOptions, spec: CaptionSpec) -> Rows:
        part = most_held_out(self.parts)
        part = replace(part, pixels=conform(part.pixels, spec.shape))
        return _rows(part, _encoded(part, spec.lexicon), spec)


def _encoded(part: Captioned, lexicon: Lexicon) -> np.ndarray:
    counts, texts = np.array([*map(len, part.captions)]), [x for own in part.captions for x in own]
    if counts.max() > MOST_CAPTIONS:
        raise Refusal(
            f"The image described as {max(part.captions, key=len)[0][:40]!r} has "
            f"{counts.max():,} captions. The limit is {MOST_CAPTIONS}."
        )
    end = lexicon.mark(END)
    rows = [[*row, end] for row in lexicon.encode(texts)]
    if long := [repr(x[:40]) for x, row in zip(texts, rows, strict=True) if len(row) > MOST_TOKENS]:
        raise Refusal(f"A caption may have {MOST_TOKENS} tokens. Shorten these: {some(long)}.")
    table = np.zeros((len(counts), counts.max(), max(map(len, rows))), np.int32)
    table[np.arange(counts.max()) < counts[:, None]] = padded(rows, table.shape[2])
    return table


def _rows(part: Captioned, tokens: np.ndarray, spec: CaptionSpec) -> Rows:
    missing = np.subtract((0, spec.most, spec.width), tokens.shape).clip(min=0)
    arrays = {"image": part.pixels, "captions": np.pad(tokens, [(0, n) for n in missing])}
    if spec.has_boxes and part.boxes:
        arrays["boxes"] = np.zeros((len(tokens), arrays["captions"].shape[2], 4), np.float32)
        named = [(i, start, box) for i, own in enumerate(part.boxes) for start, box in own.items()]
        before = spec.lexicon.encode(part.captions[i][0][:start] for i, start, _ in named)
        for (i, _, box), earlier in zip(named, before, strict=True):
            arrays["boxes"][i, len(earlier)] = box
    return Rows(arrays)
