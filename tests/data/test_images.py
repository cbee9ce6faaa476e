"""Arrays, the validation split, and the two binary formats."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.helpers import cifar_bytes, idx_bytes, stripes
from zoo.data import ImageOptions
from zoo.data.images import ImageSet

IMAGES, LABELS = stripes(60, (8, 6, 1))


def whole_train(source):
    data = zoo.load_data(source)
    rows = [
        (x.tobytes(), y) for k in ("train", "val") for x, y in zip(*data[k].values(), strict=True)
    ]
    return sorted(rows)


def expected(images, labels):
    return sorted(zip((x.tobytes() for x in images), labels, strict=True))


@given(st.lists(st.integers(2, 60), min_size=1, max_size=4), st.floats(0.01, 0.99))
def test_validation_is_stratified_and_disjoint(sizes, fraction):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    images = np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1)
    train, val = zoo.load_data((images, labels), val_fraction=fraction).values()
    assert sorted([*train["image"].ravel(), *val["image"].ravel()]) == list(range(len(labels)))
    held_out = np.bincount(val["label"])
    assert (abs(held_out - fraction * np.array(sizes)) < 1).all()
    assert ((held_out > 0) & (held_out < sizes)).all()


def test_statistics_come_from_the_training_part_alone():
    dark, bright = np.full((6, 2, 2), 10, np.uint8), np.full((6, 2, 2), 200, np.uint8)
    labels = [0, 1] * 3
    parts = {"train": (dark, labels), "val": (bright, labels), "test": (bright, labels)}
    spec = ImageSet.from_arrays(parts).prepare(ImageOptions()).spec
    assert (spec.mean, spec.std) == ((10,), (1,))  # the floor on the deviation avoids 0 / 0


def test_repeats_across_the_split_are_counted_and_shown(capsys):
    zoo.load_data({"train": (IMAGES[:40], LABELS[:40]), "val": (IMAGES[38:], LABELS[38:])})
    message = capsys.readouterr().err
    assert "2 validation images are also training images" in message
    assert "0 = 38, 1 = 39" in message


@pytest.mark.parametrize("images", [IMAGES[..., 0], IMAGES / 255, IMAGES.astype(int).tolist()])
def test_usual_forms_of_arrays_give_the_same_pixels(images):
    assert whole_train((images, LABELS)) == expected(IMAGES, LABELS)


@pytest.mark.parametrize("names", [[1, 5, 10], ["ant", "bee", "cow"]])
def test_labels_keep_their_names(names):
    data = ImageSet.from_arrays({"train": (IMAGES, np.array(names)[LABELS])})
    assert data.prepare(ImageOptions()).spec.classes == tuple(map(str, names))


def test_load_data_returns_what_train_accepts():
    data = zoo.load_data((IMAGES, LABELS))
    np.testing.assert_equal(zoo.load_data(data), data)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((IMAGES, LABELS - 1), "unlike -1"),
        ((IMAGES, LABELS + 0.5), "names or whole numbers"),
        ((IMAGES, LABELS[:-1]), "one label per example"),
        ((IMAGES * 1.0, LABELS), "between 0 and 1"),
        ((IMAGES * np.nan, LABELS), "between 0 and 1"),
        ((IMAGES[..., None], LABELS), r"shape \(60, 8, 6, 1, 1\)"),
        ((IMAGES[:0], LABELS[:0]), r"shape \(0,"),
        (([IMAGES[0], IMAGES[1, 1:]], [0, 1]), "one size"),
        ((IMAGES[:3], LABELS[:3]), "at least two"),
        ((IMAGES.transpose(0, 3, 1, 2), LABELS), "channels first"),
        (7, "a pair"),
        ({"test": (IMAGES, LABELS)}, "no train"),
        ({"train": (IMAGES, LABELS), "test": (IMAGES, LABELS + 1)}, "training lacks: '3'"),
    ],
)
def test_bad_arrays_are_refused(source, message):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.load_data(source)


def test_a_size_past_the_limit_is_refused_before_it_is_allocated():
    with pytest.raises(zoo.Refusal, match="The limit is 8 GiB"):
        zoo.load_data((IMAGES, LABELS), image_size=50_000)


def write_mnist(name="{}-{}-idx{}-ubyte", pack=lambda content: content):
    for prefix, rows in [("train", slice(50)), ("t10k", slice(50, 60))]:
        Path(name.format(prefix, "images", 3)).write_bytes(pack(idx_bytes(IMAGES[rows, ..., 0])))
        Path(name.format(prefix, "labels", 1)).write_bytes(pack(idx_bytes(LABELS[rows])))


@pytest.mark.parametrize(
    "spellings",
    [
        [("{}-{}-idx{}-ubyte", bytes)],
        [("{}-{}.idx{}-ubyte", bytes)],
        [("{}-{}-idx{}-ubyte.gz", gzip.compress), ("._{}-{}-idx{}-ubyte.gz", lambda _: b"junk")],
        [("{}-{}-idx{}-ubyte.gz", gzip.compress), ("{}-{}-idx{}-ubyte", bytes)],
    ],
)
def test_mnist_format(spellings):
    for spelling in spellings:
        write_mnist(*spelling)
    assert whole_train(".") == expected(IMAGES[:50], LABELS[:50])
    np.testing.assert_equal(
        zoo.load_data(".")["test"], {"image": IMAGES[50:], "label": LABELS[50:]}
    )


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content[:-40],
        lambda _: b"",
        lambda _: b"<html>404</html>",
        lambda content: gzip.compress(gzip.decompress(content)[:-1]),
        lambda content: content[:-8] + b"\0\0\0\0" + content[-4:],  # gzip's own checksum
    ],
)
def test_a_damaged_mnist_file_is_named(spoil):
    write_mnist("{}-{}-idx{}-ubyte.gz", gzip.compress)
    path = Path("train-images-idx3-ubyte.gz")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(zoo.Refusal, match=f"{path} is damaged"):
        zoo.load_data(".")


def test_missing_mnist_labels_are_named():
    write_mnist()
    Path("t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(zoo.Refusal, match="lacks its partner, t10k-labels-idx1-ubyte"):
        zoo.load_data(".")


def test_cifar_batches():
    images, labels = stripes(30, (32, 32, 3))
    Path("data_batch_1.bin").write_bytes(cifar_bytes(images[:10], labels[:10]))
    Path("data_batch_2.bin").write_bytes(cifar_bytes(images[10:], labels[10:]))
    Path("batches.meta.txt").write_bytes(b"plane\r\ncar\r\nbird\r\n\r\n")
    assert whole_train(".") == expected(images, labels)
    assert zoo.data.read(".", ("images",), None).classes == ("plane", "car", "bird")

    Path("test_batch.bin").write_bytes(cifar_bytes(images[:2], [0, 3]))
    with pytest.raises(zoo.Refusal, match=r"Record 1 of .*test_batch.bin has the label 3"):
        zoo.load_data(".")
    Path("test_batch.bin").write_bytes(cifar_bytes(images[:2], [0, 1])[:-1])
    with pytest.raises(zoo.Refusal, match=r"test_batch.bin is damaged"):
        zoo.load_data(".")


def test_the_offline_digits_are_balanced_and_do_not_repeat(capsys):
    data = zoo.load_data("mnist_5k")
    counts = {name: set(np.bincount(split["label"])) for name, split in data.items()}
    assert counts == {"train": {405}, "val": {45}, "test": {50}}
    assert capsys.readouterr().err == ""
