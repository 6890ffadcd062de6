"""One whole job: an epoch of image classification, with a stock loader and with ours.

The model is the small CNN of torch's CIFAR-10 tutorial. To need no download, it learns which of
scikit-image's photos a 32 x 32 crop is from. Half of the crops are flipped, as augmentation does.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import skimage
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import anybatch as ab
from benchmarks.timing import REST, Timing, summary
from benchmarks.workload import OURS, Result

NAME, STOCK = "an epoch of training", "a stock DataLoader"
PHOTOS = ["astronaut", "chelsea", "coffee", "hubble_deep_field", "immunohistochemistry", "rocket"]
CROPS, SIDE, BATCH = 12_800, 32, 128
EPOCHS = 5


class Setup(NamedTuple):
    workers: int  # of the loader
    threads: int  # of torch, for the model


class Crops(Dataset[tuple[Any, int]]):
    """Each sample is a uint8 view of a photo, channels first, and the photo's number."""

    def __init__(self, count: int) -> None:
        self.photos = [getattr(skimage.data, name)() for name in PHOTOS]
        rng = np.random.default_rng(0)
        labels = rng.integers(len(PHOTOS), size=count)
        sizes = np.array([photo.shape[:2] for photo in self.photos])
        corners = rng.integers(sizes[labels] - SIDE)
        self.crops = np.column_stack([labels, corners]).tolist()

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        label, top, left = self.crops[index]
        crop = self.photos[label][top : top + SIDE, left : left + SIDE]
        return (crop[:, ::-1] if index % 2 else crop).transpose(2, 0, 1), label


class TensorCrops(Crops):
    """The same for `default_collate`, which refuses flipped views and is fastest on tensors."""

    def __getitem__(self, index: int) -> tuple[Any, int]:
        crop, label = super().__getitem__(index)
        return torch.from_numpy(np.ascontiguousarray(crop)), label


def train(loader: DataLoader[Any]) -> list[float]:
    """Train a new model, always from the same weights, for an epoch. Return each step's loss."""
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, len(PHOTOS)),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    losses = []
    for images, labels in loader:
        loss = nn.functional.cross_entropy(model(images / 127.5 - 1), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def checked_loaders(workers: int, crops: int = CROPS) -> dict[str, DataLoader[Any]]:
    """Return our loader and the stock one, warm, having found that their losses are equal."""

    def loader(dataset: Crops, **options: Any) -> DataLoader[Any]:
        return DataLoader(
            dataset,
            BATCH,
            shuffle=True,
            generator=torch.Generator().manual_seed(0),
            num_workers=workers,
            persistent_workers=workers > 0,
            **options,
        )

    ours = loader(Crops(crops), collate_fn=ab.Batcher(to="torch"))
    stock = loader(TensorCrops(crops))
    assert train(ours) == train(stock), "the losses differ"
    return {OURS: ours, STOCK: stock}


def measure(crops: int = CROPS, epochs: int = EPOCHS) -> dict[Setup, dict[str, Timing]]:
    """Time both loaders in each set-up. They take turns, so that noise falls on all alike."""
    cores = torch.get_num_threads()
    setups = [Setup(0, cores), Setup(1, cores), Setup(2, cores), Setup(1, max(1, cores - 1))]
    loaders = {workers: checked_loaders(workers, crops) for workers in (0, 1, 2)}
    seconds: dict[Setup, dict[str, list[float]]] = {
        setup: {OURS: [], STOCK: []} for setup in setups
    }
    for _ in range(epochs):
        for setup, by_loader in seconds.items():
            with _torch_threads(setup.threads):
                for name, loader in loaders[setup.workers].items():
                    by_loader[name].append(_epoch_seconds(loader))
    return {
        setup: {name: summary(times) for name, times in by_loader.items()}
        for setup, by_loader in seconds.items()
    }


def best(setups: dict[Setup, dict[str, Timing]]) -> Result:
    """Return the time of each loader in its own best set-up."""
    return Result(NAME, {name: min(t[name] for t in setups.values()) for name in (OURS, STOCK)})


def print_setups(setups: dict[Setup, dict[str, Timing]]) -> None:
    print(f"{NAME.capitalize()} in each set-up. The table has each side's best:")
    for (workers, threads), times in setups.items():
        print(
            f"- num_workers={workers}, torch threads={threads}:",
            f"{OURS} {times[OURS]}, {STOCK} {times[STOCK]}",
        )
    print(flush=True)


def _epoch_seconds(loader: DataLoader[Any]) -> float:
    time.sleep(REST)
    start = time.perf_counter()
    train(loader)
    return time.perf_counter() - start


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
