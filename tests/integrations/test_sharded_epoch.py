"""`BudgetSampler` and `Batcher` together, onto four JAX devices."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import anybatch as ab
from anybatch_adapters.jax import JaxAdapter

BUCKETS, BUDGET = [16, 32, 64], 450
LENGTHS = np.random.default_rng(0).integers(1, 65, 203)
DATASET = [{"id": n, "tokens": np.arange(length) + n} for n, length in enumerate(LENGTHS)]


def sharded(**options):
    rows = NamedSharding(Mesh(jax.devices()[:4], "rows"), PartitionSpec("rows"))
    rules = {"tokens": ab.Pad(-1, buckets=BUCKETS, mask=True)}
    return ab.Batcher(to=JaxAdapter(rows), rules=rules, **options)


def test_every_batch_of_an_epoch_is_split_over_the_devices_in_few_shapes():
    sampler = ab.BudgetSampler(LENGTHS, BUDGET, buckets=BUCKETS, multiple_of=4)
    assert any(len(ids) % 4 for ids in sampler)  # a remainder, which needs filler rows
    collate, traces, totals = sharded(rows=sampler.rows, row_mask="real"), [], []

    @jax.jit
    def step(batch):
        traces.append(batch["tokens"].shape)
        return batch["tokens"].sum(axis=1, where=batch["tokens_mask"])

    for ids in sampler:
        batch = collate(DATASET[i] for i in ids)
        rows, length = batch["tokens"].shape
        assert rows * length <= BUDGET
        for array in batch.values():
            assert [len(shard.data) for shard in array.addressable_shards] == [rows // 4] * 4
        real = np.asarray(batch["real"])
        totals += zip(np.asarray(batch["id"])[real], np.asarray(step(batch))[real], strict=True)

    assert sorted(totals) == [(sample["id"], sample["tokens"].sum()) for sample in DATASET]
    lengths = [length for _, length in traces]
    assert all(1 <= lengths.count(bucket) <= 2 for bucket in BUCKETS)


def test_without_rows_a_batch_that_does_not_divide_is_refused():
    collate = sharded()
    with pytest.raises(ab.ShapeError, match="rows"):
        for ids in ab.BudgetSampler(LENGTHS, BUDGET, buckets=BUCKETS):
            collate(DATASET[i] for i in ids)
