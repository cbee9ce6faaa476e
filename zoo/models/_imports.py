"""A user's own model, from an import path: FILE.py or MODULE, and optionally :OBJECT."""

import functools
import importlib
import importlib.util
import sys
import types
from pathlib import Path

from zoo.errors import Refusal, unknown
from zoo.options import expand

_from_files: set[str] = set()  # the names that `_run` has put in sys.modules


def resolve(path: str) -> object:
    """None for what may be no import path at all, but a mistyped name."""
    where, _, attribute = path.rpartition(":")
    if not (where and attribute.isidentifier()):  # the colon may be that of C:\mine.py
        where, attribute = path, ""
    if where.endswith(".py"):
        file = expand(where).absolute()
        try:
            source = file.read_bytes()
        except OSError as error:
            raise Refusal(f"Cannot read the model {where}: {error.strerror}.") from None
        _search_also(file.parent)
        module = _run(file, source)
    elif all(part.isidentifier() for part in where.split(".")):
        _search_also(Path.cwd())
        try:
            module = importlib.import_module(where)
        except ModuleNotFoundError as error:
            if not f"{where}.".startswith(f"{error.name}."):  # it is there, and its import failed
                raise
            if path.isidentifier():
                return None
            raise Refusal(f"There is no module {error.name}, here or installed.") from None
    else:
        return None
    if attribute and not hasattr(module, attribute):
        raise unknown(f"name in {where}", attribute, (k for k in vars(module) if k[0] != "_"))
    return getattr(module, attribute) if attribute else module


def _search_also(folder: Path) -> None:
    """Last, so that none of the user's files stands in for a library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()  # a notebook may have just written the file


@functools.lru_cache(maxsize=1)
def _run(file: Path, source: bytes) -> types.ModuleType:
    """Unlike an import, it sees each edit to the file."""
    name = file.stem
    if name not in _from_files and _is_taken(name, file):
        name = f"my_{name}"
    _from_files.add(name)
    module = sys.modules[name] = types.ModuleType(name)  # where dataclasses look for it
    module.__file__ = str(file)
    exec(compile(source, file, "exec"), vars(module))
    return module


def _is_taken(name: str, file: Path) -> bool:
    """By another module, as `random` is."""
    spec = name.isidentifier() and importlib.util.find_spec(name)
    return bool(spec and spec.origin and Path(spec.origin).resolve() != file.resolve())
