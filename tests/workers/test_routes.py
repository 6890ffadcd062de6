"""Each route from a worker keeps the same promises."""

import ctypes
import errno
import multiprocessing
import operator
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

import anybatch as ab
from anybatch._workers.shared import ROUTES, SharedPool
from tests.support import ROOT, check, host, loader
from tests.workers.routes import descriptors, resident, shared_files, take_each_route, take_route
from tests.workers.test_workers import LARGE, MEDIUM, SMALL, Numbered, assert_numbered

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create"),
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all the routes"),
]
FORK = multiprocessing.get_context("fork")
routes = pytest.mark.parametrize("route", ROUTES)


def on(route, dataset, collate, workers=1, **options):
    return loader(dataset, collate, workers, worker_init_fn=partial(take_route, route), **options)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def connections(monkeypatch):
    """The family of each socket that this process connects."""
    families, connect = [], socket.socket.connect

    def watched(self, address):
        families.append(self.family)
        connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", watched)
    return families


@pytest.mark.parametrize("context", ["fork", pytest.param("forkserver", marks=pytest.mark.spawns)])
def test_every_route_in_forked_and_in_fresh_workers(context, connections):
    if context == "forkserver":
        multiprocessing.set_forkserver_preload(["torch"])
    before = shared_files().keys()
    options = {"multiprocessing_context": context, "worker_init_fn": take_each_route}
    batches = loader(Numbered(72, LARGE), ab.Batcher(to="torch"), 3, batch_size=2, **options)
    held = {step: made for step, made in enumerate(batches) if step < 3 or step % 5 == 0}
    for step, made in held.items():
        assert_numbered(made, step, "torch", LARGE)
    # Each batch has two large arrays. The fork server is reached by a Unix socket too.
    assert len(shared_files().keys() - before) == 2 * sum(step % 3 == 0 for step in held)
    assert connections.count(socket.AF_INET) == 24 and connections.count(socket.AF_UNIX) >= 24


@routes
def test_each_target_and_size(route, to):
    batcher = ab.Batcher(to=to)
    samples = [[Numbered(2, size)[n] for n in range(2)] for size in (SMALL, MEDIUM, LARGE)]
    for made in on(route, samples, lambda one: batcher(one[0]), batch_size=1):
        assert_numbered(made, 0, to, made["x"].shape[1])
        made["x"] += 1
        assert host(made["x"])[1, 0] == 2


@routes
def test_idle_workers_give_back_all_but_a_few_batches(route):
    size = 4 << 20
    samples = [np.broadcast_to(np.uint8(n), size) for n in range(48)]
    batches = on(route, samples, ab.Batcher(), 2, batch_size=1, persistent_workers=True)
    workers = iter(batches)._workers
    before = [resident(worker.pid) for worker in workers]
    kept = list(batches)
    assert [made[0, -1] for made in kept] == list(range(48))
    del kept
    for worker, start in zip(workers, before, strict=True):
        eventually(lambda: len(shared_files(worker.pid).keys() - shared_files().keys()) <= 4)  # noqa: B023
        eventually(lambda: resident(worker.pid) - start < 8 * size)  # noqa: B023


@routes
def test_a_ticket_of_a_dead_worker_is_an_error(route):
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def work():
        sender.send((pool := SharedPool(route)).ticket(np.ones(LARGE)))
        signal.pause()
        return pool

    worker = FORK.Process(target=work, daemon=True)
    worker.start()
    ticket = receiver.recv()
    held, before = ticket.claim(), descriptors()
    worker.kill()
    worker.join()
    with pytest.raises(RuntimeError, match="can't get a batch from the worker"):
        ticket.claim()
    assert (held == 1).all() and descriptors() <= before


@pytest.mark.parametrize("route", ["unix", "tcp"])
def test_only_a_ticket_gets_a_workers_memory(route):
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def work():
        sender.send(SharedPool(route).ticket(np.ones(LARGE)))
        signal.pause()

    worker = FORK.Process(target=work, daemon=True)
    worker.start()
    try:
        ticket = receiver.recv()
        assert route == "unix" or ticket.socket.name[0] == "127.0.0.1"
        with socket.socket(ticket.socket.family) as silent:
            silent.connect(ticket.socket.name)
            with pytest.raises(ConnectionError):
                ticket._replace(key=bytes(16)).claim()
            assert (ticket.claim() == 1).all()
            with ExitStack() as stack:
                for _ in range(20):
                    stack.enter_context(socket.socket(silent.family)).connect(ticket.socket.name)
                silent.settimeout(30)
                assert silent.recv(1) == b""  # the longest to say nothing was turned away
                assert (ticket.claim() == 1).all()
    finally:
        worker.kill()
        worker.join()


def test_a_worker_leaves_its_dataset_descriptors():
    import resource

    def start(worker_id):
        limit = descriptors() * 2 + 32
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

    def collate(samples):
        count = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        made = ab.batch([[torch.full((1 << 15,), n) for n in range(count)]], rules={"": ab.Keep()})
        open(os.devnull).close()
        return made

    ((made,),) = loader([1], collate, worker_init_fn=start)
    assert len(made) > 32 and all((one == n).all() for n, one in enumerate(made))


