"""From samples to a batch that is usable on a GPU. With the device "cpu", nothing is pinned."""

import time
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
from benchmarks.ring import PREFETCHED, Call, Ring, in_turn, make_ring, through_workers
from benchmarks.tables import print_machine, print_results
from benchmarks.targets import GPU_TARGETS, TRAINING_THREAD, print_targets, verdict
from benchmarks.timing import Timing, duration, summary
from benchmarks.workload import OURS, Peer, Workload, batcher, measure

WORKERS = 8
STEPS = 100


def main() -> None:
    if not torch.cuda.is_available():
        print("torch finds no CUDA GPU, so there is nothing to measure.")
        return
    print_machine()
    print(f"{torch.cuda.get_device_name()}; {WORKERS} workers\n")
    report(workloads("cuda"))


def report(chosen: list[Workload]) -> None:
    """Print the table and the targets."""
    results = [measure(workload) for workload in chosen]
    print_results(results)
    print_targets("Targets", GPU_TARGETS, results)
    for workload, result in zip(chosen, results, strict=True):
        if workload.workers:
            # Steps last long enough for both loaders to stay ahead.
            step = 2 * max(timing.median for timing in result.times.values())
            times = on_the_training_thread(workload, step)
            measured = ", ".join(f"{name} {timing}" for name, timing in times.items())
            met = times[OURS].median < TRAINING_THREAD
            print(f"Time per batch on the training thread, for {workload.name}:")
            print(verdict(met, measured, f"under {duration(TRAINING_THREAD)}"))


def workloads(device: str, workers: int = WORKERS) -> list[Workload]:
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


def on_the_training_thread(workload: Workload, step: float) -> dict[str, Timing]:
    """Time how long each loader holds up a thread that asks for a batch every `step` seconds."""
    assert workload.use is not None
    ring, times = make_ring(workload.sample, workload.count), {}
    for name, start in [Peer(OURS, workload.ours), *workload.peers]:
        next_batch, seconds = start(ring), []
        warm_up = 2 * PREFETCHED * workload.workers
        for _ in range(warm_up + STEPS):
            time.sleep(step)
            before = time.perf_counter()
            batch = next_batch()
            seconds.append(time.perf_counter() - before)
            workload.use(batch)  # waits for the device, which the thread need not do
        times[name] = summary(seconds[warm_up:])
    return times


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
