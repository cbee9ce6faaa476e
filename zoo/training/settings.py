"""The options that every model shares."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from zoo.devices import Platform, Precision
from zoo.options import Count, Size, Whole


@dataclass(frozen=True)
class Settings:
    data: str | None = None
    """A name (mnist, fashion_mnist, cifar10, tiny_shakespeare), a path, or tfds:NAME."""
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
    """The most steps in one call to the device. None: 1 on a CPU, 100 elsewhere."""
