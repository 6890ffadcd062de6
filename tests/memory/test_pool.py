"""Buffers are reused, but only when nothing refers to them."""

import gc
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anybatch as ab
from tests.support import host, run_python

SIZE = 1 << 17


def samples(value, size=SIZE):
    return [np.full(size, value, "f4")] * 2


def test_a_released_buffer_is_reused_and_shows_no_old_data():
    batcher = ab.Batcher(rules={"": ab.Pad(mask=True)})
    first = batcher(samples(7))
    addresses = {array.ctypes.data for array in first}
    del first
    array, mask = batcher([np.ones(SIZE, "f4"), np.ones(1, "f4")])
    assert {array.ctypes.data, mask.ctypes.data} == addresses
    assert not array[1, 1:].any() and not mask[1, 1:].any()


@pytest.mark.parametrize("hold", [lambda a: a, lambda a: a[1][5:][::2], host, lambda a: a.T])
def test_what_is_held_never_changes(to, hold):
    batcher, held = ab.Batcher(to=to), {}
    for step in range(40):
        made = batcher(samples(step))
        if step % 3 == 0:
            held[step] = hold(made)
    assert all((host(array) == step).all() for step, array in held.items())


def test_threads_share_a_batcher(to):
    batcher = ab.Batcher(to=to)

    def work(step):
        made = batcher(samples(step, SIZE + step % 5))
        batcher(samples(-1))
        return made[0, 3:] if step % 4 == 0 else bool((host(made) == step).all())

    with ThreadPoolExecutor(8) as threads:
        for step, result in enumerate(threads.map(work, range(200))):
            assert result is True or (host(result) == step).all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_leaves_the_parents_batches_alone():
    batcher = ab.Batcher()
    held = batcher(samples(1))
    batcher(samples(2))
    if not (child := os.fork()):
        del held
        os._exit(int(not all((batcher(samples(3)) == 3).all() for _ in range(4))))
    assert os.waitpid(child, 0)[1] == 0 and (held == 1).all()


def test_the_pool_gives_back_what_it_no_longer_needs():
    batcher, large, size = ab.Batcher(), samples(1), 2 * SIZE * 4
    tracemalloc.start()
    held = [batcher(large) for _ in range(30)]
    del held
    after_a_burst = tracemalloc.get_traced_memory()[0]
    for _ in range(40):
        batcher([1, 2])
    later = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size < after_a_burst < 5 * size and later < size


def test_a_long_run_does_not_grow():
    batcher = ab.Batcher(pad=True, return_layout=True)

    def run(steps):
        for step in steps:
            batcher([{f"key {step}": np.ones(step % 50 + n), "s": ["a"]} for n in range(2)])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    sizes = [run(range(start, start + 1024)) for start in range(0, 3072, 1024)]
    tracemalloc.stop()
    assert sizes[2] - sizes[0] < 100_000


def test_what_is_idle_is_bounded_in_bytes():
    sample = {
        "large": np.ones(16 * SIZE, "f4"),
        **{key: np.ones(SIZE // 4, "f4") for key in range(9)},
    }
    batcher = ab.Batcher()
    tracemalloc.start()
    held = [batcher([sample])["large"] for _ in range(20)]
    del held
    idle = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert idle < 4.5 * sum(array.nbytes for array in sample.values())


def test_a_batch_that_outlives_the_modules_ends_quietly():
    code = "import numpy as np, anybatch; b = anybatch.Batcher(); np.k = b, b([np.ones(1 << 18)])"
    assert run_python(code).stderr == ""
