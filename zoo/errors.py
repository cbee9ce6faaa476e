"""The three ways in which a command ends early, each with a message and no traceback."""

import difflib
from collections.abc import Iterable, Sequence


class Refusal(ValueError):
    """Bad input. The message gives the cause and the fix. Exit code 2."""


class Failure(RuntimeError):
    """Sound input, but the work failed, as when the loss diverges. Exit code 1."""


class Diverged(Failure):
    """A metric or the state stopped being finite. In a sweep, the other runs go on."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the run, and it is saved. Exit code 128 + `signal`."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal

    @classmethod
    def at(cls, what: str, command: str | None, signal: int) -> "Interrupted":
        how = f"To resume:\n  {command}" if command else "To resume, make the same call again."
        return cls(f"{what} {how}", signal)


def is_out_of_memory(error: BaseException) -> bool:
    """On the host or on a device. XLA has one exception type for all of its errors."""
    marks = ("RESOURCE_EXHAUSTED", "Out of memory")
    return isinstance(error, MemoryError) or any(mark in str(error) for mark in marks)


def is_lost_contact(error: BaseException) -> bool:
    """How a collective or the coordination service reports that another process has gone."""
    marks = ("Gloo ", "NCCL ", "CoordinationService", "coordination service")
    return any(mark in str(error) for mark in marks)


def unknown(what: str, name: str, choices: Iterable[str]) -> Refusal:
    """A refusal of `name` that suggests the nearest choice, or else lists them all."""
    choices = list(choices)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
    return Refusal(f"There is no {what} {name!r}. {hint}")


def some(items: Sequence[object], most: int = 3) -> str:
    """The first few of `items`, for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest
