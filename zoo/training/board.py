"""Progress in a notebook: a bar and the curves, redrawn in place. It needs no widget."""

import time
from collections.abc import Mapping, Sequence
from html import escape

from IPython.display import DisplayHandle

from zoo.runs import plots
from zoo.runs.folder import Row
from zoo.runs.gallery import Picture
from zoo.runs.record import Span

BAR_SECONDS, CURVE_SECONDS = 0.25, 2
CURVE_SHARE = 0.04  # of the time, at most


class Board:
    def __init__(self, history: Sequence[Row], phases: Sequence[Span]) -> None:
        self._rows, self._phases = list(history), phases
        self._bar, self._curves = DisplayHandle(), DisplayHandle()
        self._step, self._status = 0, ""
        self._bar_due = self._curves_due = 0.0

    def update(self, step: int, metrics: Mapping[str, float], status: str) -> None:
        for handle in () if self._status else (self._bar, self._curves):
            handle.display(_both("", ""), raw=True)
        self._rows.append({"step": step, **metrics})
        self._step, self._status = step, status
        if time.perf_counter() >= self._bar_due:
            self._draw_bar()
        if time.perf_counter() >= self._curves_due and len(self._rows) > 1:
            self._draw_curves()

    def close(self) -> None:
        if self._status:
            self._draw_bar()
            self._draw_curves()

    def _draw_bar(self) -> None:
        total = sum(span.steps for span in self._phases)
        html = (
            f'<progress value="{self._step}" max="{total}"></progress> '
            f'<span style="white-space: pre-wrap">{escape(self._status)}</span>'
        )
        self._bar.update(_both(html, self._status), raw=True)
        self._bar_due = time.perf_counter() + BAR_SECONDS

    def _draw_curves(self) -> None:
        began = time.perf_counter()
        picture = Picture(plots.curves(self._rows, self._phases))
        self._curves.update(_both(picture._repr_html_(), ""), raw=True)
        spent = time.perf_counter() - began
        self._curves_due = time.perf_counter() + max(CURVE_SECONDS, spent / CURVE_SHARE)


def _both(html: str, text: str) -> dict[str, str]:
    return {"text/html": html, "text/plain": text}
