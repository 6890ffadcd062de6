"""A bag of words on a `datasets.Dataset` of texts with 8 to 200 tokens, padded."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import anybatch as ab
from benchmarks import samples
from benchmarks.jobs.expert import Ragged, gathering
from benchmarks.jobs.job import STOCK, Job, Side
from benchmarks.workload import HAND, OURS

WORDS, WIDTH, CLASSES = 10_000, 32, 4


class BagOfWords(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bag = nn.EmbeddingBag(WORDS, WIDTH, padding_idx=0)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, batch: Any) -> Any:
        return nn.functional.cross_entropy(self.head(self.bag(batch["tokens"])), batch["label"])


def _collate_rows(rows: list[Any]) -> Any:
    texts = [torch.from_numpy(np.array(row["tokens"])) for row in rows]
    labels = torch.from_numpy(np.array([row["label"] for row in rows]))
    return {"tokens": pad_sequence(texts, batch_first=True), "label": labels}


def _sides(count: int) -> dict[str, Side]:
    import datasets
    import pyarrow as pa

    rng = np.random.default_rng(0)
    texts, labels = samples.id_lists(rng, count, 8, 200, WORDS), rng.integers(CLASSES, size=count)
    dataset = datasets.Dataset(pa.table({"tokens": texts, "label": labels}))
    values, column = texts.values.to_numpy(), Ragged(texts.offsets.to_numpy())

    def gather(rows: Any) -> Any:
        places, _, lengths = column.select(rows)
        real = np.arange(lengths.max()) < lengths[:, None]
        tokens = np.zeros(real.shape, np.int64)
        tokens[real] = values.take(places)
        return {"tokens": torch.from_numpy(tokens), "label": torch.from_numpy(labels.take(rows))}

    return {
        OURS: Side(ab.Table(dataset), ab.Batcher(to="torch", pad=True)),
        STOCK: Side(dataset.with_format("numpy"), _collate_rows),  # its fastest format here
        HAND: gathering(count, gather),
    }


JOB = Job("an epoch of a bag of words", _sides, BagOfWords, batch_size=128, steps=40)
