"""The options that every model shares."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from zoo.cluster import ClusterOptions
from zoo.devices import Platform, Precision
from zoo.errors import Refusal
from zoo.options import Count, Size, Whole, flag, names
from zoo.recipe import Card, Model


@dataclass(frozen=True)
class SweepOptions:
    seeds: Count | None = None
    """Train this many runs, from --seed on. With --out, each gets a folder inside it."""
    sweep: tuple[str, ...] = ()
    """Train a run for each of NAME=a,b,c, and for each combination if there are several."""
    together: Literal["auto", "always", "never"] = "auto"
    """Train up to 16 seeds in one program. auto: those of a small model, on an accelerator."""


@dataclass(frozen=True)
class _Run:
    data: str | None = None
    """A name (mnist, fashion_mnist, cifar10, tiny_shakespeare), a path, or tfds:NAME."""
    val_data: str | None = None
    """Validate on this, and train on all of --data. None: its val part, or a part held out."""
    init_from: str | None = None
    """Start from the weights of a run folder, of hf:NAME, or of a folder in the Hub's format."""
    out: str | None = None
    """The run folder. None: runs/MODEL-DATA-HASH, so that the same command resumes."""
    overwrite: bool = False
    """Remove the run that is in the folder, and start again."""
    steps: Count | None = None
    """How long to train. A larger value on the same --out extends the run."""
    epochs: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    """How long to train, in passes over the training data."""
    batch_size: Size | None = None
    """Examples in one step, over all devices."""
    seed: Whole = 0
    """Decides the first weights, the order of the examples and all noise."""
    eval_every: Count | None = None
    """Steps between evaluations. None: as many evaluations as the preset has."""
    save_every: Count | None = None
    """Steps between checkpoints. None: at each evaluation, and at least every ten minutes."""
    log_every: Count | None = None
    """Steps between lines of metrics.jsonl. None: a hundredth of the run, at most 100."""
    keep: Count = 2
    """How many of the latest checkpoints to keep. The best is kept too."""
    device: Platform = "auto"
    """Refuse to run on anything else."""
    precision: Precision = "auto"
    """Of matrix products. auto: bfloat16 where the device has it. State is always float32."""
    deterministic: bool = False
    """On a GPU, use only kernels that give the same bits each time."""
    steps_per_dispatch: Size | None = None
    """The most steps in one call to the device. None: 100, or 1 where a CPU is faster so."""
    fsdp: Size = 1
    """Cut the weights and the optimiser's state into this many shards, each on another device."""
    stream: bool = False
    """Read each batch when it is needed. Data of more than 2 GiB always is."""
    profile: bool = False
    """Write a trace of a few steps into the run's tensorboard folder."""


@dataclass(frozen=True)
class Settings(ClusterOptions, SweepOptions, _Run):
    pass


def check_model(model: Model) -> None:
    """The mistakes in a user's own model that would otherwise show late, or never."""
    if not (dataclasses.is_dataclass(model.Config) and isinstance(model.card, Card)):
        raise Refusal("A model's Config must be a dataclass, and its card a zoo.recipe.Card.")
    if taken := sorted({*names(Settings), "model", "preset"} & set(names(model.Config))):
        raise Refusal(
            f"The model's Config has the field {taken[0]}, but every model shares the flag "
            f"{flag(taken[0])}. Rename the field, or leave that setting to the preset."
        )
