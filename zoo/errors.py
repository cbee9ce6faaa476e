"""The three ways in which a command ends early, each with a message and no traceback."""

import difflib
import errno
import re
import time
from collections.abc import Callable, Iterable, Sequence

from zoo.console import in_notebook, printable

RETRY_SECONDS = (0.5, 2)


class _Explained(BaseException):
    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        lines = [f"{type(self).__name__}: {printable(str(self))}"]
        if flag := re.search(r"(?<!\S)--(?!no-|dry-run|help|model)([a-z][a-z-]*)", str(self)):
            lines += [
                f"In Python, flags are keywords: {flag[0]} is {flag[1].replace('-', '_')}=..."
            ]
        return lines


class Refusal(_Explained, ValueError):
    """Bad input. The message gives the cause and the fix. Exit code 2."""


class Failure(_Explained, RuntimeError):
    """Sound input, but the work failed, as when the loss diverges. Exit code 1."""


class Diverged(Failure):
    """A metric or the state stopped being finite. In a sweep, the other runs go on."""


class Interrupted(_Explained, KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the run, and it is saved. Exit code 128 + `signal`."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal

    @classmethod
    def at(cls, what: str, command: str | None, signal: int) -> "Interrupted":
        how = f"To resume:\n  {command}" if command else "To resume, make the same call again."
        return cls(f"{what} {'To resume, run the cell again.' if in_notebook() else how}", signal)


def is_out_of_memory(error: BaseException) -> bool:
    """On the host or on a device. XLA has one exception type for all of its errors."""
    marks = ("RESOURCE_EXHAUSTED", "Out of memory")
    return isinstance(error, MemoryError) or any(mark in str(error) for mark in marks)


def is_lost_contact(error: BaseException) -> bool:
    """How a collective or the coordination service reports that another process has gone."""
    marks = ("Gloo ", "NCCL ", "CoordinationService", "coordination service")
    return any(mark in str(error) for mark in marks)


def is_drive_fault(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EIO, errno.ETIMEDOUT)


def patiently[Value](read: Callable[[], Value]) -> Value:
    """A mounted drive, such as Google's, fails a read that times out and then has it cached."""
    for seconds in RETRY_SECONDS:
        try:
            return read()
        except OSError as error:
            if not is_drive_fault(error):
                raise
        time.sleep(seconds)
    return read()


def unknown(what: str, name: str, choices: Iterable[str]) -> Refusal:
    """A refusal of `name` that suggests the nearest choice, or else lists them all."""
    choices = list(choices)
    close = nearest(name, choices)
    hint = f"Did you mean {close!r}?" if close else f"Choose from: {', '.join(choices)}."
    return Refusal(f"There is no {what} {name!r}. {hint}")


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """What `name` is a slip for, in any letter case, or the initials of, as lr is."""
    known = {choice.lower().lstrip("-"): choice for choice in choices}
    name = name.lower().lstrip("-")
    spelled_out = [k for k in known if re.sub(r"(?<=[^-_])[^-_]+|[-_]", "", k) == name]
    close = difflib.get_close_matches(name, known, n=1) or spelled_out
    return known[close[0]] if close else None


def some(items: Sequence[object], most: int = 3) -> str:
    """The first few of `items`, for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest
