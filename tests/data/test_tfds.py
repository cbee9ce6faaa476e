"""Real TFDS builders on local files. Downloads come from a loopback server through ZOO_MIRROR."""

import contextlib
import functools
import gzip
import http.server
import importlib.util
import io
import os
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tensorboardX.record_writer import RecordWriter

import zoo
from tests.helpers import idx_bytes, python, stripes
from zoo.data import ImageOptions, files, images
from zoo.data.tfds import read

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("array_record"), reason="needs the tfds extra on this platform"
)
HAS_TENSORFLOW = bool(importlib.util.find_spec("tensorflow"))
F = tfds.features
BOTH = ("images", "text")
INSTALL = r'pip install -e "\.\[tfds\]"'


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


@pytest.fixture(autouse=True)
def _write_tfrecords_without_tensorflow(monkeypatch):
    def write(path, examples):
        with contextlib.closing(RecordWriter(str(path))) as writer:
            for _, record in examples:
                writer.write(record)

    if not HAS_TENSORFLOW:
        adapter = tfds.core.file_adapters.TfRecordFileAdapter
        monkeypatch.setattr(adapter, "write_examples", staticmethod(write))


def build(features, splits, supervised=None, config=None, version="1.0.0", form="array_record"):
    """Prepares tfds:toy, whose `splits` are lists of examples."""

    class Toy(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version(version)
        BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=config)] if config else []
        pkg_dir_path = tfds.core.Path(".")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self,
                features=F.FeaturesDict(features),
                supervised_keys=supervised,
                disable_shuffling=True,
            )

        def _split_generators(self, _):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    builder = Toy(data_dir=os.environ["TFDS_DATA_DIR"], file_format=form)
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=offline)
    return Path(builder.data_dir)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def flat(value, shape=(8, 8, 3), dtype=np.uint8):
    return png(np.full(shape, value, dtype))


def build_labelled(splits, **options):
    """Each split is a list of labels."""
    features = {"image": F.Image(shape=(8, 8, 3)), "label": F.ClassLabel(names=["a", "b"])}
    rows = {k: [{"image": flat(i), "label": y} for i, y in enumerate(v)] for k, v in splits.items()}
    return build(features, rows, **options)


def build_text(splits, **options):
    rows = {split: [{"text": one} for one in documents] for split, documents in splits.items()}
    return build({"text": F.Text()}, rows, **options)


@pytest.mark.parametrize("form", ["array_record", "tfrecord"])
def test_images_and_labels_are_found_by_the_supervised_keys(form):
    pixels, labels = stripes(300, (8, 6, 3))  # more than one chunk
    features = {
        "image": F.Image(),
        "label": F.ClassLabel(num_classes=2),
        "photo": F.Image(shape=(8, 6, 3)),
        "about": {"row": F.ClassLabel(names=["top", "second", "third"])},
    }
    rows = [
        {"image": flat(0), "label": 0, "photo": png(x), "about": {"row": y}}
        for x, y in zip(pixels, labels, strict=True)
    ]
    build(features, {"train": rows, "dev": rows[:5]}, ("photo", "about/row"), form=form)
    found = read("toy", BOTH, None)
    assert found.classes == ("top", "second", "third")
    np.testing.assert_array_equal(found.parts["train"].pixels, pixels)
    np.testing.assert_array_equal(found.parts["train"].labels, labels)
    np.testing.assert_array_equal(found.parts["val"].pixels, pixels[:5])


