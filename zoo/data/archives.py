"""An archive or a compressed file is unpacked into a temporary folder, and read from there."""

import bz2
import contextlib
import gzip
import lzma
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from zoo.data.files import MAX_TEXT_BYTES, visible
from zoo.data.splits import PARTS
from zoo.errors import Refusal

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
TARS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
SUFFIXES = (".zip", *TARS, *COMPRESSORS)
MAX_BYTES, MAX_FILES = 64 * 2**30, 4_000_000
DAMAGE = (zlib.error, lzma.LZMAError, zstd.ZstdError, EOFError, OSError)


def matches(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[tuple[Path, Path]]:
    """Where an archive's content is, past any folders that merely wrap it, and what to call that.

    Any other path is both.
    """
    if not matches(path):
        yield path, path
        return
    with tempfile.TemporaryDirectory(prefix="zoo-") as scratch:
        root, name = Path(scratch, path.name), path.name.lower()
        try:
            if name.endswith((".zip", *TARS)):
                root.mkdir()
                (_unzip if name.endswith(".zip") else _untar)(path, root)
            else:
                _decompress(path, root := root.with_suffix(""))
        # The last stands for a password, or for an unknown method.
        except (*DAMAGE, zipfile.BadZipFile, tarfile.TarError, RuntimeError) as error:
            raise Refusal(f"Cannot unpack {path}: {error}.") from None
        try:
            content = _unwrapped(root)
            yield content, path / content.relative_to(root)
        except Refusal as refusal:
            raise Refusal(str(refusal).replace(str(root), str(path))) from None


def _unzip(path: Path, root: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        # A member cannot unpack to more than it declares: `zipfile` stops reading there.
        size = sum(member.file_size for member in members)
        _check(path, len(members), size, shutil.disk_usage(root).free)
        for member in members:
            with archive.open(member) as content:
                _write(content, _place(path, root, member.filename))


def _untar(path: Path, root: Path) -> None:
    """A tar has no index, so each member is checked as it comes, before it is unpacked."""
    size, free = 0, shutil.disk_usage(root).free
    with tarfile.open(path) as archive:
        for count, member in enumerate(archive, 1):
            _check(path, count, size := size + member.size, free)
            target = _place(path, root, member.name)
            if member.islnk():  # how tar stores the second of two names for one file
                with _place(path, root, member.linkname).open("rb") as first:
                    _check(path, count, size := size + first.seek(0, 2), free)
                    first.seek(0)
                    _write(first, target)
            elif member.isfile() and (content := archive.extractfile(member)):
                _write(content, target)
            elif not member.isdir():
                raise Refusal(
                    f"In {path}, {member.name} is a link or a device. Pack the files "
                    "themselves, as tar --dereference does."
                )


def _decompress(path: Path, target: Path) -> None:
    with COMPRESSORS[path.suffix.lower()](path) as content, target.open("wb") as file:
        while chunk := content.read(2**24):
            if file.tell() + len(chunk) > MAX_TEXT_BYTES:
                limit = f"{MAX_TEXT_BYTES / 2**30:g} GiB"
                raise Refusal(f"{path} unpacks to more than {limit}, the limit for one such file.")
            file.write(chunk)


def _check(path: Path, count: int, size: int, free: int) -> None:
    if count > MAX_FILES:
        raise Refusal(f"{path} holds more than {MAX_FILES:,} files, which is the limit.")
    if size > min(MAX_BYTES, free):
        raise Refusal(
            f"{path} unpacks to at least {size / 2**30:,.1f} GiB. The limit is "
            f"{MAX_BYTES // 2**30} GiB, and {tempfile.gettempdir()} has {free / 2**30:,.1f} free. "
            "Unpack it yourself, and give the folder."
        )


def _place(archive: Path, root: Path, name: str) -> Path:
    """Only plain files are ever made under `root`, so no link can lead a name out of it."""
    member = PureWindowsPath(name)  # which knows both kinds of slash, and drives
    if member.anchor or any(part == ".." or PureWindowsPath(part).anchor for part in member.parts):
        raise Refusal(f"{archive} holds {name!r}, which lies outside of it. It was not unpacked.")
    return root.joinpath(*member.parts)


def _write(content: IO[bytes], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)


def _unwrapped(root: Path) -> Path:
    while root.is_dir() and len(names := visible(p.name for p in root.iterdir())) == 1:
        if names[0].lower() in PARTS or not (root / names[0]).is_dir():
            break
        root /= names[0]
    return root
