"""From a user's files to answers about new ones: predict, embed, eval, export and compare."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from safetensors import safe_open

import zoo
from tests.helpers import python, save_images, stripes
from zoo import cli
from zoo.data import inputs
from zoo.runs.trained import by_name

pytestmark = pytest.mark.xdist_group("using")

NAMES = np.array(["=1+1", "<b>\x1b[2J", "-5"])
IMAGES, LABELS = stripes(60, (12, 10, 3))


@pytest.fixture
def command(capsys):
    def run(*words, code=0):
        capsys.readouterr()
        assert cli.run(list(map(str, words))) == code, capsys.readouterr().err
        return capsys.readouterr()

    return run


def objects(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    save_images(folder / "set", IMAGES, LABELS, ".jpg")
    flags = {"image_size": 8, "shift": 0, "steps": 30, "out": folder / "run"}
    return zoo.train("convnet", preset="tiny", data=folder / "set", **flags)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    rows = [f"{label},{i % 7};{'ab'[i % 2]};{NAMES[label]}" for i, label in enumerate(LABELS)]
    (folder / "t.csv").write_bytes("\r\n".join(["\ufeffGröße;Art;Klasse", *rows]).encode())
    flags = {"label": "Klasse", "out": folder / "run"}
    return zoo.train("mlp", preset="tiny", data=folder / "t.csv", **flags)


def test_files_are_predicted_exactly_as_training_saw_them(photos, command, monkeypatch):
    monkeypatch.setattr(inputs, "CHUNK_BYTES", 32 * 8 * 8 * 3)  # so that it takes two
    folder = Path(photos.record.data)
    seen = zoo.data.read(folder, ("images",), photos.config).parts["train"]
    archive = shutil.make_archive("set", "zip", folder.parent, "set")
    for source, root in ((folder, folder), (archive, f"{archive}/set")):
        answers = objects(command("predict", photos.path, source, "--json"))
        assert [Path(a["input"]) for a in answers] == [Path(root, name) for name in seen.files]
        probabilities = [list(answer["probabilities"].values()) for answer in answers]
        np.testing.assert_allclose(probabilities, photos.predict(seen.pixels), atol=1e-6)
        assert [answer["label"] for answer in answers] == [str(label) for label in seen.labels]


def test_a_turned_photograph_a_pillow_image_and_an_array_agree(photos, command):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(IMAGES[0])).save("turned.png", exif=exif)
    np.save("array.npy", IMAGES[:1])
    command("embed", photos.path, "turned.png", "array.npy", "--to", "codes.npy")
    with Image.open("turned.png") as opened:
        codes = [*np.load("codes.npy"), *photos.embed(opened)]
    np.testing.assert_allclose(codes, [photos.embed(IMAGES[:1])[0]] * 3, atol=1e-5)


def test_new_labelled_files_are_scored_by_class_name(photos, command):
    save_images("new", IMAGES[LABELS == 2], LABELS[LABELS == 2])
    metrics = json.loads(command("eval", photos.path, "--data", "new", "--json").out)["metrics"]
    right = [answer["label"] == "2" for answer in photos.answers("new")]
    assert (metrics["test/count/2"], metrics["test/recall/2"]) == (20, np.mean(right))
    assert metrics["test/recall/2"] > 0.9
    assert photos.evaluate("new/2") == metrics  # a folder named for a class is of that class
    Path("new/2").rename("loose")
    assert "no labels to score" in command("eval", photos.path, "--data", "loose", code=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["predict"], "Name the files"),
        (["predict", "missing.png"], "no file or folder missing.png"),
        (["predict", "kept.csv"], "unreadable images"),
        (["predict", "kept.csv", "--to", "new.csv"], "unreadable images"),
        (["predict", "kept.csv", "--to", "kept.csv"], "already exists"),
        (["embed", "kept.csv", "--to", "codes.txt"], "must end in .npy"),
        (["export", "--to", "kept.csv"], "already exists"),
        (["export", "--to", "x", "--format", "stablehlo", "--function", "reconstruct"], "cannot"),
    ],
)
def test_bad_requests_are_refused_and_change_nothing(photos, command, words, message):
    Path("kept.csv").write_text("mine")
    assert message in command(words[0], photos.path, *words[1:], code=2).err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"kept.csv": "mine"}


def test_a_spreadsheets_rows_get_their_original_labels_which_stay_text(table, command):
    Path("@new.csv").write_bytes("Art,größe\na,0.3\n\nb,1.3\na,2.3\n".encode("cp1252"))
    words = "predict", table.path, "@new.csv", "--encoding", "cp1252"
    answers = objects(command(*words, "--json"))
    assert [(a["line"], a["label"]) for a in answers] == list(zip([2, 4, 5], NAMES, strict=True))
    assert "@new.csv:4\t<b>\\x1b[2J\t" in command(*words).out
    assert "\x1b" not in command("eval", table.path).out
    assert "<b>" not in (table.path / "report.html").read_text("utf-8")

    command(*words, "--to", "out.csv")
    written = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["label"] for row in written] == ["'=1+1", NAMES[1], "-5"]
    assert written[0]["input"] == "'@new.csv"
    assert float(written[0]["p(=1+1)"]) == answers[0]["probabilities"]["=1+1"]


def test_a_text_is_given_as_itself_or_as_a_file(command):
    Path("a.txt").write_text("abcd" * 100)
    run = zoo.train("transformer", preset="tiny", data="a.txt", steps=40)
    printed = command("predict", run.path, "ab", "a.txt", "c", "--json")
    assert [answer["label"] for answer in objects(printed)] == ["c", "a", "d"]
    assert "The model sees the last 16" in printed.err
    np.testing.assert_allclose(run.embed(["ab", "abcdabc"])[:1], run.embed("ab"), atol=1e-5)


def test_exports_give_the_same_outputs_without_the_zoo(photos, table, command):
    rows = np.array([[0.3, 0], [np.nan, 1], [2.5, -1]], np.float32)
    pixels = photos.spec.inputs(IMAGES[:5]).arrays["image"]
    for name, run, x in (("photos", photos, pixels), ("table", table, rows)):
        command("export", run.path, "--format", "stablehlo", "--to", f"{name}.mlir")
        np.save(f"{name}.npy", x)
    code = """
