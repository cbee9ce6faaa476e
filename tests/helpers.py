import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import zoo
from zoo.recipe import Compute
from zoo.runs.folder import measured
from zoo.training import loop
from zoo.training.programs import Programs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TRAIN_PY = [sys.executable, str(ROOT / "train.py")]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def python(code, *arguments, **environment):
    """Runs `code` in a new process that can import the tests."""
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            f"import gc; gc.set_threshold(100_000)\n{code}",
            *map(str, arguments),
        ],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done


@contextlib.contextmanager
def signal_at(step, number=signal.SIGINT, exactly=True):
    """Sends this process a real signal while the dispatch that reaches `step` is running.

    To stop `exactly` there, the usual program is given one step at a time.
    """
    advance, sent, seconds = Programs.advance, [], 0 if exactly else loop.DISPATCH_SECONDS

    def interrupted(self, state, first, count, clock):
        if first + count >= step and not sent:
            sent.append(signal.raise_signal(number))
        return advance(self, state, first, count, clock)

    patch = mock.patch.object
    with patch(Programs, "advance", interrupted), patch(loop, "DISPATCH_SECONDS", seconds):
        yield


def train_until(step, model, **options):
    exactly = "steps_per_dispatch" not in options
    with signal_at(step, exactly=exactly), pytest.raises(zoo.Interrupted) as caught:
        zoo.train(model, **options)
    return caught.value


def saved_steps(folder):
    return sorted(int(p.name) for p in (Path(folder) / "state").iterdir() if p.name.isdecimal())


def wait_for_step(folder, step, hosts):
    deadline = time.monotonic() + 300
    while not (Path(folder, "state").exists() and max(saved_steps(folder), default=0) >= step):
        assert hosts.running, "\n".join(one.stderr for one in hosts.finish())
        assert time.monotonic() < deadline
        time.sleep(0.005)


def bits(folder):
    """All that must be equal between two runs: the last state's digests, the log, the result."""
    folder = Path(folder)
    note = json.loads((folder / f"state/{saved_steps(folder)[-1]}/note/metadata").read_text())
    result = json.loads((folder / "result.json").read_text())
    del result["seconds"]
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return note["note"]["arrays"], [(line["step"], measured(line)) for line in lines], result


def snapshot(folder):
    files = (p for p in Path(folder).rglob("*") if p.is_file() and p.name != ".lock")
    return {str(p.relative_to(folder)): p.read_bytes() for p in files}


def stripes(count=120, shape=(8, 8, 1), classes=3, seed=0):
    """Noisy images whose class is the row that is bright."""
    labels = np.arange(count) % classes
    images = np.random.RandomState(seed).randint(0, 100, (count, *shape)).astype(np.uint8)
    images[np.arange(count), labels % shape[0]] += 150
    return images, labels


def first_phase(model, config, data):
    content = zoo.data.read(data, model.card.data, config)
    spec = content.prepare(zoo.data.options_for(content.kind, config)).spec
    return spec, model.build(config, spec, Compute()).phases[0]


def states(units):
    """Every state of so many binary units."""
    return np.array(list(itertools.product([0, 1], repeat=units)), np.float32)


def odd_images():
    """Oblong and in colour. Tests that train a `tiny` preset on these share its compilation."""
    return stripes(120, (22, 27, 3), classes=4)


def idx_bytes(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(np.uint8).tobytes()


def cifar_bytes(images, labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    return np.column_stack([labels, planes]).astype(np.uint8).tobytes()


def save_images(folder, images, labels, suffix=".png"):
    for i, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(folder, str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(Path(folder, str(label), f"{i:03}{suffix}"))
