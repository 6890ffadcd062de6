"""The benchmarks run, and their contenders agree. Nothing here depends on a time."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from benchmarks import chart, gpu, ring, samples, scaling
from benchmarks.__main__ import ROWS, main
from benchmarks.jobs import JOBS, job
from benchmarks.report import print_jobs, print_results
from benchmarks.ring import in_turn, make_ring, through_workers
from benchmarks.timing import Timing
from benchmarks.variations import WORKLOADS
from benchmarks.workload import HAND, OURS, Peer, Result, checked_calls, measure

ON_THE_CPU = {workload.name: workload for workload in gpu.workloads("cpu", workers=2)}


@pytest.fixture
def one_torch_thread():
    """On a busy machine, torch's threads wait long for each other at every operation."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def tiny_calls(workload):
    return checked_calls(workload, make_ring(workload.sample, min(2, workload.count), 2))


@pytest.mark.parametrize("name", [*WORKLOADS])
def test_every_peer_gives_our_batch(name):
    workload = WORKLOADS[name]
    assert len(tiny_calls(workload)) == 1 + len(workload.peers) + len(workload.by_hand)


@pytest.mark.parametrize("name", [*ON_THE_CPU])
def test_every_peer_for_the_gpu_gives_our_batch_on_the_cpu(name):
    workload = ON_THE_CPU[name]
    assert len(tiny_calls(workload)) == 1 + len(workload.peers)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda batch: batch | {"id": batch["id"] + 1},
        lambda batch: batch | {"id": batch["id"].int()},
        lambda batch: batch | {"id": batch["id"][None]},
        lambda batch: {"id": batch["id"]},
    ],
    ids=["value", "dtype", "shape", "keys"],
)
def test_a_peer_with_another_batch_is_refused(spoil):
    wrong = Peer("wrong", partial(in_turn, lambda records: spoil(default_collate(records))))
    with pytest.raises(AssertionError):
        tiny_calls(replace(WORKLOADS["records"], peers=[wrong]))


def test_sets_have_their_own_memory_and_lengths():
    sets = [[one["input_ids"] for one in chosen] for chosen in make_ring(samples.tokens, 3)]
    assert len({tuple(map(len, arrays)) for arrays in sets}) == ring.MOST_SETS
    every_array = [array for arrays in sets for array in arrays]
    assert not any(np.shares_memory(*pair) for pair in combinations(every_array, 2))


@pytest.mark.parametrize("enough, sets", [(1, 2), (100, 5)])
def test_a_ring_ends_when_it_holds_enough_but_has_two_sets(monkeypatch, enough, sets):
    monkeypatch.setattr(ring, "ENOUGH_BYTES", enough)
    assert len(make_ring(lambda rng, index: np.zeros(10, np.uint8), 2)) == sets


@pytest.mark.parametrize("start", [in_turn, through_workers])
def test_each_call_takes_the_next_set(start):
    call = start(list, [[0, 1], [2, 3], [4, 5]])
    assert [call() for _ in range(4)] == [[0, 1], [2, 3], [4, 5], [0, 1]]


def test_a_result_has_the_library_and_one_loop_by_hand():
    result = measure(replace(WORKLOADS["tokens"], count=2), rounds=2)
    assert list(result.times) == [OURS, "as_tensor + pad_sequence", HAND]


def tiny(name):
    return replace(JOBS[name], batch_size=8, steps=3)


@pytest.mark.parametrize("name", JOBS)
def test_every_loader_of_a_job_gives_the_same_losses(one_torch_thread, name):
    loaders = job.checked_loaders(tiny(name), workers=(0, 1))
    assert list(loaders)[:2] == [OURS, job.STOCK]
    assert len(set(job.train(tiny(name), loaders[OURS][0]).losses)) == 3


@pytest.mark.parametrize("small", gpu.small_jobs(), ids=lambda small: small.name)
def test_every_input_of_a_gpu_job_gives_the_same_losses_on_the_cpu(one_torch_thread, small):
    sources = gpu.checked_sources(small, "cpu", workers=(0,))
    assert len(sources) == (4 if small.resident else 3)


def test_a_loader_with_other_batches_is_refused(one_torch_thread):
    right = tiny("an epoch on a replay buffer")

    def with_other_rewards(samples):
        return default_collate([one | {"reward": one["reward"] + 1} for one in samples])

    def sides(count):
        stock = right.sides(count)[job.STOCK]
        return {OURS: stock._replace(collate=with_other_rewards), job.STOCK: stock}

    wrong = replace(right, sides=sides)
    with pytest.raises(AssertionError, match="the losses differ"):
        job.checked_loaders(wrong, workers=(0,))
    with pytest.raises(AssertionError, match="not close"):
        gpu.checked_sources(wrong, "cpu", workers=(0,))


def test_a_job_is_timed_with_each_input(one_torch_thread):
    result = job.measure(tiny("an epoch on a replay buffer"), rounds=2, workers=(0,))
    assert list(result.epochs.times) == [OURS, job.STOCK, HAND, job.READY]
    assert [list(times) for times in result.inputs.values()] == [[OURS, HAND]] * 2


def test_tables_of_two_sizes_are_timed_in_both_orders():
    rows = scaling.table_report((5000, 10_000), rounds=2)
    assert [row[0] for row in rows] == ["consecutive rows", "random rows"]


def test_an_unknown_name_lists_the_rows():
    with pytest.raises(SystemExit) as caught:
        main(["no such row"])
    assert all(repr(name) in str(caught.value) for name in ROWS)


def test_the_table_and_the_chart_give_the_ratios(capsys, tmp_path):
    ours, library, loop = Timing(1e-3, 0.01), Timing(2.5e-3, 0.01), Timing(0.9e-3, 0.5)
    results = [
        Result("8 images", {OURS: ours, "default_collate": library, HAND: loop}),
        Result("64 images", {OURS: ours, "default_collate": library}),
    ]
    print_results(results)
    assert capsys.readouterr().out.splitlines()[2:-1] == [
        "| 8 images | 1 ms ±1% | default_collate | **2.5x** | 0.90x |",
        "| 64 images | 1 ms ±1% | default_collate | **2.5x** |  |",
        "",
        "Unsteady. Measure these again on an idle machine:",
        "- 8 images: by hand 900 µs ±50%",
    ]
    chart.draw(results, tmp_path / "chart.svg")
    assert ">0.90x<" in (tmp_path / "chart.svg").read_text(encoding="utf-8")


def test_the_tables_of_jobs_give_the_ratios_and_the_difference(capsys):
    seconds = {OURS: 0.25, job.STOCK: 1, HAND: 0.2, job.READY: 0.1}
    epochs = Result("a job", {name: Timing(one, 0) for name, one in seconds.items()})
    inputs = {"with no model": {OURS: Timing(130e-6, 0), HAND: Timing(100e-6, 0)}}
    print_jobs([job.JobResult(epochs, {OURS: 0, job.STOCK: 2, HAND: 0}, inputs)])
    gpu.print_jobs([epochs])
    lines = capsys.readouterr().out.splitlines()
    assert "| a job | 1 s ±0% | 250 ms ±0% | **4.0x** | 5.0x | 10.0x | 0, 2, 0 |" in lines
    assert "| a job | with no model | 130 µs ±0% | 100 µs ±0% | +30 µs |" in lines
    assert "| a job | anybatch | 250 ms ±0% | 2.50x |" in lines
