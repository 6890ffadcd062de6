"""What mypy and pyright say about a user's program, and the types that they read."""

import inspect
import json
import os
import re
import subprocess
import sys
from typing import get_type_hints

import pytest

import anybatch as ab
from anybatch.extend import Options
from tests.support import ROOT

# Exactly the lines that end in "wrong" must get an error.
PROGRAM = """
from typing import Any

import anybatch as ab
from anybatch_adapters import monai, ray, torchio, transformers


def longest(texts: list[str]) -> str:
    return max(texts, key=len)


tokenizer: Any = object()
rules = {"a": ab.Pad(side="left"), "b": ab.Concat(shift=("c", "d")), "c": ab.Keep(convert="all")}
mixed = {"a": ab.Stack(), "b": ab.Same(), "c": ab.Drop(), "d": longest, "e": sum}
pads = {"a": ab.Pad(), "b": ab.Pad(like="a")}

ab.Batcher(rules=rules, missing="fill", rows=[4, 8], example={"a": [1]})
ab.Batcher(rules=pads, missing={"a": "keep"}, dtypes={"float64": "float32"})
ab.batch([{"a": 1}], rules=mixed, to="torch")
ab.batch([{"a": 1}], rules={"a": ab.Pad(), "b": longest, "c": lambda values: values})
ab.BudgetSampler([(1, 2)], (8, 16), cost="sum")
ab.pack([{"a": [1]}], 8, too_long="split")
monai.batcher(pad=True, rules=mixed, missing="keep")
torchio.batcher(pad=True, rules=mixed, missing="keep")
ray.batcher(to="torch", rules=mixed, missing="keep")
transformers.batcher(tokenizer, causal=True, rules=mixed, missing="keep")

ab.Batcher(missing="fil")  # wrong
ab.Batcher(missing={"a": "kep"})  # wrong
ab.Batcher(rule=rules)  # wrong
ab.Batcher(rules=[ab.Pad()])  # wrong
ab.batch([1], missing="fil")  # wrong
ab.Pad(side="lef")  # wrong
ab.Pad(mode="edges")  # wrong
ab.Pad(size=4, truncate="center")  # wrong
ab.Concat(size=(4, 4))  # wrong
ab.Keep(convert="al")  # wrong
ab.BudgetSampler([1], 8, cost="summ")  # wrong
ab.pack([{"a": [1]}], 8, too_long="cut")  # wrong
monai.batcher(missing="fil")  # wrong
monai.batcher(padding=True)  # wrong
torchio.batcher(missing="fil")  # wrong
torchio.batcher(padding=True)  # wrong
ray.batcher(missing="fil")  # wrong
ray.batcher(padding=True)  # wrong
transformers.batcher(tokenizer, missing="fil")  # wrong
transformers.batcher(tokenizer, padding=True)  # wrong
"""
SOURCES = [str(ROOT), str(ROOT / "adapters")]


def output_of(folder, *command, **environment):
    done = subprocess.run(
        [sys.executable, "-m", *command, "program.py"],
        cwd=folder,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stdout, done.stdout + done.stderr
    return done.stdout


def mypy(folder):
    # Reading the frameworks' own types would take a minute, and no option depends on them.
    flags = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    paths = {"MYPYPATH": os.pathsep.join(SOURCES), "PYTHONPATH": ""}
    output = output_of(folder, "mypy", "--strict", *flags, **paths)
    return [int(line) for line in re.findall(r"^program\.py:(\d+): error", output, re.MULTILINE)]


def pyright(folder):
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": SOURCES}))
    # With JSON output, the launcher doesn't ask PyPI for a newer version.
    output = output_of(folder, "pyright", "--outputjson", "--pythonpath", sys.executable)
    return [one["range"]["start"]["line"] + 1 for one in json.loads(output)["generalDiagnostics"]]


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_takes_mixed_rules_and_finds_each_misspelling(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    lines = PROGRAM.splitlines()
    refused = {lines[number - 1] for number in checker(tmp_path)}
    assert refused == {line for line in lines if line.endswith("# wrong")}


@pytest.mark.parametrize("function", [ab.Batcher.__init__, ab.batch])
def test_the_options_are_the_same_everywhere(function):
    parameters = inspect.signature(function).parameters.values()
    options = [one for one in parameters if one.kind is one.KEYWORD_ONLY]
    assert {one.name: one.annotation for one in options} == get_type_hints(Options)
    defaults = inspect.signature(ab.Batcher).parameters
    assert [one.default for one in options] == [one.default for one in defaults.values()]
