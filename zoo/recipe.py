"""The contract between models and the loop.

The loop owns time, devices, logs and checkpoints, and never asks which model it runs.
A model owns its mathematics, and never touches a file, a device, a clock or a flag parser.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike, DTypeLike

Tree = Any  # any pytree of arrays
Batch = Mapping[str, Any]  # arrays whose first axis runs over examples
Metrics = Mapping[str, Array]  # scalars
Outputs = Mapping[str, np.ndarray]  # what `evaluate` kept of each example of a whole split


class Clock(NamedTuple):
    """Where a step stands in its phase. Both are traced, so a new length compiles nothing."""

    step: ArrayLike  # 0 for the first
    steps: ArrayLike


class Mean(NamedTuple):
    """Each example's part in a metric, which is sum(total) / sum(weight) over a split."""

    total: ArrayLike
    weight: ArrayLike = 1
    group: ArrayLike | None = None  # if given: the mean of each group's own mean, however small


Evaluate = Callable[[Tree, Batch, Array], Mapping[str, Mean | Array]]


@dataclass(frozen=True)
class Phase:
    """One stretch of training. Every function is pure; the loop compiles them."""

    name: str
    init: Callable[[Tree | None, Array, Batch], Tree]
    """(the previous phase's last state, key, a fixed sample of training data) -> state"""
    step: Callable[[Tree, Batch, Array, Clock], tuple[Tree, Metrics]]
    """(state, batch, key, clock) -> (state, metrics). A non-finite metric stops the run."""
    weights: Callable[[Tree], Tree]
    """state -> the part of it that inference needs"""
    evaluate: Evaluate
    """(weights, batch, key) -> one row per example. The caller drops the rows that were padding.

    A `Mean` becomes a metric. A bare array is kept, and passed to `score` and `figures`.
    """
    share: float = 1.0
    """This phase's part of `--steps`, relative to the other phases'."""


@dataclass(frozen=True)
class Confusion:
    """A figure: which classes were taken for which. Both arrays index `classes`."""

    truth: np.ndarray
    guess: np.ndarray
    classes: Sequence[str]


@dataclass(frozen=True)
class Passage:
    """A figure: text that the model wrote."""

    text: str


