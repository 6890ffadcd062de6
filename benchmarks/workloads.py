"""The workloads, with their peers and targets, and how one is measured."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, default_collate

import anybatch as ab
from anybatch._memory.shared import ROUTES, SWITCH
from benchmarks import peers, samples
from benchmarks.timing import Timing, race

OURS, MEMCPY = "anybatch", "memcpy"
DEFAULT, HAND, PADDED = "default_collate", "by hand", "as_tensor + pad_sequence"
PEERS: dict[str, Callable[[list[Any]], peers.Call]] = {
    DEFAULT: peers.default,
    PADDED: peers.padded_sequences,
    "ascontiguousarray + default_collate": peers.copy_then_default,
    "pad_list_data_collate": peers.monai,
    "DataCollatorWithPadding": peers.transformers,
    "Grain": peers.grain,
    "tensordict": peers.tensordict,
}


@dataclass
class Workload:
    name: str
    make: Callable[[], list[Any]]
    targets: Mapping[str, float | None]  # by peer: how many times as fast anybatch should be
    options: Mapping[str, Any] = field(default_factory=dict)
    by_hand: Callable[[list[Any]], peers.Call] | None = None
    in_worker: bool = False
    consume: Callable[[Any], Any] = id  # what the parent does with a batch from a worker
    route: str = ""  # from the worker; by default, the best that the platform has


class Result(NamedTuple):
    workload: Workload
    times: dict[str, Timing]

    def speedup(self, peer: str) -> float:
        return self.times[peer].median / self.times[OURS].median


_PAD = {"pad": True}
_LIBRARIES = dict.fromkeys(["Grain", "tensordict"])
_COLLATOR = {"DataCollatorWithPadding": None}
MAIN = [
    Workload("images", samples.images, {MEMCPY: 1 / 1.25, DEFAULT: 1.5, **_LIBRARIES}),
    Workload("views", samples.views, {"ascontiguousarray + default_collate": 5, "Grain": None}),
    Workload(
        "records",
        samples.records,
        {DEFAULT: 10, HAND: 1.5, **_LIBRARIES},
        by_hand=peers.records_by_hand,
    ),
    Workload(
        "records of tensors",
        lambda: samples.as_tensors(samples.records()),
        {DEFAULT: 1, "tensordict": None},
    ),
    Workload("8 small tuples", samples.digits, {DEFAULT: 1}),
    Workload(
        "tokens", samples.tokens, {PADDED: 8, HAND: 1.5, **_COLLATOR}, _PAD, peers.tokens_by_hand
    ),
    Workload(
        "token lists",
        samples.token_lists,
        {PADDED: 12, HAND: 3, **_COLLATOR},
        _PAD,
        peers.token_lists_by_hand,
    ),
    Workload("volumes", samples.volumes, {"pad_list_data_collate": 5, MEMCPY: 1 / 1.5}, _PAD),
    Workload("records through a worker", samples.records, {DEFAULT: 8}, in_worker=True),
    Workload("images through a worker", samples.images, {DEFAULT: 5}, in_worker=True),
]


def _like(name: str, change: str, make: Any = None, consume: Any = id, **more: Any) -> Workload:
    """Return a variation on a main workload, with its target against the library peer."""
    base = next(workload for workload in MAIN if workload.name == name)
    peer = next(peer for peer in base.targets if peer in PEERS)
    changes = {"targets": {peer: base.targets[peer]}, "options": {**base.options, **more}}
    return replace(
        base, name=f"{name}: {change}", make=make or base.make, consume=consume, **changes
    )


NEARBY = [
    _like("images", "48 of float16, side 200", partial(samples.images, 48, 200, "float16")),
    _like("images", "to JAX", to="jax"),
    _like("views", "float32, side 160", partial(samples.views, 64, 160, "float32")),
    _like("views", "to NumPy", to="numpy"),
    _like("records", "100 of 20 float64 (7,)", partial(samples.records, 100, 20, 7, "float64")),
    _like("records", "as tuples", lambda: [tuple(one.values()) for one in samples.records()]),
    Workload(
        "records: with a ragged field",
        samples.ragged_records,
        {HAND: 1.5},
        _PAD,
        peers.ragged_records_by_hand,
    ),
    _like("records", "to NumPy", to="numpy"),
    _like("records", "to JAX", to="jax"),
    _like("tokens", "200 of int32, up to 300", partial(samples.tokens, 200, 300, "int32")),
    _like("tokens", "with a mask", rules={"input_ids": ab.Pad(mask=True)}),
    _like("tokens", "as tensors", lambda: samples.as_tensors(samples.tokens())),
    _like("tokens", "to JAX", to="jax"),
    _like("volumes", "Fortran order", partial(samples.volumes, order="F")),
    _like("volumes", "with a mask", rules={"image": ab.Pad(axes=(1, 2, 3), mask=True)}),
    _like("images through a worker", "summed in the parent", consume=lambda made: made.sum()),
    *(
        Workload(
            f"images through a worker: by {route}",
            samples.images,
            {DEFAULT: 5 if route == "memfd" else 1},
            in_worker=True,
            route=route,
        )
        for route in ROUTES
    ),
]


def measure(workload: Workload, peers_with_no_target: bool = True) -> Result:
    data, options = workload.make(), {"to": "torch", **workload.options}
    batcher = ab.Batcher(**options)
    if workload.in_worker:
        calls = {
            OURS: _through_worker(data, batcher, workload.route),
            DEFAULT: _through_worker(data, default_collate),
        }
        check(calls[OURS](), calls[DEFAULT]())
        times = race(
            {name: partial(_drain, call, workload.consume) for name, call in calls.items()}
        )
        return Result(
            workload, {n: t._replace(median=t.median / _DRAINED) for n, t in times.items()}
        )
    made = batcher(data)
    calls = {OURS: _finished(partial(batcher, data), made)}
    for name, target in workload.targets.items():
        if name == MEMCPY:
            calls[name] = peers.memcpy(made)
        elif target or peers_with_no_target:
            calls[name] = (workload.by_hand if name == HAND else PEERS[name])(data)
            if options["to"] == "jax":
                calls[name] = _finished(partial(_then_to_jax, calls[name]), made)
            check(made, calls[name]())
    del made
    return Result(workload, race(calls))


def check(ours: Any, theirs: Any) -> None:
    """Assert that every field of a peer's batch equals ours."""
    if hasattr(theirs, "keys") or isinstance(theirs, list | tuple):
        keys = list(theirs.keys()) if hasattr(theirs, "keys") else range(len(theirs))
        assert len(keys) == sum(not str(key).endswith("_mask") for key in _keys(ours))
        for key in keys:
            check(ours[key], theirs[key])
        return
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    # JAX holds floats in 32 bits, and so does tensordict a Python float.
    dtype = (
        min(ours.dtype, theirs.dtype) if ours.dtype.kind == theirs.dtype.kind == "f" else ours.dtype
    )
    np.testing.assert_array_equal(ours.astype(dtype), theirs.astype(dtype), strict=True)


