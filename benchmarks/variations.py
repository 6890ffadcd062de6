"""Variations on the main workloads, and the same workloads against other peers."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import anybatch as ab
from anybatch._workers.shared import ROUTES, SWITCH
from benchmarks import by_hand, peers, samples
from benchmarks.batches import wait_for_jax
from benchmarks.ring import Call, Ring, through_workers
from benchmarks.workload import Workload, batcher
from benchmarks.workloads import (
    BY_NAME,
    FLOAT_VIEWS,
    NUMPY_IMAGES,
    RECORDS,
    TENSOR_RECORDS,
    TOKEN_LISTS,
    TOKENS,
    VIEWS,
    VOLUMES,
    WORKER_IMAGES,
)


def _ours_by(ring: Ring, route: str) -> Call:
    """Start anybatch in a worker whose batches must take this route."""
    return through_workers(ab.Batcher(to="torch"), ring, worker_init_fn=partial(_take, route))


def _take(route: str, worker_id: int) -> None:
    os.environ[SWITCH] = route


def _like(base: Workload, change: str, **changes: Any) -> Workload:
    """Return a variation on a workload. It has a loop by hand only if it is given one."""
    return replace(base, name=f"{base.name}: {change}", **{"by_hand": (), **changes})


def _to_jax(base: Workload, **options: Any) -> Workload:
    peer = peers.then_to_jax(base.peers[0])
    return _like(base, "to JAX", peers=[peer], ours=batcher("jax", **options), use=wait_for_jax)


NEARBY = [
    _like(
        NUMPY_IMAGES,
        "48 of float16, side 200",
        sample=partial(samples.image, side=200, dtype="float16"),
        count=48,
    ),
    _to_jax(NUMPY_IMAGES),
    _like(WORKER_IMAGES, "unread", use=None),
    *(_like(WORKER_IMAGES, f"by {route}", ours=partial(_ours_by, route=route)) for route in ROUTES),
    _like(VIEWS, "to NumPy", ours=batcher("numpy")),
    _like(FLOAT_VIEWS, "side 224", sample=partial(samples.view, dtype="float32")),
    _like(
        RECORDS,
        "100 of 20 float64 (7,)",
        sample=partial(samples.record, arrays=20, size=7, dtype="float64"),
        count=100,
    ),
    _like(RECORDS, "as tuples", sample=samples.tuple_record),
    _like(
        RECORDS,
        "with a ragged field",
        sample=samples.ragged_record,
        peers=[peers.PAD_THEN_DEFAULT],
        by_hand=[by_hand.ragged_records],
        ours=batcher(pad=True),
    ),
    _like(RECORDS, "to NumPy", ours=batcher("numpy")),
    _like(
        TOKENS,
        "200 of int32, up to 300",
        sample=partial(samples.tokens, longest=300, dtype="int32"),
        count=200,
    ),
    _like(TOKENS, "with a mask", ours=batcher(pad=True, rules={"input_ids": ab.Pad(mask=True)})),
    _like(TOKENS, "as tensors", sample=samples.token_tensors),
    _to_jax(TOKENS, pad=True),
    _like(VOLUMES, "Fortran order", sample=partial(samples.volume, order="F")),
    _like(VOLUMES, "with a mask", ours=batcher(rules={"image": ab.Pad(axes=(1, 2, 3), mask=True)})),
]

OTHER_PEERS = [
    _like(NUMPY_IMAGES, "other peers", peers=[peers.MEMCPY, peers.GRAIN, peers.TENSORDICT]),
    _like(VIEWS, "other peers", peers=[peers.GRAIN]),
    _like(RECORDS, "other peers", peers=[peers.GRAIN, peers.TENSORDICT]),
    _like(TENSOR_RECORDS, "other peers", peers=[peers.TENSORDICT]),
    _like(TOKENS, "other peers", peers=[peers.TRANSFORMERS]),
    _like(TOKEN_LISTS, "other peers", peers=[peers.TRANSFORMERS]),
    _like(VOLUMES, "other peers", peers=[peers.MEMCPY]),
]

WORKLOADS = BY_NAME | {workload.name: workload for workload in NEARBY + OTHER_PEERS}
