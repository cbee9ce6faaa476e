"""A digest of a model's code, by which an edited model starts a new run."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, SimpleNamespace
from typing import Any

import jax
import numpy as np

from zoo.recipe import Model

MODELS = Path(__file__).parent


def source_digest(model: Model) -> str:
    """SHA-256 of a built-in model's files, or of all that another's `build` reaches.

    That is the code which will run. A user's file may have changed since, or there may be none.
    """
    if (file := Path(getattr(model, "__file__", ""))).is_relative_to(MODELS):
        files = sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]
        source = "".join(file.read_text("utf-8") for file in files)
    else:
        home = getattr(model.build, "func", model.build).__module__
        source = "\n".join(_reached(model.build if inspect.ismodule(model) else model, home, {}))
    return hashlib.sha256(source.encode(errors="replace")).hexdigest()


def _reached(thing: Any, home: str, seen: dict[int, Any]) -> Iterator[str]:
    """Words for `thing` and all that it uses, which are the same in every process."""
    if isinstance(thing, int | float | complex | str | bytes | np.generic | np.dtype | None):
        yield repr(thing)
    elif isinstance(thing, np.ndarray | jax.Array):
        is_key = jax.dtypes.issubdtype(thing.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(thing) if is_key else thing)
        content = b"" if array.dtype.hasobject else array.tobytes()
        yield f"{array.shape} {array.dtype} {hashlib.sha256(content).hexdigest()}"
    elif isinstance(thing, set | frozenset):
        yield from sorted(" ".join(_reached(member, home, dict(seen))) for member in thing)
    elif isinstance(thing, tuple | CodeType) or id(thing) not in seen:  # those hold no circle
        seen[id(thing)] = thing
        for part in _parts(thing, home):
            yield from _reached(part, home, seen)


def _parts(thing: Any, home: str) -> list[Any]:
    if isinstance(thing, dict | list | tuple):
        return list(thing.items() if isinstance(thing, dict) else thing)
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if inspect.ismethod(thing):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, property):
        return [thing.fget]
    if inspect.ismodule(thing):
        return _members(thing) if _is_users(thing.__name__, home) else [thing.__name__]
    if callable(thing) and hasattr(thing, "__wrapped__"):  # as by `nn.compact` or `jax.jit`
        return [thing.__wrapped__]
    is_users = _is_users(getattr(thing, "__module__", None), home)
    if inspect.isfunction(thing):
        # What a library's function was made with, as the rate of optax.adam(rate), is the user's.
        closed = [cell.cell_contents for cell in thing.__closure__ or () if cell != CellType()]
        if not is_users:
            return [thing.__qualname__, *closed]
        used = [thing.__globals__.get(name) for name in _globals(thing.__code__)]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *closed, *used]
    if inspect.isclass(thing):
        return [thing.__bases__, *_members(thing)] if is_users else [thing.__qualname__]
    if dataclasses.is_dataclass(thing):
        return [type(thing), *(getattr(thing, f.name, None) for f in dataclasses.fields(thing))]
    if is_users or isinstance(thing, SimpleNamespace):
        return [type(thing), *_members(thing)]
    return [getattr(thing, "__name__", type(thing))]


def _members(thing: Any) -> list[Any]:
    members = getattr(thing, "__dict__", {}).items()
    return [
        (name, x) for name, x in members if name[:2] != "__" or name in ("__call__", "__init__")
    ]


def _is_users(module: Any, home: str) -> bool:
    """The model's own module, a notebook's cells, or a file that is neither installed nor ours."""
    if not (file := getattr(sys.modules.get(module), "__file__", None)) or module == home:
        return module in (home, "__main__")
    roots = MODELS.parent, Path(sysconfig.get_path("stdlib"))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return not (is_installed or any(map(Path(file).is_relative_to, roots)))


def _globals(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _globals(instruction.argval)
