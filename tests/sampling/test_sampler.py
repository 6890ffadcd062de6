import json
import pickle
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anybatch import BatchError, BudgetSampler, ShapeError

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)

LENGTHS = [5, 3, 8, 1, 9, 2, 7, 7, 4, 6, 3, 3, 10, 2, 5, 0, 3, 7]


def log_normal(count):
    lengths = np.random.default_rng(0).lognormal(np.log(100), 0.9, count)
    return lengths.round().clip(1, 1024).astype(int)


def small(**options):
    return BudgetSampler(**{"lengths": LENGTHS, "max_elements": 20} | options)


def epoch_of(sampler, epoch):
    sampler.set_epoch(epoch)
    return list(sampler)


def groups(batches):
    return set(map(frozenset, batches))


def fewest_batches(lengths, fits):
    """Search all ways to cut the sorted lengths."""
    ordered, fewest = sorted(lengths), [0]
    for stop in range(1, len(ordered) + 1):
        fewest.append(1 + min(fewest[at] for at in range(stop) if fits(ordered[at:stop])))
    return fewest[-1]


@quick
@given(
    lengths=st.lists(st.integers(0, 30), max_size=40),
    max_elements=st.integers(32, 150),
    max_samples=st.none() | st.integers(1, 9),
    buckets=st.none() | st.lists(st.integers(1, 31), max_size=3).map(lambda b: [32, *b]),
    shuffle=st.booleans(),
    world_size=st.integers(1, 7),
    epoch=st.integers(0, 3),
)
def test_ranks_share_every_index_once_within_the_budget(
    lengths, max_elements, max_samples, buckets, shuffle, world_size, epoch
):
    def fits(batch):
        width = min(b for b in buckets if b >= max(batch)) if buckets else max(*batch, 1)
        return len(batch) * width <= max_elements and len(batch) <= (max_samples or len(batch))

    def sampler(rank):
        options = {"max_samples": max_samples, "buckets": buckets, "shuffle": shuffle}
        return BudgetSampler(lengths, max_elements, **options, rank=rank, world_size=world_size)

    per_rank = -(-fewest_batches(lengths, fits) // world_size)
    if per_rank * world_size > len(lengths):
        with pytest.raises(BatchError, match=f"world_size={world_size} ranks can't get equally"):
            sampler(0)
        return
    shares = [epoch_of(sampler(rank), epoch) for rank in range(world_size)]
    assert {len(sampler(0)), *map(len, shares)} == {per_rank}
    batches = list(chain(*shares))
    assert sorted(chain(*batches)) == list(range(len(lengths)))
    assert all(batch and fits([lengths[i] for i in batch]) for batch in batches)


def test_one_batch_is_split_as_often_as_the_ranks_need():
    shares = [list(BudgetSampler([1] * 7, 100, rank=rank, world_size=7)) for rank in range(7)]
    assert sorted(shares) == [[[index]] for index in range(7)]


def test_batches_are_nearly_all_real_elements():
    lengths = log_normal(20_000)
    padded = sum(len(batch) * lengths[batch].max() for batch in BudgetSampler(lengths, 8192))
    assert lengths.sum() / padded >= 0.97


@pytest.mark.parametrize("lengths", [log_normal(5000), range(1000, 3000)], ids=["ties", "no ties"])
def test_epochs_and_seeds_change_who_shares_a_batch(lengths):
    sampler = BudgetSampler(lengths, 30_000)
    first = list(sampler)
    for other in epoch_of(sampler, 1), list(BudgetSampler(lengths, 30_000, seed=1)):
        assert len(groups(first) & groups(other)) < len(first) / 4
    assert epoch_of(sampler, 0) == list(sampler) == list(BudgetSampler(lengths, 30_000)) == first


def test_the_next_seed_is_not_the_next_epoch():
    assert list(small(seed=1)) != epoch_of(small(seed=0), 1)


def test_shuffled_batches_come_in_no_order_of_length():
    lengths = log_normal(20_000)
    longest = [lengths[batch].max() for batch in BudgetSampler(lengths, 8192)]
    assert abs(np.corrcoef(longest, range(len(longest)))[0, 1]) < 0.2


def test_without_shuffle_the_longest_come_first_in_every_epoch():
    sampler = BudgetSampler([2, 9, 3, 8, 2], 18, shuffle=False)
    assert list(sampler) == epoch_of(sampler, 3) == [[1, 3], [2, 0, 4]]


def test_without_shuffle_the_largest_buckets_come_first():
    sampler = BudgetSampler([1, 5, 3, 8], 16, buckets=[4, 8], shuffle=False)
    assert list(sampler) == [[1, 3], [0, 2]]


def test_a_sample_whose_bucket_is_over_the_budget_is_named_with_its_own_length():
    with pytest.raises(ShapeError, match="buckets: sample 1, of length up to 40\n"):
        BudgetSampler([1, 40, 3], 48, buckets=[8, 64])


def test_fewer_samples_than_ranks_need_fewer_ranks():
    with pytest.raises(BatchError, match=r"only 3 samples\.\nUse fewer ranks, or"):
        BudgetSampler([1, 1, 1], 48, world_size=4)


def test_indexing_gives_the_batches_of_the_chosen_epoch():
    sampler = small()
    batches = epoch_of(sampler, 2)
    assert [sampler[i] for i in range(len(sampler))] == batches
    assert (sampler[1:3], sampler[::-2]) == (batches[1:3], batches[::-2])
    assert {type(index) for index in sampler[-1]} == {int}
    with pytest.raises(IndexError):
        sampler[len(sampler)]


@pytest.mark.parametrize("form", [tuple, iter, np.uint8, lambda x: np.array(x, ">u8")])
def test_lengths_may_be_any_iterable_of_ints(form):
    sampler = small(lengths=form(LENGTHS), max_elements=np.int32(1000), seed=np.int64(3))
    expected = small(max_elements=1000, seed=3)
    assert list(sampler) == list(expected)
    assert json.dumps(sampler.state_dict()) == json.dumps(expected.state_dict())


@pytest.mark.parametrize("buckets", [None, [4, 10]])
def test_later_edits_of_the_lengths_change_nothing(buckets):
    lengths = np.array(LENGTHS)
    sampler = small(lengths=lengths, buckets=buckets)
    lengths[:] = 1
    assert epoch_of(sampler, 1) == epoch_of(small(buckets=buckets), 1)


def test_the_budget_may_be_as_good_as_endless():
    assert [len(batch) for batch in small(max_elements=10**30, max_samples=6)] == [6, 6, 6]


@pytest.mark.parametrize(
    ("options", "text", "samples"),
    [
        ({"max_elements": 8}, "max_elements=8: samples 4, 12, of length up to 10", (4, 12)),
        ({"buckets": [9, 4]}, "the largest of buckets, 9: sample 12,", (12,)),
        ({"buckets": [8, 32]}, "max_elements=20 once padded to buckets: samples 4, 12", (4, 12)),
    ],
)
def test_a_sample_that_fits_no_batch_is_named(options, text, samples):
    with pytest.raises(ShapeError, match=text) as caught:
        small(**options)
    assert caught.value.samples == samples


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("lengths", v) for v in (5, [1.5], [[1]], [[1], 2], [-1], [True], "12", {1: 2}, [2**63])],
        *[("max_elements", v) for v in (0, 20.0, True, None)],
        ("max_samples", 0),
        *[("buckets", v) for v in (16, [], [0, 16], [16.5])],
        ("shuffle", "no"),
        *[("seed", v) for v in (None, -1, 0.5)],
        *[("rank", v) for v in (-1, 1)],
        ("world_size", 0),
    ],
)
def test_a_bad_option_is_named_when_the_sampler_is_built(name, value):
    with pytest.raises(BatchError, match=f"^{name} must"):
        small(**{name: value})


