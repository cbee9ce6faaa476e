"""The models. Each public module here is one, under the name that `--model` takes."""

import difflib
import importlib
import os
import pkgutil
from typing import cast

from zoo.errors import Refusal, unknown
from zoo.models import _imports
from zoo.models._source import source_digest
from zoo.recipe import Model

__all__ = ["Named", "find", "list_models", "source_digest"]

Named = str | os.PathLike[str] | Model  # a built-in name, an import path, or the model itself


def list_models() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")


def find(model: Named) -> tuple[str, Model]:
    """The name and the object of a model. An import path runs its code: never pass a run's."""
    if isinstance(model, str) and model in list_models():
        return model, cast(Model, importlib.import_module(f"{__name__}.{model}"))
    found: object = model
    if isinstance(model, str | os.PathLike):
        path = os.fspath(model)  # nothing is imported for a slip such as `transformers`
        is_slip = path.isidentifier() and difflib.get_close_matches(path, list_models(), 1, 0.85)
        found = None if is_slip else _imports.resolve(path)
    if missing := [part for part in ("Config", "card", "build") if not hasattr(found, part)]:
        lack = f"{model!r} is not a model: it lacks {', '.join(missing)}."
        if found is None or str(model).isidentifier():
            also = "For your own, give its .py file." if found is None else f"The module {lack}"
            raise Refusal(f"{unknown('model', str(model), list_models())} {also}")
        raise Refusal(lack)
    name = getattr(found, "__name__", type(found).__name__).removeprefix(_imports.PREFIX)
    if name in list_models():  # or its runs would load with the built-in model's code
        name = f"my_{name}"
    return name.removeprefix(f"{__name__}."), cast(Model, found)
