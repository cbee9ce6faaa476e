"""Typed options: the bounds that a `Config` field can declare, and their checking."""

import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from zoo.errors import Refusal, unknown

_LARGEST = 2**31 - 1  # what JAX's default integers hold
Count = Annotated[int, msgspec.Meta(ge=1, le=_LARGEST)]
Size = Annotated[int, msgspec.Meta(ge=1, le=2**20)]  # of something that is allocated at once
Whole = Annotated[int, msgspec.Meta(ge=0, le=_LARGEST)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]


def follows(leader: str, default: Any = None, *, then: Any = None) -> Any:
    """A field whose preset value suits only the preset's `leader`, as a rate suits an optimiser.

    Overriding the leader alone puts this field back to `default`, or makes it `then`.
    """
    reset = default if then is None else then
    return dataclasses.field(default=default, metadata={"follows": leader, "reset": reset})


def keeping(*kept: str) -> Callable[[Any, Any], dict[str, Any]]:
    """A card's `inherit`, where these flags simply stay as they were."""
    return lambda _, earlier: {name: getattr(earlier, name) for name in kept}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def spelled(value: Any) -> str:
    """As a command line has it."""
    if isinstance(value, tuple | list):
        return " ".join(map(spelled, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def words(values: Mapping[str, Any]) -> list[str]:
    """The flags that give these values on a command line."""
    line = []
    for name, value in values.items():
        if isinstance(value, bool):
            line.append(flag(name if value else f"no_{name}"))
        else:
            items = value if isinstance(value, tuple | list) else [value]
            line += [flag(name), *map(spelled, items)]
    return line


def expand(path: str | os.PathLike[str]) -> Path:
    """Expands ~ as a shell does: unlike `Path.expanduser`, it leaves ~nobody as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def names(options: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(options)]


def check_names(given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown("option", name, known)


def parse[Options](kind: type[Options], values: Mapping[str, Any]) -> Options:
    """Builds the dataclass `kind` from plain values, or refuses the first one that is wrong."""
    check_names(values, names(kind))
    for name, value in values.items():  # how Python passes on bytes that it could not decode
        if isinstance(value, str | os.PathLike) and re.search("[\ud800-\udfff]", os.fspath(value)):
            raise Refusal(f"{flag(name)} {value!r} is not valid Unicode. Rename or retype it.")
    try:
        return msgspec.convert(msgspec.to_builtins(dict(values), enc_hook=_plain), kind)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        name = re.split(r"[`.\[]", where)[0]
        if name not in values:
            raise Refusal(f"{error}.") from None
        hint = get_type_hints(kind)[name]
        if get_origin(hint) is Literal:
            problem = f"Choose from: {', '.join(get_args(hint))}"
        problem = problem.replace("`", "")
        raise Refusal(f"{flag(name)} cannot be {values[name]!r}. {problem}.") from None


def from_text(kind: type, name: str, text: str) -> Any:
    """The checked value of one field, as a command line spells it. Spaces part a tuple's items."""
    hint = get_type_hints(kind, include_extras=True)[name]
    for reading in (None if text == "None" else text, text.split()):
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(reading, hint, strict=False)
    value: Any = text
    with contextlib.suppress(ValueError):  # such as .5, or a number that is out of bounds
        value = int(text) if text.lstrip("-").isdecimal() else float(text)
    return getattr(parse(kind, {name: value}), name)


def override(base: Any, changes: Mapping[str, Any]) -> Any:
    """A checked copy of the dataclass `base` with `changes` made."""
    values = dataclasses.asdict(base)
    for field in dataclasses.fields(base):
        leader = field.metadata.get("follows", "")
        if leader in changes and changes[leader] != getattr(base, leader):
            values[field.name] = field.metadata["reset"]
    return parse(type(base), {**values, **changes})


def _plain(value: Any) -> Any:
    """Paths and NumPy numbers are accepted wherever their plain forms are."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else {"unsupported": repr(value)}
