"""Each pipeline of the manual is stopped and resumed at random places, twice in a row.

The run then equals one that was not stopped, or its state is refused. A source that repeats itself
is never refused.
"""

import pickle
import random
from functools import cache
from itertools import islice

import datasets
import grain
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import anybatch as ab
import anybatch_adapters.grain
from anybatch._packing import resumable

pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital")

COUNT, EPOCHS, TRIALS = 30, 2, 6
# All are equally long, so that only their contents tell them apart.
SAMPLES = [{"ids": [n] * 3} for n in range(1, COUNT + 1)]
IN_LINE = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
COLLATE = ab.Batcher()
fresh_seeds = random.Random()  # as an unseeded shuffle draws another in each run


@pytest.fixture(autouse=True)
def _many_starts_and_the_same_seeds(monkeypatch):
    fresh_seeds.seed(0)
    monkeypatch.setattr(resumable, "_SAMPLES_APART", 5)
    monkeypatch.setattr(resumable, "_SHARE_OF_TIME", float("inf"))


@cache
def table():
    return datasets.Dataset.from_list(SAMPLES)


def shuffled(seed):
    return random.Random(seed).sample(SAMPLES, COUNT)


class Rerun:
    """Hides the state of a source, which is then read from its start."""

    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return (one for one in self.samples)


def buffered():
    return table().to_iterable_dataset(num_shards=2).shuffle(seed=0, buffer_size=6)


STREAMS = {
    "ordered": lambda: SAMPLES,
    "ordered, with a state": lambda: table().to_iterable_dataset(num_shards=2),
    "seeded": lambda: shuffled(0),
    "seeded, with a state": lambda: grain_samples(0),
    "unseeded": lambda: shuffled(fresh_seeds.getrandbits(31)),
    "unseeded, with a state": lambda: grain_samples(fresh_seeds.getrandbits(31)),
    "buffered": buffered,
    "hidden buffer": lambda: Rerun(buffered()),
}


def grain_samples(seed):
    return grain.MapDataset.source(SAMPLES).shuffle(seed=seed).to_iter_dataset(IN_LINE)


def rows(samples):
    return ab.pack(samples, 7, window=4, resumable=True)