def _keys(made: Any) -> Any:
    return made if isinstance(made, dict) else range(len(made))


def _finished(call: peers.Call, made: Any) -> peers.Call:
    """Return a call that includes the wait for JAX's transfers."""
    first = next(iter(made.values())) if isinstance(made, dict) else made
    if not hasattr(first, "block_until_ready"):
        return call
    import jax

    return lambda: jax.block_until_ready(call())


def _then_to_jax(call: peers.Call) -> Any:
    """Hand a peer's tensors to JAX, as its user would have to."""
    import jax

    return jax.device_put(jax.tree.map(lambda tensor: tensor.numpy(), call()))


_DRAINED = 40  # batches per turn, so that the two which a loader prefetched count for little


def _through_worker(data: list[Any], collate: Any, route: str = "") -> peers.Call:
    def indices() -> Iterator[list[int]]:
        while True:
            yield list(range(len(data)))

    loader: Any = DataLoader(
        data,
        batch_sampler=indices(),
        collate_fn=collate,
        num_workers=1,
        worker_init_fn=partial(_take_route, route),
    )
    return partial(next, iter(loader))


def _take_route(route: str, worker_id: int) -> None:
    os.environ[SWITCH] = route


def _drain(next_batch: peers.Call, consume: Callable[[Any], Any]) -> None:
    for _ in range(_DRAINED):
        consume(next_batch())
