"""Two real JAX processes on loopback make one global batch, or both get an error."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import run_python

pytest.importorskip("jax")
pytestmark = pytest.mark.spawns


@pytest.fixture(scope="module")
def outcomes():
    """By the name of a case, what each process got: a value, or the text of an error."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "no_proxy": "127.0.0.1"}
    code = "from tests.adapters.jax_process import main; main()"
    with ThreadPoolExecutor(2) as threads:
        done = list(threads.map(lambda rank: run_python(code, address, rank, **settings), (0, 1)))
    first, second = (
        json.loads(one.stdout.rpartition("outcomes:")[2].split("\n")[0]) for one in done
    )
    return {case: (first[case], second[case]) for case in first}


def assert_both_refuse(outcomes, *texts):
    assert all(isinstance(one, str) and text in one for one in outcomes for text in texts), outcomes


def test_each_supplies_its_part_of_a_global_batch(outcomes):
    expected = [[True, False, True, True], [[1, 0, 0], [0, 0, 0], [11, 0, 0], [11, 11, 0]]]
    for case in "from a worker", "prefetched", "prefetched when global already":
        assert outcomes[case] == (expected, expected)


def test_aligned_buckets_count_every_sample_and_token_once(outcomes):
    from tests.adapters.jax_process import LENGTHS

    for shapes, tokens in outcomes["aligned"]:
        assert shapes > 2 and tokens == [LENGTHS.tolist()] * 2  # by sample, in each epoch


def test_buckets_that_are_not_aligned_are_an_error(outcomes):
    assert_both_refuse(outcomes["not aligned"], "process 1: ", "aligned=True", "size=", "rows=")


def test_a_batcher_takes_only_fixed_sizes(outcomes):
    assert_both_refuse(outcomes["buckets in a Batcher"], "'x' may have another", "aligned=True")


def test_a_batcher_takes_only_fixed_rows(outcomes):
    assert_both_refuse(outcomes["no rows in a Batcher"], "rows=")


@pytest.mark.parametrize("case", ["a 0-d value", "a NumPy number", "rows on no process axis"])
def test_replicated_values_must_agree(outcomes, case):
    assert_both_refuse(outcomes[case], "differ in an array that", "replicates")


def test_a_same_field_is_replicated_also_if_it_is_as_long_as_the_rows(outcomes):
    assert outcomes["replicated"] == ([7, [1, 2], [1, 2, 3], [0, 0, 1, 1]],) * 2
    assert_both_refuse(outcomes["a Same field"], "differ in an array that", "replicates")


def test_a_field_with_other_rows_is_refused(outcomes):
    assert_both_refuse(outcomes["a joined field"], "'joined' has 4 rows", "Batcher.groups")


def test_values_that_agree_are_replicated(outcomes):
    assert outcomes["equal rows on no process axis"] == ([5, 6],) * 2


@pytest.mark.parametrize("case", ["cut in a worker", "a Batcher on no process axis"])
def test_a_batcher_replicates_nothing_unchecked(outcomes, case):
    assert_both_refuse(outcomes[case], "is not split over the processes")


def test_arrays_in_a_list_are_refused(outcomes):
    assert_both_refuse(outcomes["kept"], "lies in a list")


def test_a_process_that_ends_or_fails_alone_leaves_none_waiting(outcomes):
    assert_both_refuse(outcomes["one ends"], "process 0: no batch")
    other, failed = outcomes["one fails"]
    assert "process 1: no batch" in other and "shards don't divide" in failed
