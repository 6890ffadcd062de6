"""ResNet-18 on batches of 256 float32 images that are in memory, so that nothing is decoded."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import anybatch as ab
from benchmarks import samples
from benchmarks.jobs.job import STOCK, Job, Side
from benchmarks.workload import OURS

CLASSES = 1000
DISTINCT = 1024  # images, which take 600 MB. An epoch repeats them


class ResNet18(nn.Module):
    def __init__(self) -> None:
        from transformers import ResNetConfig, ResNetForImageClassification

        super().__init__()
        shape = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
        config = ResNetConfig(layer_type="basic", num_labels=CLASSES, **shape)
        self.network = ResNetForImageClassification(config)

    def forward(self, batch: Any) -> Any:
        return self.network(batch["image"], labels=batch["label"]).loss


def _sides(side: int, count: int) -> dict[str, Side]:
    rng = np.random.default_rng(0)
    images = [torch.from_numpy(samples.image(rng, n, side)) for n in range(min(count, DISTINCT))]
    dataset = [{"image": images[n % DISTINCT], "label": n % CLASSES} for n in range(count)]
    return {OURS: Side(dataset, ab.Batcher(to="torch")), STOCK: Side(dataset)}


def job(side: int = 224) -> Job:
    return Job("an epoch of ResNet-18", partial(_sides, side), ResNet18, batch_size=256, steps=40)
