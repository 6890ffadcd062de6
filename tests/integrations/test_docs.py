"""The code in the README and the manual runs as it stands."""

import re
import subprocess
import sys
from types import ModuleType

import pytest

import anybatch as ab
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(page, monkeypatch):
    module = ModuleType(f"page_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), vars(module))
    return module


# Blocks with a title run elsewhere: Ray's in test_ray.py, where Ray is confined to this machine.
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_a_page_runs(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    run(page, monkeypatch)


def test_the_tour_shows_the_real_error(monkeypatch):
    page = ROOT / "docs" / "index.md"
    with pytest.raises(ab.ShapeError) as caught:
        ab.batch(run(page, monkeypatch).samples)
    assert blocks(page, "text") == [f"ShapeError: {caught.value}\n"]


def test_the_reference_and_the_readme_are_complete():
    reference, readme = (ROOT / "docs" / "api.md").read_text(), PAGES[0].read_text()
    assert [name for name in ab.__all__ if f"anybatch.{name}" not in reference] == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_demo():
    demo = [sys.executable, ROOT / "docs" / "examples" / "demo.py"]
    printed = subprocess.run(demo, capture_output=True, text=True, check=True).stdout
    steps = re.findall(r"step \d: (\d) samples, loss \d+\.\d+", printed)
    assert steps == ["4", "4", "2"] * 2 and "dict of 43 fields" in printed
