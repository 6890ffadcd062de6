"""The threaded fill: the same batch and the same error as on one thread, wherever it runs."""

import math
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anybatch as ab
from anybatch._memory.limit import cgroup_cpus, usable_cpus
from tests.kernel.support import same_bits
from tests.memory.test_limit import V1, V2, process_with
from tests.support import run_python

THREADS = [1, 2, 5]
counts_threads = pytest.mark.skipif(
    sys.platform != "linux" or not ab.accelerated, reason="counts the kernel's threads in /proc"
)


def values(seed, *shape, dtype="float32"):
    return np.random.default_rng(seed).integers(0, 100, shape).astype(dtype)


def padded(array, shape, mode="constant", left=False, **more):
    slack = np.subtract(shape, array.shape)
    return np.pad(array, [(n, 0) if left else (0, n) for n in slack], mode, **more)


def one_large_view():
    view = values(0, 900, 1000, 3, dtype="uint8")[:, ::-1].transpose(2, 0, 1)
    return [{"x": view}], {"dtypes": {"uint8": "float32"}}, {"x": view[None].astype("float32")}


def many_small_fields():
    table = {f"x{n}": values(n, 8, 1024) for n in range(150)}
    return [{key: table[key][row] for key in table} for row in range(8)], {}, table


def padding_and_masks():
    parts = [values(n, 500 + n, 600 - n, dtype=("int16", "float32")[n % 2]) for n in range(3)]
    rows = [*parts, np.empty((0, 0))]
    x = [padded(row.astype("float32"), (502, 600), left=True, constant_values=-1) for row in rows]
    mask = [padded(np.ones(row.shape, bool), (502, 600), left=True) for row in rows]
    options = {"rules": {"x": ab.Pad(-1, side="left", mask=True)}, "rows": 4}
    return [{"x": part} for part in parts], options, {"x": np.stack(x), "x_mask": np.stack(mask)}


def masks_that_are_cast():
    samples, options, expected = padding_and_masks()
    expected["x_mask"] = expected["x_mask"].astype("uint8")
    return samples, options | {"dtypes": {"bool": "uint8"}}, expected


def masked_cells():
    parts = [np.ma.masked_less(values(n, 600, 600), 10) for n in range(2)]
    x = np.ma.stack(parts)
    options = {"rules": {"x": ab.Pad(mask=True)}}
    return [{"x": part} for part in parts], options, {"x": x.filled(0), "x_mask": ~x.mask}


def margins_from_the_data():
    parts = [values(n, 500 + 9 * n, 600) for n in range(3)]
    x = np.stack([padded(part, (518, 600), "reflect") for part in parts])
    return [{"x": part} for part in parts], {"rules": {"x": ab.Pad(mode="reflect")}}, {"x": x}


def gaps():
    x = np.stack([values(0, 700, 700), np.zeros((700, 700), "float32"), values(1, 700, 700)])
    return [{"x": x[0]}, {}, {"x": x[2]}], {"missing": "fill"}, {"x": x}


def lists_of_arrays():
    x = values(0, 3, 4, 300, 300)
    return [{"x": list(row)} for row in x], {"rules": {"x": ab.Stack()}}, {"x": x}


def shifted_edges():
    nodes, edges = values(0, 3, 100, 2000), values(1, 3, 2, 50_000, dtype="int64")
    rules = {"nodes": ab.Concat(size=320), "edges": ab.Concat(1, shift="nodes")}
    expected = {
        "nodes": padded(np.concatenate(nodes), (320, 2000)),
        "edges": np.concatenate([edges[n] + 100 * n for n in range(3)], 1),
    }
    return [{"nodes": nodes[n], "edges": edges[n]} for n in range(3)], {"rules": rules}, expected


CASES = [
    one_large_view,
    many_small_fields,
    padding_and_masks,
    masks_that_are_cast,
    masked_cells,
    margins_from_the_data,
    gaps,
    lists_of_arrays,
    shifted_edges,
]


def check(made, expected):
    assert made.keys() == expected.keys()
    assert all(same_bits(made[key], expected[key]) for key in expected)


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_threads_makes_the_same_batch(case):
    samples, options, expected = case()
    for threads in THREADS:
        batcher = ab.Batcher(threads=threads, **options)
        for _ in range(2):  # the second call reuses memory, with other values in it
            made = batcher(samples)
            check(made, expected)
            for array in made.values():
                array[...] = 1
            del made, array


