"""Image classification, where the model takes most of the time and there is little to gain.

The models are the MLP of torch's quickstart and the CNN of its CIFAR-10 tutorial. To need no
download, they learn which of scikit-image's photos a 32 x 32 crop is from. Half of the crops are
flipped, as augmentation does.
"""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset

import anybatch as ab
from benchmarks.jobs.job import STOCK, Job, Side
from benchmarks.workload import OURS

PHOTOS = ["astronaut", "chelsea", "coffee", "hubble_deep_field", "immunohistochemistry", "rocket"]
SIDE = 32


class Crops(Dataset[tuple[Any, int]]):
    """Each sample is a uint8 view of a photo, channels first, and the photo's number."""

    def __init__(self, count: int) -> None:
        import skimage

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


def _mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        *(nn.Linear(3 * SIDE * SIDE, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU()),
        nn.Linear(512, len(PHOTOS)),
    )


def _cnn() -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, len(PHOTOS)),
    )
    return model.to(memory_format=torch.channels_last)  # which a CPU convolves and pools fastest


class _Classifier(nn.Module):
    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, batch: Any) -> Any:
        images, labels = batch
        return nn.functional.cross_entropy(self.layers(images / 127.5 - 1), labels)


def _sides(count: int) -> dict[str, Side]:
    return {OURS: Side(Crops(count), ab.Batcher(to="torch")), STOCK: Side(TensorCrops(count))}


MLP = Job("an epoch of an MLP", _sides, lambda: _Classifier(_mlp()), batch_size=128, steps=30)
CNN = Job("an epoch of a CNN", _sides, lambda: _Classifier(_cnn()), batch_size=128, steps=30)