def test_no_file_is_larger_than_the_machines_memory(monkeypatch):
    monkeypatch.setattr("anybatch._workers.shared.machine_memory", lambda: 4 << 20)
    before = shared_files().keys()
    samples = [np.ones(size << 20, "u1") for size in (2, 6)]
    small, large = on("memfd", samples, ab.Batcher(), batch_size=1)
    assert small.all() and large.all() and len(shared_files().keys() - before) == 1


def _behind_a_closed_proc(results):
    """As a parent that may not look into its worker: root may, so it gives up its capabilities."""
    libc = ctypes.CDLL(None)
    version_3, set_dumpable = 0x20080522, 4
    assert libc.capset((ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()) == 0
    options = {"batch_size": 2, "worker_init_fn": lambda _: libc.prctl(set_dumpable, 0, 0, 0, 0)}
    batches = iter(loader(Numbered(24, LARGE), ab.Batcher(), **options))
    made = [next(batches) for _ in range(12)]
    with pytest.raises(OSError) as closed:
        os.stat(f"/proc/{batches._workers[0].pid}/fd/0")
    for step, one in enumerate(made):
        assert_numbered(one, step, "numpy", LARGE)
    assert not list(batches)
    results.send(closed.value.errno)


def test_a_worker_whose_proc_entries_are_closed():
    receiver, sender = multiprocessing.Pipe(duplex=False)
    parent = FORK.Process(target=_behind_a_closed_proc, args=(sender,))
    parent.start()
    parent.join()
    assert parent.exitcode == 0 and receiver.recv() == errno.EACCES


def _own_batch(to):
    samples = [{"x": np.ones(2, "f4"), "f": lambda: 0}]  # a worker would refuse the lambda
    made = ab.batch(samples, to=to)["x"]
    return type(made).__name__, str(made.device)


def test_a_pools_task_gets_the_device_that_it_asked_for():
    from anybatch_adapters.torch import TorchAdapter

    with FORK.Pool(1) as pool:
        assert pool.apply(_own_batch, (TorchAdapter("meta"),)) == ("Tensor", "meta")


@pytest.mark.spawns
def test_a_pools_task_gets_jax_arrays():
    pytest.importorskip("jax")
    task = "type(__import__('anybatch').batch([1], to='jax')).__name__"  # imports no test module
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(eval, (task,)) == type(ab.batch([1], to="jax")).__name__


@pytest.mark.spawns
def test_grain_closed_early_with_kept_subclasses(tmp_path):
    grain = pytest.importorskip("grain")
    masked = np.ma.array([1, 2], mask=[True, False])
    sample = {"x": np.ones(2, "f4"), "m": masked, "kept": np.ones(LARGE), "first": np.ones(LARGE)}
    source = grain.MapDataset.source([sample]).repeat()
    batcher = ab.Batcher(
        to="jax", rules={"m": ab.Keep(), "kept": ab.Keep(), "first": operator.itemgetter(0)}
    )
    report = tmp_path / "jax"

    def at_start(index, count):
        def write():
            from jax._src import xla_bridge

            report.write_text(str(xla_bridge.backends_are_initialized()))

        multiprocessing.util.Finalize(None, write, exitpriority=0)

    batches = source.batch(2, batch_fn=batcher).to_iter_dataset()
    options = grain.MultiprocessingOptions(1, per_worker_buffer_size=4)
    iterator = iter(batches.mp_prefetch(options, worker_init_fn=at_start))
    made = next(iterator)
    iterator.close()
    check(made["x"], np.ones((2, 2), "f4"), "jax")
    assert type(made["m"]) is list and [one.tolist() for one in made["m"]] == [[None, 2]] * 2
    for array in (*made["kept"], made["first"]):
        assert type(array) is np.ndarray and (array == 1).all()
    eventually(lambda: report.exists() and report.read_text())
    assert report.read_text() == "False"


@pytest.mark.parametrize("rule", [lambda values: values[0], ab.Same()])
def test_a_lone_subclass_that_grain_would_strip_is_an_error(rule):
    def work():
        with pytest.raises(ab.BatchError, match=r"'m' can't leave.*MaskedArray"):
            ab.batch([{"m": np.ma.array([1, 2], mask=[True, False])}], rules={"m": rule})

    worker = FORK.Process(target=work, name="grain-process-prefetch", daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0


@pytest.mark.spawns
def test_the_manuals_examples_run_under_forkserver(tmp_path):
    page = (ROOT / "docs" / "workers.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    start = """
import multiprocessing

if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["torch"])
"""
    script = tmp_path / "examples.py"
    script.write_text("\n".join([start, *examples, "print(__name__, flush=True)"]))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=240)
    assert done.stdout.split() == ["__mp_main__", "__main__"], done.stderr
