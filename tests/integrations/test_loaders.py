"""What anybatch finds out about the loader that is calling it."""

from itertools import islice

import numpy as np
import pytest

import anybatch as ab

torch = pytest.importorskip("torch")
StatefulDataLoader = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
DataLoader = torch.utils.data.DataLoader
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork", "ignore:This DataLoader will create", "ignore:.*set_vital"
)

LENGTHS = np.random.default_rng(0).integers(1, 9, 40)
SAMPLES = [{"ids": np.full(length, 1 + i)} for i, length in enumerate(LENGTHS)]


def new_sampler(state=None):
    sampler = ab.BudgetSampler(LENGTHS, 24)
    if state:
        sampler.load_state_dict(state)
    return sampler


def indices(sampler, kind=DataLoader, **options):
    return kind(range(len(LENGTHS)), batch_sampler=sampler, collate_fn=list, **options)


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize("workers", [0, 2])
def test_the_samplers_state_is_as_of_the_last_batch_that_the_loop_took(kind, start, workers):
    sampler, epoch = new_sampler(new_sampler().state_dict() | {"yielded": start}), new_sampler()[:]
    for taken, batch in enumerate(indices(sampler, kind, num_workers=workers), start + 1):
        assert [batch, *new_sampler(sampler.state_dict())] == epoch[taken - 1 :]
    assert taken == sampler.state_dict()["yielded"] == len(epoch)


def test_the_samplers_state_is_right_after_a_break_in_a_later_epoch():
    sampler = new_sampler()
    batches = indices(sampler, num_workers=1, persistent_workers=True)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        first = list(islice(batches, 2))
        assert first + list(new_sampler(sampler.state_dict())) == sampler[:]


@pytest.mark.parametrize(
    "reader",
    [
        lambda sampler: ab.prefetch(indices(sampler), "numpy"),
        lambda sampler: ab.prefetch(indices(sampler, StatefulDataLoader), "numpy"),
        lambda sampler: indices(sampler, num_workers=1, in_order=False),
    ],
)
def test_the_samplers_state_is_refused_where_it_is_ahead_by_an_unknown_number(reader):
    sampler = new_sampler()
    for _ in reader(sampler):
        with pytest.raises(ab.BatchError, match="drawn ahead"):
            sampler.state_dict()
    sampler.set_epoch(1)
    assert list(new_sampler(sampler.state_dict())) == sampler[:]


class Counting(torch.utils.data.IterableDataset):
    """Samples that keep their own place."""

    position = 0

    def read(self):
        while self.position < len(SAMPLES):
            self.position += 1
            yield SAMPLES[self.position - 1]

    def __iter__(self):
        return self.read()

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Packing(Counting):
    def __init__(self, **options):
        self.options = {"size": 16, "window": 10, **options}


class YieldsFrom(Packing):
    def __iter__(self):
        yield from ab.pack(self.read(), **self.options)


class ReturnsAGenerator(Packing):
    def __iter__(self):
        return self.rows()

    def rows(self):
        for row in ab.pack(self.read(), **self.options):
            yield dict(row)


class Maps(Packing):
    def __iter__(self):
        return map(dict, ab.pack(self.read(), **self.options))


class Returns(Packing):
    def __iter__(self):
        return ab.pack(self.read(), **self.options)


def rows_of(samples, options):
    yield from ab.pack(samples, **options)


class CallsAFunction(Packing):
    def __iter__(self):
        return rows_of(self.read(), self.options)


class Delegates(torch.utils.data.IterableDataset):
    def __init__(self):
        self.rows, self.state = None, None

    def __iter__(self):
        self.rows = ab.pack(Counting(), 16, window=10, resumable=True)
        if self.state:
            self.rows.load_state_dict(self.state)
        yield from self.rows

    def state_dict(self):
        return self.rows.state_dict()

    def load_state_dict(self, state):
        self.state = state


HIDING = [YieldsFrom, ReturnsAGenerator, Maps, CallsAFunction]


def ids(rows):
    return sorted(i for row in rows for i in set(row["ids"].ravel().tolist()) if i)


@pytest.mark.parametrize("form", HIDING)
@pytest.mark.parametrize("options", [{}, {"resumable": True}])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_datasets_own_state_must_not_leave_out_the_window(form, options, workers):
    rows = iter(StatefulDataLoader(form(**options), 2, num_workers=workers))
    with pytest.raises(ab.BatchError, match=rf"(?s)state of {form.__name__} .*resumable=True"):
        next(rows)
    if workers:
        rows._shutdown_workers()


@pytest.mark.parametrize("form", [YieldsFrom, ReturnsAGenerator, Maps, Returns])
def test_a_pack_that_was_not_told_is_refused_in_such_a_dataset_without_a_loader_too(form):
    with pytest.raises(ab.BatchError, match="resumable=True"):
        next(iter(form()))


@pytest.mark.parametrize("form", [*HIDING, Returns])
def test_such_a_dataset_may_say_that_it_does_not_resume(form):
    assert ids(StatefulDataLoader(form(resumable=False), 2)) == list(range(1, 41))


def test_a_dataset_that_hides_nothing_is_not_refused():
    assert ids(DataLoader(Returns(resumable=True), 2)) == list(range(1, 41))
    assert ids(rows_of(Counting(), {"size": 16})) == list(range(1, 41))


def test_a_dataset_may_yield_from_rows_whose_state_it_gives():
    running, resumed = StatefulDataLoader(Delegates(), 2), StatefulDataLoader(Delegates(), 2)
    first = list(islice(running, 2))
    resumed.load_state_dict(running.state_dict())
    assert ids(first + list(resumed)) == list(range(1, 41))
