"""What a person reads while the zoo works.

It goes to standard error, except in a notebook, which would paint it as a warning.
"""

import contextlib
import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_muted = False


def printable(text: str) -> str:
    """Spells out control characters, so that users' text cannot steer the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def in_notebook() -> bool:
    """Whether this is the kernel of Jupyter, Colab or the like. Asking imports nothing."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def mute(muted: bool) -> None:
    """Of many processes, all but one keep to themselves what every one of them could `say`."""
    global _muted
    _muted = muted


def say(message: str) -> None:
    if not _muted:
        shout(message)


def shout(message: str) -> None:
    """For what only this process may know."""
    with contextlib.suppress(OSError):  # losing the terminal or the pipe must not lose the run
        print(printable(message), file=sys.stdout if in_notebook() else sys.stderr, flush=True)


def progress_bar(*columns: "ProgressColumn") -> "Progress":
    """A bar with these columns after it. It is disabled where nothing can redraw it."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        *columns,
        console=console,
        disable=_muted or in_notebook() or not console.is_interactive,
        refresh_per_second=4,
        redirect_stdout=False,
    )
