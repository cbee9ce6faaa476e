"""Named data sets, served from loopback with stand-in files and their checksums."""

import dataclasses
import gzip
import hashlib
import io
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import zoo
from tests import stand_ins
from tests.helpers import cifar_bytes, idx_bytes, stripes
from zoo.data import downloads

TEXT = b"To be, or not to be.\n" * 100


def stand_in(name, file):
    if name in stand_ins.NAMES:
        return stand_ins.download(name, file)
    if file == "input.txt":
        return TEXT
    if file.endswith("ubyte.gz"):
        images, labels = stripes(40, (12, 12), classes=10)
        return gzip.compress(idx_bytes(images if "images" in file else labels), mtime=0)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for i, name in enumerate(["../escape", *downloads.CATALOGUE["cifar10"].members]):
            batch = cifar_bytes(*stripes(8, (32, 32, 3), classes=2, seed=i))
            content, member = (
                b"cat\ndog\n" if name.endswith("txt") else batch,
                tarfile.TarInfo(name),
            )
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, content = self.server, self.server.files[self.path]
        server.requests.append(self.path)
        if server.fault == "silence":
            server.released.wait(20)
            return
        content = b"<html>Sign in</html>" if server.fault == "wrong page" else content
        self.send_response(404 if server.fault == "not found" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if server.fault == "cut" else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.fault = {}, [], None
        server.released = threading.Event()
        for name, download in downloads.CATALOGUE.items():
            files = {file: stand_in(name, file) for file in download.checksums}
            server.files |= {f"/{name}/{file}": content for file, content in files.items()}
            sums = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
            stand = dataclasses.replace(download, checksums=sums)
            monkeypatch.setitem(downloads.CATALOGUE, name, stand)
        monkeypatch.setenv("ZOO_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ZOO_DATA", str(tmp_path / "data"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.mark.parametrize("name", downloads.CATALOGUE)
def test_a_name_downloads_once(server, name):
    assert {"train", "val"} <= zoo.load_data(name).keys()
    zoo.load_data(name)
    assert server.requests == [f"/{name}/{file}" for file in downloads.CATALOGUE[name].checksums]
    assert [path.name for path in Path("data").iterdir()] == [name]


def test_classes_have_their_names(server):
    assert zoo.data.read("fashion_mnist", ("images",), None).classes[-1] == "Ankle boot"
    assert zoo.data.read("cifar10", ("images",), None).classes == ("cat", "dog")


def test_a_terminal_shows_a_progress_bar(server, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    zoo.load_data("tiny_shakespeare")
    assert "2.1/2.1 kB" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("cut", "broke off"),
        ("wrong page", "wrong checksum"),
        ("not found", "404"),
        ("silence", "cannot be reached"),
    ],
)
def test_a_failed_download_gives_the_manual_route_and_a_retry_works(
    server, monkeypatch, fault, cause
):
    server.fault = fault
    message = f"(?s)data set tiny_shakespeare: .*{cause}.*input.txt from https://.* by hand"
    with monkeypatch.context() as patch, pytest.raises(zoo.Refusal, match=message):
        if fault == "silence":
            patch.setattr(downloads, "ANSWER_SECONDS", 0.2)
        zoo.load_data("tiny_shakespeare")
    assert not any(Path("data/tiny_shakespeare").iterdir())
    server.fault = None
    zoo.load_data("tiny_shakespeare")
    assert Path("data/tiny_shakespeare/input.txt").read_bytes() == TEXT


def test_no_network_is_a_refusal():
    assert os.environ["ZOO_MIRROR"].startswith("http://127.0.0.1")
    with pytest.raises(zoo.Refusal, match="mnist: the server cannot be reached"):
        zoo.load_data("mnist")


def test_files_put_there_by_hand_need_no_server_and_no_checksum(server):
    Path("data/mnist").mkdir(parents=True)
    for file in downloads.CATALOGUE["mnist"].checksums:
        Path("data/mnist", file.removesuffix(".gz")).write_bytes(
            gzip.decompress(stand_in("mnist", file))
        )
    assert len(zoo.load_data("mnist")["test"]["label"]) == 40
    assert server.requests == []


def test_an_interrupted_unpacking_is_completed(server):
    zoo.load_data("cifar10")
    Path("data/cifar10/cifar-10-batches-bin/data_batch_3.bin").unlink()
    assert len(zoo.load_data("cifar10")["train"]["label"]) == 36
    assert len(server.requests) == 1
