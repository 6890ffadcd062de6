"""The command that compares two versions still runs, and sees what it should."""

import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import anybatch as ab
from differential import cases, jobs, trees
from differential.compare import differences
from differential.explained import reason_for
from tests.support import ROOT

REVERSING = """
_unbatch = unbatch
unbatch = lambda made, layout: _unbatch(made, layout)[::-1]
"""


def test_a_broken_copy_differs_in_what_was_broken_and_in_nothing_else(tmp_path):
    changing = shutil.ignore_patterns("__pycache__")  # other processes write there
    for folder in ("anybatch", "adapters"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=changing)
    with open(tmp_path / "anybatch" / "__init__.py", "a") as file:
        file.write(REVERSING)
    command = [sys.executable, "-m", "differential", "--against", tmp_path, "--count", "60"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "Explained differences: 0" in done.stdout, done.stderr
    assert set(re.findall(r"^ +\d+  ([^:\n]*)", done.stdout, re.M)) == {"unbatch"}


def test_the_cases_have_every_rule_and_most_give_a_batch():
    drawn = [cases.draw(seed) for seed in range(100)]
    rules = {type(rule) for case in drawn for rule in case.options["rules"].values()}
    assert rules > {ab.Stack, ab.Pad, ab.Concat, ab.Keep, ab.Drop}
    assert Counter("batch" in jobs.outcome(seed) for seed in range(100))[True] in range(65, 90)


@pytest.mark.parametrize(
    ("reported", "explained"),
    [
        ({"class": "DTypeError", "path": "y", "samples": (0,)}, True),
        ({"class": "DTypeError", "path": "y", "samples": (1,)}, False),
        ({"class": "ShapeError", "path": "x", "samples": (0,)}, False),
    ],
)
def test_another_error_is_explained_only_if_it_is_another_fault_of_the_batch(
    reported, explained, monkeypatch
):
    samples = [{"x": [1], "y": 300}, {"x": [1], "y": 1}, {"x": [1, 2], "y": 1}]
    fields = [cases.fields.Field(path, None) for path in "xy"]
    case = cases.Case({"rules": {"y": ab.Stack(dtype="uint8")}}, [], samples, None, fields)
    monkeypatch.setattr(cases, "draw", lambda seed: case)
    first = {"class": "ShapeError", "path": "x", "samples": (2,)}
    old, new = ({"error": error, "message": {"text": "any"}} for error in (first, reported))
    (difference,) = differences(0, old, new)
    difference.errors_of_parts = jobs.errors_of_parts(0)
    assert (reason_for(difference) is not None) == explained


def reasons(monkeypatch, old, new, rules=None, samples=()):
    """Return the reason for each difference between two outcomes of one case."""
    case = cases.Case({"rules": rules or {}}, [], list(samples), None, [])
    monkeypatch.setattr(cases, "draw", lambda seed: case)
    return [reason_for(difference) for difference in differences(0, old, new)]


def raised(text, path="x", samples=()):
    error = {"class": "BatchError", "path": path, "samples": samples}
    return {"error": error, "message": {"text": text}}


BATCH = {"warnings": {"texts": []}}
GRAPHS = {"x": ab.Concat(), "edges": ab.Concat(shift="x")}


@pytest.mark.parametrize(
    ("text", "explained"),
    [
        ("'x' has 3\n  Pad(0, size=3)   pad\n  Concat()         join them end to end", True),
        ("'x' has 4\n  Pad(size=3)   pad", False),
        ("'x' has 3\n  Pad(1, size=3)   pad", False),
        ("'x' has 3", False),
    ],
)
def test_other_wording_hides_no_other_number_and_no_lost_fix(text, explained, monkeypatch):
    (reason,) = reasons(monkeypatch, raised("'x' has 3\n  Pad(size=3)   pad"), raised(text))
    assert (reason is not None) == explained


@pytest.mark.parametrize(("index", "explained"), [(-1, True), (0, False)])
def test_an_error_about_a_negative_index_needs_one(index, explained, monkeypatch):
    new = raised("'edges' has a negative index", "edges", (1,))
    samples = [{"x": [5], "edges": [0]}, {"x": [5], "edges": [index]}]
    (reason,) = reasons(monkeypatch, BATCH, new, GRAPHS, samples)
    assert (reason is not None) == explained


@pytest.mark.parametrize(("index", "explained"), [(2, True), (1, False)])
def test_a_warning_about_an_index_past_the_end_needs_one(index, explained, monkeypatch):
    new = {"warnings": {"texts": ["RuntimeWarning: 'edges' has an index past the end"]}}
    (reason,) = reasons(monkeypatch, BATCH, new, GRAPHS, [{"x": [5, 6], "edges": [index]}])
    assert (reason is not None) == explained


@pytest.mark.parametrize(("name", "explained"), [("b", True), ("a", False), ("z", False)])
def test_a_record_takes_an_added_key_only_in_a_free_field(name, explained, monkeypatch):
    old = raised("'a' can't have mask added beside it", "a")
    (reason,) = reasons(monkeypatch, old, BATCH, {"a": ab.Pad(mask=name)}, [trees.Frozen(a=[1])])
    assert (reason is not None) == explained