class Packed(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return rows(self.samples)


def packed_loader(samples):
    return StatefulDataLoader(Packed(samples), batch_size=2, collate_fn=COLLATE)


def grain_batches(samples):
    return anybatch_adapters.grain.pack(samples, 7, window=4).batch(2, batch_fn=COLLATE)


class Grains:
    """Gives one of Grain's iterators the methods of the others."""

    def __init__(self, dataset):
        self.batches = iter(dataset)
        self.state_dict, self.load_state_dict = self.batches.get_state, self.batches.set_state

    def __iter__(self):
        return self.batches


PIPELINES = {
    "pack": rows,
    "pack in a loader": packed_loader,
    "pack in Grain": lambda samples: Grains(grain_batches(samples)),
    "prefetch": lambda samples: ab.prefetch(samples, "numpy"),
    "prefetch of pack in a loader": lambda samples: ab.prefetch(packed_loader(samples), "torch"),
    "prefetch of pack in Grain": lambda samples: ab.prefetch(grain_batches(samples), "numpy"),
}


def ids_in(batches):
    return [np.ravel(made["ids"]).tolist() for made in batches]


def assert_each_once(batches):
    assert np.bincount(np.concatenate(batches))[1:].tolist() == [3] * COUNT


def stored(state):
    return pickle.loads(pickle.dumps(state))


def with_stops(make, stops):
    """Return the batches of a run that is built anew and resumed after so many steps each time."""
    found, running = [], make()
    batches = iter(running)
    for steps in stops:
        found += ids_in(islice(batches, steps))
        state, running = stored(running.state_dict()), make()
        running.load_state_dict(state)
        batches = iter(running)
    return found + ids_in(batches)


@pytest.mark.parametrize(
    ("pipeline", "stream"),
    [
        (pipeline, stream)
        for pipeline in PIPELINES
        for stream in STREAMS
        if "Grain" not in pipeline or stream.endswith("seeded, with a state")
    ],
)
def test_a_stream_resumes_or_is_refused(pipeline, stream):
    def make():
        return PIPELINES[pipeline](STREAMS[stream]())

    expected, rng = ids_in(make()), random.Random(pipeline + stream)
    refusals = 0
    for _ in range(TRIALS):
        first, second = sorted(rng.choices(range(len(expected) + 1), k=2))
        try:
            found = with_stops(make, [first, second - first])
        except ab.BatchError as error:
            assert "state is from other" in str(error)
            refusals += 1
            continue
        assert_each_once(found)
        assert found == expected or "unseeded" in stream  # which was stopped before any batch
    assert bool(refusals) == stream.startswith(("unseeded", "buffered"))


def loader_of(kind, **options):
    return kind(SAMPLES, collate_fn=COLLATE, **{"batch_size": 4} | options)


def sampled(kind):
    return loader_of(kind, batch_size=1, batch_sampler=ab.BudgetSampler([3] * COUNT, 12))


def unseeded(kind):
    torch.manual_seed(fresh_seeds.getrandbits(31))
    return loader_of(kind, shuffle=True)


LOADERS = {
    "ordered": lambda: loader_of(DataLoader),
    "ordered, with a state": lambda: loader_of(StatefulDataLoader),
    "seeded": lambda: sampled(DataLoader),
    "seeded, with a state": lambda: sampled(StatefulDataLoader),
    "unseeded": lambda: unseeded(DataLoader),
    "unseeded, with a state": lambda: unseeded(StatefulDataLoader),
    "a stream": lambda: table().to_iterable_dataset().batch(4),
    "a stream in a loader": lambda: StatefulDataLoader(
        table().to_iterable_dataset(), batch_size=4, collate_fn=COLLATE
    ),
    "buffered": lambda: StatefulDataLoader(buffered(), batch_size=4, collate_fn=COLLATE),
}


def train(loader, checkpoint=None):
    """Yield, as in a training loop, a checkpoint after each step and after each epoch."""
    batches = ab.prefetch(loader, "numpy")
    set_epoch = getattr(getattr(loader, "batch_sampler", None), "set_epoch", lambda epoch: None)
    first_epoch, state = checkpoint or (0, None)
    set_epoch(first_epoch)
    if state:
        batches.load_state_dict(stored(state))
    for epoch in range(first_epoch, EPOCHS):
        set_epoch(epoch)
        for made in batches:
            yield ids_in([made]), (epoch, batches.state_dict())
        yield [], (epoch + 1, batches.state_dict())


@pytest.mark.parametrize("name", LOADERS)
def test_epochs_through_one_prefetch_resume_or_are_refused(name):
    make, rng = LOADERS[name], random.Random(name)
    whole = [step for step, _ in train(make())]
    per_epoch = len(whole) // EPOCHS
    around_the_end = [(per_epoch + n, per_epoch + n + 1) for n in (-1, 0)]
    anywhere = [sorted(rng.sample(range(1, len(whole)), 2)) for _ in range(TRIALS)]
    refusals = 0
    for first, second in around_the_end + anywhere:
        found, checkpoint = [], None
        try:
            for steps in first, second - first, None:
                for step, checkpoint in islice(train(make(), checkpoint), steps):  # noqa: B007, B020
                    found.append(step)
        except ab.BatchError as error:
            assert "state is from other" in str(error)
            refusals += 1
            continue
        assert len(found) == len(whole) and (found == whole or "unseeded" in name)
        for start in range(0, len(whole), per_epoch):
            assert_each_once([ids for step in found[start : start + per_epoch] for ids in step])
    assert bool(refusals) == (name in ("unseeded", "buffered"))


@pytest.mark.parametrize("pipeline", ["pack", "prefetch"])
@pytest.mark.parametrize("read_before", [4, None], ids=["a few", "all"])
def test_a_state_from_before_the_first_item_of_a_second_pass_gives_all_of_it(pipeline, read_before):
    used, fresh = (table().to_iterable_dataset() for _ in range(2))
    list(islice(used, read_before))
    running = PIPELINES[pipeline](fresh)
    running.load_state_dict(stored(PIPELINES[pipeline](used).state_dict()))
    assert_each_once(ids_in(running))


def test_the_epoch_after_a_resumed_one_is_whole():
    """`datasets` starts every pass from the state that was last loaded."""
    first, stream = rows(table().to_iterable_dataset()), table().to_iterable_dataset()
    before = ids_in(islice(first, 8))
    second = rows(stream)
    second.load_state_dict(first.state_dict())
    assert_each_once(before + ids_in(second))
    assert_each_once(ids_in(rows(stream)))
