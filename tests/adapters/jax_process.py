"""One of the two processes of test_jax_processes.py. Each has two devices."""

import json
import sys
from functools import partial

import jax
import numpy as np

import anybatch as ab
from anybatch_adapters.jax import JaxAdapter
from tests.support import loader

LENGTHS = np.random.default_rng(0).lognormal(2.5, 0.7, 200).clip(1, 64).astype(int)
BUCKETS = [8, 16, 64]


def join(address, rank):
    from jax._src.lib import _jax

    # JAX has no setting for the address that its CPU collectives listen on.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )


def gathered(made):
    """Return the global values of a batch's arrays."""
    arrays = jax.tree.leaves(made)
    whole = jax.NamedSharding(arrays[0].sharding.mesh, jax.P())
    return [array.tolist() for array in jax.jit(lambda x: x, out_shardings=whole)(arrays)]


class Buckets:
    """A loader of this process's batches. Each token of a sample is the sample's number."""

    def __init__(self, rank, aligned):
        options = {"buckets": BUCKETS, "multiple_of": 2, "aligned": aligned}
        self.sampler = ab.BudgetSampler(LENGTHS, 256, rank=rank, world_size=2, **options)
        self.collate = ab.Batcher(rules={"x": ab.Pad(-1, buckets=BUCKETS)}, rows=self.sampler.rows)

    def __iter__(self):
        for ids in self.sampler:
            yield self.collate([{"x": np.full(LENGTHS[i], i)} for i in ids])


def count_tokens(rank, to, aligned):
    """Return the number of shapes that came, and for each epoch the tokens of each sample."""
    buckets, shapes, epochs = Buckets(rank, aligned), set(), []
    batches = ab.prefetch(buckets, to)
    for epoch in range(2):
        buckets.sampler.set_epoch(epoch)
        tokens = []
        for made in batches:
            shapes.add(made["x"].shape)
            tokens += np.ravel(gathered(made)).tolist()
        epochs.append(np.bincount(np.add(tokens, 1))[1:].tolist())
    return len(shapes), epochs


def cases(rank):
    devices = np.array(jax.devices())
    to = JaxAdapter(jax.NamedSharding(jax.sharding.Mesh(devices, "b"), jax.P("b")))
    explicit = JaxAdapter(jax.NamedSharding(jax.make_mesh((4,), ("b",)), jax.P("b")))
    grid = jax.sharding.Mesh(devices.reshape(2, 2), ("process", "b"))
    within = JaxAdapter(jax.NamedSharding(grid, jax.P("b")))

    samples = [{"x": [10 * rank + 1] * n} for n in range(1, 2 + rank)]
    fixed = {"rules": {"x": ab.Pad(size=3)}, "rows": 2, "row_mask": "real"}
    direct, rows = ab.Batcher(to=to, **fixed), np.full(2, rank)

    def ahead(*batches, to=to):
        return [gathered(made) for made in ab.prefetch(batches, to)][0]  # noqa: RUF015

    def with_same(pair):
        samples = [{"pair": pair, "same": np.array([1, 2, 3]), "x": rank}] * 2
        return ab.batch(samples, rules={"pair": ab.Same(), "same": ab.Same()}) | {"n": np.array(7)}

    return {
        "from a worker": lambda: gathered(*loader(samples, direct)),
        "prefetched": lambda: ahead(ab.batch(samples, **fixed), to=explicit),
        "prefetched when global already": lambda: ahead(direct(samples)),
        "aligned": lambda: count_tokens(rank, to, aligned=True),
        "not aligned": lambda: count_tokens(rank, to, aligned=False),
        "buckets in a Batcher": lambda: ab.batch(
            samples, to=to, rules={"x": ab.Pad(buckets=BUCKETS)}, rows=2
        ),
        "no rows in a Batcher": lambda: gathered(ab.batch([1, 2], to=to)),
        "a 0-d value": lambda: ahead({"x": rows, "n": np.array(rank)}),
        "a NumPy number": lambda: ahead({"x": rows, "n": rows.sum()}),
        "a joined field": lambda: ahead({"x": rows, "y": rows, "joined": np.full(4, rank)}),
        "rows on no process axis": lambda: ahead(rows, to=within),
        "equal rows on no process axis": lambda: ahead(np.array([5, 6]), to=within)[0],
        "replicated": lambda: ahead(with_same(np.array([1, 2]))),
        "a Same field": lambda: ahead(with_same(np.array([1, rank]))),
        "cut in a worker": lambda: list(loader(samples, lambda some: direct(some)["x"][:1])),
        "a Batcher on no process axis": lambda: ab.batch(samples, to=within, **fixed),
        "kept": lambda: ahead({"x": rows, "kept": [rows, rows]}),
        "one ends": lambda: ahead(*[rows] * (1 + rank)),
        "one fails": lambda: ahead(np.ones(2 + rank)),
    }


def main():
    address, rank = sys.argv[1], int(sys.argv[2])
    join(address, rank)
    outcomes = {}
    for name, case in cases(rank).items():
        try:
            outcomes[name] = case()
        except ab.BatchError as error:
            outcomes[name] = str(error)
    print(f"outcomes:{json.dumps(outcomes)}", flush=True)
    jax.distributed.shutdown()
