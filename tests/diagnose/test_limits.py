"""Oversized samples are reported before the memory is spent."""

import json
import subprocess
import sys

import numpy as np
import pytest

import anybatch as ab

CHECKS = """
import json, resource, tracemalloc
import anybatch as ab

resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

def nested(wrap, times, value=1):
    for _ in range(times):
        value = wrap(value)
    return value

row = [0] * 100_000
values = {
    "dict twice": nested(lambda inner: {"a": inner, "b": inner}, 30),
    "tuple twice": nested(lambda inner: (inner, inner), 30),
    "list twice": nested(lambda inner: [inner, inner], 30),
    "empty list twice": nested(lambda inner: [inner, inner], 30, []),
    "one row": [[0] * 12000] * 12000,
    "one row and text": [[0] * 12000] * 12000 + ["text"],
    "one tuple": ((0,) * 3000,) * 12000,
    "one list under many keys": dict.fromkeys(range(5000), row),
    "deep": nested(lambda inner: [inner], 100_000),
    "deep after text": ["text", nested(lambda inner: [inner], 100_000)],
}
found = {}
for name, value in values.items():
    tracemalloc.start()
    (problem,) = ab.diagnose([{"x": 1}, {"x": value}, {"x": 2}]).problems
    found[name] = problem.description, problem.samples, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
print(json.dumps(found))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_oversized_samples_are_problems_and_cost_little():
    done = subprocess.run([sys.executable, "-c", CHECKS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    fields, lists, deep = "more than 1,000,000 fields", "more than 256 MiB", "deeper than 64"
    expected = [fields, fields, lists, fields, lists, lists, fields, lists, deep, deep]
    for (name, (description, samples, peak)), says in zip(found.items(), expected, strict=True):
        assert says in description, name
        assert samples == [1], name
        assert peak < 10_000_000, name


def test_large_lists_below_the_limit_are_judged_as_ever():
    samples = [{"x": [[0] * 400] * rows} for rows in (400, 500, 600)]
    report = ab.diagnose(samples)
    assert report.fields["x"].max_shape == (600, 400)
    assert report.options == {"rules": {"x": ab.Pad(axes=0)}}


def test_a_container_that_is_held_twice_is_two_fields():
    inner = {"x": np.ones(2)}
    assert list(ab.diagnose([{"a": inner, "b": inner}]).fields) == ["", "a", "a.x", "b", "b.x"]
