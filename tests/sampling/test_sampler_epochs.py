"""How trainers move a `BudgetSampler` from epoch to epoch, and what its pickles hold."""

import copy
import pickle
import pickletools
from itertools import islice

import pytest

from anybatch import BatchError, BudgetSampler
from tests.sampling.test_sampler import LENGTHS, epoch_of, small, state_after
from tests.sampling.test_sampler_costs import NEW_OPTIONS


def trainers_pass(sampler, number):
    sampler.sampler.set_epoch(number)
    return list(sampler)


def epochs(*numbers):
    return [epoch_of(small(), number) for number in numbers]


def test_a_trainer_alone_chooses_the_epoch():
    sampler = small()
    assert [trainers_pass(sampler, number) for number in (2, 3, 3, 0)] == epochs(2, 3, 3, 0)


def test_a_trainer_counts_on_from_the_users_epoch():
    sampler = small()
    sampler.set_epoch(5)
    assert [trainers_pass(sampler, number) for number in (0, 0, 1, 2)] == epochs(5, 5, 6, 7)
    sampler.set_epoch(1)
    assert [trainers_pass(sampler, number) for number in (3, 4, 0)] == epochs(1, 2, 0)


@pytest.mark.parametrize("first", [0, 2, 7])
@pytest.mark.parametrize("steps", range(len(small()) + 1))
def test_a_trainer_counts_on_from_a_loaded_state(first, steps):
    sampler = small()
    sampler.load_state_dict(state_after(steps))
    assert trainers_pass(sampler, first) == epoch_of(small(), 2)[steps:]
    assert trainers_pass(sampler, first + 1) == epoch_of(small(), 3)


def test_a_trainers_bad_epoch_is_named():
    with pytest.raises(BatchError, match=r"^epoch must"):
        small().sampler.set_epoch(-1)


def test_the_attributes_that_trainers_look_for_can_still_be_set():
    sampler = small()
    assert not hasattr(sampler, "batch_size")
    sampler.sampler, sampler.batch_size = sampler, None
    twin = pickle.loads(pickle.dumps(sampler))
    assert twin.sampler is twin and twin.batch_size is None


def pickled(sampler):
    return pickle.loads(pickle.dumps(sampler))


@pytest.mark.parametrize("duplicate", [pickled, copy.copy, copy.deepcopy])
@pytest.mark.parametrize(
    "options", [{}, {"buckets": [4, 10]}, {"buckets": [4, 10], "aligned": True}, *NEW_OPTIONS]
)
def test_a_copy_goes_on_as_the_original_does(options, duplicate):
    options = options | {"rank": 1, "world_size": 2}
    saved, sampler = small(**options), small(**options)
    saved.set_epoch(4)
    list(islice(saved, 1))
    sampler.load_state_dict(saved.state_dict())
    sampler.sampler.set_epoch(0)

    twin = duplicate(sampler)
    assert (twin.state_dict(), repr(twin)) == (saved.state_dict(), repr(saved))
    for one in twin, sampler:
        assert list(one) == epoch_of(saved, 4)[1:]
        assert trainers_pass(one, 1) == epoch_of(saved, 5)


class Named(BudgetSampler):
    def __init__(self, name):
        super().__init__(LENGTHS, 20)
        self.name = name


def test_a_subclass_pickles_with_its_attributes():
    twin = pickled(Named("train"))
    assert (type(twin), twin.name, list(twin)) == (Named, "train", list(small()))


@pytest.mark.parametrize("options", [{}, *NEW_OPTIONS])
def test_a_pickle_names_nothing_private(options):
    sampler = small(**options)
    trainers_pass(sampler, 1)
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(sampler))]
    assert {text for text in texts if str(text).startswith("anybatch")} == {"anybatch"}


def test_a_pickle_passes_its_options_to_the_constructor_which_refuses_unknown_ones():
    stored = pickle.dumps(small(multiple_of=2), protocol=2)
    with pytest.raises(TypeError, match="unexpected keyword argument 'multiply_by'"):
        pickle.loads(stored.replace(b"multiple_of", b"multiply_by"))


def test_a_pickle_of_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("anybatch._sampling.sampler._PICKLE_VERSION", 4)
        stored = pickle.dumps(small())
    with pytest.raises(BatchError, match=r"format 4.*Upgrade"):
        pickle.loads(stored)
