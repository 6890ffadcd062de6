"""What a workload is, and how one is measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import anybatch as ab
from benchmarks.batches import assert_equal
from benchmarks.ring import PREFETCHED, Call, Collate, Contender, Ring, Sample, in_turn, make_ring
from benchmarks.timing import ROUNDS, Timing, race

OURS, HAND = "anybatch", "by hand"


class Peer(NamedTuple):
    name: str
    start: Contender


def batcher(to: Any = "torch", **options: Any) -> Contender:
    """Return anybatch as a contender: one `Batcher` with these options."""
    return lambda ring: in_turn(ab.Batcher(to=to, **options), ring)


def on_each(collate: Collate) -> Contender:
    """Return a contender for a workload whose every "sample" is all that one call takes."""
    return lambda ring: in_turn(collate, [whole for wholes in ring for whole in wholes])


@dataclass(frozen=True)
class Workload:
    name: str
    sample: Sample
    count: int  # of samples in a batch
    peers: Sequence[Peer]  # the first is the library that a user would otherwise call
    by_hand: Sequence[Contender] = ()  # all are timed, and the fastest counts
    ours: Contender = batcher()  # noqa: RUF009
    use: Callable[[Any], Any] | None = None  # is timed with each call, and returns the batch
    check: Callable[[Any, Any], None] = assert_equal
    workers: int = 0  # of each contender's loader, if it has one
    prelude: Callable[[Ring], None] | None = None  # what the process does just before the timing

    def call(self, contender: Contender, ring: Ring) -> Call:
        """Return what is timed of a contender."""
        call, use = contender(ring), self.use
        return call if use is None else lambda: use(call())


class Result(NamedTuple):
    name: str
    times: dict[str, Timing]  # of OURS, then each peer, then HAND

    @property
    def library(self) -> str:
        return list(self.times)[1]

    def speedup(self, peer: str) -> float:
        return self.times[peer].median / self.times[OURS].median


def checked_calls(workload: Workload, ring: Ring) -> dict[str, Call]:
    """Return each contender's call, warm, having compared its batch of every set with ours."""
    ours = workload.call(workload.ours, ring)
    loops = [Peer(f"{HAND} {n}", loop) for n, loop in enumerate(workload.by_hand)]
    theirs = {name: workload.call(start, ring) for name, start in [*workload.peers, *loops]}
    for _ in ring:
        check = partial(workload.check, ours())
        for call in theirs.values():
            check(call())
    return {OURS: ours, **theirs}


def measure(workload: Workload, rounds: int = ROUNDS) -> Result:
    ring = make_ring(workload.sample, workload.count)
    calls = checked_calls(workload, ring)
    if workload.prelude:
        workload.prelude(ring)
    times = race(calls, rounds, ahead=PREFETCHED * workload.workers)
    loops = [times.pop(name) for name in calls if name.startswith(HAND)]
    if loops:
        times[HAND] = min(loops)
    return Result(workload.name, times)
