"""The kinds of data, each with its options and its spec."""

from typing import Any

from zoo.data import tasks
from zoo.data.captions import CaptionOptions, Captions, CaptionSpec
from zoo.data.corpus import Corpus
from zoo.data.images import ImageOptions, ImageSet, ImageSpec
from zoo.data.pairs import PairOptions, Pairs, PairSpec
from zoo.data.passages import PassageOptions, Passages, PassageSpec
from zoo.data.speech import Speech, SpeechOptions, SpeechSpec
from zoo.data.stories import Stories, StoryOptions, StorySpec
from zoo.data.tables import Table, TableOptions, TableSpec
from zoo.data.tapes import TapeOptions, TapeSpec
from zoo.data.tasks import PointSpec, RetrievalOptions, SequenceSpec, Task
from zoo.data.text import Text, TextOptions, TextSpec

Content = Corpus | ImageSet | Table | Text | Task | Captions | Pairs | Passages | Speech | Stories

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
    "captions": (CaptionOptions, CaptionSpec),
    "passages": (PassageOptions, PassageSpec),
}
# Of the kinds that Python can give as (inputs, what goes with them), besides images and tables.
IN_MEMORY: dict[str, Any] = {
    "captions": Captions,
    "pairs": Pairs,
    "passages": Passages,
    "speech": Speech,
}


def options_for(kind: str, config: Any) -> Any:
    """The data options in a model's `config`, or the defaults if it inherits none."""
    options_type, _ = KINDS[kind]
    return config if isinstance(config, options_type) else options_type()
