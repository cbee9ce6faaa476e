import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests.helpers import save_images, stripes
from zoo.data import archives


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Nothing may be left in the temporary folder, which is also where an escape would land."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.iterdir())


def tar(*members):
    with tarfile.open("a.tar", "w") as archive:
        for name, fields in members:
            member = tarfile.TarInfo(name)
            for field, value in fields.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(b"a" * member.size))
    return "a.tar"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("root", ["photos", "photos/set"])
def test_an_archive_is_its_folder_with_or_without_a_wrapper(kind, root):
    save_images("photos/set", *stripes(12))
    Path("photos/__MACOSX").mkdir()
    archive = shutil.make_archive("photos", kind, root)
    np.testing.assert_equal(zoo.load_data(archive), zoo.load_data("photos/set"))


@pytest.mark.parametrize("name", ["../../x", "a/../../../x", "..\\..\\x", "{}/x", "C:/x", "a/C:x"])
def test_no_name_leads_out_of_the_folder(name, scratch):
    name = name.format(scratch)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(name, "a")
    for path in ("a.zip", tar((name, {"size": 1}))):
        with pytest.raises(zoo.Refusal, match="outside of it"):
            zoo.load_data(path)


def test_no_link_leads_out_of_the_folder(scratch):
    link = "out", {"type": tarfile.SYMTYPE, "linkname": str(scratch)}
    with pytest.raises(zoo.Refusal, match="out is a link"):
        zoo.load_data(tar(link, ("out/x", {"size": 1})))
    with pytest.raises(zoo.Refusal, match="outside of it"):
        zoo.load_data(tar(("x", {"type": tarfile.LNKTYPE, "linkname": "../../../a.tar"})))


def test_a_second_name_for_a_file_is_a_copy():
    path = tar(("1.txt", {"size": 3}), ("2.txt", {"type": tarfile.LNKTYPE, "linkname": "1.txt"}))
    with archives.unpacked(Path(path)) as (root, _):
        assert (root / "2.txt").read_text() == "aaa"


def test_an_archive_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.txt", "0" * 1001)
    for path in ("a.zip", tar(("1", {"size": 600}), ("2", {"size": 600}))):
        with pytest.raises(zoo.Refusal, match="The limit is"):
            zoo.load_data(path)


def test_damage_is_named_by_the_archive_and_not_by_a_temporary_path():
    save_images("set", *stripes(6))
    Path("set/0/cut.png").touch()
    shutil.make_archive("set", "zip", "set")
    with pytest.raises(zoo.Refusal, match=r"set.zip.0.cut.png") as refusal:
        zoo.load_data("set.zip")
    assert "scratch" not in str(refusal.value)
    Path("set.zip").write_bytes(Path("set.zip").read_bytes()[:200])
    with pytest.raises(zoo.Refusal, match=r"Cannot unpack .*set.zip"):
        zoo.load_data("set.zip")


def test_a_compressed_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "MAX_TEXT_BYTES", 1000)
    Path("a.txt.xz").write_bytes(lzma.compress(b"0" * 1001))
    with pytest.raises(zoo.Refusal, match="the limit for one such file"):
        zoo.load_data("a.txt.xz")


def test_an_archive_of_one_known_class_keeps_its_label():
    save_images("set", *stripes(12))
    spec = zoo.data.read("set", ("images",), None).prepare(zoo.data.ImageOptions()).spec
    archive = shutil.make_archive("one", "zip", "set", "2")
    found = zoo.data.read(archive, ("images",), None, spec).as_test(None, spec)
    assert found.arrays["label"].tolist() == [2] * 4
