"""The option `threads`, and the life of the threads: idle, across a fork and under Ctrl-C."""

import math
import pickle
import sys

import numpy as np
import pytest

import anybatch as ab
from anybatch._memory.limit import cgroup_cpus, usable_cpus
from tests.kernel.support import same_bits
from tests.memory.test_limit import V1, V2, process_with
from tests.support import run_python

counts_threads = pytest.mark.skipif(
    sys.platform != "linux" or not ab.accelerated, reason="counts the kernel's threads in /proc"
)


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

ab.batch(LARGE, threads=1)  # imports the adapter: no import survives a fork by another thread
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
