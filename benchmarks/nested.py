"""Lists inside lists from Arrow, and Python lists of records."""

from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

import anybatch as ab
from benchmarks import samples
from benchmarks.columns import ARROW_ROWS, BY_HAND
from benchmarks.ring import Call, Ring, in_turn
from benchmarks.workload import Peer, Workload, batcher, on_each

_EVENT = {"item": np.int64, "kind": np.int64, "time": np.float64, "price": np.float64}


def _histories(rng: Generator, index: int) -> Any:
    """Each row has 1 to 12 visits, and each visit 1 to 6 ids."""
    import pyarrow as pa

    visits = samples.lists_of(rng, ARROW_ROWS, 1, 12, lambda n: samples.id_lists(rng, n, 1, 6))
    return pa.table({"ids": visits})


def _levels(table: Any) -> tuple[Any, Any, Any]:
    """Return the offsets of the rows, those of the visits, and the ids."""
    (rows,) = table["ids"].chunks
    visits = rows.flatten()
    return rows.offsets.to_numpy(), visits.offsets.to_numpy(), visits.flatten().to_numpy()


def _padded_by_hand(table: Any) -> Any:
    rows, visits, ids = _levels(table)
    counts, lengths = np.diff(rows), np.diff(visits)
    padded = np.zeros((len(counts), counts.max(), lengths.max()), ids.dtype)
    _, height, width = padded.shape
    lines = (height * np.arange(len(counts)) - rows[:-1]).repeat(counts) + np.arange(len(lengths))
    places = (width * lines - visits[:-1]).repeat(lengths) + np.arange(len(ids))
    padded.ravel()[places] = ids
    return {"ids": torch.from_numpy(padded)}


def _offsets_by_hand(table: Any) -> Any:
    rows, visits, ids = _levels(table)
    batch = {
        "ids": ids.copy(),
        "ids_offsets": np.subtract(rows, rows[0], dtype=np.int64),
        "visits": np.subtract(visits, visits[0], dtype=np.int64),
    }
    return {key: torch.from_numpy(array) for key, array in batch.items()}


def _ours_with_offsets(ring: Ring) -> Call:
    rule = ab.Concat(offsets=True, inner=ab.Concat(offsets="visits"))
    return on_each(ab.Batcher(to="torch", rules={"ids": rule}).columns)(ring)


def _user(rng: Generator, index: int) -> dict[str, Any]:
    """A user with 1 to 40 events."""
    count = rng.integers(1, 41)
    columns = [(1000 * rng.random(count)).astype(dtype).tolist() for dtype in _EVENT.values()]
    return {"events": [dict(zip(_EVENT, row, strict=True)) for row in zip(*columns, strict=True)]}


def _events_in_a_loop(users: list[Any]) -> Any:
    longest = max(len(user["events"]) for user in users)
    arrays = {key: np.zeros((len(users), longest), dtype) for key, dtype in _EVENT.items()}
    for row, user in enumerate(users):
        events = user["events"]
        for key, array in arrays.items():
            array[row, : len(events)] = [event[key] for event in events]
    return {"events": {key: torch.from_numpy(array) for key, array in arrays.items()}}


def _events_by_hand(ring: Ring) -> Call:
    def collate(users: list[Any]) -> Any:
        lists = [user["events"] for user in users]
        events, lengths = list(chain.from_iterable(lists)), np.fromiter(map(len, lists), np.int64)
        real, batch = np.arange(lengths.max()) < lengths[:, None], {}
        for key, dtype in _EVENT.items():
            array = np.zeros(real.shape, dtype)
            array[real] = np.fromiter(map(itemgetter(key), events), dtype, len(events))
            batch[key] = torch.from_numpy(array)
        return {"events": batch}

    return in_turn(collate, ring)


WORKLOADS = [
    Workload(
        "Arrow lists of lists, padded",
        _histories,
        1,
        [Peer(BY_HAND, on_each(_padded_by_hand))],
        ours=on_each(ab.Batcher(to="torch", pad=True).columns),
    ),
    Workload(
        "Arrow lists of lists, with offsets",
        _histories,
        1,
        [Peer(BY_HAND, on_each(_offsets_by_hand))],
        ours=_ours_with_offsets,
    ),
    Workload(
        "lists of records",
        _user,
        256,
        [Peer("a plain loop", partial(in_turn, _events_in_a_loop))],
        [_events_by_hand],
        ours=batcher(rules={"events": ab.Pad()}),
    ),
]
