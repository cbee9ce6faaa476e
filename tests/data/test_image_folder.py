import errno
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import zoo
from tests.helpers import save_images, stripes
from zoo.data import ImageOptions, image_files, image_folder

GREY = Image.new("L", (8, 8), 90)


def save(path, image=GREY, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def read(size=None):
    return image_folder.read(Path("set"), size)


def test_a_folder_trains_as_its_arrays_do():
    images, labels = stripes(30, (8, 6, 3))
    order = np.argsort(labels, kind="stable")
    for i, (image, label) in enumerate(zip(images, labels, strict=True)):
        save(f"set/{label}/{i:02}.png", Image.fromarray(image))
    np.testing.assert_equal(zoo.load_data("set"), zoo.load_data((images[order], labels[order])))


def test_clutter_is_neither_a_class_nor_an_example(capsys):
    save("set/cat/a.PNG")
    save("set/cat/indoors/b.jpg", format="PNG")
    save("set/train/c.png")  # the vehicle
    for junk in [
        ".DS_Store",
        "cat/._a.png",
        "cat/Thumbs.db",
        "__MACOSX/cat/a.png",
        "cat/notes.txt",
    ]:
        save(f"set/{junk}", format="PNG")
    save("set/.ipynb_checkpoints/a.png")
    found = read()
    assert found.classes == ("cat", "train")
    assert found.parts["train"].labels.tolist() == [0, 0, 1]
    assert "notes.txt" in capsys.readouterr().err


def test_split_folders_map_classes_by_name():
    for path in ["Train/a/1", "Train/b/1", "Train/c/1", "valid/c/1", "test/b/1"]:
        save(f"set/{path}.png")
    Path("set/valid/empty").mkdir()
    data = zoo.load_data("set")
    assert [split["label"].tolist() for split in data.values()] == [[0, 1, 2], [2], [1]]
    save("set/valid/bb/1.png")
    with pytest.raises(zoo.Refusal, match="training lacks: 'bb'"):
        zoo.load_data("set")


def test_repeats_are_shown_by_file_name(capsys):
    save("set/train/a/1.png")
    save("set/val/a/copy.png")
    read().prepare(ImageOptions())
    assert f"{Path('val/a/copy.png')} = {Path('train/a/1.png')}" in capsys.readouterr().err


def test_mixed_modes_and_sizes_become_one_shape_with_the_right_colours(capsys):
    red = Image.new("RGB", (30, 20), (200, 0, 0))
    save("set/a/1.png", red)
    save("set/a/2.gif", red.resize((9, 40)).quantize())
    save("set/a/3.tif", red.convert("CMYK"))
    save("set/a/4.png", GREY)
    pixels = read().parts["train"].pixels
    assert pixels.shape == (4, 64, 64, 3)
    assert pixels[:, 32, 32].tolist() == [[200, 0, 0]] * 3 + [[90, 90, 90]]
    assert "Resizing the images to 64x64" in capsys.readouterr().err
    assert read((5, 5)).parts["train"].pixels.shape == (4, 5, 5, 3)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_a_photograph_is_turned_upright(suffix):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save(f"set/a/1.{suffix}", Image.fromarray(np.rot90(upright)), exif=exif)
    np.testing.assert_allclose(read().parts["train"].pixels[0], upright, atol=10)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_sixteen_bit_ramp_stays_a_ramp(suffix):
    save(f"set/a/1.{suffix}", Image.fromarray(np.arange(256, dtype=np.uint16)[None] * 257))
    assert read().parts["train"].pixels.ravel().tolist() == list(range(256))


def test_a_drawing_on_a_transparent_ground_stays_visible():
    drawing = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    save("set/a/1.png", drawing)
    assert read().parts["train"].pixels[0, 0, :, 0].tolist() == [0, 255]


def test_unreadable_files_are_listed_together():
    save("set/a/whole.png", Image.fromarray(stripes(1, (40, 40, 3))[0][0]))
    Path("set/a/cut.png").write_bytes(Path("set/a/whole.png").read_bytes()[:2000])
    Path("set/a/empty.jpg").touch()
    with pytest.raises(zoo.Refusal, match=r"(?s)cut\.png.*empty\.jpg"):
        read()


@pytest.mark.parametrize(
    "files",
    [
        [],
        ["seg_train/a/1.png", "seg_test/a/1.png"],
    ],
)
def test_no_usable_images_shows_the_layout(files):
    Path("set").mkdir()
    for name in files:
        save(f"set/{name}")
    with pytest.raises(zoo.Refusal, match="FOLDER/CLASS/IMAGE"):
        read()


def test_training_inside_a_folder_of_fewer_images_than_a_batch(capsys):
    for i, (image, label) in enumerate(zip(*stripes(6, (8, 8, 3), classes=2), strict=True)):
        save(f"{label}/{i}.png", Image.fromarray(image))
    run = zoo.train("convnet", preset="tiny", data=".", steps=2)
    assert "larger than the data" in capsys.readouterr().err
    assert run.evaluate()["val/count"] == 2  # the run's own figures have not become a class

    save("0/new.png")
    for source in (None, "."):  # or training images would be scored as a test
        with pytest.raises(zoo.Refusal, match="has changed since training"):
            run.evaluate(source)


@pytest.mark.parametrize("folders", [["set"], ["set/train", "set/test"]])
def test_loose_images_have_no_labels_and_a_classifier_shows_the_layout(folders):
    for folder in folders:
        for i, image in enumerate(stripes(10)[0]):
            save(f"{folder}/{i}.png", Image.fromarray(image[..., 0]))
    found = read()
    assert (found.classes, len(found.parts)) == ((), len(folders))
    assert [len(split["image"]) for split in zoo.load_data("set").values()][:2] == [9, 1]
    with pytest.raises(zoo.Refusal, match=r"has no labels.*FOLDER/CLASS/IMAGE"):
        zoo.train("convnet", data="set")


@pytest.mark.parametrize(
    ("odd", "shape"),
    [(Image.new("RGB", (8, 8), "red"), (8, 8, 3)), (GREY.resize((9, 8)), (64, 64, 1))],
)
def test_a_file_outside_the_sample_still_decides_the_shape(monkeypatch, odd, shape):
    monkeypatch.setattr(image_files, "SAMPLE", 1)
    save("set/a/1.png")
    save("set/a/2.png", odd)
    assert read().parts["train"].pixels.shape == (2, *shape)


def test_an_image_past_the_limit_is_refused_by_its_header():
    Path("set/a").mkdir(parents=True)
    Path("set/a/huge.pgm").write_bytes(b"P5 20000 20000 255\n")
    before = Image.MAX_IMAGE_PIXELS
    with pytest.raises(zoo.Refusal, match=r"huge.pgm has 20,000x20,000 pixels. The limit"):
        read()
    assert before == Image.MAX_IMAGE_PIXELS


def test_a_link_in_a_circle_is_followed_once():
    save("set/a/1.png")
    Path("set/a/again").symlink_to("..", target_is_directory=True)
    assert len(read().parts["train"].labels) == 1


def test_a_class_called_train_may_hold_an_empty_folder():
    images, labels = stripes(12)
    save_images("set", images, np.array(["bus", "car", "train"])[labels])
    Path("set/train/New folder").mkdir()
    assert set(zoo.load_data("set")["train"]["label"]) == {0, 1, 2}


def test_many_small_files_decode_in_other_processes_to_the_same_pixels(monkeypatch):
    save_images("set", *stripes(600))
    alone = zoo.load_data("set")
    monkeypatch.setattr(image_files, "MANY_FILES", 1)
    np.testing.assert_equal(zoo.load_data("set"), alone)
    Path("set/2/599.png").write_bytes(b"")
    with pytest.raises(zoo.Refusal, match=r"599\.png"):
        zoo.load_data("set")


def test_a_read_that_times_out_is_tried_again_and_then_named(monkeypatch):
    """As on Google Drive, of a folder's listing and of a file."""
    save_images("photos", *stripes(9))
    clean, failures = zoo.load_data("photos"), {"0": 1, "004.png": 2}

    def flaky(usual):
        def call(path, *arguments):
            if failures.get(name := Path(path).name):
                failures[name] -= 1
                raise OSError(errno.EIO, "Input/output error", path)
            return usual(path, *arguments)

        return call

    monkeypatch.setattr("zoo.errors.RETRY_SECONDS", (0, 0))
    monkeypatch.setattr("zoo.pictures.open", flaky(open), raising=False)
    monkeypatch.setattr("os.scandir", flaky(os.scandir))
    np.testing.assert_equal(zoo.load_data("photos"), clean)
    assert not any(failures.values())
    failures["004.png"] = 99
    with pytest.raises(zoo.Refusal, match=r"004\.png \(Input/output error"):
        zoo.load_data("photos")
    failures |= {path.name: 99 for path in Path("photos").rglob("*.png")}
    with pytest.raises(zoo.Refusal, match="Check its drive"):
        zoo.load_data("photos")
    assert sum(left == 99 for left in failures.values()) >= 6  # it did not wait for each in turn
