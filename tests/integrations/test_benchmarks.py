"""The benchmarks run, and their contenders agree. Nothing here depends on a time."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from benchmarks import chart, gpu, job, ring, samples, targets
from benchmarks.__main__ import main
from benchmarks.ring import in_turn, make_ring, through_workers
from benchmarks.tables import print_results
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
    return checked_calls(workload, make_ring(workload.sample, count=2, most_sets=2))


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


def test_both_loaders_are_timed_on_the_training_thread(monkeypatch):
    monkeypatch.setattr(gpu, "STEPS", 2)
    workload = replace(ON_THE_CPU["64 images through workers"], count=1)
    assert list(gpu.on_the_training_thread(workload, step=0)) == [OURS, workload.peers[0].name]


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would run the benchmark")
def test_without_a_gpu_its_benchmark_says_so(capsys):
    main(["gpu"])
    assert "no CUDA GPU" in capsys.readouterr().out


@pytest.mark.parametrize("model, workers", [(job.cnn, 0), (job.mlp, 1)])
def test_the_job_has_the_same_losses_with_both_loaders(one_torch_thread, model, workers):
    ours, stock = job.checked_loaders(model, workers, crops=job.BATCH + 1).values()
    losses = job.train(model, ours)
    assert len(losses) == 2
    assert losses == job.train(model, stock)


def test_each_target_names_a_workload_and_one_of_its_contenders():
    for goals, workloads in (
        (targets.TARGETS, WORKLOADS),
        (targets.EARLIER_TARGETS, WORKLOADS),
        (targets.GPU_TARGETS, ON_THE_CPU),
    ):
        for name, by_peer in goals.items():
            contenders = {peer.name for peer in workloads[name].peers}
            if workloads[name].by_hand:
                contenders.add(HAND)
            assert set(by_peer) <= contenders


def test_the_table_the_chart_and_the_targets_give_the_ratios(capsys, tmp_path):
    ours, library, loop = Timing(1e-3, 0.01), Timing(2.5e-3, 0.01), Timing(0.9e-3, 0.5)
    results = [
        Result("8 images", {OURS: ours, "default_collate": library, HAND: loop}),
        Result("64 images", {OURS: ours, "default_collate": library}),
    ]
    print_results(results)
    targets.print_cpu_targets(results)
    assert capsys.readouterr().out.splitlines()[2:-1] == [
        "| 8 images | 1 ms ±1% | default_collate | **2.5x** | 0.90x |",
        "| 64 images | 1 ms ±1% | default_collate | **2.5x** |  |",
        "",
        "Unsteady. Measure these again on an idle machine:",
        "- 8 images: by hand 900 µs ±50%",
        "",
        "Targets:",
        "- met: 8 images: 2.5x default_collate (target 1.30x)",
        "- MISSED: 64 images: 2.5x default_collate (target 4.0x)",
    ]
    chart.draw(results, tmp_path / "chart.svg")
    assert ">0.90x<" in (tmp_path / "chart.svg").read_text(encoding="utf-8")
