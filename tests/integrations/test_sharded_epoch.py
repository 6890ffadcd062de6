"""`BudgetSampler` and `Batcher` together, onto four JAX devices and in two JAX processes."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import anybatch as ab
from anybatch_adapters.jax import JaxAdapter
from tests.support import run_python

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


PROCESS = """
import json, sys
import jax
import anybatch as ab

jax.config.update("jax_cpu_collectives_implementation", None)  # only the coordinator listens
address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)

def outcome(read, **options):
    try:
        return read(ab.BudgetSampler([1] * 8, 2, shuffle=False, **options))
    except ab.BatchError as error:
        return str(error)

ways_to_read = len, lambda sampler: sampler[0], lambda sampler: next(iter(sampler))
print(json.dumps([
    [outcome(read) for read in ways_to_read],
    outcome(list, rank=rank, world_size=4),
    outcome(list, rank=rank, world_size=2),
    outcome(len, world_size=1),
]))
jax.distributed.shutdown()
"""


@pytest.mark.spawns
def test_a_sampler_among_jax_processes_must_be_told_its_share():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {"JAX_PLATFORMS": "cpu", "no_proxy": "127.0.0.1"}
    with ThreadPoolExecutor(2) as threads:
        done = threads.map(lambda rank: run_python(PROCESS, address, rank, **settings), (0, 1))
    for process, expected in zip(done, ([[0, 1], [4, 5]], [[2, 3], [6, 7]]), strict=True):
        unsharded, of_four, share, all_batches = json.loads(process.stdout.splitlines()[-1])
        for error in unsharded:
            assert "is not sharded" in error and "rank=jax.process_index()" in error
        assert "world_size=4, but there are 2 processes" in of_four
        assert (share, all_batches) == (expected, 4)
