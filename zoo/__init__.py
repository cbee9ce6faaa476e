"""The landmark models of deep learning as pure-function Flax.

    run = zoo.train("convnet", data="mnist", steps=2000)
    run = zoo.load("runs/my-run")

Importing this package imports neither JAX nor a model: each name loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo.data import load_data
    from zoo.data.preparing import prepare
    from zoo.errors import Failure, Interrupted, Refusal
    from zoo.models import list_models
    from zoo.reproduction import reproduce
    from zoo.runs.comparison import compare
    from zoo.runs.drawing import draw
    from zoo.runs.run import Run, load
    from zoo.runs.trained import Trained
    from zoo.training import train
    from zoo.training.estimate import dry_run

__all__ = [
    "Failure",
    "Interrupted",
    "Refusal",
    "Run",
    "Trained",
    "compare",
    "draw",
    "dry_run",
    "list_models",
    "load",
    "load_data",
    "prepare",
    "reproduce",
    "train",
]

_HOMES = {
    "Failure": "zoo.errors",
    "Interrupted": "zoo.errors",
    "Refusal": "zoo.errors",
    "Run": "zoo.runs.run",
    "Trained": "zoo.runs.trained",
    "compare": "zoo.runs.comparison",
    "draw": "zoo.runs.drawing",
    "dry_run": "zoo.training.estimate",
    "list_models": "zoo.models",
    "load": "zoo.runs.run",
    "load_data": "zoo.data",
    "prepare": "zoo.data.preparing",
    "reproduce": "zoo.reproduction",
    "train": "zoo.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
