"""`cost="sum"`, `multiple_of` and `sampler.rows`."""

import json
from collections import defaultdict
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anybatch import BatchError, BudgetSampler, ShapeError
from tests.sampling.test_sampler import LENGTHS, epoch_of, groups, log_normal, quick, small

GRAPHS = np.c_[LENGTHS, LENGTHS[::-1]]
NEW_OPTIONS = [
    {"cost": "sum"},
    {"multiple_of": 2},
    {"cost": "sum", "multiple_of": 2, "lengths": GRAPHS, "max_elements": (20, 25)},
]


def all_batches(lengths, budget, epoch, world_size, **options):
    """Return a sampler and the batches of all ranks, having checked that they share the samples."""
    samplers = [
        BudgetSampler(lengths, budget, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    count = len(samplers[0])
    shares = [epoch_of(sampler, epoch) for sampler in samplers]
    assert {*map(len, samplers), *map(len, shares)} == {count}
    assert all(sampler.rows == samplers[0].rows for sampler in samplers)
    batches = list(chain(*shares))
    assert all(batches)
    assert sorted(chain(*batches)) == list(range(len(lengths)))
    return samplers[0], batches


@quick
@given(
    lengths=st.lists(st.tuples(st.integers(0, 30), st.integers(0, 50)), max_size=80),
    budgets=st.tuples(st.integers(30, 400), st.integers(50, 400)),
    flat=st.booleans(),
    max_samples=st.none() | st.integers(4, 12),
    multiple_of=st.integers(1, 4),
    shuffle=st.booleans(),
    world_size=st.integers(1, 4),
    epoch=st.integers(0, 3),
)
def test_sums_stay_within_every_budget(lengths, budgets, flat, world_size, epoch, **options):
    lengths = np.array(lengths, int).reshape(-1, 2)
    if flat:
        lengths, budgets = lengths[:, 0], budgets[0]
    alone = len(BudgetSampler(lengths, budgets, cost="sum", **options))
    if alone + -alone % world_size > len(lengths):
        with pytest.raises(BatchError, match="can't get equally many"):
            BudgetSampler(lengths, budgets, cost="sum", world_size=world_size, **options)
        return
    sampler, batches = all_batches(lengths, budgets, epoch, world_size, cost="sum", **options)
    for batch in batches:
        assert np.all(lengths[batch].sum(axis=0) <= budgets)
        (rows,) = sampler.rows
        assert len(batch) <= rows <= (options["max_samples"] or rows)
        assert rows % options["multiple_of"] == 0


@pytest.mark.parametrize("multiple_of", [1, 8])
def test_sums_use_nearly_all_of_the_budget(multiple_of):
    lengths = log_normal(20_000)
    _, batches = all_batches(lengths, 8192, 1, 1, cost="sum", multiple_of=multiple_of)
    assert max(lengths[batch].sum() for batch in batches) <= 8192
    assert lengths.sum() / (len(batches) * 8192) >= 0.99
    assert {len(batch) % multiple_of for batch in batches} == {0}


def texts_with_images(count):
    rng = np.random.default_rng(1)
    return np.c_[log_normal(count), (rng.random(count) < 0.3) * rng.integers(1, 4, count)]


def unrelated(count, columns):
    rng = np.random.default_rng(1)
    return np.stack([rng.permutation(log_normal(count)) for _ in range(columns)], axis=1)


@pytest.mark.parametrize(
    ("lengths", "budgets"),
    [
        (texts_with_images(2000), (4096, 6)),
        (texts_with_images(2000), (16384, 24)),
        (texts_with_images(2000), (8192, 6)),
        (unrelated(2000, 2), (4096, 4096)),
        (unrelated(2000, 3), (4096, 4096, 4096)),
        (unrelated(2000, 2) * np.eye(2, dtype=int)[np.arange(2000) % 2], (4096, 4096)),
    ],
)
def test_several_budgets_take_few_more_batches_than_the_tightest_must(lengths, budgets):
    _, batches = all_batches(lengths, budgets, 1, 1, cost="sum")
    assert all((lengths[batch].sum(axis=0) <= budgets).all() for batch in batches)
    assert len(batches) <= 1.05 * np.ceil((lengths.sum(axis=0) / budgets).max())


@pytest.mark.parametrize(("budget", "multiple_of"), [(4096, 8), (8192, 16), (2048, 4)])
def test_sums_keep_to_multiples_where_many_samples_are_too_long_for_that(budget, multiple_of):
    lengths = np.random.default_rng(0).integers(1, 800, 2000)
    _, batches = all_batches(lengths, budget, 1, 1, cost="sum", multiple_of=multiple_of)
    assert {len(batch) % multiple_of for batch in batches} == {0}
    assert len(batches) <= 1.05 * lengths.sum() / budget


def test_a_sample_that_fills_the_budget_spoils_few_multiples():
    lengths = np.r_[4096, np.random.default_rng(0).integers(1, 400, 1999)]
    _, batches = all_batches(lengths, 4096, 1, 1, cost="sum", multiple_of=8)
    assert sum(len(batch) % 8 > 0 for batch in batches) == 2  # itself, and the other seven


def test_a_sum_that_is_split_for_the_ranks_gives_each_half_long_and_short_samples():
    lengths = log_normal(2000)
    _, batches = all_batches(lengths, 8192, 1, 64, cost="sum")
    assert len(BudgetSampler(lengths, 8192, cost="sum")) < len(batches) == 64
    assert min(lengths[batch].sum() for batch in batches) > 8192 / 3


def test_no_batch_is_spare_where_only_the_rows_are_limited():
    assert len(BudgetSampler([1] * 32_000, 10**6, max_samples=32, cost="sum")) == 1000


@pytest.mark.parametrize(
    ("lengths", "budget", "fewest"),
    [
        ([4] * 6, 8, 3),
        ([5] * 6, 9, 6),
        (range(1, 100), 100, 50),
        ([90] * 3 + [1] * 130, 100, 4),
        ([0] * 9, 5, 1),
        ([3, 2**50], 10**30, 1),
    ],
)
def test_plain_sums_take_the_fewest_batches(lengths, budget, fewest):
    assert len(BudgetSampler(lengths, budget, cost="sum")) == fewest


@pytest.mark.parametrize(
    ("lengths", "budget"),
    [
        (log_normal(5000), 8192),
        (range(1000, 3000), 30_000),
        (np.c_[log_normal(3000), 3 * log_normal(3000) + np.arange(3000) % 97], (4096, 14_000)),
    ],
    ids=["ties", "no ties", "graphs"],
)
def test_epochs_and_seeds_change_who_shares_a_sum(lengths, budget):
    sampler = BudgetSampler(lengths, budget, cost="sum")
    first = list(sampler)
    for other in epoch_of(sampler, 1), list(BudgetSampler(lengths, budget, cost="sum", seed=1)):
        batch_of = {index: number for number, batch in enumerate(other) for index in batch}
        still_together = [batch_of[batch[0]] == batch_of[i] for batch in first for i in batch[1:]]
        assert np.mean(still_together) < 0.15
        assert not groups(first) & groups(other)
    assert epoch_of(sampler, 0) == first


def test_without_shuffle_sums_are_the_same_in_every_epoch():
    sampler = small(cost="sum", shuffle=False)
    assert list(sampler) == epoch_of(sampler, 3) == list(small(cost="sum", shuffle=False, seed=1))


def test_later_edits_of_the_lengths_change_no_sum():
    lengths = np.array(LENGTHS)
    sampler = small(lengths=lengths, cost="sum")
    lengths[:] = 1
    assert epoch_of(sampler, 1) == epoch_of(small(cost="sum"), 1)


def shapes_of(sampler, batches, lengths, buckets):
    """Return the rows that each padded length occurs with, once batches grow to `sampler.rows`."""
    shapes = defaultdict(set)
    for batch in batches:
        longest = max(1, *(lengths[index] for index in batch))
        width = min(bucket for bucket in buckets or [longest] if bucket >= longest)
        shapes[width].add(min(rows for rows in sampler.rows if rows >= len(batch)))
    return shapes


@quick
@given(
    lengths=st.lists(st.integers(0, 30), min_size=40, max_size=120),
    budget=st.integers(128, 400),
    max_samples=st.none() | st.integers(4, 20),
    buckets=st.none() | st.lists(st.integers(1, 31), max_size=4).map(lambda b: [32, *b]),
    multiple_of=st.integers(1, 4),
    world_size=st.integers(1, 4),
    epoch=st.integers(0, 3),
)
def test_padded_batches_grow_to_rows_within_the_budget(lengths, budget, **options):
    sampler, batches = all_batches(lengths, budget, **options)
    multiple_of, world_size = options["multiple_of"], options["world_size"]
    shapes = shapes_of(sampler, batches, lengths, options["buckets"])
    assert sampler.rows == sorted(set(sampler.rows))
    assert {rows % multiple_of for rows in sampler.rows} == {0}
    assert sampler.rows[-1] <= (options["max_samples"] or budget)
    assert all(width * max(rows) <= budget for width, rows in shapes.items())
    # Otherwise the ranks need more batches than there are multiples.
    if len(batches) * multiple_of <= len(lengths):
        assert sum(len(batch) % multiple_of > 0 for batch in batches) <= 1
        if options["buckets"] and (multiple_of > 1 or world_size == 1):
            assert max(map(len, shapes.values())) <= 2


@pytest.mark.parametrize("count", [500, 5000])
@pytest.mark.parametrize("multiple_of", [2, 4, 8])
def test_multiples_take_no_more_steps_than_they_must(count, multiple_of):
    lengths = log_normal(count)
    left, fewest = sorted(lengths), 0
    while left:  # the longest sample takes as many of the next longest as it can
        del left[-(8192 // (left[-1] * multiple_of) * multiple_of) :]
        fewest += 1
    _, batches = all_batches(lengths, 8192, 1, 1, multiple_of=multiple_of)
    assert len(batches) == fewest


@pytest.mark.parametrize("world_size", [1, 3, 8])
def test_buckets_go_onto_four_devices(world_size):
    lengths, buckets = log_normal(1001), [64, 128, 256, 512, 1024]
    sampler, batches = all_batches(lengths, 6000, 1, world_size, buckets=buckets, multiple_of=4)
    assert sampler.rows == [4, 8, 20, 44, 92]
    assert sorted(len(batch) % 4 for batch in batches)[-2:] == [0, 1]
    for width, rows in shapes_of(sampler, batches, lengths, buckets).items():
        assert len(rows) <= 2 and width * max(rows) <= 6000


@pytest.mark.parametrize(
    ("options", "text", "samples"),
    [
        ({"cost": "sum", "max_elements": 8}, "max_elements=8: samples 4, 12,", (4, 12)),
        (
            {"cost": "sum", "lengths": GRAPHS, "max_elements": [10, 9]},
            r"max_elements\[1\]=9: sample 5, of length up to 10",
            (5,),
        ),
        ({"multiple_of": 2, "max_elements": 19}, "19 in multiple_of=2 rows: sample 12,", (12,)),
        ({"multiple_of": 2, "buckets": [9, 11]}, "2 rows once padded to buckets", (12,)),
    ],
)
def test_a_sample_that_fits_no_batch_is_named(options, text, samples):
    with pytest.raises(ShapeError, match=text) as caught:
        small(**options)
    assert caught.value.samples == samples


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"cost": "mean"}, 'cost must be one of "padded", "sum"'),
        ({"multiple_of": 0}, "multiple_of must"),
        ({"multiple_of": 2.0}, "multiple_of must"),
        ({"multiple_of": 2, "max_samples": 1}, "max_samples must be at least multiple_of=2"),
        ({"cost": "sum", "buckets": [10]}, "buckets must be None"),
        ({"lengths": GRAPHS}, 'need cost="sum"'),
        ({"lengths": GRAPHS, "cost": "sum"}, "as many budgets in max_elements"),
        ({"lengths": GRAPHS, "max_elements": [20, 20]}, 'one integer unless cost="sum"'),
        ({"lengths": GRAPHS, "max_elements": [20] * 3, "cost": "sum"}, "rows of 3 ints"),
        ({"lengths": -GRAPHS, "max_elements": [20] * 2, "cost": "sum"}, r"lengths\[0\] is \[-5"),
        ({"max_elements": [20, 20], "cost": "sum"}, "rows of 2 ints"),
        ({"max_elements": [], "cost": "sum"}, "max_elements must"),
        ({"lengths": GRAPHS, "max_elements": [20, 0], "cost": "sum"}, "max_elements must"),
    ],
)
def test_a_bad_option_is_named(options, text):
    with pytest.raises(BatchError, match=text):
        small(**options)


