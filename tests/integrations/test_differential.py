"""The command that compares two versions still runs, and sees what it should."""

import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import anybatch as ab
from differential import cases, jobs
from differential.compare import differences
from differential.explained import reason_for
from tests.support import ROOT

REVERSING = """
_unbatch = unbatch
unbatch = lambda made, layout: _unbatch(made, layout)[::-1]
"""


def test_a_broken_copy_differs_in_what_was_broken_and_in_nothing_else(tmp_path):
    for folder in ("anybatch", "adapters"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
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
    (difference,) = differences(0, {"error": first}, {"error": reported})
    difference.errors_of_parts = jobs.errors_of_parts(0)
    assert (reason_for(difference) is not None) == explained
