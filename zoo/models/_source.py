"""A digest of a model's code, by which an edited model starts a new run."""

import dis
import functools
import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from zoo.recipe import Model


def source_digest(model: Model) -> str:
    """SHA-256 of a module's files. Of any other model, the code that its `build` reaches."""
    if folders := getattr(model, "__path__", None):
        files = sorted(Path(folders[0]).rglob("*.py"))
    else:
        files = [Path(model.__file__)] if hasattr(model, "__file__") else []
    if files:
        source = b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    else:
        home = getattr(model.build, "func", model.build).__module__
        source = "\n".join(_reached([model, model.build], home, {})).encode(errors="replace")
    return hashlib.sha256(source).hexdigest()


def _reached(thing: Any, home: str, seen: dict[int, Any]) -> Iterator[str]:
    """The functions, classes and constants of the module `home` that `thing` uses.

    In a notebook they lie in any cells, among other variables, and in no file.
    """
    if isinstance(thing, int | float | str | None):
        yield repr(thing)
        return
    if callable(thing := getattr(thing, "__func__", thing)):
        thing = inspect.unwrap(thing)  # as from `nn.compact` or `jax.jit`
    if id(thing) in seen:
        return
    seen[id(thing)], parts = thing, list[Any]()
    if isinstance(thing, dict | list | tuple):
        parts += thing.items() if isinstance(thing, dict) else thing
    elif isinstance(thing, functools.partial):
        parts += thing.func, thing.args, thing.keywords
    elif isinstance(thing, CodeType):
        parts += thing.co_code.hex(), thing.co_names, thing.co_consts
    elif getattr(thing, "__module__", None) != home:
        yield getattr(thing, "__qualname__", "")  # which of a library's functions it is
    elif inspect.isfunction(thing):
        used = {name: thing.__globals__.get(name) for name in _globals(thing.__code__)}
        closed = inspect.getclosurevars(thing).nonlocals
        parts += _text(thing), thing.__defaults__, thing.__kwdefaults__, used, closed
    else:  # a class, or one's instance
        members = getattr(thing, "__dict__", {}).items()
        parts += [(k, v) for k, v in members if k[:2] != "__" or inspect.isfunction(v)]
        parts += thing.__bases__ if inspect.isclass(thing) else [type(thing)]
    for part in parts:
        yield from _reached(part, home, seen)


def _globals(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _globals(instruction.argval)


def _text(function: Any) -> str | CodeType:
    """Its source, which unlike its bytecode is the same in every version of Python."""
    try:
        return inspect.getsource(function)
    except OSError:
        return function.__code__
