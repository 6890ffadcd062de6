"""Batches that come from the workers of real loaders."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import anybatch as ab
from tests.support import ROOT, assert_same, check, host, library_of, loader
from tests.workers.routes import descriptors, shared_files

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
linux = pytest.mark.skipif(sys.platform != "linux", reason="shared memory is used on Linux")
SMALL, MEDIUM, LARGE = 4, 1 << 15, 1 << 18


class Numbered:
    def __init__(self, count, size):
        self.count, self.size = count, size

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return {
            "x": np.full(self.size, index, "f4"),
            "y": np.full(self.size, index, "i4"),
            "n": index,
        }


class Editing:
    def __init__(self, to):
        self.batcher = ab.Batcher(to=to)

    def __call__(self, samples):
        made = self.batcher(samples)
        made["x"] += 1
        return {
            "x": made["x"],
            "half": made["y"][:, ::2],
            "row": made["y"][1],
            "new": made["n"] * 2,
        }


def assert_numbered(made, step, to, size):
    indices = np.array([2 * step, 2 * step + 1])
    check(made["n"], indices, to)
    check(made["x"], indices[:, None].repeat(size, 1), to, "f4")


def segments(pid="self"):
    """The inodes of the shared files that a process has mapped."""
    return set(shared_files(pid))


@pytest.mark.parametrize(
    ("to", "context"),
    [
        *((to, "fork") for to in ("numpy", "torch", "jax")),
        pytest.param("jax", "spawn", marks=pytest.mark.spawns),
    ],
)
def test_persistent_workers(to, context):
    pytest.importorskip(to)
    ab.batch([1], to=to) + 1  # a forked worker hangs on JAX only once the parent has used it
    options = {"batch_size": 2, "persistent_workers": True, "multiprocessing_context": context}
    batches = loader(Numbered(8, LARGE), ab.Batcher(to=to), 2, **options)
    made = [*batches, *batches]
    assert len(made) == 8
    for step, one in enumerate(made):
        assert_numbered(one, step % 4, to, LARGE)


@pytest.mark.parametrize("size", [SMALL, MEDIUM, LARGE])
def test_the_parent_gets_plain_writable_arrays(to, size):
    (made,) = loader(Numbered(2, size), ab.Batcher(to=to))
    assert_numbered(made, 0, to, size)
    assert type(made["x"]) is type(ab.batch([1], to=to))
    made["x"] += 1
    assert host(made["x"])[1, 0] == 2


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_collate_function_can_edit_the_batch(to, size):
    (made,) = loader(Numbered(2, size), Editing(to))
    assert set(map(library_of, made.values())) == {to}
    assert_same(made, Editing(to)([Numbered(2, size)[n] for n in range(2)]))


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.spawns)])
def test_grain(to, workers):
    grain = pytest.importorskip("grain")
    source = grain.MapDataset.source([(n, np.full(LARGE, n, "f4"), str(n)) for n in range(8)])
    batches = source.batch(2, batch_fn=ab.Batcher(to=to)).to_iter_dataset()
    made = list(batches.mp_prefetch(grain.MultiprocessingOptions(workers)))
    assert [name for one in made for name in one[2]] == list("01234567")
    for step, (numbers, arrays, _) in enumerate(made):
        assert_numbered({"n": numbers, "x": arrays}, step, to, LARGE)


@pytest.mark.parametrize(
    ("sample", "options", "text"),
    [
        (torch.ones(1, requires_grad=True), {}, "requires grad"),
        (torch.ones(1, requires_grad=True) * 2, {"rules": {"x": ab.Keep()}}, "requires grad"),
        (lambda: 0, {}, "can't leave the worker"),
        ([{"a": np.array(lambda: 0)}], {}, "can't leave the worker"),
        (np.array([(lambda: 0,)], [("f", "O")]), {}, "can't leave the worker"),
        ({lambda: 0: 1}, {}, "can't leave the worker"),
        (torch.ones(1).to_mkldnn(), {"rules": {"x": ab.Keep()}}, "can't leave the worker"),
        (np.array([lambda: 0]), {}, "can't leave the worker"),
        (1, {"rules": {"x": lambda values: (value for value in values)}}, "can't leave the worker"),
    ],
)
def test_what_cannot_travel_fails_in_the_worker(sample, options, text):
    with pytest.raises(ab.BatchError, match=f"'x' .*{text}"):
        list(loader([{"x": sample}], ab.Batcher(to="torch", **options)))


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_kept_tensors_arrive_as_they_are(size):
    imaginary = torch.full((size,), 1j)
    jagged = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged)
    sample = {"conj": imaginary.conj(), "neg": imaginary.conj().imag, "jagged": jagged}
    (made,) = loader([sample], ab.Batcher(rules={"*": ab.Keep()}))
    assert (made["conj"][0] == -1j).all() and (made["neg"][0] == -1).all()
    assert [len(part) for part in made["jagged"][0].unbind()] == [1, 2]


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize(
    "edit", [torch.Tensor.requires_grad_, torch.nn.Parameter, torch.Tensor.to_sparse]
)
def test_any_tensor_made_from_a_batch_arrives(device, edit):
    from anybatch_adapters.torch import TorchAdapter

    batcher = ab.Batcher(to=TorchAdapter(device))
    (made,) = loader([np.ones(2)], lambda samples: edit(batcher(samples)))
    expected = edit(torch.ones(1, 2))
    assert (made.requires_grad, made.is_sparse, made.is_leaf) == (
        expected.requires_grad,
        expected.is_sparse,
        True,
    )
    assert made.to_dense().tolist() == [[1, 1]]


def test_an_array_api_library_behind_a_worker():
    import array_api_strict as xp

    (made,) = loader([xp.ones(1)], ab.Batcher())
    check(made, [[1.0]], "array_api_strict")
    with pytest.raises(ab.BatchError, match="different devices"):
        list(loader([xp.ones(1), xp.ones(1, device=xp.Device("device1"))], ab.Batcher()))


def test_batches_of_batches_keep_their_framework(to):
    (made,) = loader([1, 2], lambda samples: ab.batch([ab.batch(samples, to=to)]))
    check(made, [[1, 2]], to)


def test_a_batch_that_is_sent_twice_arrives_as_two():
    (pair,) = loader([np.ones(LARGE)], lambda samples: [(made := ab.batch(samples)), made[:]])
    pair[1] *= 2
    assert (pair[0] == 1).all() and (pair[1] == 2).all()


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_pinning_saving_and_loading(size):
    (made,) = loader(Numbered(2, size), ab.Batcher(to="torch"), pin_memory=True)
    assert made["x"].is_pinned() == torch.accelerator.is_available()
    torch.save(made, file := io.BytesIO())
    assert file.tell() < 2 * 2 * size * 4 + 4000
    assert_numbered(torch.load(io.BytesIO(file.getvalue())), 0, "torch", size)


def test_held_batches_and_slices_never_change(to):
    held = {}
    for step, made in enumerate(loader(Numbered(160, LARGE), ab.Batcher(to=to), 2, batch_size=2)):
        assert_numbered(made, step, to, LARGE)
        if step % 7 == 0:
            held[step] = made["x"][1][9:] if step % 2 else made["x"][1]
    assert all((host(row) == 2 * step + 1).all() for step, row in held.items())


@linux
@pytest.mark.parametrize(("count", "size"), [(1000, SMALL), (300, LARGE)])
def test_kept_batches_hold_no_descriptor(count, size):
    batcher = ab.Batcher(to="torch", rules={"kept": ab.Keep()})
    samples = [
        {"x": np.broadcast_to(np.float32(n), size), "kept": torch.ones(1)} for n in range(count)
    ]
    batches = iter(loader(samples, batcher, batch_size=1))
    before = descriptors()
    held = [next(batches) for _ in range(count)]
    (worker,) = batches._workers
    assert descriptors() <= before and len(segments(worker.pid)) < 50
    assert [made["x"][0, -1].item() for made in held] == list(range(count))
    assert type(held[0]["kept"][0]) is torch.Tensor


@linux
def test_shared_memory_is_recycled():
    before, seen = segments(), set()
    for step, made in enumerate(loader(Numbered(200, LARGE), ab.Batcher(), batch_size=2)):
        assert_numbered(made, step, "numpy", LARGE)
        seen |= segments() - before
    del made
    assert 2 <= len(seen) <= 16 and segments() <= before


@linux
def test_a_batch_held_by_another_process_is_not_reused():
    batches = iter(loader(Numbered(80, LARGE), ab.Batcher(), batch_size=2))
    first = next(batches)
    read, write = os.pipe()
    if not (child := os.fork()):
        os.read(read, 1)
        os._exit(int(not (first["x"][1] == 1).all()))
    del first
    assert sum(1 for _ in batches) == 39
    os.write(write, b"go")
    assert os.waitpid(child, 0)[1] == 0
    os.close(read), os.close(write)


LEAVING = """
import os, signal, sys
import anybatch as ab
from tests.workers.test_workers import LARGE, Numbered, loader, segments

