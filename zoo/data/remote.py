"""Paths such as gs://bucket/folder. etils reads and writes them, as it does for Orbax."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import platformdirs
from etils import epath

from zoo.console import say
from zoo.errors import Refusal

SCHEMES = "gs://", "s3://"
TRANSFERS = 16  # at a time


def matches(location: object) -> bool:
    return isinstance(location, str | os.PathLike) and "://" in os.fspath(location)


def path(location: str | os.PathLike[str]) -> epath.Path:
    """Local or remote. A remote one is tried once, so that a missing driver or key is named."""
    if not matches(location):
        return epath.Path(location)
    if not os.fspath(location).startswith(SCHEMES):
        raise Refusal(f"Cannot open {location}. A remote path starts with {' or '.join(SCHEMES)}.")
    try:
        import fsspec

        for protocol in ("gcs", "s3"):  # or this process would never see another's new files
            fsspec.config.conf.setdefault(protocol, {}).setdefault("use_listings_cache", False)
        (found := epath.Path(location)).exists()
    except ImportError as error:
        raise Refusal(f'{location} needs a driver: {error}. For gs://, install ".[gcs]".') from None
    except Exception as error:  # each store's client has errors of its own
        raise Refusal(f"Cannot reach {location}: {error}") from None
    return found


def walk(root: epath.Path) -> Iterator[epath.Path]:
    """Every file under a remote `root`, or `root` itself if it is one."""
    if not root.is_dir():
        yield root
        return
    for child in sorted(root.iterdir()):
        if child != root:  # some tools mark a folder by an empty object of its name
            yield from walk(child)


def local(location: str) -> Path:
    """The path itself, or an up-to-date copy on this host: readers seek and map their files."""
    if not matches(location):
        return Path(location)
    root = path(location)
    if not root.exists():
        raise Refusal(f"There is no file or folder {location}.")
    name = hashlib.sha256(os.fspath(root).encode()).hexdigest()[:16]
    home = platformdirs.user_cache_path("flax-zoo") / "remote" / name
    home.mkdir(parents=True, exist_ok=True)
    copy, partial = home / "copy" / root.name, home / "partial"
    sources = {copy.joinpath(*file.parts[len(root.parts) :]): file for file in walk(root)}
    if strays := [file for target, file in sources.items() if ".." in target.parts]:
        raise Refusal(f"The name of {strays[0]} leads out of {location}. Rename it.")

    def fetch(number: int, target: Path) -> None:
        theirs, ours = sources[target].stat(), target.exists() and target.stat()
        if not ours or (ours.st_size, int(ours.st_mtime)) != (theirs.length, theirs.mtime):
            sources[target].copy(draft := partial / str(number), overwrite=True)
            os.utime(draft, (theirs.mtime, theirs.mtime))
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)

    say(f"Keeping a copy of {location} in {home}.")
    with filelock.FileLock(home / "lock"), ThreadPoolExecutor(TRANSFERS) as pool:
        partial.mkdir(exist_ok=True)
        for stale in [file for file in copy.rglob("*") if file.is_file() and file not in sources]:
            stale.unlink()
        list(pool.map(fetch, range(len(sources)), sources))
    return copy
