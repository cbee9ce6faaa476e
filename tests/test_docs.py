"""The manual's Python runs as printed, and its links lead somewhere."""

import json
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import zoo
from benchmarks import results
from tests.helpers import PAGES, ROOT, python, snippets
from zoo.models import binary_connect


def run_snippets(page, monkeypatch):
    module = types.ModuleType("snippets")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for code in snippets(page):
        exec(code, vars(module))
    return module


def test_the_python_api(monkeypatch):
    page = run_snippets("docs/training.md", monkeypatch)
    accuracy = (page.probabilities.argmax(-1) == page.digits["label"]).mean()
    assert accuracy == page.run.metrics["test/accuracy"]
    assert page.text.startswith("The ")


def test_getting_started(monkeypatch):
    page = run_snippets("docs/getting-started.md", monkeypatch)
    assert np.mean(page.guesses == np.arange(10)) >= 0.8
    assert Path("guesses.png").read_bytes().startswith(b"\x89PNG")


def test_no_page_with_python_is_left_out():
    tested = Path(__file__).read_text("utf-8")
    names = [page.relative_to(ROOT).as_posix() for page in PAGES if snippets(page)]
    assert [name for name in names if f'("{name}"' not in tested] == []


def test_using_and_exporting(monkeypatch):
    page = run_snippets("docs/using.md", monkeypatch)
    assert page.first["label"] == page.labels[0] == "0"
    assert page.labels == [str(label) for label in page.probabilities.argmax(-1)]
    assert np.mean(page.wines["target"].astype(str) == page.labels) > 0.95


def test_the_new_model(monkeypatch):
    model = run_snippets("docs/architecture.md", monkeypatch)
    objective, threshold = model.card.threshold
    assert zoo.load(zoo.train(model).path, model).metrics[objective.metric] >= threshold


def test_denoising_and_decoding(monkeypatch):
    page = run_snippets("docs/models/dae.md", monkeypatch)
    errors = [np.square(x - page.digits / 255).mean() for x in (page.restored, page.damaged / 255)]
    assert errors[0] < errors[1] / 2
    assert page.between[0].sum() > page.between[-1].sum()  # a zero takes more ink than a one


def test_starting_and_clamping_a_chain(monkeypatch):
    page = run_snippets("docs/models/gsn.md", monkeypatch)
    assert page.dream.shape == page.onward.shape == (200, 28, 28, 1)
    np.testing.assert_allclose(page.filled[:14], page.digit[:14] / 255, atol=1e-6)


def test_packed_weights_need_only_numpy(monkeypatch):
    page = run_snippets("docs/models/binary_connect.md", monkeypatch)
    ours = page.run.predict(page.digits)
    np.testing.assert_array_equal(page.guesses, ours.argmax(-1))
    np.testing.assert_allclose(binary_connect.probabilities(page.x), ours, atol=1e-4)


def test_changing_a_capsule(monkeypatch):
    page = run_snippets("docs/models/capsnet.md", monkeypatch)
    assert page.capsules.shape == (4, 10, 16)
    assert not np.array_equal(page.changed, page.run.reconstruct(page.digits))


def test_looking_inside_stacked_capsules(monkeypatch):
    page = run_snippets("docs/models/capsules.md", monkeypatch)
    np.testing.assert_allclose(page.scene.objects.presence, page.presences, atol=1e-4)


def test_ones_own_cell_learns_in_a_pmap_on_four_devices():
    [code] = snippets("docs/models/fast_weights.md")
    done = python(f"{code}\nprint(devices, error)", JAX_NUM_CPU_DEVICES="4")
    devices, error = done.stdout.split()
    assert devices == "4"
    assert float(error) < 0.1  # ignoring the query gives 0.45


def test_the_tables_of_results_are_those_of_todays_claims():
    measured = json.loads(results.MEASURED.read_bytes())
    assert results.every_claim(measured) == measured
    assert [row["published"] for row in measured] == [
        row["published"] for row in results.every_claim([])
    ]
    pages = [page.read_text("utf-8") for page in PAGES]
    assert [results.with_tables(page, measured) for page in pages] == pages
    assert {match[1] for page in pages for match in results.TABLE.findall(page)} == {
        "headline",
        *zoo.list_models(),
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], name