def test_a_bad_epoch_is_named():
    with pytest.raises(BatchError, match=r"^epoch must"):
        small().set_epoch(1.5)


def state_after(steps, epoch=2, **options):
    sampler = small(**options)
    sampler.set_epoch(epoch)
    assert len(list(islice(sampler, steps))) == steps
    return json.loads(json.dumps(sampler.state_dict()))


@pytest.mark.parametrize("steps", range(len(small()) + 1))
@pytest.mark.parametrize("set_epoch", ["never", "before", "after"])
def test_a_state_resumes_once_where_it_was_saved(steps, set_epoch):
    state, whole, sampler = state_after(steps), epoch_of(small(), 2), small()
    if set_epoch == "before":
        sampler.set_epoch(2)
    sampler.load_state_dict(state)
    if set_epoch == "after":
        sampler.set_epoch(2)
    assert sampler.state_dict() == state
    assert len(sampler) == len(whole)
    assert list(sampler) == whole[steps:]
    assert list(sampler) == whole


def test_another_epoch_starts_from_its_beginning():
    sampler = small()
    sampler.load_state_dict(state_after(3))
    assert epoch_of(sampler, 3) == epoch_of(small(), 3)


def test_the_state_of_a_finished_epoch_leaves_the_next_one_chosen():
    sampler = small()
    sampler.set_epoch(3)
    sampler.load_state_dict(state_after(len(sampler)))
    assert list(sampler) == epoch_of(small(), 3)


