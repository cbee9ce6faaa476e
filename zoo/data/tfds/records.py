"""Finds a prepared data set and reads its records, with neither TensorFlow nor the network."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from zoo.data import remote
from zoo.data.splits import digest
from zoo.errors import Refusal
from zoo.options import expand

INSTALL = 'pip install -e ".[tfds]"'
# This leaves out namespaces such as huggingface:NAME, which TFDS looks up online.
NAME = re.compile(r"[a-zA-Z]\w*(/[\w.+-]+)?(:\d+(\.(\d+|\*)){2})?")
CHUNK = 256  # records read at once


def home() -> Path:
    if remote.matches(os.environ.get("TFDS_DATA_DIR")):
        raise Refusal("TFDS_DATA_DIR must be a local path. Mount the bucket, and give the mount's.")
    return expand(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").absolute()


def cause(error: BaseException) -> str:
    """TFDS appends pages of advice to its errors."""
    return str(error).strip().partition("\n")[0].rstrip(".:") or type(error).__name__


def find(name: str) -> Any:
    """A builder made from the prepared files alone, or None if there are none."""
    if not NAME.fullmatch(name):
        raise Refusal(
            f"tfds:{name} is not a valid name. Write tfds:NAME, tfds:NAME/CONFIG or "
            "tfds:NAME/CONFIG:1.0.0."
        )
    folder = home()
    try:
        from tensorflow_datasets.core import DatasetNotFoundError, read_only_builder
    except Exception as error:  # a broken installation fails in many ways
        raise Refusal(
            f"TensorFlow Datasets cannot be imported: {cause(error)}. Install it with `{INSTALL}`."
        ) from None
    try:
        return read_only_builder.builder_from_files(name, data_dir=str(folder))
    except DatasetNotFoundError:
        return None
    except ImportError:  # an audio feature cannot even be described without TensorFlow
        raise Refusal(
            f"tfds:{name} has features that need TensorFlow. Install it with `{INSTALL}`."
        ) from None
    except Exception as error:
        raise _damaged(name, folder / re.split("[/:]", name)[0], error) from None


def examples(builder: Any, split: str) -> Iterator[Any]:
    """Each record's map from keys to `tf.train.Feature` messages."""
    count, expected = 0, builder.info.splits[split].num_examples
    try:
        for record in (_tfrecords if is_sequential(builder) else _array_records)(builder, split):
            count += 1
            yield _parse(record)
        if count != expected:
            raise ValueError(f"{split} has {count:,} examples instead of {expected:,}")
    except ImportError as error:
        raise Refusal(
            f"Cannot read tfds:{builder.name}: {cause(error)}. Run `{INSTALL}`."
        ) from None
    except Exception as error:  # the readers and the parser share no error type
        raise _damaged(builder.name, builder.data_dir, error) from None


def is_sequential(builder: Any) -> bool:
    return builder.info.as_proto.file_format in ("tfrecord", "")  # old sets name no format


def by_number(builder: Any, split: str) -> Callable[[int], Any]:
    """Reads any one of the `examples` of an ArrayRecord split."""
    source = _source(builder, split)

    def example(number: int) -> Any:
        try:
            return _parse(source[number])
        except Exception as error:
            raise _damaged(builder.name, builder.data_dir, error) from None

    return example


def listing(builder: Any, split: str) -> str:
    """A digest of what TFDS records about a split."""
    info = builder.info.splits[split]
    return digest([builder.info.full_name, split, str(info.num_bytes), str(info.shard_lengths)])


def labels(builder: Any, split: str, key: str | None) -> np.ndarray:
    """Finding them reads every record, so they are kept for the next run on this host."""
    if key is None:
        return np.zeros(builder.info.splits[split].num_examples, np.int32)
    written = [str(path.stat().mtime) for path in builder.info.splits[split].filepaths]
    name = digest([listing(builder, split), str(builder.data_dir), key, *written])
    kept = platformdirs.user_cache_path("flax-zoo") / "labels" / f"{name}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.load(kept)
    found = np.fromiter((x[key].int64_list.value[0] for x in examples(builder, split)), np.int32)
    with contextlib.suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        np.save(kept, found)
    return found


def _parse(record: bytes) -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example.FromString(record).features.feature


def _source(builder: Any, split: str) -> Any:
    from tensorflow_datasets.core.decode import DeserializeMethod

    return builder.as_data_source(split, deserialize_method=DeserializeMethod.RAW_BYTES)


def _array_records(builder: Any, split: str) -> Iterator[bytes]:
    source = _source(builder, split)
    for start in range(0, len(source), CHUNK):
        yield from source.__getitems__(range(start, min(start + CHUNK, len(source))))


def _tfrecords(builder: Any, split: str) -> Iterator[bytes]:
    """The default format, which TFDS reads only through TensorFlow. Checksums are skipped."""
    for path in map(Path, builder.info.splits[split].filepaths):
        size = path.stat().st_size
        with path.open("rb") as file:
            while header := file.read(12):  # the length in 8 bytes, then its checksum
                length = int.from_bytes(header[:8], "little")
                if file.tell() + length + 4 > size:
                    raise ValueError(f"{path.name} is cut short")
                yield file.read(length + 4)[:length]


def _damaged(name: str, folder: object, error: Exception) -> Refusal:
    return Refusal(
        f"Cannot read the prepared files of tfds:{name}: {cause(error)}. "
        f"If they are damaged, delete {folder} and they are prepared again."
    )
