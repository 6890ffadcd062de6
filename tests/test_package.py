"""The public names, what is stored, and adapters that others publish."""

import os
import pickle
import tomllib
import types

import array_api_strict
import numpy as np
import pytest

import anybatch as ab
from tests.support import ROOT, assert_same, check, run_python

STORED_SAMPLES = [
    {"x": [1, 2, 3], "g": (np.ones((2, 1), "u1"), np.int64([[0], [1]])), "s": "a", "o": 0.5},
    {"x": [4], "g": (np.ones((1, 1), "f4"), np.int64([[0], [0]])), "s": "b"},
]


def test_the_public_names_are_exact():
    expected = """Adapter BatchError Batcher BudgetSampler Concat DTypeError Drop Keep Layout Pad
        Report Same ShapeError Stack StructureError Table accelerated batch diagnose extend
        pack prefetch register unbatch"""
    public = [name for name in vars(ab) if not name.startswith("_")]
    assert sorted(ab.__all__) == sorted(public) == expected.split()


def test_no_framework_is_imported():
    code = """
import sys, anybatch as ab
ab.unbatch(*ab.batch([{"x": [1], "y": object()}], pad=True, return_layout=True))
print(sorted({"torch", "jax", "pandas", "pyarrow", "tqdm", "ml_dtypes"} & set(sys.modules)))
"""
    assert run_python(code).stdout == "[]\n"


def test_the_import_contracts_name_every_module_of_the_planner_but_its_values():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    guarded = {name for one in contracts["contracts"] for name in one.get("protected_modules", [])}
    modules = {file.stem for file in (ROOT / "anybatch" / "_plan").glob("[a-z]*.py")}
    unguarded = {name for name in modules if f"anybatch._plan.{name}" not in guarded}
    assert unguarded == {"placement", "plan"}


def test_the_kernel_is_used_where_it_is_required_and_can_be_turned_off():
    code = "import anybatch; print(anybatch.accelerated)"
    assert run_python(code, ANYBATCH_NO_KERNEL="1").stdout == "False\n"
    if os.environ.get("ANYBATCH_REQUIRE_KERNEL") == "1":
        assert run_python(code, ANYBATCH_NO_KERNEL="0").stdout == "True\n"


def test_what_format_1_stored_still_opens(to):
    batcher, layout = pickle.loads((ROOT / "tests" / "stored" / f"1-{to}.pickle").read_bytes())
    made, _ = batcher(STORED_SAMPLES)
    check(made["x"], [[-1, 1, 2, 3], [-1, -1, -1, 4], [-1] * 4], to, "i2")
    check(made["g"][1], [[0, 2], [1, 2]], to)
    check(made["o"], [0.5, 0, 0], to, "f4")
    check(layout.mask("x"), made["x_mask"], to)
    samples = ab.unbatch(made, layout)
    assert [(s["x"], s["s"], s.get("o")) for s in samples] == [
        ([1, 2, 3], "a", 0.5),
        ([4], "b", None),
    ]
    check(samples[0]["g"][0], [[1], [1]], to, "u1")


def test_pickles_name_nothing_private(to):
    batcher = ab.Batcher(
        to=to, pad=True, rules={"g.1": ab.Concat(1)}, missing="fill", return_layout=True
    )
    stored = pickle.dumps((batcher, batcher(STORED_SAMPLES)[1]))
    assert b"anybatch._" not in stored and b"._adapter" not in stored


def test_a_newer_format_is_refused():
    for stored in (ab.Batcher(), ab.batch([1], return_layout=True)[1]):
        with pytest.raises(ab.BatchError, match="upgrade anybatch"):
            state = stored.__getstate__()
            stored.__setstate__(state | {"format": state["format"] + 1})


def test_a_batcher_shows_its_options():
    batcher = ab.Batcher(rules={"x": ab.Pad(-1, size=4)}, rows=2)
    assert repr(batcher) == "Batcher(rules={'x': Pad(-1, size=4)}, rows=2)"


def test_an_array_api_namespace_as_the_target():
    batcher = pickle.loads(pickle.dumps(ab.Batcher(to=array_api_strict, pad=True)))
    made = batcher([[1], [2, 3]])
    assert isinstance(made.__array_namespace__(), types.ModuleType)
    assert_same(made, np.array([[1, 0], [2, 3]]))
    assert type(made) is type(array_api_strict.ones(1))


def test_the_example_adapter_is_found_through_its_entry_point(tmp_path):
    examples, info = ROOT / "docs" / "examples", tmp_path / "crates-1.0.dist-info"
    assert len((examples / "crates.py").read_text().splitlines()) < 40
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: crates\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[anybatch.adapters]\ncrates = crates:CrateAdapter\n")
    code = """
import multiprocessing, numpy as np, anybatch as ab

named = ab.batch([[1], [2, 3]], to="crates", pad=True)
from crates import Crate
voted, layout = ab.batch([Crate(np.ones(1)), [0.5]], return_layout=True)
with multiprocessing.get_context("fork").Pool(1) as pool:
    sent = pool.apply(ab.Batcher(to="crates"), ([7],))
for crate in (named, voted, ab.unbatch(voted, layout)[0], sent):
    print(crate.values.tolist(), crate.values.dtype)
try:
    ab.batch([2**40], to="crates")
except ab.DTypeError as error:
    print("Crates hold only" in str(error))
"""
    printed = run_python(code, PYTHONPATH=f"{tmp_path}{os.pathsep}{examples}").stdout
    assert printed.splitlines() == [
        "[[1, 0], [2, 3]] int32",
        "[[1.0], [0.5]] float32",
        "[1.0] float32",
        "[7] int32",
        "True",
    ]


def test_rules_are_equal_by_what_they_do():
    assert ab.Pad(0, side="right") == ab.Pad() != ab.Pad(dtype="float64") != ab.Concat()
    assert len({ab.Stack(dtype="f4"), ab.Stack(dtype=np.float32), ab.Stack()}) == 2
    assert (ab.extend.given(ab.Pad(0)), ab.extend.given(ab.Pad())) == ({"value": 0}, {})
