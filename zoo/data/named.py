"""The data that `--data` knows by name: offline, generated, or downloaded once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from zoo.console import say
from zoo.data import archives, brown, downloads, generated, offline, paths, tapes, tasks
from zoo.data.images import ImageSet
from zoo.data.kinds import Content, options_for

OFFLINE: dict[str, Callable[[], Content]] = {
    "mnist_5k": offline.mnist_5k,
    "python_docs": offline.python_docs,
    "patches_16": lambda: offline.patches(16, 50_000),
    "patches_48": lambda: offline.patches(48, 4000),
    "xor": offline.xor,
}
GENERATORS: dict[str, tuple[str, Callable[[Any], Content]]] = {  # which take their kind's options
    "retrieval": ("sequences", tasks.retrieval),
    "constellations": ("points", tasks.constellations),
    "copy": ("tapes", tapes.copy),
    "recall": ("tapes", tapes.recall),
    "errands": ("stories", generated.errands),
    "dates": ("pairs", lambda _: generated.dates()),
    "digit_scenes": ("captions", lambda _: generated.digit_scenes()),
    "tunes": ("speech", lambda _: generated.tunes()),
}
NAMES = (*OFFLINE, *GENERATORS, *downloads.CATALOGUE)


def kind_of(source: Any) -> str | None:
    """For a name whose data is read with the options of one kind."""
    if not isinstance(source, str):
        return None
    if source in downloads.CATALOGUE:
        return downloads.CATALOGUE[source].kind
    return GENERATORS[source][0] if source in GENERATORS else None


def read(name: str, kinds: tuple[str, ...], config: Any, spec: Any) -> Content:
    if Path(name).exists():
        say(f"Using the data set named {name}. For the path of that name, write ./{name}")
    if name in OFFLINE:
        return OFFLINE[name]()
    if name in GENERATORS:
        kind, generate = GENERATORS[name]
        return generate(options_for(kind, config))
    download = downloads.CATALOGUE[name]
    if name == "brown":
        with archives.unpacked(downloads.fetch(name)) as (path, _):
            return brown.passages(path) if kinds == ("passages",) else brown.text(path)
    if download.kind:
        with archives.unpacked(downloads.fetch(name)) as (path, _):
            inner = path / download.folder
            return paths.read(inner if inner.is_dir() else path, (download.kind,), config, spec)
    content = paths.read(downloads.fetch(name), ("images", "text"), None, None)
    if isinstance(content, ImageSet) and (classes := download.classes):
        return ImageSet(content.parts, tuple(classes[int(label)] for label in content.classes))
    return content
