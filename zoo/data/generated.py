"""Generated stand-ins for real data, the same on every machine, so that a first run is offline."""

import datetime

import numpy as np

from zoo.data.pairs import Pair, Pairs

MONTHS = "January February March April May June July August September October November December"


def dates() -> Pairs:
    """Dates as people write them, such as "7 May 2015", to rewrite as 2015-05-07."""
    random, first = np.random.RandomState(0), datetime.date(1950, 1, 1)
    forms = "{d} {m} {y}", "{m} {d}, {y}", "{d} {m:.3} {y}", "{m:.3} {d} {y}", "{d}.{n}.{y}"
    pairs = []
    for i, days in enumerate(random.permutation(36_500)[:10_400].tolist()):
        date = first + datetime.timedelta(days)
        fields = {"d": date.day, "m": MONTHS.split()[date.month - 1], "n": date.month}
        pairs.append(Pair(forms[i % len(forms)].format(**fields, y=date.year), date.isoformat()))
    return Pairs(
        {"train": pairs[400:], "val": pairs[200:400], "test": pairs[:200]}, ("date", "ISO")
    )
