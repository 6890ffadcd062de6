"""`BudgetSampler` under Lightning, Accelerate and `Trainer`, with one process and with two.

trainer_runs.py does all the training, in one process per rank. These tests read what it saw.
"""

import json
import os
import subprocess
import sys
from itertools import chain

import pytest

from anybatch import BudgetSampler
from tests.support import ROOT

# These make five batches, which two ranks can't share evenly.
LENGTHS = [4, 5] * 11
BUDGET = 22
EPOCHS = 3
TRAINERS = ["lightning", "accelerate", "trainer"]


def steps_per_epoch(world_size):
    return len(BudgetSampler(LENGTHS, BUDGET, world_size=world_size))


def by_hand(world_size, epochs=range(EPOCHS), limit=None):
    """Return the batches that each rank gets in a loop that calls `set_epoch` itself."""
    shares = []
    for rank in range(world_size):
        sampler = BudgetSampler(LENGTHS, BUDGET, rank=rank, world_size=world_size)
        shares.append([])
        for epoch in epochs:
            sampler.set_epoch(epoch)
            shares[-1] += sampler[:limit]
    return shares


class Runs:
    """What each rank saw in each run of trainer_runs.py."""

    def __init__(self, folder, world_size):
        self.world_size = world_size
        self.steps = steps_per_epoch(world_size)
        processes = []
        try:
            for rank in range(world_size):
                processes.append(self.start(folder, rank))
            for rank, process in enumerate(processes):
                assert process.wait(280) == 0, (folder / f"rank{rank}.log").read_text()[-5000:]
        finally:
            for process in processes:
                process.kill()
                process.wait()
        self.ranks = [json.loads((folder / f"rank{r}.json").read_text()) for r in range(world_size)]

    def start(self, folder, rank):
        variables = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        if self.world_size > 1:
            variables |= {"RANK": rank, "LOCAL_RANK": rank}
            variables |= {"WORLD_SIZE": self.world_size, "LOCAL_WORLD_SIZE": self.world_size}
            # The trainers want an address, but the group exists before they could use it.
            variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
            variables["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        command = [sys.executable, "-m", "tests.integrations.trainer_runs", folder]
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        with (folder / f"rank{rank}.log").open("w") as log:
            return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)

    def each(self, name, part):
        return [results[name][part] for results in self.ranks]

    def batches(self, name):
        """Return each rank's batches in a run about which anybatch had no complaint."""
        assert self.each(name, "error") == [None] * self.world_size
        assert self.each(name, "warnings") == [[]] * self.world_size
        return self.each(name, "batches")

    def rest(self, step, **options):
        return [share[step:] for share in by_hand(self.world_size, **options)]


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    return Runs(tmp_path_factory.mktemp("one"), 1)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return Runs(tmp_path_factory.mktemp("two"), 2)


@pytest.fixture(params=["one", "two"])
def runs(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("setup", ["plain", "workers=0", "workers=1"])
def test_each_epoch_has_every_sample_once_in_new_batches(runs, trainer, setup):
    shares = runs.batches(f"{trainer} {setup}")
    assert {len(share) for share in shares} == {EPOCHS * runs.steps}
    groups = set()
    for start in range(0, EPOCHS * runs.steps, runs.steps):
        batches = [batch for share in shares for batch in share[start : start + runs.steps]]
        assert sorted(chain(*batches)) == list(range(len(LENGTHS)))
        groups.add(frozenset(map(frozenset, batches)))
    assert len(groups) == EPOCHS
    assert shares == by_hand(runs.world_size)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_trainer_counts_on_from_the_users_epoch(runs, trainer):
    assert runs.batches(f"{trainer} from epoch 5") == by_hand(runs.world_size, [5, 6, 7])


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_run_resumes_from_every_step(runs, trainer):
    for step in range(1, EPOCHS * runs.steps):
        assert runs.batches(f"{trainer} workers=0 from {step}") == runs.rest(step), step


@pytest.mark.parametrize(
    "setup",
    [
        *(f"{trainer} workers=1" for trainer in TRAINERS),
        "lightning plain workers=0",
        "lightning plain workers=1",
        "lightning plain max_steps",
        "lightning max_steps",
        "lightning validating",
        "accelerate stateful workers=0",
        "accelerate stateful workers=1",
    ],
)
def test_a_run_resumes_inside_an_epoch_and_after_its_last_step(runs, setup):
    for step in runs.steps + 1, 2 * runs.steps:
        assert runs.batches(f"{setup} from {step}") == runs.rest(step), step


@pytest.mark.parametrize("setup", ["plain", "workers=0", "workers=1", "max_steps"])
def test_lightning_resumes_from_an_epochs_end(runs, setup):
    assert runs.batches(f"lightning {setup} epoch end") == runs.rest(2 * runs.steps)


def test_lightning_resumes_a_resumed_run(runs):
    assert runs.batches("lightning twice") == runs.rest(2 * runs.steps + 1)


def test_lightning_resumes_after_an_epoch_that_it_cut_short(runs):
    assert runs.batches("lightning limited") == runs.rest(0, limit=2)
    assert runs.batches("lightning limited from 4") == runs.rest(4, limit=2)


@pytest.mark.parametrize(
    "name",
    [
        "lightning reloading",
        "lightning validating",
        "accelerate stateful workers=0",
        "accelerate stateful workers=1",
    ],
)
def test_other_ways_to_make_the_loader_give_the_same_epochs(runs, name):
    assert runs.batches(name) == by_hand(runs.world_size)


def test_lightning_predicts_with_the_sampler(one):
    assert one.batches("lightning predict") == by_hand(1, [0])


def test_lightnings_own_distributed_sampler_is_refused_with_the_fix(two):
    for error in two.each("lightning own sampler", "error"):
        assert "use_distributed_sampler=False" in error
        assert "rank=trainer.global_rank and world_size=trainer.world_size" in error


@pytest.mark.parametrize("trainer", ["accelerate", "trainer"])
def test_sharding_twice_is_refused_before_any_step(two, trainer):
    assert two.each(f"{trainer} with rank", "batches") == [[], []]
    for error in two.each(f"{trainer} with rank", "error"):
        assert "sharded twice" in error and "Leave out rank and world_size" in error


def test_dispatching_a_share_is_refused(two):
    assert "sharded twice" in two.ranks[0]["accelerate dispatching with rank"]["error"]


@pytest.mark.parametrize("name", ["lightning unsharded", "loop unsharded"])
def test_not_sharding_at_all_warns_with_the_fix(two, name):
    for rank, (warning,) in enumerate(two.each(name, "warnings")):
        assert "not sharded" in warning and f"rank={rank} and world_size=2" in warning


def test_a_forgotten_rank_warns_with_the_fix(two):
    right, (warning,) = two.each("loop without rank", "warnings")
    assert right == []
    assert "has rank=0" in warning and "rank=1 and world_size=2" in warning
    assert two.batches("loop sharded") == by_hand(2, [0])


def test_accelerate_without_even_batches_warns_that_the_lengths_differ(two):
    assert len(BudgetSampler(LENGTHS, BUDGET)) == 5
    assert two.each("accelerate uneven", "batches") == by_hand(2)
    for (warning,) in two.each("accelerate uneven", "warnings"):
        assert "5 batches don't divide among 2" in warning and "even_batches=True" in warning


@pytest.mark.parametrize(
    "name", ["lightning own sampler", "accelerate uneven", "accelerate with rank"]
)
def test_one_process_needs_no_care_about_sharding(one, name):
    assert one.batches(name) == by_hand(1)
