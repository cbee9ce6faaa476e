"""The Brown corpus (Francis and Kučera 1964) as NLTK has it: 500 files of words and their tags."""

import re
from pathlib import Path

from zoo.data.passages import Passage, Passages
from zoo.data.text import Text

GENRES = {"abc": "press", "defgh": "general prose", "j": "learned", "klmnpr": "fiction"}
PASSAGE_WORDS = 40


def _documents(folder: Path) -> dict[str, list[str]]:
    names = sorted(file.name for file in folder.iterdir() if re.fullmatch(r"c[a-r]\d\d", file.name))
    tagged = {name: (folder / name).read_text("utf-8").split() for name in names}
    return {name: [word.rpartition("/")[0] for word in words] for name, words in tagged.items()}


def text(folder: Path) -> Text:
    """In the corpus's order, and in the proportions of Bengio et al. 2003: 800, 200 and 181."""
    words = [word for document in _documents(folder).values() for word in document]
    first, second = (len(words) * share // 1181 for share in (800, 1000))
    train, val, test = map(" ".join, (words[:first], words[first:second], words[second:]))
    return Text(train, {"val": val, "test": test})


def passages(folder: Path) -> Passages:
    """Each with its document's genre. Of every ten documents, one validates and one tests."""
    parts: dict[str, list[Passage]] = {"train": [], "val": [], "test": []}
    for number, (name, words) in enumerate(_documents(folder).items()):
        [genre] = (genre for letters, genre in GENRES.items() if name[1] in letters)
        starts = range(0, len(words) - PASSAGE_WORDS + 1, PASSAGE_WORDS)
        part = parts[{3: "val", 8: "test"}.get(number % 10, "train")]
        part += (Passage(" ".join(words[i : i + PASSAGE_WORDS]), genre) for i in starts)
    return Passages(parts)