def test_array_records_stream_as_the_same_data(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")
    build_labelled({"train": [0, 1, -1, 1] * 10, "test": [1, 0]})
    held = read("toy", BOTH, None)
    for _ in ("finding the labels", "remembering them"):
        stored = read("toy", BOTH, None, stream=True)
        assert not isinstance(stored.parts["train"].pixels, np.ndarray)
        assert stored.digest == held.digest
    rows, (one, other) = np.array([9, 2, 9]), (x.prepare(ImageOptions()) for x in (held, stored))
    assert one.spec == other.spec
    np.testing.assert_equal(one.splits["train"].take(rows), other.splits["train"].take(rows))


def test_mixed_unlabelled_images_are_read_as_a_folder_is(capsys):
    files = [flat(10, (8, 8)), flat(20 << 8, (9, 5), np.uint16), flat(0, (4, 4, 4)), flat(100)]
    build({"x": F.Image(shape=(None, None, None))}, {"train": [{"x": file} for file in files]})
    found = read("toy", BOTH, None)
    assert "Resizing the images to 64x64" in capsys.readouterr().err
    assert found.classes == ()
    assert found.parts["train"].labels.tolist() == [0] * 4
    want = np.broadcast_to(np.reshape([10, 20, 255, 100], (4, 1, 1, 1)), (4, 64, 64, 3))
    np.testing.assert_array_equal(found.parts["train"].pixels, want)
    assert read("toy", BOTH, (5, 7)).parts["train"].pixels.shape == (4, 5, 7, 3)


def test_images_that_agree_keep_their_undeclared_shape_and_their_order():
    pixels = np.random.RandomState(0).randint(0, 2**16, (9, 100, 90)).astype(np.uint16)
    feature = F.Image(shape=(None, None, None), dtype=np.uint16)
    build({"image": feature}, {"train": [{"image": png(x)} for x in pixels]})  # read in threads
    found = read("toy", BOTH, None).parts["train"].pixels
    np.testing.assert_array_equal(found, pixels[..., None] >> 8)


@pytest.mark.parametrize("encoding", ["none", "bytes", "zlib"])
def test_a_tensor_of_bytes_is_an_image(encoding):
    pixels, _ = stripes(3, (8, 6, 3))
    feature = F.Tensor(shape=(8, 6, 3), dtype=np.uint8, encoding=encoding)
    build({"image": feature}, {"train": [{"image": x} for x in pixels]})
    np.testing.assert_array_equal(read("toy", BOTH, None).parts["train"].pixels, pixels)


def test_images_without_their_label_are_left_out(capsys):
    build_labelled({"train": [-1, 0, 1], "valid": [1], "test": [-1, -1], "extra": [0]})
    parts = read("toy", BOTH, None).parts
    assert {k: v.labels.tolist() for k, v in parts.items()} == {"train": [0, 1], "val": [1]}
    assert parts["train"].pixels[:, 0, 0, 0].tolist() == [1, 2]
    notices = capsys.readouterr().err
    assert all(part in notices for part in ("withheld: test", "Skipping 1 ", "toy: extra"))


def test_a_set_with_no_training_labels_is_unlabelled():
    build_labelled({"train": [-1, -1], "test": [1]})
    found = read("toy", BOTH, None)
    assert (found.classes, found.parts["test"].labels.tolist()) == ((), [0])


@pytest.mark.parametrize(
    ("splits", "train", "held_out"),
    [
        (["test"], "test", {}),
        (["validation", "test"], "validation", {"test": "test"}),
        (["a", "trainB", "val"], "trainB", {"val": "val"}),
    ],
)
def test_a_stand_in_for_the_train_split_is_announced(splits, train, held_out, capsys):
    build_text({split: [split] for split in splits})
    found = read("toy", BOTH, None)
    assert (found.text, found.held_out) == (train, held_out)
    assert f"no train split, so its split '{train}'" in capsys.readouterr().err


def test_documents_are_normalised_and_joined_by_a_blank_line(capsys):
    train = ["\ufeffone\r\ntwo", "", "\ufeffe\u0301", b"bad \xff"]
    build_text({"train": train, "validation": ["v", "w"], "test": [""]})
    found = read("toy", BOTH, None)
    assert found.text == "one\ntwo\n\né\n\nbad \ufffd"
    assert found.held_out == {"val": "v\n\nw"}
    assert "not UTF-8 in 1 places" in capsys.readouterr().err


def test_the_field_chooses_among_text_features():
    features = {"pair": F.Translation(["de", "en"]), "tags": F.Sequence(F.Text()), "id": np.str_}
    rows = {"train": [{"pair": {"de": "Hund", "en": "dog"}, "tags": ["a", "b"], "id": "7"}]}
    build(features, rows)
    with pytest.raises(zoo.Refusal, match=r"id, pair/de, pair/en, tags\. Choose one with --field"):
        read("toy", BOTH, None)
    with pytest.raises(zoo.Refusal, match="Did you mean 'tags'"):
        read("toy", BOTH, None, "tag")
    assert [read("toy", BOTH, None, key).text for key in ("pair/en", "tags")] == ["dog", "a\n\nb"]
    build(features, rows, ("pair/de", "pair/en"), version="2.0.0")
    assert read("toy", BOTH, None).text == "Hund"


def test_the_model_decides_between_images_and_text():
    build({"image": F.Image(), "words": F.Text()}, {"train": [{"image": flat(0), "words": "hi"}]})
    assert read("toy", ("text", "images"), None).kind == "images"
    assert read("toy", ("text", "sequences"), None).text == "hi"
    assert read("toy", BOTH, None, "words").text == "hi"
    with pytest.raises(zoo.Refusal, match="takes generated points"):
        read("toy", ("points",), None)


def test_a_set_of_another_kind_is_refused():
    build_labelled({"train": [0]})
    with pytest.raises(zoo.Refusal, match="takes text, but tfds:toy holds images"):
        read("toy", ("text",), None)


def test_a_name_may_have_a_config_and_a_version():
    for config, version in [("b", "1.0.0"), ("a", "1.0.0"), ("a", "1.2.0")]:
        build_text({"train": [config + version]}, config=config, version=version)
    names = {"toy/b": "b1.0.0", "toy/a": "a1.2.0", "toy/a:1.0.0": "a1.0.0", "toy:1.*.*": "a1.2.0"}
    assert {name: read(name, BOTH, None).text for name in names} == names
    with pytest.raises(zoo.Refusal, match="no such config or version"):
        read("toy/c", BOTH, None)


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "not a valid name"), ("toy:new", "not a valid name"), ("mnsit", "Did you mean 'mnist'")],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(zoo.Refusal, match=message):
        read(name, BOTH, None)


