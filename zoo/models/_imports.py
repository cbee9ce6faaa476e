"""A user's own model, from an import path: FILE.py or MODULE, and optionally :OBJECT.

Unlike a plain import, it sees each edit to that file and to those that it imports from beside it.
"""

import contextlib
import importlib
import sys
import types
from collections.abc import Iterator
from pathlib import Path

from zoo.errors import Refusal, unknown
from zoo.options import expand

PREFIX = "_own_"  # of a file's name in sys.modules, where random.py must not replace `random`

_sources: dict[str, tuple[Path, bytes | None]] = {}  # of the modules that came from `_folder`
_folder: list[str] = []  # the one that we added to sys.path, if any


def resolve(path: str) -> object:
    """None for what may be no import path at all, but a mistyped name."""
    where, _, attribute = path.rpartition(":")
    if not (where and attribute.isidentifier()):  # the colon may be that of C:\mine.py
        where, attribute = path, ""
    if where.endswith(".py"):
        module = _run(expand(where).absolute())
    elif not all(part.isidentifier() for part in where.split(".")):
        return None
    else:
        try:
            with _importing_from(Path.cwd()):
                module = importlib.import_module(where)
        except ModuleNotFoundError as error:
            if not f"{where}.".startswith(f"{error.name}."):  # it is there, and its import failed
                raise
            if path.isidentifier():
                return None
            raise Refusal(f"There is no module {error.name}, here or installed.") from None
    if attribute and not hasattr(module, attribute):
        raise unknown(f"name in {where}", attribute, (k for k in vars(module) if k[0] != "_"))
    return getattr(module, attribute) if attribute else module


def _run(file: Path) -> types.ModuleType:
    if (source := _read(file)) is None:
        raise Refusal(f"Cannot read the model {file}. Check the path.")
    name = PREFIX + file.stem
    with _importing_from(file.parent):
        if name not in _sources:
            module = sys.modules[name] = types.ModuleType(name)  # where dataclasses look for it
            module.__file__ = str(file)
            exec(compile(source, file, "exec"), vars(module))
            _sources[name] = file, source
    return sys.modules[name]


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    def is_current(name: str, file: Path, source: bytes | None) -> bool:
        return _home(name, file) == folder and _read(file) == source

    if not all(is_current(name, *known) for name, known in _sources.items()):
        while _sources:
            sys.modules.pop(_sources.popitem()[0], None)
    sys.path[:] = [entry for entry in sys.path if entry not in _folder]
    _folder[:] = {str(folder)} - set(sys.path)
    sys.path += _folder  # last, so that none of the user's files stands in for a library
    importlib.invalidate_caches()  # a notebook may have just written the file
    others = set(sys.modules) - set(_sources)
    # Cached bytecode would miss an edit within the same second.
    had, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = had
        for name in set(sys.modules) - others - set(_sources):
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            is_new = not name.startswith((PREFIX, "zoo."))  # a checkout may be the folder
            if is_new and _home(name, file) == folder:
                _sources[name] = file, _read(file)


def _home(name: str, file: Path) -> Path | None:
    """The folder from which the module `name` was imported."""
    depth = name.count(".") * (not name.startswith(PREFIX)) + (file.stem == "__init__")
    return next(iter(file.parents[depth:]), None)


def _read(file: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        return file.read_bytes()
    return None