@pytest.mark.parametrize("steps", [2, len(small())])
def test_a_running_sampler_rolls_back(steps):
    sampler = small()
    epoch_of(sampler, 5)
    sampler.load_state_dict(state_after(steps))
    assert sampler.state_dict() == state_after(steps)
    assert list(sampler) == epoch_of(small(), 2)[steps:]


def test_an_abandoned_iteration_is_not_resumed():
    sampler = small()
    next(iter(sampler))
    batches = iter(sampler)
    assert sampler.state_dict()["yielded"] == 0
    assert list(batches) == list(small())


def test_a_pass_takes_its_epoch_at_its_first_batch():
    sampler = small()
    batches = iter(sampler)
    sampler.set_epoch(3)
    first = next(batches)
    sampler.set_epoch(4)
    assert first == epoch_of(small(), 3)[0]
    with pytest.raises(BatchError, match=r"epoch 4 was chosen too late.*of epoch 3"):
        next(batches)
    assert list(sampler) == epoch_of(small(), 4)


def test_one_ranks_state_serves_all():
    sampler = small(rank=1, world_size=2)
    sampler.load_state_dict(state_after(1, rank=0, world_size=2))
    assert list(sampler) == epoch_of(small(rank=1, world_size=2), 2)[1:]


def test_a_sampler_pickles_while_it_is_iterated():
    sampler = small()
    next(iter(sampler))
    twin = pickle.loads(pickle.dumps(sampler))
    assert (twin.state_dict(), repr(twin)) == (sampler.state_dict(), repr(sampler))
    assert list(twin) == list(sampler)


def test_editing_a_state_leaves_the_sampler_alone():
    sampler = small(buckets=[4, 10])
    sampler.state_dict()["options"]["buckets"].clear()
    assert sampler.state_dict()["options"]["buckets"] == [4, 10]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lengths", LENGTHS[::-1]),
        ("max_elements", 21),
        ("max_samples", 3),
        ("buckets", [10]),
        ("shuffle", False),
        ("seed", 1),
        ("world_size", 2),
    ],
)
def test_a_state_for_other_batches_is_refused(name, value):
    sampler = small(**{name: value})
    with pytest.raises(BatchError, match=f"other batches\n  {name} was .* and is now .*\nBuild"):
        sampler.load_state_dict(state_after(1))
    assert list(sampler) == list(small(**{name: value}))


@pytest.mark.parametrize(
    ("state", "text"),
    [
        (None, "no version"),
        ({}, "no version"),
        ({"version": 4}, "version 4.*Upgrade"),
        ({"version": 1}, "no options"),
        (state_after(1) | {"epoch": None}, "'epoch'"),
        (state_after(1) | {"yielded": -1}, "'yielded'"),
        (state_after(1) | {"yielded": 99}, "is 99, but an epoch has"),
    ],
)
def test_an_unreadable_state_is_refused(state, text):
    with pytest.raises(BatchError, match=text):
        small().load_state_dict(state)


# Users have states like these on disk. Never edit them or the batches that they lead to.
@pytest.mark.parametrize(
    ("lengths", "state", "rest"),
    [
        (
            range(200, 224),
            """{"version": 1, "epoch": 3, "yielded": 1,
            "options": {"lengths": "24 lengths, sha256 f63c7b6b6c848983",
            "max_elements": 1100, "max_samples": null, "buckets": null,
            "shuffle": true, "seed": 7, "world_size": 1}}""",
            [[1, 0, 2, 4, 3], [18, 19, 13, 15, 17], [22, 23, 21, 20], [7, 8, 10, 5, 6]],
        ),
        (
            LENGTHS,
            """{"version": 1, "epoch": 3, "yielded": 1,
            "options": {"lengths": "18 lengths, sha256 bfa1a629dbdb40e8",
            "max_elements": 30, "max_samples": 5, "buckets": [4, 10],
            "shuffle": true, "seed": 1, "world_size": 2}}""",
            [[17, 7, 4], [5, 11, 13]],
        ),
    ],
)
def test_version_1_states_keep_their_meaning(lengths, state, rest):
    state = json.loads(state)
    sampler = BudgetSampler(**state["options"] | {"lengths": lengths})
    sampler.load_state_dict(state)
    assert list(sampler) == rest
