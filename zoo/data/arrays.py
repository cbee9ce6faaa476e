"""Arrays, from Python or from .npy and .npz files: images, or the rows of a table."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo.console import say
from zoo.data import sheets
from zoo.data.classes import check_labels
from zoo.data.images import ImageSet
from zoo.data.splits import PARTS
from zoo.data.stored_images import MAX_BYTES
from zoo.data.tables import Table
from zoo.errors import Refusal, some

INPUTS = {"x", "image", "images", "data", "features", "inputs", "row", "rows"}
LABELS = {"y", "label", "labels", "target", "targets", "ytrue"}


def by_part(source: Any) -> dict[str, tuple[Any, Any]]:
    """Inputs, or (inputs, labels), or a dict of either under "train", "val" and "test"."""
    has_parts = isinstance(source, Mapping) and set(source) <= {"train", "val", "test"}
    pairs = {k: _pair(part) for k, part in (source if has_parts else {"train": source}).items()}
    if not pairs or not all(hasattr(x, "__len__") for x, _ in pairs.values()):
        raise Refusal(
            "Data must be a name, a path, an array or a table, a pair (inputs, labels), or a "
            'dict of those under "train", "val" and "test".'
        )
    if pairs.get("train", (None, None))[1] is not None:
        if "val" in pairs and pairs["val"][1] is None:
            raise Refusal("The train part has labels, but the val part has none.")
        if "test" in pairs and pairs["test"][1] is None:
            say("Not using the test part, which has no labels. `zoo predict` takes it.")
            del pairs["test"]
    return pairs


def from_python(source: Any, name: str = "The table") -> ImageSet | Table:
    pairs = by_part(source)
    if not all(_is_table(x) for x, _ in pairs.values()):
        return ImageSet.from_arrays(pairs)
    parts = {}
    for part, (x, y) in pairs.items():
        parts[part] = sheet = sheets.from_python(x, name)
        if y is not None:
            labels = check_labels(y, len(sheet), part).astype(np.dtypes.StringDType())
            parts[part] = replace(sheet, labels=labels)
    return Table(parts)


def _pair(part: Any) -> tuple[Any, Any]:
    if isinstance(part, Mapping) and "image" in part:  # as `load_data` returns them
        return part["image"], part.get("label")
    if isinstance(part, Mapping) and np.ndim(part.get("row", ())) == 2:
        return part["row"], part.get("label")
    is_pair = isinstance(part, tuple | list) and len(part) == 2
    if is_pair and (isinstance(part, tuple) or np.ndim(part[0]) > np.ndim(part[1])):
        return part[0], part[1]
    return part, None


def _is_table(x: Any) -> bool:
    if isinstance(x, Mapping) or hasattr(x, "columns"):
        return True
    if hasattr(x, "ndim"):
        return x.ndim <= 2
    first = next(iter(x), ())
    return isinstance(first, Mapping) or np.asarray(first, object).ndim <= 1


def is_stored(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz"))


def load(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
    """Each part's inputs and labels. Nothing is unpickled."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(sum(member.file_size for member in archive.infolist()), path)
            with np.load(path) as stored:
                return _by_part({name: stored[name] for name in stored.files}, path)
        _check_size(path.stat().st_size, path)
        return {"train": (np.array(np.load(path, mmap_mode="r")), None)}
    except Refusal:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        if re.search("pickle|Python objects", str(error)):
            raise Refusal(
                f"{path} is not an array of numbers or strings. Python objects are never loaded, "
                "because that could run code."
            ) from None
        raise Refusal(f"{path} is damaged: {error}.") from None


def _check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise Refusal(f"{path} holds {size / 2**30:,.1f} GiB. The limit is {MAX_BYTES >> 30} GiB.")


def _by_part(arrays: Mapping[str, np.ndarray], path: Path) -> dict[str, Any]:
    """Understands names such as x and y, x_train and y_train, or test_images and test_labels."""
    if set(arrays) == {"arr_0", "arr_1"} and arrays["arr_0"].ndim > arrays["arr_1"].ndim:
        return {"train": (arrays["arr_0"], arrays["arr_1"])}
    if len(arrays) == 1:
        return {"train": (*arrays.values(), None)}
    found: dict[tuple[str, bool], list[np.ndarray]] = {}
    unused = []
    for name, array in arrays.items():
        bare = re.sub(r"[_ -]", "", name.lower())
        word = max((word for word in PARTS if word in bare), key=len, default="")
        if (role := bare.replace(word, "")) in INPUTS | LABELS:
            found.setdefault((PARTS.get(word, "train"), role in LABELS), []).append(array)
        else:
            unused.append(name)
    parts = [part for part, is_labels in found if not is_labels]
    if not parts or any(len(same) > 1 or part not in parts for (part, _), same in found.items()):
        raise Refusal(
            f"{path} holds {some(list(arrays), 10) or 'nothing'}. Name its arrays x and y, or "
            "x_train, y_train, x_test and y_test."
        )
    if unused:
        say(f"Not using these arrays of {path}, whose names are not x or y: {some(unused, 10)}.")
    return {part: (found[part, False][0], found.get((part, True), [None])[0]) for part in parts}
