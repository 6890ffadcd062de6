"""The benchmarks run, and their contenders agree. Nothing here depends on a time."""

import pytest

from benchmarks.ring import make_ring
from benchmarks.variations import NEARBY, OTHER_PEERS
from benchmarks.workload import checked_calls
from benchmarks.workloads import MAIN


def tiny_calls(workload):
    return checked_calls(workload, make_ring(workload.sample, count=2, most_sets=2))


@pytest.mark.parametrize("workload", MAIN + NEARBY + OTHER_PEERS, ids=lambda w: w.name)
def test_every_peer_gives_our_batch(workload):
    assert len(tiny_calls(workload)) == 1 + len(workload.peers) + len(workload.by_hand)
