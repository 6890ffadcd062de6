"""A click model on a `datasets.Dataset` with 22 columns of id lists, some of them empty."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

import anybatch as ab
from benchmarks import samples
from benchmarks.jobs.dense import mlp
from benchmarks.jobs.expert import Ragged, gathering
from benchmarks.jobs.job import STOCK, Job, Side
from benchmarks.workload import HAND, OURS

KEYS = [f"ids{n}" for n in range(22)]
IDS, MOST_IDS, WIDTH = 1000, 4, 16
RULES = {"ids*": ab.Concat(offsets=True)}


class ClickModel(nn.Module):
    """Takes each column as ids with their offsets, or as rows that are padded with 0."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ParameterList(0.1 * torch.randn(IDS, WIDTH) for _ in KEYS)
        self.layers = mlp(len(KEYS) * WIDTH, 64, 1)

    def forward(self, batch: Any) -> Any:
        bags = [
            nn.functional.embedding_bag(
                batch[key],
                table,
                batch.get(f"{key}_offsets"),
                mode="sum",
                include_last_offset=True,
                padding_idx=0 if batch[key].ndim == 2 else None,
            )
            for key, table in zip(KEYS, self.tables, strict=True)
        ]
        logits = self.layers(torch.cat(bags, dim=1))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, batch["clicked"].float())


def _collate_rows(rows: list[Any]) -> Any:
    batch = {"clicked": np.array([row["clicked"] for row in rows])}
    for key in KEYS:
        lists = [row[key] for row in rows]
        batch[key] = np.fromiter(chain.from_iterable(lists), np.int64)
        batch[f"{key}_offsets"] = np.cumsum([0, *map(len, lists)])
    return {key: torch.from_numpy(array) for key, array in batch.items()}


def _sides(count: int) -> dict[str, Side]:
    import datasets
    import pyarrow as pa

    rng = np.random.default_rng(0)
    lists = {key: samples.id_lists(rng, count, 0, MOST_IDS, IDS) for key in KEYS}
    clicked = rng.integers(2, size=count)
    dataset = datasets.Dataset(pa.table({**lists, "clicked": clicked}))
    ragged = {
        k: (one.values.to_numpy(), Ragged(one.offsets.to_numpy())) for k, one in lists.items()
    }

    def gather(rows: Any) -> Any:
        batch = {"clicked": torch.from_numpy(clicked.take(rows))}
        for key, (values, column) in ragged.items():
            places, offsets, _ = column.select(rows)
            batch[key] = torch.from_numpy(values.take(places))
            batch[f"{key}_offsets"] = torch.from_numpy(offsets)
        return batch

    return {
        OURS: Side(ab.Table(dataset), ab.Batcher(to="torch", rules=RULES)),
        STOCK: Side(dataset, _collate_rows),  # as Python lists, its fastest format here
        HAND: gathering(count, gather),
    }


def _resident(sides: dict[str, Side], device: str) -> Side:
    """Return the same data on a device. Only dense columns lie there, so the lists are padded."""
    padded = ab.Batcher(to="torch", pad=True)(sides[OURS].dataset)
    table = ab.Table({key: column.to(device) for key, column in padded.items()})
    return Side(table, ab.Batcher())


JOB = Job(
    "an epoch of a click model", _sides, ClickModel, batch_size=2048, steps=6, resident=_resident
)