import sys, jax.export, numpy as np
from pathlib import Path
for name in ("photos", "table"):
    call, x = jax.export.deserialize(Path(f"{name}.mlir").read_bytes()).call, np.load(f"{name}.npy")
    np.save(f"{name}.npy", np.concatenate([call(x[:1]), call(x[1:])]))
assert "zoo" not in sys.modules and "flax" not in sys.modules
"""
    python(code)
    np.testing.assert_allclose(np.load("photos.npy"), photos.predict(IMAGES[:5]), atol=1e-5)
    same = table.predict({"Größe": [0.3, None, 2.5], "Art": ["a", "b", "z"]})
    np.testing.assert_allclose(np.load("table.npy"), same, atol=1e-5)
    about = json.loads(Path("photos.mlir.json").read_text())
    assert about["inputs"] == [{"name": "image", "shape": ["batch", 8, 8, 3], "dtype": "uint8"}]
    assert (about["spec"]["classes"], "centre-crop" in about["resize"]) == (["0", "1", "2"], True)


def test_safetensors_hold_every_weight_and_the_labels(table, command):
    command("export", table.path, "--to", "model.safetensors")
    with safe_open("model.safetensors", "np") as file:
        stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        about = json.loads(file.metadata()["flax-zoo"])
    np.testing.assert_equal(stored, {k: np.asarray(x) for k, x in by_name(table.params).items()})
    assert set(about["spec"]["classes"]) == set(NAMES)


def test_runs_are_compared_by_what_differs(table, command):
    shutil.copytree(table.path, "$other{$")
    Path("$other{$/result.json").unlink()
    config = Path("$other{$/config.json")
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"seed": 7}))
    first, second = json.loads(command("compare", table.path, "$other{$", "--json").out)
    assert (first["settings"], second["settings"]) == ({"seed": 0}, {"seed": 7})
    assert first["metrics"]["val/loss"] == table.metrics["val/loss"]
    assert not Path("compare.png").exists()
    *_, last = command("compare", table.path, "$other{$").out.splitlines()
    assert " 1 (+1 unfinished) " in last  # one line, since they differ only in their seeds
    assert Path("compare.png").read_bytes().startswith(b"\x89PNG")
    assert "not a run folder" in command("compare", "$other{$/state", code=2).err


@pytest.mark.parametrize("digest", ["data_digest", "val_digest", "init_digest"])
def test_runs_on_other_data_or_from_other_weights_are_not_taken_for_seeds(table, command, digest):
    config = Path(shutil.copytree(table.path, "other"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"seed": 7, digest: "abc"}))
    assert [row["group"]["count"] for row in zoo.compare(table, "other")] == [1, 1]
    assert f"--{digest.replace('_', '-')} abc" in command("compare", table.path, "other").out


def test_quick_on_ones_own_data_names_the_next_command(photos, table):
    def advice(model, **flags):
        return zoo.training.advice.next_step(zoo.training.plan.make_plan(model, None, flags))

    folder, file = photos.record.data, table.record.data
    assert advice("convnet", data=folder, dropout=0.1, out="x").endswith(
        f"zoo train --model convnet --preset finetune --data {folder}"
    )
    assert advice("mlp", data=file, label="Klasse").endswith("--label Klasse --steps 15000")
    assert "trial" in advice("mlp", data=(IMAGES, LABELS))
    assert advice("mlp") is None
