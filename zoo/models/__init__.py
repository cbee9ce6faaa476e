"""The models. Each module here is one, under the name that `--model` takes."""

import hashlib
import importlib
import inspect
import pkgutil
from pathlib import Path
from typing import cast

from zoo.errors import Refusal, unknown
from zoo.recipe import Model


def list_models() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def find(model: str | Model) -> tuple[str, Model]:
    """The name and the object of a built-in model, or of the caller's own."""
    if isinstance(model, str):
        if model not in list_models():
            raise unknown("model", model, list_models())
        return model, cast(Model, importlib.import_module(f"{__name__}.{model}"))
    if missing := [part for part in ("Config", "card", "build") if not hasattr(model, part)]:
        raise Refusal(f"{model!r} is not a model: it lacks {', '.join(missing)}.")
    name = getattr(model, "__name__", type(model).__name__)
    return name.removeprefix(f"{__name__}."), model


def source_digest(model: Model) -> str:
    """SHA-256 of the model's own source, or of nothing if Python cannot find it."""
    try:
        if folders := getattr(model, "__path__", None):
            files = sorted(Path(folders[0]).rglob("*.py"))
            source = "".join(file.read_text("utf-8") for file in files)
        else:
            has_source = inspect.ismodule(model) or inspect.isclass(model)
            source = inspect.getsource(model if has_source else model.build)  # type: ignore[arg-type]
    except (OSError, TypeError):
        source = ""
    return hashlib.sha256(source.encode()).hexdigest()
