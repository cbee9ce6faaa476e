"""Text to token ids and back: by character, or by byte-level BPE."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zoo.errors import Refusal, some

END_OF_TEXT = "<|endoftext|>"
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


class BytePairs:
    """GPT-2's kind of tokeniser. It starts from the 256 bytes, so it can spell any text."""

    def __init__(self, vocabulary: Sequence[str], merges: Sequence[tuple[str, str]]) -> None:
        ids = {token: i for i, token in enumerate(vocabulary)}
        self._tokenizer = _byte_level(vocab=ids, merges=list(merges))
        if END_OF_TEXT in ids:  # only in a published vocabulary: no merge can build it
            self._tokenizer.add_tokens([END_OF_TEXT])

    @staticmethod
    def learn(text: str, size: int) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
        """The vocabulary, of at most `size` tokens, and the merges that build it."""
        from tokenizers import pre_tokenizers, trainers

        tokenizer = _byte_level()
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=2,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(_pieces(text, _PIECE // 64), trainer)
        model = json.loads(tokenizer.to_str())["model"]
        vocabulary = tuple(sorted(model["vocab"], key=model["vocab"].get))
        return vocabulary, tuple((left, right) for left, right in model["merges"])

    def encode(self, text: str) -> np.ndarray:
        return _encode_in_pieces(text, self._encode, self._tokenizer.get_vocab_size())

    def _encode(self, text: str) -> np.ndarray:
        encodings = self._tokenizer.encode_batch_fast(list(_pieces(text, _PIECE // 64)))
        return np.concatenate([encoding.ids for encoding in encodings])

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids))

    def to_json(self) -> str:
        return self._tokenizer.to_str()


def _byte_level(**model: Any) -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _encode_in_pieces(text: str, encode: Any, vocabulary_size: int) -> np.ndarray:
    dtype = np.min_scalar_type(vocabulary_size - 1)
    pieces = [encode(piece).astype(dtype) for piece in _pieces(text, _PIECE)]
    return np.concatenate([np.zeros(0, dtype), *pieces])


def _pieces(text: str, size: int) -> Iterator[str]:
    """Cuts where white space follows a word, which no BPE token spans, if it finds such a place."""
    start = 0
    while start < len(text):
        edge = _WORD_END.search(text, start + size, start + 2 * size)
        stop = edge.end() if edge else start + 2 * size
        yield text[start:stop]
        start = stop