@dataclass(frozen=True)
class Grid:
    """A figure: images of one size, [count, height, width, channels] from 0 to 1, in rows."""

    images: np.ndarray
    columns: int
    caption: str
    rows: Sequence[str] = ()  # a label for each
    labels: Sequence[str] = ()  # one under each image

    @classmethod
    def of(cls, rows: Mapping[str, Any], caption: str) -> "Grid":
        """From rows of equal length, by their labels."""
        images = np.concatenate(list(rows.values()))
        return cls(images, len(images) // len(rows), caption, list(rows))


@dataclass(frozen=True)
class Film:
    """A figure: an animated `Grid`, [frames, count, height, width, channels] from 0 to 1."""

    frames: np.ndarray
    columns: int
    caption: str


@dataclass(frozen=True)
class Attention:
    """A figure: how much each token looks at each up to itself, [heads, tokens, tokens]."""

    weights: np.ndarray
    tokens: Sequence[str]
    heads: Sequence[str]  # a label for each
    caption: str


@dataclass(frozen=True)
class Heatmap:
    """A figure: a matrix whose entries are zero or more. NaN is left blank."""

    values: np.ndarray
    rows: Sequence[str]
    columns: Sequence[str]
    caption: str

    @classmethod
    def of_bands(cls, bands: Mapping[str, Any], caption: str) -> "Heatmap":
        """From matrices over the same steps of time, by their labels, one above the other."""
        parts = [np.vstack([band, np.full(band.shape[1], np.nan)]) for band in bands.values()]
        rows = [k * (i == 0) for k, band in bands.items() for i in range(len(band) + 1)]
        steps = [str(t) * (t % 10 == 0) for t in range(parts[0].shape[1])]
        return cls(np.vstack(parts)[:-1], rows[:-1], steps, caption)


@dataclass(frozen=True)
class Lines:
    """A figure: series of values over the same whole numbers `x`, by name."""

    x: np.ndarray
    series: Mapping[str, np.ndarray]
    x_label: str
    y_label: str
    caption: str


@dataclass(frozen=True)
class Scatter:
    """A figure: panels of points in the plane, [panels, points, 2]. NaN is left out."""

    points: np.ndarray
    colours: np.ndarray  # [panels, points], small whole numbers
    shapes: np.ndarray  # likewise
    caption: str


Figure = Confusion | Passage | Grid | Film | Attention | Heatmap | Lines | Scatter
Scorer = Callable[[Outputs], Mapping[str, float]]
Figures = Callable[[Tree, Outputs, Array], Mapping[str, Figure]]


def spread(rows: np.ndarray, count: int = 16) -> np.ndarray:
    """Examples for a figure, from all over a split: many are sorted by class."""
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


@dataclass(frozen=True)
class Objective:
    """A metric, and the direction in which it improves."""

    metric: str
    better: Literal["lower", "higher"]

    def merit(self, value: float) -> float:
        return value if self.better == "higher" else -value


@dataclass(frozen=True)
class Recipe:
    """How to train one configured model, and what the last phase's weights can then do."""

    phases: Sequence[Phase]
    select: Objective | None = None
    """Picks the best checkpoint among the evaluated steps of the last phase. A `val/` metric."""
    score: Callable[[Tree, Outputs], Mapping[str, float]] | None = None
    """(weights, outputs) -> metrics that need a whole split. Run for results, not for curves."""
    predict: Callable[[Tree, Batch], Array] | None = None
    """(weights, batch without labels) -> one row per example. Pure."""
    sample: Callable[..., Any] | None = None
    """(weights, key, count, **the model's own options) -> `count` samples"""
    figures: Figures | None = None
    """(weights, outputs of the last held-out split, key) -> figures by name"""
    smallest_batch: int = 1
    """Training on fewer examples at a time is refused."""
    probe: Callable[[Outputs], Scorer] | None = None
    """(outputs of training examples) -> a function, fitted to them, that scores another split's"""
    embed: Callable[[Tree, Batch], Array] | None = None
    """(weights, batch without labels) -> each example's code. Pure."""
    decode: Callable[[Tree, Array], Array] | None = None
    """(weights, codes shaped as `embed`'s) -> images from 0 to 1. Pure."""
    reconstruct: Callable[[Tree, Batch], Array] | None = None
    """(weights, batch without labels) -> the model's version of each image, from 0 to 1. Pure."""
    answer: Callable[[Tree, np.ndarray], Mapping[str, Any]] | None = None
    """(weights, one row of `predict`) -> what it means, as JSON. "label" is the short answer."""
    calibrate: Callable[[Tree, Outputs], Tree] | None = None
    """(weights, validation outputs) -> the weights to save, with a threshold or the like set"""
    balanced: bool = False
    """Train on every class equally often."""
    flops: float | None = None
    """Of training on one example, where a formula is customary. None: counted from the step."""
    pack: Callable[[Tree], Mapping[str, np.ndarray]] | None = None
    """weights -> the fewest bytes that `predict` needs, for `zoo export --format packed`"""
    scores_labels: bool = True
    """False if `score` needs none, as a likelihood does not. Other data may then lack them."""
    attend: Callable[[Tree, Batch], Array] | None = None
    """(weights, batch without labels) -> where the model looks in each example. Pure."""
    explain: Callable[[Batch, np.ndarray], Mapping[str, Any]] | None = None
    """(one example, its row of `attend`) -> what to add to its `answer`"""
    vectors: Callable[[Tree], Array] | None = None
    """weights -> a vector for each token of the spec's vocabulary"""


@dataclass(frozen=True)
class Compute:
    """What a model may know of the hardware."""

    platform: str = "cpu"
    dtype: DTypeLike = np.float32  # of matrix products; state is float32 everywhere
    fused_attention: bool = False
    compiler_options: Mapping[str, Any] = field(default_factory=dict)
    mesh: Mesh | None = None  # None for one device

    def by_example(self, x: Array) -> Array:
        """Keeps each example's activations on its device, so that sharded weights come to them."""
        if self.mesh is None:
            return x
        rows = NamedSharding(self.mesh, PartitionSpec(self.mesh.axis_names))
        return jax.lax.with_sharding_constraint(x, rows)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """`jax.jit` with the run's compiler options, for the programs that `sample` drives."""

        @functools.wraps(function)
        def precise(*arguments: Any) -> Any:
            # Left alone, TPUs and recent GPUs round the factors of a float32 product.
            rounds = self.platform != "cpu" and np.dtype(self.dtype) == np.float32
            with jax.default_matmul_precision("highest" if rounds else None):
                return function(*arguments)

        if self.mesh is not None:  # so that every host can read the results
            options.setdefault("out_shardings", NamedSharding(self.mesh, PartitionSpec()))
        return jax.jit(precise, compiler_options=dict(self.compiler_options), **options)


@dataclass(frozen=True)
class Preset:
    """A named way to run a model. Its length is given in `steps` or in `epochs`."""

    summary: str
    config: Any
    data: str | None  # None where users must bring their own
    batch_size: int
    steps: int | None = None
    epochs: float | None = None
    evaluations: int = 10
    init_from: str | None = None  # published weights to start from


@dataclass(frozen=True)
class Claim:
    """A published figure, and the run that is meant to reproduce it. See `zoo reproduce`."""

    preset: str
    metric: str
    published: float | None  # None for a figure of ours that gives the others their meaning
    source: str
    better: Literal["lower", "higher"] | None = None  # None for a baseline, which is not a goal
    options: Mapping[str, Any] = field(default_factory=dict)  # flags beyond the preset's
    evaluation: Mapping[str, Any] = field(default_factory=dict)  # flags of `zoo eval` that it needs

    def is_reached_by(self, measured: float) -> bool | None:
        if self.better is None or self.published is None:
            return None
        merit = Objective(self.metric, self.better).merit
        return merit(measured) >= merit(self.published)


@dataclass(frozen=True)
class Card:
    summary: str
    paper: str
    data: tuple[str, ...]  # the kinds it takes: see `zoo.data.KINDS`
    presets: Mapping[str, Preset]  # `quick` is the default; the shared tests train `tiny`
    threshold: tuple[Objective, float] | None = None  # what `tiny` must reach, in the zoo's tests
    claims: Sequence[Claim] = field(default=())
    inherit: Callable[[Any, Any], Mapping[str, Any]] = lambda config, earlier: {}
    """(a preset's config, that of --init-from) -> the flags that such weights call for"""
    adopts: Mapping[str, str] = field(default_factory=dict)
    """Other models whose weights --init-from takes, each with the module that they become."""


class Model(Protocol):
    """Any object with these three members, usually a module in `zoo.models`."""

    Config: type  # a frozen dataclass: its fields and their docstrings are the model's flags
    card: Card

    def build(self, config: Any, spec: Any, compute: Compute) -> Recipe:
        """`spec` describes the data: `zoo.data.KINDS` has its type for each kind."""
