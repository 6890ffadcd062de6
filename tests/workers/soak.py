"""A long run on each route: `make soak`, or `python -m tests.workers.soak [BATCHES]`.

Batches of changing shapes and keys come through workers. Some are held, a worker is killed, and a
loop breaks early. Held batches must not change, and nothing may grow or be left.
"""

import gc
import os
import signal
import sys
import warnings
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

import anybatch as ab
from anybatch._workers.shared import ROUTES
from tests.support import loader, stop_workers
from tests.workers.routes import descriptors, resident, shared_files, take_route

BATCHES = 20_000
WORKERS = 2
HELD = 8
LOOKS = 20
SIZES = (100, 40_000, 90_000, 200_000, 400_000)  # below and above each size that changes the route
# What may come and go with the batches in flight. One leak in each batch is far more.
SLACK_FILES = 40
SLACK_BYTES = 48 << 20


class Changing:
    """Item `step` is the samples of one batch, and every value in it is `step`."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, step):
        return [
            {key: np.full(size - row, step, "i4") for key, size in sizes_at(step).items()}
            | {"kept": Note(step, np.full(SIZES[step % 2], step, "i4"))}
            for row in range(2)
        ]


class Note:
    def __init__(self, step, array):
        self.step, self.array = step, array


class Usage(NamedTuple):
    """What the parent and its workers hold together."""

    memory: int
    descriptors: int
    shared_files: int


def sizes_at(step):
    random = np.random.default_rng(step)
    return {f"{step} {n}": int(random.choice(SIZES)) + step % 97 for n in range(1 + step % 3)}


def check(made, step):
    assert list(made) == [*sizes_at(step), "kept"]
    for key, size in sizes_at(step).items():
        values = made[key].numpy().ravel()
        assert len(values) == 2 * size and (values[:-1] == step).all() and values[-1] == -1
    assert all(note.step == step and (note.array == step).all() for note in made["kept"])


def usage(workers=()):
    pids = ["self", *(worker.pid for worker in workers)]
    files = set().union(*map(shared_files, pids))
    return Usage(sum(map(resident, pids)), sum(map(descriptors, pids)), len(files))


def batches_on(route, count):
    batcher = ab.Batcher(to="torch", rules={"* *": ab.Pad(-1)})
    options = {"batch_size": None, "worker_init_fn": partial(take_route, route)}
    return iter(
        loader(Changing(count), batcher, WORKERS, multiprocessing_context="fork", **options)
    )


def flat_run(route, count):
    """Check each batch, hold some for long, and return the usage early and late in the run."""
    batches, held, looks = batches_on(route, count), {}, []
    for step, made in enumerate(batches):
        check(made, step)
        if step % 7 == 0:
            held[step] = made
        if len(held) > HELD:
            oldest = sorted(held)[1]  # the first is held to the end
            check(held.pop(oldest), oldest)
        if step % (count // LOOKS) == 0:
            looks.append(usage(batches._workers))
    for step, made in held.items():
        check(made, step)
    early = Usage(*np.max(looks[LOOKS // 4 : LOOKS // 2], axis=0).tolist())
    late = Usage(*np.max(looks[-LOOKS // 4 :], axis=0).tolist())
    assert late.memory - early.memory < SLACK_BYTES, (early, late)
    assert late.descriptors - early.descriptors < SLACK_FILES, (early, late)
    assert late.shared_files - early.shared_files < SLACK_FILES, (early, late)
    return early, late


def cut_short(route, kill):
    """Leave a loop early, after killing a worker or not. What is held must outlive the workers."""
    batches = batches_on(route, 1000)
    held, workers = list(islice(batches, 10)), batches._workers
    if kill:
        try:
            os.kill(workers[0].pid, signal.SIGKILL)
            # Not `join`: torch's signal handler misses a worker that has been reaped, and the
            # loader then learns of it only when its timeout is over.
            os.waitid(os.P_PID, workers[0].pid, os.WEXITED | os.WNOWAIT)
            sum(1 for _ in batches)
        except RuntimeError as error:
            assert "DataLoader worker" in str(error)
        else:
            raise AssertionError("the loader went on without its worker")
    stop_workers()
    assert not any(worker.is_alive() for worker in workers)
    for step, made in enumerate(held):
        check(made, step)


def run(route, count):
    """Soak one route, and return the usage early and late in its long run."""
    gc.collect()
    files, open_files = shared_files().keys(), set(os.listdir("/proc/self/fd"))
    looks = flat_run(route, count)
    cut_short(route, kill=True)
    cut_short(route, kill=False)
    gc.collect()
    assert shared_files().keys() <= files
    for number in set(os.listdir("/proc/self/fd")) - open_files:
        # The loader's own pipes close when its threads get to it.
        link = os.path.realpath(f"/proc/self/fd/{number}")
        assert "socket:" not in link and "memfd:" not in link, link
    return looks


def main(count=BATCHES):
    warnings.simplefilter("ignore")
    print("| Route | Batches | MiB | Descriptors | Shared files |\n| --- | --- | --- | --- | --- |")
    for route in ROUTES:
        early, late = run(route, int(count))
        print(
            f"| {route} | {count} | {early.memory >> 20} to {late.memory >> 20} "
            f"| {early.descriptors} to {late.descriptors} "
            f"| {early.shared_files} to {late.shared_files} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
