"""`aligned=True`: all ranks have one shape at each step."""

import json
import re
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anybatch import BatchError, BudgetSampler
from tests.sampling.test_sampler import epoch_of, groups, log_normal, quick

BUCKETS = [64, 128, 256, 512, 1024]


def steps_of(lengths, budget, world_size, epoch=1, **options):
    """Return each step's batches, and the shapes that `Pad(buckets=)` and `rows=` give them."""
    samplers = [
        BudgetSampler(lengths, budget, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    steps = list(zip(*(epoch_of(sampler, epoch) for sampler in samplers), strict=True))
    assert {len(sampler) for sampler in samplers} == {len(steps)}
    assert sorted(chain(*chain(*steps))) == list(range(len(lengths)))

    def shape(batch):
        longest = max(lengths[index] for index in batch)
        rows = min(rows for rows in samplers[0].rows if rows >= len(batch))
        return rows, min(bucket for bucket in options["buckets"] if bucket >= longest)

    return steps, [[shape(batch) for batch in step] for step in steps]


@quick
@given(
    lengths=st.lists(st.integers(0, 30), min_size=5, max_size=120),
    rows_of_longest=st.integers(2, 8),
    max_samples=st.none() | st.integers(4, 20),
    buckets=st.lists(st.integers(1, 31), max_size=6).map(lambda b: [32, *b]),
    multiple_of=st.integers(1, 4),
    shuffle=st.booleans(),
    world_size=st.integers(1, 5),
)
def test_each_step_has_one_shape_once_the_named_buckets_are_dropped(
    lengths, rows_of_longest, **options
):
    budget = 32 * max(rows_of_longest, options["multiple_of"])
    try:
        BudgetSampler(lengths, budget, aligned=True, rank=0, **options)
    except BatchError as error:
        options["buckets"] = json.loads(re.search(r"buckets=(\[.*\])", str(error))[1])
    _, shapes = steps_of(lengths, budget, aligned=True, **options)
    for step in shapes:
        ((rows, bucket),) = set(step)
        assert rows * bucket <= budget and rows <= (options["max_samples"] or rows)
        assert rows % options["multiple_of"] == 0


@pytest.mark.parametrize("buckets", [BUCKETS, range(64, 1025, 64)])
@pytest.mark.parametrize("budget", [8192, 65536])
def test_aligning_eight_ranks_costs_at_most_two_points_of_real_elements(budget, buckets):
    lengths = log_normal(100_000)

    def real_shares(aligned):
        """Return the share of real elements with filler rows, and without them."""
        steps, shapes = steps_of(lengths, budget, 8, buckets=buckets, aligned=aligned)
        rows, widths = np.array(shapes).reshape(-1, 2).T
        real_rows = [len(batch) for batch in chain(*steps)]
        return lengths.sum() / np.array([rows @ widths, real_rows @ widths])

    assert (real_shares(True) >= real_shares(False) - 0.02).all()


def test_each_epoch_has_other_batches_and_the_buckets_in_another_order():
    options = {"buckets": BUCKETS, "aligned": True}
    one, two = (steps_of(log_normal(2000), 8192, 2, epoch, **options) for epoch in (1, 2))
    assert not groups(chain(*one[0])) & groups(chain(*two[0]))
    assert one[1] != two[1] and sorted(one[1]) == sorted(two[1])


@pytest.mark.parametrize(
    ("lengths", "budget", "text"),
    [
        ([1, 1, 3, 7, 7], 16, r"bucket 4 has 1\.\nDrop bucket 4: .* buckets=\[2, 8, 16\]"),
        ([1, 1, 3, 3, 7], 16, r"bucket 8 has 1\.\nDrop bucket 4: .* buckets=\[2, 8, 16\]"),
        ([1], 16, "Use at most 1 ranks"),
        ([7, 7, 7], 8, r"only one row\.\nAllow two rows"),
    ],
)
def test_samples_that_cannot_be_aligned_are_refused_with_the_fix(lengths, budget, text):
    with pytest.raises(BatchError, match=text):
        BudgetSampler(lengths, budget, buckets=[2, 4, 8, 16], rank=0, world_size=2, aligned=True)


@pytest.mark.parametrize("cost", ["padded", "sum"])
def test_aligned_needs_buckets(cost):
    with pytest.raises(BatchError, match=r"aligned=True needs .* buckets"):
        BudgetSampler([1, 2], 8, cost=cost, rank=0, world_size=2, aligned=True)


def test_aligned_needs_a_sampler_that_shards_itself():
    with pytest.raises(BatchError, match="give it rank and world_size"):
        BudgetSampler([1, 2], 8, buckets=[2], aligned=True)


# Users have states that count these batches. Never edit them.
def test_aligned_states_keep_their_meaning():
    steps, _ = steps_of([1, 5, 2, 6, 3, 7, 4, 8, 1, 5, 2], 16, 2, buckets=[4, 8], aligned=True)
    assert steps == [([8, 6, 4], [2, 10, 0]), ([9], [7]), ([1, 5], [3])]
