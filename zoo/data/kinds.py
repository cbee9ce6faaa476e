"""The kinds of data, each with its options and its spec."""

from typing import Any

from zoo.data import tasks
from zoo.data.corpus import Corpus
from zoo.data.images import ImageOptions, ImageSet, ImageSpec
from zoo.data.pairs import PairOptions, Pairs, PairSpec
from zoo.data.speech import Speech, SpeechOptions, SpeechSpec
from zoo.data.stories import Stories, StoryOptions, StorySpec
from zoo.data.tables import Table, TableOptions, TableSpec
from zoo.data.tapes import TapeOptions, TapeSpec
from zoo.data.tasks import PointSpec, RetrievalOptions, SequenceSpec, Task
from zoo.data.text import Text, TextOptions, TextSpec

Content = Corpus | ImageSet | Table | Text | Task | Pairs | Speech | Stories

KINDS: dict[str, tuple[type, type]] = {
    "images": (ImageOptions, ImageSpec),
    "tables": (TableOptions, TableSpec),
    "text": (TextOptions, TextSpec),
    "sequences": (RetrievalOptions, SequenceSpec),
    "points": (tasks.NoOptions, PointSpec),
    "pairs": (PairOptions, PairSpec),
    "stories": (StoryOptions, StorySpec),
    "speech": (SpeechOptions, SpeechSpec),
    "tapes": (TapeOptions, TapeSpec),
}


def options_for(kind: str, config: Any) -> Any:
    """The data options in a model's `config`, or the defaults if it inherits none."""
    options_type, _ = KINDS[kind]
    return config if isinstance(config, options_type) else options_type()


def image_format(config: Any, spec: Any) -> tuple[tuple[int, int] | None, int | None]:
    """The size and the channels to decode files to. None leaves it to the files."""
    earlier = spec if isinstance(spec, ImageSpec) else None
    channels = earlier.shape[2] if earlier and earlier.shape[2] in (1, 3) else None
    return options_for("images", config).size(earlier), channels
