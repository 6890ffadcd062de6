"""The benchmarks run, and their contenders agree. Nothing here depends on a time."""


import pytest

from benchmarks.ring import make_ring
from benchmarks.workload import checked_calls
from benchmarks.workloads import BY_NAME


def tiny_calls(workload):
    return checked_calls(workload, make_ring(workload.sample, count=2, most_sets=2))


@pytest.mark.parametrize("name", BY_NAME)
def test_every_peer_gives_our_batch(name):
    workload = BY_NAME[name]
    assert len(tiny_calls(workload)) == 1 + len(workload.peers) + len(workload.by_hand)
