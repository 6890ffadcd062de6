"""A whole job: an epoch of image classification, with a stock loader and with ours.

The gain depends on the model's share of the time, so there are two: the MLP of torch's quickstart
and the CNN of its CIFAR-10 tutorial. To need no download, they learn which of scikit-image's
photos a 32 x 32 crop is from. Half of the crops are flipped, as augmentation does.
"""

import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import skimage
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import anybatch as ab
from benchmarks.timing import REST, Timing, summary
from benchmarks.workload import OURS, Result

STOCK = "a stock DataLoader"
READY = "batches made beforehand"  # the floor, which no loader can beat
PHOTOS = ["astronaut", "chelsea", "coffee", "hubble_deep_field", "immunohistochemistry", "rocket"]
CROPS, SIDE, BATCH = 3840, 32, 128
WORKERS = (0, 1, 2)
EPOCHS = 9

Model = Callable[[], nn.Module]


class Setup(NamedTuple):
    source: str  # of the batches
    workers: int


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


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        *(nn.Linear(3 * SIDE * SIDE, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU()),
        nn.Linear(512, len(PHOTOS)),
    )


def cnn() -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, len(PHOTOS)),
    )
    return model.to(memory_format=torch.channels_last)  # which a CPU convolves and pools fastest


MODELS = {"an epoch of an MLP": mlp, "an epoch of a CNN": cnn}


def train(make_model: Model, batches: Iterable[Any]) -> list[float]:
    """Train a new model, always from the same weights, for an epoch. Return each step's loss."""
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    losses = []
    for images, labels in batches:
        loss = nn.functional.cross_entropy(model(images / 127.5 - 1), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def checked_loaders(model: Model, workers: int, crops: int = CROPS) -> dict[str, DataLoader[Any]]:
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
    assert train(model, ours) == train(model, stock), "the losses differ"
    return {OURS: ours, STOCK: stock}


def measure(model: Model, crops: int = CROPS, epochs: int = EPOCHS) -> dict[Setup, Timing]:
    """Time an epoch in each set-up. They take turns, so that noise falls on all alike."""
    sources: dict[Setup, Iterable[Any]] = {
        Setup(name, workers): loader
        for workers in WORKERS
        for name, loader in checked_loaders(model, workers, crops).items()
    }
    sources[Setup(READY, 0)] = list(sources[Setup(STOCK, 0)])
    rounds = [
        {setup: _epoch_seconds(model, batches) for setup, batches in sources.items()}
        for _ in range(epochs)
    ]
    return {setup: summary([seconds[setup] for seconds in rounds]) for setup in sources}


def best(name: str, times: dict[Setup, Timing]) -> Result:
    """Return the time of each loader in its own best set-up."""
    fastest = {side: min(times[Setup(side, n)] for n in WORKERS) for side in (OURS, STOCK)}
    return Result(name, fastest)


def print_setups(name: str, times: dict[Setup, Timing]) -> None:
    print(f"Each set-up for {name}. The table has each loader's best:")
    for (source, workers), timing in times.items():
        print(f"- {source}, num_workers={workers}: {timing}")
    print(flush=True)


def _epoch_seconds(model: Model, batches: Iterable[Any]) -> float:
    time.sleep(REST)
    start = time.perf_counter()
    train(model, batches)
    return time.perf_counter() - start