batches = iter(loader(Numbered(99, LARGE), ab.Batcher(to="torch"), 2, batch_size=2))
held = [next(batches) for _ in range(4)]
print(len(segments()), *(worker.pid for worker in batches._workers), flush=True)
sys.stdin.readline()
if sys.argv[1] == "dead worker":
    batches._timeout = 0  # so the loader looks at its workers itself, should it miss the signal
    try:
        try:
            os.kill(batches._workers[0].pid, signal.SIGKILL)
            list(batches)
        finally:  # until the worker is reaped, torch's signal handler may raise a second error
            batches._workers[0].join()
    except RuntimeError:
        assert held[0]["x"][1, 0] == 1
    else:
        sys.exit("the loader went on")
"""


def mapped_by_others(ours):
    """The inodes of the files in /dev/shm that any process but these has mapped."""
    inodes = set()
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - set(ours):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps") as maps:
            inodes |= {int(line.split()[4]) for line in maps if "/dev/shm/" in line}
    return inodes


def assert_no_new_names(names, ours):
    """Tests in other processes make names too, but either map those or soon remove them."""

    def strays():
        new = {entry.inode() for entry in os.scandir("/dev/shm") if entry.name not in names}
        return new - mapped_by_others(ours)

    deadline = time.monotonic() + 60
    while strays():
        assert time.monotonic() < deadline, set(os.listdir("/dev/shm")) - names
        time.sleep(0.1)


@linux
@pytest.mark.spawns
@pytest.mark.parametrize("ending", ["dead worker", "SIGKILL"])
def test_nothing_is_left_in_shared_memory(ending):
    names = set(os.listdir("/dev/shm"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LEAVING, ending], cwd=ROOT, **pipes) as process:
        mapped, *workers = map(int, process.stdout.readline().split())
        # A file without a name lives only as long as the processes that hold it.
        assert mapped >= 8
        assert_no_new_names(names, [process.pid, *workers])
        if ending == "SIGKILL":
            process.send_signal(signal.SIGKILL)
        process.communicate("\n", timeout=60)
    assert process.returncode == (-signal.SIGKILL if ending == "SIGKILL" else 0)
    deadline = time.monotonic() + 60
    while any(os.path.exists(f"/proc/{pid}/fd/0") for pid in workers):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert_no_new_names(names, [process.pid, *workers])


@linux
def test_shared_memory_that_is_too_small(monkeypatch):
    import resource

    def allow_only_small_files(worker_id):
        resource.setrlimit(resource.RLIMIT_FSIZE, (LARGE, LARGE))

    monkeypatch.setattr("anybatch._workers.transport._warned", set())
    options = {"batch_size": 2, "worker_init_fn": allow_only_small_files}
    batches = loader(Numbered(12, LARGE), ab.Batcher(to="torch"), 2, **options)
    with pytest.warns(RuntimeWarning, match="shared memory is too small") as caught:
        made = [*batches, *batches]
    assert len(made) == 12 and sum("too small" in str(one.message) for one in caught) == 1
    for step, one in enumerate(made):
        assert_numbered(one, step % 6, "torch", LARGE)
