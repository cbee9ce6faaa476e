"""The manual's Python runs as printed, and its links lead somewhere."""

import re
import sys
import types

import pytest

import zoo
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def run_snippets(page, monkeypatch):
    module = types.ModuleType("snippets")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(code, vars(module))
    return module


def test_the_python_api(monkeypatch):
    page = run_snippets("docs/training.md", monkeypatch)
    accuracy = (page.probabilities.argmax(-1) == page.digits["label"]).mean()
    assert accuracy == page.run.metrics["test/accuracy"]
    assert page.text.startswith("The ")


def test_the_new_model(monkeypatch):
    model = run_snippets("docs/architecture.md", monkeypatch)
    objective, threshold = model.card.threshold
    assert zoo.load(zoo.train(model).path, model).metrics[objective.metric] >= threshold


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
