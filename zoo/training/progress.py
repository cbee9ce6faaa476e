"""Time spent and time left: a bar in a terminal, a board in a notebook, or else plain lines."""

import contextlib
import datetime
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from rich.progress import TextColumn

from zoo.console import progress_bar, say
from zoo.runs.evaluation import format_metric

if TYPE_CHECKING:
    from zoo.training.board import Board

LINE_SECONDS = 10  # between plain lines, besides one for each evaluation


class Stopwatch:
    """Charges every second to one activity."""

    def __init__(self, started: float) -> None:
        self._spent: dict[str, float] = defaultdict(float)
        self._activity, self._since = "startup", started

    def switch(self, activity: str) -> None:
        now = time.perf_counter()
        self._spent[self._activity] += now - self._since
        self._activity, self._since = activity, now

    def add(self, earlier: Mapping[str, float]) -> None:
        """Counts what earlier processes spent on this run."""
        for activity, seconds in earlier.items():
            self._spent[activity] += seconds

    def read(self) -> dict[str, float]:
        self.switch(self._activity)
        return dict(self._spent)


class Display:
    """The progress of one phase, from its first step in this process."""

    def __init__(self, title: str, step: int, steps: int, board: "Board | None") -> None:
        self._title, self._first, self._steps, self._board = title, step, steps, board
        self._validation = ""
        self._began = self._last_line = time.perf_counter()
        self._bar = progress_bar(TextColumn("{task.fields[status]}", markup=False))
        self._task = self._bar.add_task(title, total=steps, completed=step, status="")

    @contextlib.contextmanager
    def showing(self) -> Iterator["Display"]:
        with contextlib.nullcontext() if self._bar.disable else self._bar:
            yield self

    def seconds_per_step(self, step: int) -> float:
        return (time.perf_counter() - self._began) / max(1, step - self._first)

    def update(self, step: int, metrics: Mapping[str, float], evaluated: bool = False) -> None:
        left = datetime.timedelta(seconds=round(self.seconds_per_step(step) * (self._steps - step)))
        position = f"{step:,}/{self._steps:,}  {left} left"
        if tokens := metrics.get("speed/tokens_per_second"):
            position += f"  {tokens:,.0f} tokens/s"
        if share := metrics.get("speed/mfu"):
            position += f"  MFU {share:.1%}"
        now = time.perf_counter()
        if self._board:
            self._validation = _listing(metrics, "val/") or self._validation
            status = f"{self._title} {position}  {_listing(metrics, 'train/')}\n{self._validation}"
            self._board.update(step, metrics, status)
        elif not self._bar.disable:
            status = f"{position}  {_listing(metrics, 'train/')}"
            self._bar.update(self._task, completed=step, status=status)
            if evaluated:
                say(f"step {step:,}  {_listing(metrics, 'val/')}")
        elif evaluated or now - self._last_line > LINE_SECONDS:
            say(f"{self._title} {position}  {_listing(metrics, 'train/', 'val/')}")
            self._last_line = now


def _listing(metrics: Mapping[str, float], *prefixes: str) -> str:
    chosen = (name for name in metrics if name.startswith(prefixes))
    return "  ".join(f"{name} {format_metric(metrics[name])}" for name in chosen)
