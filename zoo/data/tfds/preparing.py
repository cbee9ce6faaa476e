"""Downloads and prepares a data set in a child process that sees no GPU.

The builders of TFDS need TensorFlow, which would claim the GPU's memory and can never be unloaded.
"""

import difflib
import importlib.util
import logging
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from zoo.console import say
from zoo.data import downloads
from zoo.data.tfds import layout
from zoo.data.tfds.records import INSTALL, cause, find, home
from zoo.errors import Refusal, some, unknown

ANSWER_SECONDS = 15
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2", "TF_ENABLE_ONEDNN_OPTS": "0"}  # of notices at import
CHILD = f"import sys, {__name__} as preparing; preparing.child(*sys.argv[1:])"


def prepare(name: str, kinds: tuple[str, ...], field: str | None) -> None:
    """`kinds` and `field` let a set of no use to the model be refused before it is downloaded."""
    import tensorflow_datasets as tfds

    family = tfds.core.naming.parse_builder_name_kwargs(name)[0].name
    if family not in (names := tfds.list_builders(with_community_datasets=False)):
        if (home() / family).is_dir():  # made by a builder that is not part of TFDS
            raise Refusal(f"{home() / family} has no such config or version as tfds:{name}.")
        close = difflib.get_close_matches(family, names, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "See its catalogue for the names."
        raise Refusal(f"TensorFlow Datasets has no data set {family!r}, nor has {home()}. {hint}")
    if not importlib.util.find_spec("tensorflow"):
        raise Refusal(
            f"tfds:{name} has not been prepared in {home()}, and preparing it needs TensorFlow. "
            f"Install that with `{INSTALL}`, or set TFDS_DATA_DIR to a folder that has the data."
        )
    say(f"Preparing tfds:{name} in {home()}. This happens once.")
    environment = {**QUIET, **os.environ, "CUDA_VISIBLE_DEVICES": "-1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)  # the zoo need not be installed
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "refusal")
        command = [sys.executable, "-P", "-c", CHILD, str(report), name, field or "", *kinds]
        # TFDS prints its progress to standard output, which is for results.
        code = subprocess.run(command, env=environment, stdout=2).returncode
        if report.exists():
            raise Refusal(report.read_text("utf-8"))
    if find(name) is None:
        raise Refusal(f"Preparing tfds:{name} stopped early, with exit code {code}. Try again.")


def child(report: str, name: str, field: str, *kinds: str) -> None:
    try:
        _prepare_here(name, kinds, field or None)
    except Refusal as refusal:
        Path(report).write_text(str(refusal), "utf-8")
        os._exit(2)  # a normal exit would wait for the downloads that are still running
    except KeyboardInterrupt:
        os._exit(130)


def _prepare_here(name: str, kinds: tuple[str, ...], field: str | None) -> None:
    import filelock
    import tensorflow_datasets as tfds

    try:
        # The variable hides NVIDIA's GPUs only. This also covers plug-ins such as Apple's.
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")
    except Exception as error:  # a broken installation fails in many ways
        raise Refusal(
            f"Preparing tfds:{name} needs TensorFlow, which cannot be imported: {cause(error)}. "
            f"Install it with `{INSTALL}`."
        ) from None
    file_format = "tfrecord" if sys.platform == "win32" else "array_record"  # it has no wheel there
    family, options = tfds.core.naming.parse_builder_name_kwargs(name)
    try:
        configs = tfds.builder_cls(family.name).builder_configs
        if "config" in options and str(options["config"]) not in configs:
            raise unknown("config", str(options["config"]), configs or ["(none)"])
        builder = tfds.builder(name, data_dir=str(home()), try_gcs=False)
    except Exception as error:
        raise Refusal(f"TensorFlow Datasets cannot prepare tfds:{name}: {cause(error)}.") from None
    layout.content(name, builder.info, kinds, field)
    tfds.display_progress_bar(sys.stderr.isatty())
    urls = _steer_downloads(builder.name)
    try:
        with filelock.FileLock(home() / f".{builder.name}.lock"):  # runs often start together
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config, file_format=file_format)
    except Exception as error:  # a builder may raise anything
        raise Refusal(_explain(name, builder, urls, error)) from None


def _steer_downloads(family: str) -> list[str]:
    """Gives TFDS deadlines and `$ZOO_MIRROR`, for which it has no settings. Returns a log of URLs.

    Left alone, it waits for ever on a silent host, and retries a refusing one for minutes.
    """
    import requests
    from tensorflow_datasets.core.download import downloader

    get, mirror, urls = requests.Session.get, os.environ.get("ZOO_MIRROR"), []

    def steered(session: requests.Session, url: str, **options: Any) -> requests.Response:
        urls.append(url)
        if mirror:
            url = f"{mirror.rstrip('/')}/{family}/{PurePosixPath(urlsplit(url).path).name}"
        options["timeout"] = downloads.STALL_SECONDS
        # In a thread, because the timeout of requests skips DNS and restarts for each address.
        return ThreadPoolExecutor(1).submit(get, session, url, **options).result(ANSWER_SECONDS)

    requests.Session.get = steered  # type: ignore[assignment]
    downloader.MAX_RETRIES = 2
    logging.getLogger("urllib3").setLevel("ERROR")  # it warns of each retry
    socket.setdefaulttimeout(downloads.STALL_SECONDS)  # for FTP
    return urls


def _explain(name: str, builder: Any, urls: list[str], error: Exception) -> str:
    import requests
    import tensorflow_datasets as tfds

    manual, reason = home() / "downloads" / "manual", cause(error)
    if isinstance(error, ImportError):
        return f"The builder of tfds:{name} needs another package: {error}"
    if isinstance(error, requests.RequestException | TimeoutError):
        reason = downloads.cause(error)
    elif isinstance(error, tfds.download.download_manager.NonMatchingChecksumError):
        reason = "a file has the wrong checksum"
    if instructions := builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
        fix = f"It needs files downloaded by hand. Its manual_dir is {manual}\n{instructions}"
    elif urls:
        known = builder.url_infos or {}
        files = [f"\n  {url} as {known[url].filename}" for url in sorted(set(urls)) if url in known]
        fix = f"Try again, or get its files by hand and put them in {manual}{some(files, 8)}"
    else:
        fix = f"Try again, or prepare it elsewhere and copy it to {builder.data_dir}."
    return f"Could not prepare tfds:{name}: {reason}.\n{fix}"
