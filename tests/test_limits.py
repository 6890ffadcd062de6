"""Input past a limit is refused before the memory is spent. Each case runs under caps."""

import sys

import pytest

from tests.support import run_python

CAPPED = """
import gc, resource
import numpy as np
import anybatch as ab

gc.disable()  # its passes over a million lists would double the time

def doubled(value, times, wrap):
    for _ in range(times):
        value = wrap(value)
    return value

in_dict, in_list = lambda v: {"a": v, "b": v}, lambda v: [v, v]
with open("/proc/self/statm") as sizes:
    used = int(sizes.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + MEGABYTES * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
try:
    CALL
except ab.BatchError as error:
    print(type(error).__name__, error)
"""
SQUARE, RAGGED = "[[0] * 12000] * 12000", "[[0]] + [[0] * 12000] * 12000"
OWN_KEYS = "[{f'key {n}': n} for n in range(8000)]"
CASES = [
    (f"ab.batch([{SQUARE}], max_bytes=10**6)", 50, "more than max_bytes"),
    (f"ab.batch([{{'x': {RAGGED}}}], pad=True, max_bytes=10**6)", 50, "'x' holds lists"),
    ("ab.batch([{'x': doubled(1, 50, in_list)}])", 50, "more than max_bytes"),
    ("ab.batch([{'x': doubled([], 50, in_list)}], rules={'x': ab.Pad()})", 50, "'x' holds lists"),
    (f"ab.batch({OWN_KEYS})", 50, "is missing from some samples"),
    (f"ab.batch({OWN_KEYS}, missing='fill')", 50, "over 10,000,000 times"),
    (f"ab.batch({OWN_KEYS}, example={{'key 0': 0}})", 50, "no value in the example"),
    ("ab.batch([doubled(1, 30, in_dict)])", 200, "more than 50,000 fields"),
    ("ab.batch([{'x': doubled('a', 40, in_list)}])", 400, "more than 1,000,000 lists"),
    ("ab.unbatch(doubled(None, 40, in_dict))", 50, "more than 1,000,000 lists"),
    ("ab.unbatch(doubled(np.ones(1), 100_000, lambda v: (v,)))", 50, "deeper than 64"),
    ("list(ab.pack([{'x': doubled(1, 50, in_list)}], 4))", 50, "bytes to read"),
    ("list(ab.pack([{'x': doubled(1, 100_000, lambda v: [v])}], 4))", 50, "StructureError"),
]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize(("call", "megabytes", "text"), CASES, ids=range(len(CASES)))
def test_it_is_refused_within_the_caps(call, megabytes, text):
    code = CAPPED.replace("MEGABYTES", str(megabytes)).replace("CALL", call)
    assert text in run_python(code, OPENBLAS_NUM_THREADS="1").stdout


def test_keys_in_ever_new_orders_take_no_more_memory():
    code = """
import random, tracemalloc, anybatch as ab
keys, batcher, sizes = [f"key {n}" for n in range(100)], ab.Batcher(), []
random.seed(0)
tracemalloc.start()
for step in range(200):
    random.shuffle(keys)
    batcher([dict.fromkeys(keys, 1)])
    sizes.append(tracemalloc.get_traced_memory()[0])
print(sizes[-1] - sizes[20])
"""
    assert int(run_python(code).stdout) < 100_000