@pytest.mark.parametrize("options", NEW_OPTIONS)
def test_a_run_resumes_from_every_position(options):
    whole = epoch_of(small(**options), 2)
    for steps in range(len(whole) + 1):
        saved, resumed = small(**options), small(**options)
        saved.set_epoch(2)
        seen = list(islice(saved, steps))
        resumed.load_state_dict(json.loads(json.dumps(saved.state_dict())))
        assert seen + list(resumed) == whole


@pytest.mark.parametrize(
    ("then", "now", "text"),
    [
        ({}, {"cost": "sum"}, "cost was 'padded' and is now 'sum'"),
        ({"cost": "sum"}, {}, "cost was 'sum' and is now 'padded'"),
        ({"multiple_of": 2}, {}, "multiple_of was 2 and is now 1"),
        (NEW_OPTIONS[2], NEW_OPTIONS[2] | {"lengths": GRAPHS[:, ::-1]}, "lengths was"),
        (NEW_OPTIONS[2], NEW_OPTIONS[2] | {"max_elements": [20, 26]}, r"is now \[20, 26\]"),
    ],
)
def test_a_state_for_other_batches_is_refused(then, now, text):
    with pytest.raises(BatchError, match=text):
        small(**now).load_state_dict(small(**then).state_dict())


# Users have states that count these batches. Never edit them.
@pytest.mark.parametrize(
    ("options", "batches"),
    [
        (NEW_OPTIONS[0], [[17, 10, 14], [6, 11, 7, 15], [4, 5, 8, 13], [12, 1, 0, 3], [2, 16, 9]]),
        (
            NEW_OPTIONS[1],
            [[2, 7], [16, 11, 5, 13, 15, 3], [14, 8, 1, 10], [17, 6], [12, 4], [9, 0]],
        ),
        (NEW_OPTIONS[2], [[11, 8, 4, 16], [7, 13, 10, 14], [12, 2], [5, 1, 17, 3], [15, 0, 9, 6]]),
    ],
)
def test_version_2_states_keep_their_meaning(options, batches):
    assert epoch_of(small(**options), 3) == batches