def test_any_number_of_threads_raises_the_same_error():
    samples = [{key: values(n, 400, 400, dtype="int64") for key in "abc"} for n in range(4)]
    samples[3]["b"][0, 0] = samples[0]["c"][0, 0] = 2**40
    messages = set()
    for threads in THREADS:
        with pytest.raises(ab.DTypeError, match=r"^'b' has .*\n.* sample 3") as caught:
            ab.batch(samples, dtypes={"int64": "int32"}, threads=threads)
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_threads_that_share_a_batcher_share_its_helpers():
    batcher = ab.Batcher(threads=3)

    def work(seed):
        x = values(seed, 6, 300, 300)
        return all(same_bits(batcher(list(x)), x) for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_threads_is_a_positive_number(threads):
    with pytest.raises(ab.BatchError, match="threads"):
        ab.Batcher(threads=threads)


def test_a_pickle_keeps_the_option():
    assert repr(pickle.loads(pickle.dumps(ab.Batcher(threads=3)))) == "Batcher(threads=3)"


@pytest.mark.parametrize(
    ("cgroup", "mount", "files", "expected"),
    [
        ("0::/a/b", V2, {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 1.5),
        ("0::/", V2, {"cpu.max": "max 100000"}, math.inf),
        ("3:cpu,cpuacct:/", V1, {"cpu.cfs_quota_us": 200000, "cpu.cfs_period_us": 100000}, 2),
        ("3:cpu,cpuacct:/", V1, {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000}, math.inf),
    ],
)
def test_a_containers_quota(tmp_path, cgroup, mount, files, expected):
    assert cgroup_cpus(process_with(tmp_path, cgroup, mount, "/", files)) == expected


COUNTING = """
import multiprocessing, os, signal, time
import numpy as np
import anybatch as ab

LARGE = list(np.arange(1 << 21).reshape(8, -1))

def started(samples=LARGE, **options):
    before = len(os.listdir("/proc/self/task"))
    assert (ab.batch(samples, **options) == samples).all()
    return len(os.listdir("/proc/self/task")) - before

def in_a_child(function, daemon=False):
    run = lambda: print(function(), flush=True)
    child = multiprocessing.get_context("fork").Process(target=run, daemon=daemon)
    child.start()
    child.join()
"""


@counts_threads
def test_how_many_threads_start():
    code = """
def with_omp(value):
    os.environ["OMP_NUM_THREADS"] = value
    return started()

def on_one_cpu():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    return started()

print(started([np.ones(1000)] * 8, threads=3), started(threads=1), flush=True)
print(started(threads=4), started(threads=3), started(), flush=True)
in_a_child(lambda: started(threads=3))
in_a_child(started)
in_a_child(started, daemon=True)
in_a_child(lambda: started(threads=2), daemon=True)
in_a_child(lambda: with_omp("1,4"))
in_a_child(on_one_cpu)
"""
    printed = run_python(COUNTING + code, OMP_NUM_THREADS="").stdout.split()
    by_default = min(usable_cpus(), 4) - 1
    assert list(map(int, printed)) == [0, 0, 3, 0, 0, 2, by_default, 0, 1, 0, 0]


@counts_threads
def test_idle_threads_sleep():
    code = """
def states(threads):
    return {open(f"/proc/self/task/{one}/stat").read().rpartition(") ")[2][0] for one in threads}

before = set(os.listdir("/proc/self/task"))
started(threads=3)
helpers = set(os.listdir("/proc/self/task")) - before
while states(helpers) != {"S"}:
    time.sleep(0.01)
print(len(helpers))
"""
    assert run_python(COUNTING + code).stdout == "2\n"


@counts_threads
def test_a_fork_while_another_thread_fills():
    code = """
import threading

def fill():
    while not enough.is_set():
        ab.batch(LARGE, threads=2)

enough = threading.Event()
threading.Thread(target=fill).start()
for _ in range(8):
    in_a_child(lambda: started(threads=2))
enough.set()
"""
    assert run_python(COUNTING + code).stdout.split() == ["1"] * 8


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_ctrl_c_during_the_fill_spoils_no_later_batch():
    code = """
def batch_for_ever():
    while True:
        batcher(LARGE[::-1])

batcher = ab.Batcher(threads=3)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for attempt in range(20):
    batcher(LARGE)
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-4 * (1 + attempt))
        batch_for_ever()
    except KeyboardInterrupt:
        print((batcher(LARGE) == LARGE).all())
"""
    assert run_python(COUNTING + code).stdout.split() == ["True"] * 20


def test_helpers_round_as_the_caller_does():
    torch = pytest.importorskip("torch")
    samples = list(np.full((8, 1 << 19), 1e-40))  # too small for a normal float32
    options = {"dtypes": {"float64": "float32"}}
    assert ab.batch(samples, threads=4, **options).all()
    if not torch.set_flush_denormal(True):  # on this thread alone
        pytest.skip("this processor has no such mode")
    try:
        alone, together = (ab.batch(samples, threads=n, **options) for n in (1, 4))
    finally:
        torch.set_flush_denormal(False)
    assert same_bits(together, alone)