def test_limits_are_checked_before_decoding(monkeypatch):
    features = {"image": F.Image(shape=(8, 8, 3)), "text": F.Text()}
    build(features, {"train": [{"image": b"not an image", "text": "x" * 60}] * 2})
    with pytest.raises(zoo.Refusal, match="cannot be decoded"):
        read("toy", BOTH, None)
    monkeypatch.setattr(images, "MAX_BYTES", 100)
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 100)
    with pytest.raises(zoo.Refusal, match="smaller --image-size"):
        read("toy", BOTH, None)
    with pytest.raises(zoo.Refusal, match="limit for a text"):
        read("toy", ("text",), None)


@pytest.mark.parametrize("form", ["array_record", "tfrecord"])
@pytest.mark.parametrize("kept", [0, 30])
def test_a_truncated_file_is_refused_with_its_folder(form, kept):
    folder = build_text({"train": ["x" * 100]}, form=form)
    os.truncate(next(folder.glob("toy-train*")), kept)
    with pytest.raises(zoo.Refusal, match="damaged") as caught:
        read("toy", BOTH, None)
    assert str(folder) in str(caught.value)


def test_reading_imports_no_tensorflow_and_preparing_asks_for_it():
    build_labelled({"train": [0, 1] * 5})
    code = """
import sys, zoo
from zoo.cli import run
assert len(zoo.load_data("tfds:toy")["train"]["image"]) == 8
assert "tensorflow" not in sys.modules
sys.modules["tensorflow"] = None
assert run(["train", "--model", "convnet", "--data", "tfds:mnist"]) == 2
"""
    assert 'pip install -e ".[tfds]"' in python(code).stderr


def test_a_broken_tfds_refuses_only_tfds_requests():
    code = """
import sys
sys.modules["tensorflow_datasets"] = sys.modules["tensorflow"] = None
import zoo
from zoo.cli import run
assert zoo.load_data("mnist_5k")
assert run(["train", "--model", "convnet", "--data", "tfds:mnist"]) == 2
"""
    assert 'pip install -e ".[tfds]"' in python(code).stderr


def test_tensorflow_loads_in_a_child_that_sees_no_gpu(tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text(
        "import os\nraise OSError(f\"GPU {os.environ['CUDA_VISIBLE_DEVICES']} in {os.getppid()}\")"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(zoo.Refusal, match=rf"imported: GPU -1 in {os.getpid()}\. .*{INSTALL}"):
        read("mnist", BOTH, None)


needs_tensorflow = pytest.mark.skipif(not HAS_TENSORFLOW, reason="needs the tfds extra")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (folder := tmp_path / "mirror").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("ZOO_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


def in_the_child(code, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)


@needs_tensorflow
def test_a_stock_builder_prepares_after_a_failed_download(mirror, home, tmp_path, monkeypatch):
    small = """
from tensorflow_datasets.image_classification import mnist
mnist._TRAIN_EXAMPLES = mnist._TEST_EXAMPLES = 12
mnist.MNIST.URL = "http://127.0.0.1:9/"  # TFDS knows no checksums for this address
"""
    in_the_child(small, tmp_path, monkeypatch)
    with pytest.raises(zoo.Refusal, match=r"(?s)prepare tfds:mnist.*404.*by hand"):
        read("mnist", BOTH, None)

    pixels, labels = stripes(12, (28, 28, 1), classes=10)
    (mirror / "mnist").mkdir()
    for part in ("train", "t10k"):
        for file, array in [("images-idx3", pixels[..., 0]), ("labels-idx1", labels)]:
            path = mirror / f"mnist/{part}-{file}-ubyte.gz"
            path.write_bytes(gzip.compress(idx_bytes(array)))
    test = read("mnist", BOTH, None).parts["test"]
    found = sorted(zip(map(bytes, test.pixels), test.labels, strict=True))
    assert found == sorted(zip(map(bytes, pixels), labels, strict=True))
    assert list(home.glob("mnist/*/mnist-train.array_record*"))


@needs_tensorflow
def test_an_error_page_is_refused_with_the_manual_route(mirror):
    (mirror / "tiny_shakespeare").mkdir()
    (mirror / "tiny_shakespeare/input.txt").write_text("<html>Sign in</html>")
    with pytest.raises(zoo.Refusal, match=r"(?s)wrong checksum.*manual.*https.* as input\.txt"):
        read("tiny_shakespeare", BOTH, None)


@needs_tensorflow
def test_a_silent_host_is_given_up(tmp_path, monkeypatch):
    hurry = "from zoo.data.tfds import preparing; preparing.ANSWER_SECONDS = 1"
    in_the_child(hurry, tmp_path, monkeypatch)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("ZOO_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(zoo.Refusal, match="tfds:mnist: the server cannot be reached"):
            read("mnist", BOTH, None)


@needs_tensorflow
def test_a_set_of_another_kind_is_refused_before_its_download():
    with pytest.raises(zoo.Refusal, match="takes text, but tfds:mnist holds images"):
        read("mnist", ("text",), None)
