"""`BudgetSampler` under Lightning, Accelerate and `Trainer`, with one process and with two.

trainer_runs.py does all the training, in one process per rank. These tests read what it saw.
"""

import json
import os
import subprocess
import sys
from itertools import chain

import numpy as np
import pytest

from anybatch import BudgetSampler
from tests.support import ROOT

# These make five batches, which two ranks can't share evenly.
LENGTHS = [4, 5] * 11
BUDGET = 22
EPOCHS = 3
TRAINERS = ["lightning", "accelerate", "trainer"]
RAGGED = np.random.default_rng(0).integers(1, 65, 203)
BUCKETS = [16, 32, 64]


def steps_per_epoch(world_size):
    return len(BudgetSampler(LENGTHS, BUDGET, world_size=world_size))


def stops(world_size, workers):
    """Return the steps to resume from: all of them where that is quick, and else two."""
    steps = steps_per_epoch(world_size)
    return (steps + 1, 2 * steps) if workers or world_size > 1 else range(1, EPOCHS * steps)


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
        return self.each(name, "batches")

    def assert_refused(self, name, text):
        """Check that every rank got an error before its first step."""
        assert self.each(name, "batches") == [[]] * self.world_size
        for error in self.each(name, "error"):
            assert text in error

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
@pytest.mark.parametrize("setup", ["workers=0", "workers=1"])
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
@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_resumes(runs, trainer, workers):
    for step in stops(runs.world_size, workers):
        assert runs.batches(f"{trainer} workers={workers} from {step}") == runs.rest(step), step


@pytest.mark.parametrize("workers", [0, 1])
def test_accelerate_resumes_from_its_loaders_state(runs, workers):
    name = f"accelerate stateful workers={workers}"
    assert runs.batches(name) == by_hand(runs.world_size)
    for step in runs.steps + 1, 2 * runs.steps:
        assert runs.batches(f"{name} from {step}") == runs.rest(step), step


def test_accelerate_counts_the_epochs_by_itself(runs):
    assert runs.batches("accelerate plain") == by_hand(runs.world_size)


@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_resumes_from_an_epochs_end(runs, workers):
    assert runs.batches(f"lightning workers={workers} epoch end") == runs.rest(2 * runs.steps)


@pytest.mark.parametrize(
    ("setup", "step"),
    [
        *[(setup, 0) for setup in ("plain", "reloading", "validating", "max_steps")],
        *[(f"{setup} epoch end", 10) for setup in ("plain", "switched", "max_steps")],
        ("plain last step", 10),
        ("validating from 6", 6),
        ("validating from 10", 10),
    ],
)
def test_other_ways_to_run_lightning_give_the_same_batches(one, setup, step):
    assert one.batches(f"lightning {setup}") == one.rest(step)


@pytest.mark.parametrize("first", [3, 5])
@pytest.mark.parametrize("second", [6, 10])
def test_lightning_resumes_twice_from_checkpoints_saved_after_fit(one, first, second):
    parts = (f"{first}", f"{first} {second}", f"{first} {second} end")
    batches = [one.batches(f"lightning StatefulDataLoader {part}")[0] for part in parts]
    assert [list(chain(*batches))] == by_hand(1)


@pytest.mark.parametrize("second", [6, 10])
def test_a_plain_loader_resumes_once_from_an_epochs_end_under_max_steps(one, second):
    assert one.batches(f"lightning DataLoader 5 {second}") == [by_hand(1)[0][5:second]]


@pytest.mark.parametrize(
    ("setup", "fix"),
    [
        ("plain inside an epoch", "StatefulDataLoader"),
        ("switched inside an epoch", "from a checkpoint of an epoch's end"),
        ("DataLoader 3 6", "StatefulDataLoader"),
        ("DataLoader 5 6 end", "StatefulDataLoader"),
        ("DataLoader 5 10 end", "StatefulDataLoader"),  # Lightning has counted an epoch twice
        ("without max_steps", "Give the Trainer a max_steps"),
        ("both limits", "miscount its epochs"),  # it would run an empty one, and count that
        ("once and again", "miscount its epochs"),
        ("prefetch of a sampler", "Remove prefetch"),
    ],
)
def test_a_resume_of_lightning_that_would_not_be_exact_is_refused(one, setup, fix):
    one.assert_refused(f"lightning {setup}", fix)


def test_lightning_resumes_after_an_epoch_that_it_cut_short(one):
    assert one.batches("lightning limited") == one.rest(0, limit=2)
    assert one.batches("lightning limited from 4") == one.rest(4, limit=2)


def test_lightning_gets_whole_passes_from_prefetch(one):
    epoch = [[0, 1], [2, 3], [4, 5]]
    assert one.batches("lightning prefetch") == [epoch * EPOCHS]
    assert one.batches("lightning prefetch limited") == [epoch[:2] * EPOCHS]
    for step in 2, 3:
        assert one.batches(f"lightning prefetch from {step}") == [(epoch * EPOCHS)[step:]]


def test_the_samplers_own_state_is_refused_behind_a_prepared_loader(runs):
    runs.assert_refused("accelerate sampler's state", "drawn ahead by its loader")


def test_lightning_predicts_with_the_sampler(one):
    assert one.batches("lightning predict") == by_hand(1, [0])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lightning own sampler", "use_distributed_sampler=False"),
        ("lightning unsharded", "is not sharded"),
        ("accelerate with rank", "sharded twice"),
        ("accelerate aligned", "sharded twice"),
        ("trainer with rank", "Leave out rank and world_size"),
        ("accelerate uneven", "5 batches don't divide among 2"),
        ("loop unsharded", "rank=torch.distributed.get_rank()"),
        ("loop indexing", "is not sharded"),
        ("loop in Grain's workers", "is not sharded"),
        ("loop without rank", "has no rank"),
        ("loop of four", "world_size=4, but there are 2 processes"),
    ],
)
def test_a_sharding_mistake_is_refused_on_every_rank(two, name, text):
    two.assert_refused(name, text)


def test_the_rank_that_would_read_another_ones_share_is_refused(two):
    right, error = two.each("loop with rank 0", "error")
    assert right is None and "has rank=0" in error and "rank=1 and world_size=2" in error


def test_dispatching_is_refused_on_the_rank_that_reads(two):
    assert "dispatch_batches=False" in two.ranks[0]["accelerate dispatching"]["error"]


def test_a_loop_gets_its_share_or_with_world_size_1_all_batches(two):
    assert two.batches("loop sharded") == by_hand(2, [0])
    assert two.batches("loop whole") == by_hand(1, [0]) * 2


@pytest.mark.parametrize("aligned", [False, True])
def test_two_ranks_count_every_sample_and_token_once_with_ragged_buckets(two, aligned):
    name = f"counting aligned={aligned}"
    assert two.each(name, "samples") == [[1] * len(RAGGED)] * 2
    assert two.each(name, "tokens") == [RAGGED.tolist()] * 2
    first, second = two.each(name, "shapes")
    assert {length for _, length in first} == set(BUCKETS)
    assert (first == second) == aligned


@pytest.mark.parametrize(
    "name", ["lightning own sampler", "accelerate uneven", "accelerate with rank"]
)
def test_one_process_needs_no_care_about_sharding(one, name):
    assert one.batches(name) == by_hand(1)
