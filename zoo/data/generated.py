"""Generated stand-ins for real data, the same on every machine, so that a first run is offline."""

import datetime
import itertools

import numpy as np

from zoo.data import offline
from zoo.data.captions import Captioned, Captions
from zoo.data.images import Labelled
from zoo.data.pairs import Pair, Pairs
from zoo.data.speech import Recording, Speech
from zoo.data.stories import Question, Stories, Story, StoryOptions, chosen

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


def errands(options: StoryOptions) -> Stories:
    """After bAbI's first two tasks: where somebody is, and where the thing is that they carry."""
    random = np.random.RandomState(0)
    people, things = ["Mary", "John", "Sandra", "Daniel"], ["apple", "book", "key"]
    places = ["kitchen", "garden", "office", "hall", "cellar", "bedroom"]

    def story(task: str) -> Story:
        facts, where, owners = [], {}, {}
        if task == "two_facts":
            owners = {x: people[i] for x, i in zip(things, random.permutation(4), strict=False)}
            facts = [f"{who} took the {thing}." for thing, who in owners.items()]
        for who, verb, place in random.randint((4, 2, 6), size=(7, 3)).tolist():
            where[people[who]] = places[place]
            facts.append(f"{people[who]} {('went', 'moved')[verb]} to the {places[place]}.")
        asked = {f"the {x}": who for x, who in owners.items()} or {who: who for who in where}
        questions = [(f"Where is {x}?", where[who]) for x, who in asked.items() if who in where]
        return Story(task, facts, [Question(len(facts), *pair) for pair in questions])

    sizes = {"train": 1500, "val": 100, "test": 100}
    tasks = chosen(["one_fact", "two_facts"], options)
    return Stories({k: [story(t) for t in tasks for _ in range(n)] for k, n in sizes.items()})


def tunes() -> Speech:
    """The six orders of three notes, at any pace and slightly out of tune, between silences."""
    random, rate = np.random.RandomState(0), 8000
    pitches = {"do": 262, "mi": 330, "sol": 392}

    def hum(notes: tuple[str, ...]) -> Recording:
        pitch = np.array([0, *(pitches[note] for note in notes), 0]) * random.uniform(0.95, 1.05)
        pitch = pitch.repeat(random.randint(rate // 25, rate // 8, len(pitch)))
        phase = 2 * np.pi * pitch.cumsum() / rate
        voice = sum(random.uniform(0.3, 1) * np.sin(k * phase) / k for k in (1, 2, 3, 4))
        noise = random.normal(0, random.uniform(0.001, 0.01), len(pitch))
        # As whole numbers, so that another library's last bit of a sine cannot change the digest.
        samples = np.rint(64 * (voice * (pitch > 0) + noise)).astype(np.float32)
        return Recording(samples, rate, "-".join(notes))

    sizes, melodies = {"train": 50, "val": 10, "test": 10}, list(itertools.permutations(pitches))
    return Speech({k: [hum(notes) for notes in melodies * n] for k, n in sizes.items()})


def digit_scenes() -> Captions:
    """One to three of `mnist_5k`'s digits, named in reading order. No two splits share a digit."""
    random, digits = np.random.RandomState(0), offline.mnist_5k().parts
    names = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
    validates = np.arange(len(digits["train"].labels)) % 9 == 0
    pools = {"train": digits["train"][~validates], "val": digits["train"][validates]}

    def compose(pool: Labelled, count: int) -> Captioned:
        pixels, captions, boxes = np.zeros((count, 64, 64, 1), np.uint8), [], []
        quadrants = random.rand(count, 4).argsort().tolist()
        draws = random.randint((len(pool.labels), 9, 9), size=(count, 3, 3)).tolist()
        for i, scene in enumerate(pixels):
            taken, caption, own = sorted(quadrants[i][: 1 + i % 3]), "", {}
            for quadrant, (digit, down, right) in zip(taken, draws[i], strict=False):
                y, x = 32 * (quadrant // 2) + down, 32 * (quadrant % 2) + right
                scene[y : y + 24, x : x + 24] = pool.pixels[digit, 2:26, 2:26]
                caption += (" and " if quadrant == taken[-1] else ", ") * bool(caption)
                own[len(caption)] = y / 64, x / 64, (y + 24) / 64, (x + 24) / 64
                caption += names[pool.labels[digit]]
            captions.append([caption])
            boxes.append(own)
        return Captioned(pixels, captions, boxes)

    sizes = {"train": 18_000, "val": 600, "test": 600}
    return Captions({k: compose(pools.get(k, digits["test"]), count) for k, count in sizes.items()})
