"""The manual's commands run as printed: briefly, on stand-ins for data and large presets."""

import dataclasses
import gzip
import json
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest

import zoo
from tests import published, stand_ins
from tests.helpers import PAGES, cifar_bytes, idx_bytes, odd_images, save_images, snippets, stripes
from zoo import cli, models
from zoo.data import downloads, hub, offline

CLUSTER = {"--distributed", "--coordinator", "--fsdp"}


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    return [line for block in blocks for line in block.replace("\\\n", "").splitlines()]


SHOWING = [page for page in PAGES if commands(page)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the pages speak of. Named sets are the offline ones, to share compiled steps."""
    root, text = tmp_path_factory.mktemp("manual"), offline.python_docs().text

    def write(name, content):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)

    for prefix, part in zip(("train", "t10k"), offline.mnist_5k().parts.values(), strict=True):
        write(f"data/mnist/{prefix}-images-idx3-ubyte", idx_bytes(part.pixels[..., 0]))
        write(f"data/mnist/{prefix}-labels-idx1-ubyte", idx_bytes(part.labels))
    for name in (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"):
        batch = cifar_bytes(*stripes(10, (32, 32, 3), 10, seed=len(name) + ord(name[-1])))
        write(f"data/cifar10/cifar-10-batches-bin/{name}.bin", batch)
    write("data/cifar10/cifar-10-batches-bin/batches.meta.txt", "\n".join("abcdefghij"))
    for name in ("data/tiny_shakespeare/input.txt", "my.txt", "books/one.txt"):
        write(name, text)
    write("c4/en/c4-train.0.json.gz", gzip.compress(json.dumps({"text": text}).encode()))
    images, labels = odd_images()
    save_images(root / "my_photos", images, labels)
    save_images(root / "parts", images, ["good" if label else "bent" for label in labels])
    save_images(root, images[:2], ["new_parts"] * 2)
    save_images(root, images[:1], [""], ".jpg")
    (root / "000.jpg").rename(root / "new.jpg")
    write("linear.py", snippets("docs/architecture.md")[0])
    rows = "".join(f"{i / 7},{i % 5 / 3},{('ok', 'bad')[i % 3 == 0]}\n" for i in range(90))
    tables = {"my": "outcome", "wines": "grape", "new": "grape", "sensors": "state"}
    for name, label in (tables | {"last_year": "outcome", "this_year": "outcome"}).items():
        write(f"{name}.csv", f"a,b,{label}\n{rows}")
    _words_and_sounds(root, write)
    return root


def _words_and_sounds(root, write):
    for name in stand_ins.NAMES:
        for file in downloads.CATALOGUE[name].checksums:
            write(f"data/{name}/{file}", stand_ins.download(name, file))
    write("pairs.tsv", "\n".join(map("\t".join, stand_ins.pairs())))
    write("analogies.txt", "class object function method")
    write("reviews.csv", "text,label\n" + "".join(f"the {'cat ' * i},{i % 2}\n" for i in range(20)))
    write("stories.txt", stand_ins.STORIES)
    for i, sound in enumerate(stand_ins.sounds()):
        write(f"commands/{i % 2}/{i}.wav", sound)
    write("new.wav", sound)
    save_images(root, odd_images()[0][:8], ["captioned"] * 8)
    captions = "".join(f"00{i}.png,row {i % 4}\n" for i in range(8))
    write("captioned/captions.csv", f"image,caption\n{captions}")


@pytest.fixture
def _small_world(files, monkeypatch):
    shutil.copytree(files, ".", dirs_exist_ok=True)
    monkeypatch.setenv("ZOO_DATA", "data")
    for name in zoo.list_models():
        presets = models.find(name)[1].card.presets
        for key, preset in list(presets.items()):
            keeps_its_shape = key == "quick" or preset.init_from or preset.data == "constellations"
            tiny = preset if keeps_its_shape else presets["tiny"]
            short = dataclasses.replace(tiny, data=preset.data, steps=4, epochs=None, evaluations=1)
            monkeypatch.setitem(presets, key, short)

    def from_the_hub(source, needed, usual=hub.files):
        name = next((name for name in ("gpt2", "bert") if name in source), "resnet18")
        if source.startswith("hf:") and not Path(name).exists():
            published.write(name)
        return usual(name if source.startswith("hf:") else source, needed)

    def from_tfds(name, kinds, *_):
        return offline.python_docs() if kinds == ("text",) else offline.mnist_5k()

    monkeypatch.setattr(hub, "files", from_the_hub)
    monkeypatch.setattr("zoo.data.tfds.read", from_tfds)


@pytest.mark.usefixtures("_small_world")
@pytest.mark.parametrize("page", SHOWING, ids=lambda page: page.stem)
def test_its_commands_run(page):
    for line in commands(page):
        line = re.sub(r".*python train\.py", "zoo train", line)
        if not line.startswith("zoo "):
            assert re.match(r"pip |pytest|python -m |#(!|SBATCH)", line)
            continue
        line = re.sub(r"--steps (\d+)\d\d\b", r"--steps \1", line)
        words = shlex.split(line.removesuffix("'" * (line.count("'") % 2)))[1:]
        if CLUSTER.isdisjoint(words):
            assert cli.run(words) == 0, line
            continue
        # These need many devices, which other tests have. Here their flags are only parsed.
        parsed = mock.Mock(side_effect=SystemExit(0))
        with mock.patch("zoo.cli.train.train_since", parsed), mock.patch("zoo.dry_run", parsed):
            assert cli.run(words) == 0, line
        parsed.assert_called_once()


@pytest.mark.parametrize(
    "page", [p for p in SHOWING if p.stem != "pods"], ids=lambda page: page.stem
)
def test_its_commands_mean_the_same_in_every_shell(page):
    """zsh takes # for an argument and [ ] for a pattern. Windows PowerShell has no && and no \\."""
    for line in commands(page):
        unquoted = re.sub(r'"[^"$`]*"', "", line)
        assert re.fullmatch(r"[\w./:= -]+", unquoted), line
        assert not re.match(r"\w+=", line), line
