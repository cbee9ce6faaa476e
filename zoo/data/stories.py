"""Stories with questions, in the format of the bAbI tasks (Weston et al. 2015)."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from zoo.data import files
from zoo.data.classes import ClassOptions
from zoo.data.examples import Examples, are_texts
from zoo.data.lexicon import lengths, padded
from zoo.data.splits import PARTS, Data, Ragged, Rows, most_held_out, widths_for
from zoo.errors import Refusal, some, unknown
from zoo.recipe import Batch

LAYOUT = 'A line is "2 Mary went home.", or "3 Where is Mary?", a tab, and the answer.'
MOST_WORDS = 200  # in a sentence


@dataclass(frozen=True)
class StoryOptions(ClassOptions, files.EncodingOptions):
    """A `Config` inherits these flags if its model takes stories."""

    memory: Annotated[int, Meta(ge=1, le=1024)] = 50
    """How many sentences before a question the model sees."""
    task: str | None = None
    """Of a folder, take only the files of this task, such as qa1. None: all, for one model."""


class Question(NamedTuple):
    told: int  # how many of the story's facts come before it
    text: str
    answer: str


class Story(NamedTuple):
    task: str
    facts: list[str]
    questions: list[Question]


def words(sentence: str) -> list[str]:
    return re.findall(r"\w+(?:['\u2019]\w+)*", sentence.lower())


@dataclass(frozen=True, kw_only=True)
class StorySpec:
    """Batches hold `facts` [batch, memory, words], the latest first, and their number, `length`.

    They also hold the `question` [batch, words], its `answer` and its `task`. Word 0 is padding.
    """

    vocabulary: tuple[str, ...]
    tasks: tuple[str, ...]
    words: int  # in the longest sentence
    widths: tuple[int, ...]  # the numbers of facts at which it trains
    kind: str = "stories"
    unit: ClassVar[str] = "questions"
    reads: ClassVar[tuple[str, ...]] = ("facts", "question")

    def example(self, options: StoryOptions) -> Batch:
        return self.rows([Story("", [], [Question(0, "", "")])], options).arrays

    def inputs(self, texts: Any, options: StoryOptions) -> Rows:
        """Each text is a story that ends with its question."""
        if not are_texts(texts):
            raise Refusal('Give a list of stories, such as "Mary went home. Where is Mary?"')
        stories = []
        for text in texts:
            *facts, question = [x for x in re.split(r"(?<=[.?!])\s+|\n", text) if words(x)] or [""]
            if not question.rstrip().endswith("?"):
                raise Refusal(f"The story {text[:60]!r} does not end with a question mark.")
            stories.append(Story("", facts, [Question(len(facts), question, "")]))
        return self.rows(stories, options)

    def rows(self, stories: Sequence[Story], options: StoryOptions) -> Ragged:
        index = {word: i for i, word in enumerate(self.vocabulary)}
        if strangers := sorted(_vocabulary(stories) - index.keys()):
            raise Refusal(f"The model never saw these words: {some(strangers, 10)}.")
        asked = [(story, question) for story in stories for question in story.questions]
        texts = ["", *(fact for story in stories for fact in story.facts)]
        texts += [question.text for _, question in asked]
        sentences = [[index[word] for word in words(text)] for text in texts]
        table = padded(sentences, max(self.words, lengths(sentences).max()))
        table = table.astype(np.min_scalar_type(len(index)))

        before = np.cumsum([0, *(len(story.facts) for story in stories[:-1])])
        before = before.repeat([len(story.questions) for story in stories])
        told = np.array([question.told for _, question in asked], np.int32)
        places = told[:, None] - np.arange(options.memory)  # in its story, counted from 1
        tasks = {task: i for i, task in enumerate(self.tasks)}
        arrays = {
            "facts": table[np.where(places > 0, before[:, None] + places, 0)],
            "length": told.clip(max=options.memory),
            "question": table[-len(asked) :],
            "answer": np.array([index[question.answer] for _, question in asked], np.int32),
            "task": np.array([tasks.get(story.task, len(tasks)) for story, _ in asked], np.int32),
        }
        return Ragged(arrays, self.widths)

    def spell(self, sentence: np.ndarray) -> str:
        return " ".join(self.vocabulary[word] for word in sentence if word)

    def __str__(self) -> str:
        return f"stories in {len(self.vocabulary) - 1:,} words, of the tasks {some(self.tasks)}"


@dataclass(frozen=True)
class Stories(Examples[Story]):
    kind: ClassVar[str] = "stories"

    def stratum(self, example: Story) -> str:
        return example.task

    def prepare(
        self, options: StoryOptions, spec: StorySpec | None = None, like: StorySpec | None = None
    ) -> Data:
        parts = self.divided(options)
        if spec is None:
            every = [story for part in parts.values() for story in part]
            known = like.vocabulary if like else ("",)
            texts = (x for s in every for x in (*s.facts, *(q.text for q in s.questions)))
            told = [question.told for story in parts["train"] for question in story.questions]
            spec = StorySpec(
                vocabulary=(*known, *sorted(_vocabulary(every) - set(known))),
                tasks=tuple(dict.fromkeys(story.task for story in every)),
                words=max(len(words(text)) for text in set(texts)),
                widths=widths_for(np.clip(told, 1, options.memory)),
            )
        return Data(spec, {name: spec.rows(part, options) for name, part in parts.items()})

    def as_test(self, options: StoryOptions, spec: StorySpec) -> Rows:
        return spec.rows(most_held_out(self.parts), options)


def _vocabulary(stories: Iterable[Story]) -> set[str]:
    """An answer is one word, even a list such as "apple,milk"."""
    texts, answers = set[str](), set[str]()
    for story in stories:
        texts.update(story.facts, (question.text for question in story.questions))
        answers.update(question.answer for question in story.questions)
    return answers.union(*map(words, texts))


def read(path: Path, options: StoryOptions, _: object = None) -> Stories:
    """One file, or a folder of files such as qa1_single-supporting-fact_train.txt."""
    found = [path]
    if path.is_dir():
        names = files.visible(file.name for file in path.iterdir())
        found = [path / name for name in names if re.match(r"(?i)(?!readme|licen).*\.txt$", name)]
        if not found:
            inside = [folder.name for folder in files.subfolders(path)]
            hint = f" Name one of its folders: {some(inside, 5)}." if inside else ""
            raise Refusal(f"There are no .txt files in {path}.{hint}")
    tasks = {file: _task(file) for file in found}
    found.sort(key=lambda file: (len(tasks[file]), tasks[file]))  # qa2 before qa10
    if path.is_dir():
        wanted = chosen(list(dict.fromkeys(tasks[file] for file in found)), options)
        found = [file for file in found if tasks[file] in wanted]
    parts: dict[str, list[Story]] = {}
    for file in found:
        stories = [story for story, _ in parse(file, options.encoding, tasks[file])]
        part = files.part_of(file.name) if len(found) > 1 else None
        parts.setdefault(part or "train", []).extend(stories)
    return Stories(parts)


def chosen(tasks: Sequence[str], options: StoryOptions) -> list[str]:
    wanted = options.task, f"qa{options.task}"
    if not (taken := [task for task in tasks if options.task is None or task in wanted]):
        raise unknown("task", str(options.task), tasks)
    return taken


def _task(file: Path) -> str:
    name = [word for word in re.split(r"[._-]", file.stem.lower()) if word not in PARTS]
    return name[0] if name and re.fullmatch(r"qa\d+", name[0]) else "_".join(name) or "stories"


def parse(
    file: Path, encoding: str, task: str = "", answered: bool = True
) -> Iterator[tuple[Story, list[int]]]:
    """Each story that has questions, and their lines in the file."""
    found: list[tuple[Story, list[int]]] = []
    expected = 1
    for line, text in enumerate(files.decode(file, encoding).split("\n"), 1):
        if not text.strip():
            continue
        where = f"Line {line:,} of {file}"
        if not (match := re.fullmatch(r"\s*(\d{1,9})\s+([^\t]*\w[^\t]*)\t*([^\t]*).*", text)):
            raise Refusal(f"{where} is not a numbered sentence. {LAYOUT}")
        number, sentence, answer = int(match[1]), match[2].strip(), match[3].strip().lower()
        if number not in (1, expected):
            raise Refusal(f"{where} has the number {number}, where {expected} or 1 should follow.")
        if len(words(sentence)) > MOST_WORDS:
            raise Refusal(f"{where} has more than {MOST_WORDS} words, which is the limit.")
        if number == 1:
            found.append((Story(task, [], []), []))
        (story, lines), expected = found[-1], number + 1
        if not (answer or "?" in sentence):
            story.facts.append(sentence)
        elif answered and not answer:
            raise Refusal(f"{where} is a question without an answer. {LAYOUT}")
        else:
            story.questions.append(Question(len(story.facts), sentence, answer * answered))
            lines.append(line)
    if not any(lines for _, lines in found):
        raise Refusal(f"{file} has no questions. {LAYOUT}")
    return ((story, lines) for story, lines in found if lines)
