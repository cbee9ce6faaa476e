"""How both sides time a call."""

import statistics
import time
from collections.abc import Callable


def seconds_per_call(call: Callable[[], object], seconds: float) -> float:
    """The median of the calls that fit into `seconds`, or of one. It must be warm."""
    laps, end = list[float](), time.perf_counter() + seconds
    while (began := time.perf_counter()) < end or not laps:
        call()
        laps.append(time.perf_counter() - began)
    return statistics.median(laps)
