"""Ctrl-C and SIGTERM ask the loop to save and stop. A second Ctrl-C does not wait."""

import signal
import threading
from types import FrameType
from typing import Any


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self._insisted = False
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        # A second Ctrl-C strikes anywhere, and a library may turn it into an error of its own.
        if self._insisted and isinstance(error, Exception):
            raise KeyboardInterrupt from None

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.signal is not None and number == signal.SIGINT:
            self._insisted = True
            raise KeyboardInterrupt
        self.signal = self.signal or number
