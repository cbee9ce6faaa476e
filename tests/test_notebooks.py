"""The notebooks, and the zoo in a notebook, in real kernels."""

import contextlib
import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

import zoo
from tests import toy
from tests.helpers import ROOT, bits

NOTEBOOKS = {path.stem: path for path in sorted(ROOT.glob("colabs/*.ipynb"))}


def code(name):
    return [cell for cell in nbformat.read(NOTEBOOKS[name], 4).cells if cell.cell_type == "code"]


@pytest.fixture(autouse=True)
def _kernels_of_this_python(monkeypatch, tmp_path):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / ".jupyter"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")


def test_they_hold_no_output_and_install_in_one_way():
    assert len(NOTEBOOKS) == 11
    assert not any(c.outputs or c.execution_count for name in NOTEBOOKS for c in code(name))
    [install] = {code(name)[0].source for name in NOTEBOOKS}
    assert install.count("://") == 1
    [model] = [c.source for c in code("new_model") if c.source.startswith("%%writefile")]
    assert len(model.splitlines()) < 60


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_it_runs_from_top_to_bottom(name):
    notebook, shortened = nbformat.read(NOTEBOOKS[name], 4), 0
    for cell in notebook.cells:
        cell.source, count = re.subn(r"(?m)^STEPS = \d+$", "STEPS = 6", cell.source)
        shortened += count
    assert shortened == 1
    NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert "pip" not in str(notebook.cells[2].outputs)
    shown = [o.data.get("text/html", "") for o in outputs if o.output_type == "execute_result"]
    assert sum("<img" in html for html in shown) >= 2


@contextlib.contextmanager
def kernel(**environment):
    """Yields a function that runs a cell, and presses stop on the first output that has `stop`."""
    manager, client = start_new_kernel(env=os.environ | environment)

    def run(cell, stop=None):
        seen = []

        def watch(message):
            seen.append(f"{message['msg_type']}: {message['content']}")
            if stop and [stop in text for text in seen[2:]].count(True) == 1 and stop in seen[-1]:
                manager.interrupt_kernel()

        client.execute_interactive(cell, output_hook=watch, timeout=600, stop_on_error=False)
        return "\n".join(seen[2:])  # after the kernel's echo of the cell

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_progress_is_live_the_stop_button_saves_and_the_cell_resumes():
    cell = f"import zoo; toy = {toy.__file__!r}; zoo.train(toy, steps=3000, out='run')"
    with kernel(COLAB_RELEASE_TAG="release") as run:
        stopped = run(cell, stop="<img")
        assert "on Colab's temporary disk" in stopped
        assert re.search("update_display_data.*<progress", stopped)
        [step] = re.findall(r"\['Interrupted: Stopped and saved at step ([\d,]+)\. To res", stopped)
        resumed = run(cell)
        assert f"Resuming from step {step}." in resumed
        assert re.search(r"3,000/3,000.*val/accuracy", resumed)
        assert re.search(r"execute_result.*Rosenblatt 1958", resumed)
        assert "'stderr'" not in stopped + resumed
        assert "finished" in run(cell)
        refused = run("zoo.train(toy, batch_size=0)")
        assert "['Refusal: --batch-size cannot be 0" in refused
        assert "batch_size=..." in refused
    assert bits("run") == bits(zoo.train(toy.__file__, steps=3000).path)


def test_google_drive_gets_few_saves_and_their_size(capsys, monkeypatch):
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release")
    for out in ("disk", "drive/MyDrive/run"):
        zoo.train(toy, steps=9, eval_every=1, keep=9, out=out)
    on_disk, on_drive = capsys.readouterr().err.split("Run folder drive")
    assert ("temporary" in on_disk, "temporary" in on_drive) == (True, False)
    assert "up to 200.8 kB of Google Drive" in on_drive  # twice 32 x 784 float32, and a little
    assert "trash" in on_drive
    assert not Path("drive/MyDrive/run/state/2").exists()
    assert Path("disk/state/2").exists()
    assert bits("disk") == bits("drive/MyDrive/run")
