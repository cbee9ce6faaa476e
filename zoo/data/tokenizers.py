"""Text to token ids and back: by character, word or byte pairs, or by a published tokeniser."""

import collections
import functools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from zoo.data import hub
from zoo.errors import Refusal, some
from zoo.options import expand

VocabularySize = Annotated[int, Meta(ge=256, le=2**20)]

END_OF_TEXT = "<|endoftext|>"
ENDS = END_OF_TEXT, "<|end_of_text|>", "<eos>", "</s>", "[SEP]"  # as families of models spell it
UNKNOWN = "<unk>"
_WORD = r"<unk>|\w+(?:['\x{2019}]\w+)*|[^\w\s]"
_PIECE = 2**20  # characters handled at a time, which bounds the memory that encoding needs
_WORD_END = re.compile(r"\S(?=[ \n])")


class Characters:
    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._vocabulary = vocabulary
        self._ids = np.full(0x110000, -1, np.int32)
        self._ids[[ord(character) for character in vocabulary]] = np.arange(len(vocabulary))

    def encode(self, text: str) -> np.ndarray:
        return _encode_in_pieces(text, self._encode, len(self._vocabulary))

    def _encode(self, text: str) -> np.ndarray:
        ids = self._ids[np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")]
        if (ids < 0).any():
            unseen = [repr(character) for character in sorted(set(text) - {*self._vocabulary})]
            raise Refusal(
                f"The model never saw these characters: {some(unseen, 10)}. Leave them out, "
                "or train with --tokenizer bpe, which can spell anything."
            )
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self._vocabulary[i] for i in ids)

    def to_json(self) -> str:
        """As the `tokenizers` library reads it: byte pairs with no merges are characters."""
        from tokenizers import Tokenizer, decoders, models

        tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(self._vocabulary)}, []))
        tokenizer.decoder = decoders.Fuse()
        return tokenizer.to_str()


class Subwords:
    """Any tokeniser of the `tokenizers` library."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    @staticmethod
    def defined_by(definition: str, marks_are_text: bool = False) -> "Subwords":
        """From the text of a tokenizer.json. `marks_are_text` spells out a [SEP] in a text."""
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_str(definition)
        except Exception as error:  # it has no error type of its own
            raise Refusal(f"That is not a tokenizer.json of the Hub's format: {error}.") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = marks_are_text
        return Subwords(tokenizer)

    @property
    def vocabulary(self) -> tuple[str, ...]:
        names = {i: token for token, i in self._tokenizer.get_vocab().items()}
        return tuple(names.get(i, "") for i in range(max(names) + 1))

    def end_of_document(self) -> int:
        """The tokeniser's own mark, or else a new one."""
        if not (marks := [mark for mark in ENDS if self._tokenizer.token_to_id(mark) is not None]):
            self._tokenizer.add_tokens(marks := [END_OF_TEXT])
        return self._tokenizer.token_to_id(marks[0])

    def encode(self, text: str) -> np.ndarray:
        def encode(piece: str) -> np.ndarray:
            return np.concatenate(self.encode_each(list(pieces(piece))))

        return _encode_in_pieces(text, encode, self._size)

    def encode_each(self, texts: list[str]) -> list[list[int]]:
        """On every core."""
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids), skip_special_tokens=False)

    def to_json(self) -> str:
        return self._tokenizer.to_str()

    @functools.cached_property
    def _size(self) -> int:
        return len(self.vocabulary)


class Words(Subwords):
    """Lower-cased words and marks of punctuation. Token 0 stands for every rare word."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

        tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(vocabulary)}, UNKNOWN))
        tokenizer.normalizer = normalizers.Lowercase()
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
        super().__init__(tokenizer)

    @staticmethod
    def learn(text: str, size: int) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """The commonest words that occur twice or more, and the count of each."""
        tokenizer, counts = Words([UNKNOWN])._tokenizer, collections.Counter[str]()
        for piece in map(tokenizer.normalizer.normalize_str, pieces(text)):
            counts.update(word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(piece))
        common = [pair for pair in counts.most_common() if pair[0] != UNKNOWN and pair[1] > 1]
        kept = dict(common[: size - 1])
        return (UNKNOWN, *kept), (counts.total() - sum(kept.values()), *kept.values())


class BytePairs(Subwords):
    """GPT-2's kind of tokeniser. It starts from the 256 bytes, so it can spell any text."""

    def __init__(self, vocabulary: Sequence[str], merges: Sequence[tuple[str, str]]) -> None:
        ids = {token: i for i, token in enumerate(vocabulary)}
        super().__init__(_byte_level(vocab=ids, merges=list(merges)))
        if END_OF_TEXT in ids:  # only in a published vocabulary: no merge can build it
            self._tokenizer.add_tokens([END_OF_TEXT])

    @staticmethod
    def learn(
        texts: Iterable[str], size: int
    ) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
        """The vocabulary, of at most `size` tokens, and the merges that build it."""
        from tokenizers import pre_tokenizers, trainers

        tokenizer = _byte_level()
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=2,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator((piece for text in texts for piece in pieces(text)), trainer)
        model = json.loads(tokenizer.to_str())["model"]
        vocabulary = tuple(sorted(model["vocab"], key=model["vocab"].get))
        return vocabulary, tuple((left, right) for left, right in model["merges"])


def definition_of(source: str) -> str:
    """The tokenizer.json of hf:NAME or of a folder, or that file itself."""
    path: Path | None = expand(source)
    if path and not path.is_file():
        path = hub.files(source, "its tokenizer.json")("tokenizer.json")
    if path is None:
        raise Refusal(
            f"--tokenizer is char, word, bpe, hf:NAME or a tokenizer.json. {source} has none."
        )
    return path.read_text("utf-8", "replace")


def _byte_level(**model: Any) -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _encode_in_pieces(text: str, encode: Any, vocabulary_size: int) -> np.ndarray:
    dtype = np.min_scalar_type(vocabulary_size - 1)
    encoded = [encode(piece).astype(dtype) for piece in pieces(text, _PIECE)]
    return np.concatenate([np.zeros(0, dtype), *encoded])


def pieces(text: str, size: int = _PIECE // 64) -> Iterator[str]:
    """Cuts where white space follows a word, which no BPE token spans, if it finds such a place."""
    start = 0
    while start < len(text):
        edge = _WORD_END.search(text, start + size, start + 2 * size)
        stop = edge.end() if edge else start + 2 * size
        yield text[start:stop]
        start = stop
