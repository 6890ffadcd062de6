"""Threads that share a `Batcher` or its input. `make portable` runs them without the GIL too."""

import os
import subprocess
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anybatch as ab
from tests.kernel.support import same_bits, sizes

THREADS = 4
ITEMS = 20_000  # enough that a read is often under way when a change begins


@pytest.fixture(autouse=True)
def _frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threads")
def test_the_gil_stays_off(native):
    unforced = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    code = f"import sys, {native.__name__}; print(sys._is_gil_enabled())"
    assert subprocess.check_output([sys.executable, "-c", code], env=unforced).strip() == b"False"


def samples_and_batch(seed):
    """Return samples whose count and shapes vary, and their batch as NumPy alone makes it."""
    rng = np.random.default_rng(seed)
    count, side = rng.integers(2, 5), rng.choice([8, 128, 300])  # large ones come from the pool
    images = np.frombuffer(rng.bytes(count * side * side * 3), np.uint8)
    images = images.reshape(count, side, side, 3).transpose(0, 3, 1, 2)
    lengths = rng.integers(1, 9, count)
    mask = np.arange(lengths.max()) < lengths[:, None]
    tokens = rng.integers(1, 99, mask.shape) * mask
    samples = [
        {"image": images[row], "tokens": tokens[row, : lengths[row]].tolist(), "seed": seed}
        for row in range(count)
    ]
    return samples, {
        "image": images.astype(np.float32),
        "tokens": tokens,
        "tokens_mask": mask,
        "seed": np.full(count, seed),
    }


def test_threads_that_share_a_batcher():
    batcher = ab.Batcher(rules={"tokens": ab.Pad(mask=True)}, dtypes={"uint8": "float32"})
    cases = [samples_and_batch(seed) for seed in range(20)]
    start = threading.Barrier(THREADS)

    def check(made, expected):
        assert made.keys() == expected.keys()
        assert all(same_bits(made[key], expected[key]) for key in expected)

    def work(thread):
        held = []
        start.wait()
        for step, case in enumerate(np.random.default_rng(thread).integers(0, len(cases), 100)):
            samples, expected = cases[case]
            made = batcher(samples)
            check(made, expected)
            if step % 10 == 0:
                held.append((made, expected))
        return held

    with ThreadPoolExecutor(THREADS) as pool:
        for held in list(pool.map(work, range(THREADS))):
            for made, expected in held:  # no later batch took their memory
                check(made, expected)


def while_refilled(container, make, read):
    """Call `read` while a thread keeps freeing the items of a list or dict, and making new ones.

    `make(1.5)` gives the items. In between, others of another value take over their memory.
    """
    refill = container.update if isinstance(container, dict) else container.extend

    def change():
        for _ in range(40):
            container.clear()
            others = make(-1.0)
            refill(make(1.5))
            del others
            time.sleep(0.002)  # for reads of the full container to begin

    with ThreadPoolExecutor(1) as pool:
        changes = pool.submit(change)
        while not changes.done():
            read()
        changes.result()
    read()


def floats(value):
    return np.full(ITEMS, value).tolist()


def rows(value):
    return np.full((ITEMS // 10, 10), value).tolist()


def test_a_list_that_changes_while_its_types_are_found(native):
    def make(value):
        return np.full(ITEMS, value, float if value > 0 else complex).tolist()

    def read():
        assert native.types(values) in [(float,), ()]

    values = []
    while_refilled(values, make, read)


@pytest.mark.parametrize("make", [floats, rows])
def test_a_nest_that_changes_while_it_is_read(native, make):
    def read():
        assert native.count_numbers([nest]) <= ITEMS
        [array] = native.read_numbers([nest])
        assert array is None or (array == 1.5).all()

    nest = []
    while_refilled(nest, make, read)


@pytest.mark.parametrize("cls", [list, dict])
def test_a_sample_that_changes_while_it_is_gathered(native, cls):
    def make(value):
        items = np.full(len(keys), value).tolist()
        return dict(enumerate(items)) if cls is dict else items

    def read():
        assert native.gather([sample] * 500, keys) in (None, [[1.5] * 500] * len(keys))

    sample, keys = cls(), tuple(range(50))
    while_refilled(sample, make, read)


def test_a_column_that_changes_while_it_is_stacked(native):
    def make(value):
        return list(np.full((len(out), 3), value))

    def read():
        try:
            native.stack(out, column, table, None, None)
        except ValueError as error:
            assert "agree" in str(error) or "changed" in str(error)
        else:
            assert (out == 1.5).all()

    column, out, table = [], np.zeros((ITEMS // 10, 3)), sizes([[3]] * (ITEMS // 10), 1)
    while_refilled(column, make, read)
