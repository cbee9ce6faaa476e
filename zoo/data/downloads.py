"""Data sets with a name. A name only ever resolves to local files, downloaded once."""

import os
import tarfile
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import platformdirs

from zoo.console import progress_bar, say
from zoo.errors import Refusal
from zoo.options import expand

ANSWER_SECONDS = 6
STALL_SECONDS = 30


@dataclass(frozen=True)
class Download:
    base_url: str
    checksums: Mapping[str, str]  # SHA-256 by file name
    members: tuple[str, ...] = ()  # what to unpack, if the file is an archive
    classes: tuple[str, ...] = ()  # names for the labels 0, 1, ..., if the files give none
    kind: str | None = None  # unless it is images or text
    folder: str = ""  # the part of an archive to read


CATALOGUE = {
    "mnist": Download(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            "train-images-idx3-ubyte.gz": (
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
            ),
            "train-labels-idx1-ubyte.gz": (
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
            ),
            "t10k-images-idx3-ubyte.gz": (
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
            ),
        },
    ),
    "fashion_mnist": Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": (
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
            ),
            "train-labels-idx1-ubyte.gz": (
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
            ),
            "t10k-images-idx3-ubyte.gz": (
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
            ),
        },
        classes=(
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
    ),
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": (
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
        members=tuple(
            f"cifar-10-batches-bin/{name}"
            for name in (
                *(f"data_batch_{i}.bin" for i in range(1, 6)),
                *("test_batch.bin", "batches.meta.txt"),
            )
        ),
    ),
    "tiny_shakespeare": Download(
        "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/",
        {"input.txt": "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"},
    ),
    "brown": Download(
        "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/",
        {"brown.zip": "9b275f9b3b95d7bd66ccfb7cd259f445a13bbe5d1f4107aba09fd3e8364bafa6"},
    ),
    "multi30k": Download(
        "https://raw.githubusercontent.com/multi30k/dataset/"
        "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/",
        {
            "train.de.gz": ("726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6"),
            "train.en.gz": ("d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f"),
            "val.de.gz": ("f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a"),
            "val.en.gz": ("14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28"),
            "test_2016_flickr.de.gz": (
                "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8"
            ),
            "test_2016_flickr.en.gz": (
                "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9"
            ),
        },
        kind="pairs",
    ),
    "babi": Download(
        "https://s3.amazonaws.com/text-datasets/",
        {
            "babi_tasks_1-20_v1-2.tar.gz": (
                "84f5296ab9a1ad0dc9464e08c491d65cd08830fca3acae9ab86f75e0fb81573c"
            )
        },
        kind="stories",
        folder="en",
    ),
    "fsdd": Download(
        "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/",
        {"v1.0.10.tar.gz": "feb479fad3a37883c3d21ed7f982281c2dd1c18d5aefd7e8a5d50f58023392aa"},
        kind="speech",
        folder="recordings",
    ),
}


def fetch(name: str) -> Path:
    """The file or folder that holds the data set `name`. Only downloads have to meet a checksum."""
    download = CATALOGUE[name]
    home = os.environ.get("ZOO_DATA") or platformdirs.user_cache_path("flax-zoo") / "data"
    folder = expand(home) / name

    def present(file: str) -> bool:
        spellings = (file, file.removesuffix(".gz"), PurePosixPath(file).name)
        return any((folder / spelling).exists() for spelling in spellings)

    if not all(map(present, download.members or download.checksums)):
        for file in download.checksums:
            if not present(file):
                _download(name, file, folder)
            if download.members:
                _unpack(folder / file, download.members)
    [first, *others] = download.members or download.checksums
    return folder if others else folder / first


def _download(name: str, file: str, folder: Path) -> None:
    import pooch

    download, mirror = CATALOGUE[name], os.environ.get("ZOO_MIRROR")
    url = f"{mirror.rstrip('/')}/{name}/{file}" if mirror else download.base_url + file
    say(f"Downloading {url} to {folder}")
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, download.checksums[file], file, folder, downloader=_stream)
    except (OSError, ValueError) as error:
        reason = cause(error)
        raise Refusal(
            f"Could not download the data set {name}: {reason}.\n"
            f"Try again, or get {', '.join(download.checksums)} from {download.base_url} "
            f"by hand and put the download in {folder}."
        ) from None


def cause(error: Exception) -> str:
    import requests

    if isinstance(error, requests.ConnectionError | requests.Timeout | TimeoutError):
        return "the server cannot be reached"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    return str(error) if isinstance(error, OSError) else "the file has the wrong checksum"


def _stream(url: str, path: str, _: Any) -> None:
    """A downloader for pooch, with our progress bar and a deadline for the first answer."""
    import requests
    from rich.progress import DownloadColumn, TimeRemainingColumn

    answer: Future[requests.Response] = Future()

    def ask() -> None:
        try:
            answer.set_result(requests.get(url, stream=True, timeout=STALL_SECONDS))
        except requests.RequestException as error:
            answer.set_exception(error)

    # In a thread, because the timeout of requests skips DNS and restarts for each address.
    threading.Thread(target=ask, daemon=True).start()
    with answer.result(ANSWER_SECONDS) as response, Path(path).open("wb") as file:
        response.raise_for_status()
        total = int(response.headers.get("content-length", 0)) or None
        with progress_bar(DownloadColumn(), TimeRemainingColumn()) as bar:
            task = bar.add_task(PurePosixPath(url).name, total=total)
            for chunk in response.iter_content(2**16):
                file.write(chunk)
                bar.update(task, completed=response.raw.tell())


def _unpack(archive: Path, members: tuple[str, ...]) -> None:
    """Writes only the members that we name, each whole or not at all."""
    try:
        with tarfile.open(archive) as tar:
            for member in sorted(map(tar.getmember, members), key=lambda member: member.offset):
                target = archive.parent / member.name
                target.parent.mkdir(exist_ok=True)
                partial = target.with_name(f".{target.name}.{os.getpid()}")
                partial.write_bytes(tar.extractfile(member).read())  # type: ignore[union-attr]
                partial.replace(target)
    except (tarfile.TarError, EOFError, KeyError) as error:
        raise Refusal(f"{archive} is damaged: {error}. Delete it and try again.") from None
