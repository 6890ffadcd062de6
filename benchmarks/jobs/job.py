"""What a job is, and how one is measured."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader

from benchmarks.ring import Collate
from benchmarks.timing import REST, Timing, frozen_heap, race, summary
from benchmarks.workload import HAND, Result

STOCK = "a stock DataLoader"
READY = "the step alone"  # on batches that were made beforehand, which no loader can beat
WORKERS = (0, 1, 2)
EPOCHS = 9

Batches = Callable[[], Iterable[Any]]  # starts an epoch


class Side(NamedTuple):
    """What one contender gives to the loader."""

    dataset: Any
    collate: Collate | None = None


@dataclass(frozen=True)
class Job:
    name: str
    sides: Callable[[int], dict[str, Side]]  # for so many samples: OURS, STOCK and maybe HAND
    model: Callable[[], nn.Module]  # whose `forward` takes a batch and returns its loss
    batch_size: int
    steps: int  # in an epoch
    # Given the sides and a device, it returns ours with the data on that device.
    resident: Callable[[dict[str, Side], str], Side] | None = None

    def make_sides(self) -> dict[str, Side]:
        return self.sides(self.batch_size * self.steps)

    def loader(self, side: Side, workers: int = 0, **options: Any) -> DataLoader[Any]:
        """Return a loader. All shuffle alike in their first epoch."""
        return DataLoader(
            side.dataset,
            self.batch_size,
            shuffle=True,
            collate_fn=side.collate,
            generator=torch.Generator().manual_seed(0),
            num_workers=workers,
            persistent_workers=workers > 0,
            **options,
        )


class Epoch(NamedTuple):
    losses: list[float]
    seconds: float
    input_seconds: float  # for each batch: how long the loop waited for it


class JobResult(NamedTuple):
    epochs: Result  # with the times of OURS, STOCK, maybe HAND, and READY
    workers: dict[str, int]  # with which each contender was fastest
    inputs: dict[str, dict[str, Timing]]  # by where it was timed: a batch of OURS and of HAND


def train(job: Job, batches: Batches, device: str = "cpu", rate: float = 0.01) -> Epoch:
    """Train a new model, always from the same weights, for an epoch."""
    torch.manual_seed(0)
    model = job.model().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate, momentum=0.9)
    torch.get_device_module(device).synchronize()
    time.sleep(REST)
    losses, waited = [], 0.0
    start = asked = time.perf_counter()
    for batch in batches():
        waited += time.perf_counter() - asked
        loss = model(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
        asked = time.perf_counter()
    values = torch.stack(losses).tolist()  # which waits for the device
    return Epoch(values, time.perf_counter() - start, waited / len(values))


def race_epochs(
    job: Job, sources: Mapping[Any, Batches], rounds: int, device: str = "cpu"
) -> dict[Any, list[Epoch]]:
    """Train on each source so many times. They take turns, so that noise falls on all alike."""
    epochs: dict[Any, list[Epoch]] = {name: [] for name in sources}
    with frozen_heap():
        for _ in range(rounds):
            for name, batches in sources.items():
                epochs[name].append(train(job, batches, device))
    return epochs


def seconds_of(epochs: Mapping[Any, list[Epoch]]) -> dict[Any, Timing]:
    return {name: summary([one.seconds for one in own]) for name, own in epochs.items()}


def checked_loaders(job: Job, workers: Sequence[int] = WORKERS) -> dict[str, dict[int, Batches]]:
    """Return each contender's loaders by their workers, warm, having found their losses equal."""
    loaders: dict[str, dict[int, Batches]] = {
        name: {count: partial(iter, job.loader(side, count)) for count in workers}
        for name, side in job.make_sides().items()
    }
    first, *others = [train(job, one).losses for own in loaders.values() for one in own.values()]
    assert all(losses == first for losses in others), "the losses differ"
    return loaders


def measure(job: Job, rounds: int = EPOCHS, workers: Sequence[int] = WORKERS) -> JobResult:
    """Time an epoch of each contender, with the number of workers that suits it best."""
    loaders = checked_loaders(job, workers)
    ready = {READY: {0: partial(iter, list(loaders[STOCK][0]()))}}
    sources = {(name, n): one for name, own in (loaders | ready).items() for n, one in own.items()}
    times = seconds_of(race_epochs(job, sources, rounds))
    best = {name: min(workers, key=lambda n: times[name, n].median) for name in loaders}
    epochs = Result(job.name, {name: times[name, n] for name, n in (best | {READY: 0}).items()})
    rivals = {name: own[0] for name, own in loaders.items() if name != STOCK}
    return JobResult(epochs, best, _input_times(job, rivals, rounds) if HAND in rivals else {})


def _input_times(job: Job, sources: Mapping[str, Batches], rounds: int) -> dict[str, Any]:
    """Time one batch between the steps, which leave the caches cold, and with no model at all."""
    epochs = race_epochs(job, sources, rounds)
    passes = race({name: partial(_run_through, one) for name, one in sources.items()}, rounds)
    return {
        "between steps": {n: summary([e.input_seconds for e in own]) for n, own in epochs.items()},
        "with no model": {n: t._replace(median=t.median / job.steps) for n, t in passes.items()},
    }


def _run_through(batches: Batches) -> None:
    for _ in batches():
        pass
