"""What a `Batcher` remembers about paths changes no result, and doesn't grow."""

import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import anybatch as ab


def test_threads_that_meet_new_keys_together_all_get_their_added_keys():
    def keys_added(batcher, step):
        sample = {"ids": [1]} | {f"key {step // 4} {n}": [1] for n in range(40)}
        return len(batcher([sample])) - len(sample)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        batcher = ab.Batcher(rules={"*": ab.Pad(mask=True)})
        with ThreadPoolExecutor(4) as threads:
            assert set(threads.map(keys_added, [batcher] * 100, range(100))) == {41}
    finally:
        sys.setswitchinterval(interval)


def test_keys_that_are_only_dropped_leave_nothing_behind():
    batcher = ab.Batcher(example={"x": 1}, rules={"key*": ab.Drop()})
    tracemalloc.start()
    for step in range(2000):
        batcher([{"x": 1, f"key {step}": 0}])
    gc.collect()  # empties the free lists
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100_000
