"""Whole jobs on a GPU, and the way of one batch to it. With the device "cpu", nothing is pinned."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.random import Generator
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import anybatch as ab
from anybatch_adapters.torch import TorchAdapter
from benchmarks import samples
from benchmarks.batches import assert_equal, fields, map_fields
from benchmarks.jobs import clicks, graphs, resnet
from benchmarks.jobs.job import EPOCHS, READY, STOCK, Batches, Job, race_epochs, seconds_of, train
from benchmarks.report import print_machine, print_results, print_table
from benchmarks.ring import Call, Ring, in_turn, through_workers
from benchmarks.workload import OURS, Peer, Result, Workload, batcher, measure

WORKERS = (0, 8)
RESIDENT = "anybatch, with the table on the device"


def main() -> None:
    print_machine()
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name(), "\n")
        jobs = [resnet.job(), *(replace(job, steps=50) for job in (clicks.JOB, graphs.JOB))]
        print_jobs([measure_job(job, "cuda") for job in jobs])
        print_results([measure(one) for one in workloads("cuda", max(WORKERS))])
        return
    print("There is no CUDA GPU. This is a small check on the CPU, whose times mean nothing.\n")
    print_jobs([measure_job(job, "cpu", workers=(0, 1), rounds=2) for job in small_jobs()])
    print_results([measure(replace(one, count=2), rounds=2) for one in workloads("cpu", 1)])


def small_jobs() -> list[Job]:
    jobs = resnet.job(side=32), clicks.JOB, graphs.JOB
    return [replace(job, batch_size=4, steps=2) for job in jobs]


def print_jobs(results: list[Result]) -> None:
    rows = (
        (result.name, name, timing, f"{timing.median / result.times[READY].median:.2f}x")
        for result in results
        for name, timing in result.times.items()
    )
    print_table(["Job", "Input", "Epoch", "Times as long as the step alone"], rows)


def measure_job(
    job: Job, device: str, workers: tuple[int, ...] = WORKERS, rounds: int = EPOCHS
) -> Result:
    sources = checked_sources(job, device, workers)
    return Result(job.name, seconds_of(race_epochs(job, sources, rounds, device)))


def checked_sources(job: Job, device: str, workers: tuple[int, ...]) -> dict[str, Batches]:
    """Return each way to feed a job, warm, having found their losses equal."""
    sides, target, sources = job.make_sides(), TorchAdapter(device), {}
    for count in workers:
        ours = job.loader(sides[OURS], count)
        stock = job.loader(sides[STOCK], count, pin_memory=device != "cpu")
        sources[f"{OURS} + prefetch, {count} workers"] = partial(ab.prefetch, ours, target)
        sources[f"{STOCK} + to, {count} workers"] = partial(_moved, stock, device)
    if job.resident:
        sources[RESIDENT] = partial(iter, job.loader(job.resident(sides, device)))
    sources[READY] = partial(iter, list(_moved(job.loader(sides[STOCK]), device)))

    # A GPU adds in any order, and learning would let those small differences grow.
    first, *others = (train(job, batches, device, rate=0).losses for batches in sources.values())
    for losses in others:
        torch.testing.assert_close(losses, first, rtol=1e-4, atol=0)
    return sources


def _moved(loader: Any, device: str) -> Iterator[Any]:
    for batch in loader:
        yield map_fields(lambda field: field.to(device, non_blocking=True), batch)


def workloads(device: str, workers: int) -> list[Workload]:
    """Return the workloads. Each timed call lasts until the device has finished."""
    target = TorchAdapter(device, pin_memory=True)
    stock = Peer("default_collate + pin_memory + to", partial(_collate_pin_and_move, device))
    copy = Peer("a pinned copy of their bytes", partial(_pinned_copy, device))
    loader = Peer("DataLoader(pin_memory=True) + to", partial(_stock_loader, device, workers))
    padder = Peer("pad_sequence", partial(in_turn, partial(pad_sequence, batch_first=True)))
    workload = partial(Workload, use=partial(_wait, device), check=partial(_check, device))
    return [
        workload("256 images", samples.image_tensor, 256, [stock, copy], ours=batcher(target)),
        workload(
            "256 records of 40 fields",
            partial(samples.record, arrays=38),
            256,
            [stock],
            ours=batcher(target),
        ),
        workload(
            "64 images through workers",
            samples.image_tensor,
            64,
            [loader],
            ours=lambda ring: through_workers(ab.Batcher(to=target), ring, workers),
            workers=workers,
        ),
        workload(
            "128 ragged tensors on the device",
            partial(_ragged_tensor, device),
            128,
            [padder],
            ours=batcher(pad=True),
        ),
    ]


def _ragged_tensor(device: str, rng: Generator, index: int) -> Any:
    return torch.tensor(samples.tokens(rng, index)["input_ids"], device=device)


def _collate_pin_and_move(device: str, ring: Ring) -> Call:
    def move(tensor: Any) -> Any:
        return _pinned(device, tensor).to(device, non_blocking=True)

    return in_turn(lambda chosen: map_fields(move, default_collate(chosen)), ring)


def _pinned_copy(device: str, ring: Ring) -> Call:
    """The floor: batches that are already finished and pinned go into one buffer on the device."""
    finished = [_pinned(device, torch.stack(images)) for images in ring]
    buffer = torch.empty_like(finished[0], device=device)
    return in_turn(partial(buffer.copy_, non_blocking=True), finished)


def _stock_loader(device: str, workers: int, ring: Ring) -> Call:
    next_batch = through_workers(default_collate, ring, workers, pin_memory=device != "cpu")
    return lambda: next_batch().to(device, non_blocking=True)


def _pinned(device: str, tensor: Any) -> Any:
    return tensor if device == "cpu" else tensor.pin_memory()


def _wait(device: str, batch: Any) -> Any:
    torch.get_device_module(device).synchronize()
    return batch


def _check(device: str, ours: Any, theirs: Any) -> None:
    assert {tensor.device.type for tensor in fields(ours) + fields(theirs)} == {device}
    assert_equal(map_fields(torch.Tensor.cpu, ours), map_fields(torch.Tensor.cpu, theirs))
