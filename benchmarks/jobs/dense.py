"""Two jobs on dense columns: classifying rows of floats, and learning from a replay buffer."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

import anybatch as ab
from benchmarks.jobs.expert import gathering
from benchmarks.jobs.job import STOCK, Job, Side
from benchmarks.workload import HAND, OURS

FEATURES, CLASSES = 54, 7  # as the forest cover dataset has
SENSES, ACTIONS = 17, 6  # as HalfCheetah has


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()),
        nn.Linear(width, outputs),
    )


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = mlp(FEATURES, 64, CLASSES)

    def forward(self, batch: Any) -> Any:
        features, labels = batch
        return nn.functional.cross_entropy(self.layers(features), labels)


def _tensor_sides(count: int) -> dict[str, Side]:
    features = np.random.default_rng(0).standard_normal((count, FEATURES), np.float32)
    columns = features, features[:, :CLASSES].argmax(axis=1)
    dataset = TensorDataset(*map(torch.from_numpy, columns))
    return {
        OURS: Side(ab.Table(dataset), ab.Batcher(to="torch")),
        STOCK: Side(dataset),
        HAND: gathering(count, lambda rows: [torch.from_numpy(c.take(rows, 0)) for c in columns]),
    }


class Critic(nn.Module):
    """Learns the value of an action from the reward and the value of the next state."""

    def __init__(self) -> None:
        super().__init__()
        self.value = mlp(SENSES + ACTIONS, 64, 1)

    def forward(self, batch: Any) -> Any:
        def value(state: Any) -> Any:
            return self.value(torch.cat([state, batch["action"]], dim=1))[:, 0]

        with torch.no_grad():
            target = batch["reward"] + 0.99 * ~batch["done"] * value(batch["next_state"])
        return nn.functional.mse_loss(value(batch["state"]), target)


class _Transitions:
    def __init__(self, columns: dict[str, Any]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns["done"])

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {key: column[index] for key, column in self.columns.items()}


def _replay_sides(count: int) -> dict[str, Side]:
    rng = np.random.default_rng(0)
    columns = {
        "state": rng.random((count, SENSES), np.float32),
        "action": rng.random((count, ACTIONS), np.float32),
        "reward": rng.random(count, np.float32),
        "next_state": rng.random((count, SENSES), np.float32),
        "done": rng.random(count) < 0.01,
    }

    def gather(rows: Any) -> Any:
        return {key: torch.from_numpy(column.take(rows, 0)) for key, column in columns.items()}

    return {
        OURS: Side(ab.Table(columns), ab.Batcher(to="torch")),
        STOCK: Side(_Transitions(columns)),
        HAND: gathering(count, gather),
    }


TENSORS = Job("an epoch on a TensorDataset", _tensor_sides, Classifier, batch_size=512, steps=60)
REPLAY = Job("an epoch on a replay buffer", _replay_sides, Critic, batch_size=256, steps=60)
