"""Through real loaders, a run that is stopped and resumed gives the batches of one that was not."""

from itertools import islice

import datasets
import grain
import numpy as np
import pytest
from torch.utils.data import IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import anybatch as ab
import anybatch_adapters.grain
from anybatch._data.packing import starts
from tests.data.sources import Cursor, through_json

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*set_vital")

SIZE = 16
LENGTHS = np.random.default_rng(0).integers(1, 24, 200)
SAMPLES = [{"ids": np.full(length, place)} for place, length in enumerate(LENGTHS, 1)]
OPTIONS = {"too_long": "split", "window": 6}
IN_LINE = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)


def ids_in(batches):
    return [batch["ids"].tolist() for batch in batches]


def assert_all_seen_once(batches, count):
    seen = np.bincount(np.concatenate([np.ravel(ids) for ids in batches]))
    assert seen[1:].tolist() == LENGTHS[:count].tolist()


def run_with_states(batches, get_state):
    """Return a run's batches, and its state before each of them and after the last."""
    found, states = [], [through_json(get_state())]
    for batch in batches:
        found.append(batch["ids"].tolist())
        states.append(through_json(get_state()))
    return found, states


def shuffled(count):
    return grain.MapDataset.source(SAMPLES[:count]).shuffle(seed=1)


def test_all_samples_of_a_grain_iterator_are_seen_through_pack():
    def rows():
        return ab.pack(iter(shuffled(200).to_iter_dataset(IN_LINE)), 32, resumable=True)

    first, second = rows(), rows()
    before = ids_in(islice(first, 5))
    second.load_state_dict(through_json(first.state_dict()))
    assert_all_seen_once(before + ids_in(second), 200)


def grain_batches(count):
    rows = anybatch_adapters.grain.pack(shuffled(count).to_iter_dataset(IN_LINE), SIZE, **OPTIONS)
    return rows.batch(2, batch_fn=ab.Batcher())


@pytest.mark.parametrize("threaded", [False, True])
def test_a_grain_pipeline_resumes_anywhere(threaded):
    dataset = grain_batches(16)
    if threaded:
        dataset = grain.experimental.ThreadPrefetchIterDataset(dataset, prefetch_buffer_size=3)
    whole = iter(dataset)
    expected, states = run_with_states(whole, whole.get_state)
    assert_all_seen_once(expected, 16)
    for stop, state in enumerate(states):
        for batches in iter(dataset), whole:  # a new iterator, and one that has ended
            batches.set_state(state)
            assert ids_in(batches) == expected[stop:]


@pytest.mark.spawns
def test_a_grain_pipeline_with_workers_resumes_anywhere():
    dataset = grain_batches(30).mp_prefetch(grain.MultiprocessingOptions(2))
    whole = iter(dataset)
    expected, states = run_with_states(whole, whole.get_state)
    assert_all_seen_once(expected, 30)
    # Starting a worker takes seconds. So one iterator serves all stops, and ends only once.
    batches = iter(dataset)
    for stop in reversed(range(len(expected) - 4)):
        batches.set_state(states[stop])
        assert ids_in(islice(batches, 2)) == expected[stop : stop + 2]
    assert ids_in(batches) == expected[2:]


def test_grains_pack_takes_a_map_dataset_and_refuses_bad_arguments_at_once():
    rows = anybatch_adapters.grain.pack(shuffled(20), SIZE, resumable=True, **OPTIONS)
    assert isinstance(rows, grain.IterDataset)
    assert ids_in(rows) == ids_in(ab.pack(shuffled(20), SIZE, **OPTIONS))
    with pytest.raises(ab.BatchError, match=r"^too_long must be"):
        anybatch_adapters.grain.pack(shuffled(20), SIZE, too_long="drop")
    with pytest.raises(ab.BatchError, match=r"not a list.*call anybatch.pack"):
        anybatch_adapters.grain.pack(SAMPLES, SIZE)


def test_grains_pack_does_not_seem_to_end_after_an_error():
    samples = grain.MapDataset.source([{"ids": [1, 1]}, {"ids": [2, 2, 2]}, {"ids": [3]}])
    rows = iter(anybatch_adapters.grain.pack(samples, 2, window=1))
    start = rows.get_state()
    next(rows)
    with pytest.raises(ab.ShapeError, match="sample 1 has length 3"):
        next(rows)
    with pytest.raises(ab.BatchError, match="can't go on after an error"):
        next(rows)
    rows.set_state(start)
    assert next(rows)["ids"].tolist() == [1, 1]


class Packed(IterableDataset):
    def __init__(self, source, count):
        self.source, self.count = source, count

    def __iter__(self):
        worker = get_worker_info()
        share = slice(worker.id, self.count, worker.num_workers) if worker else slice(self.count)
        return ab.pack(self.source(SAMPLES[share]), SIZE, resumable=True, **OPTIONS)


def packed_loader(source, workers, count=14):
    dataset, timeout = Packed(source, count), 60 if workers else 0
    return StatefulDataLoader(
        dataset, batch_size=2, collate_fn=ab.Batcher(), num_workers=workers, timeout=timeout
    )


@pytest.mark.parametrize(("source", "workers"), [(iter, 0), (Cursor, 0), (Cursor, 2)])
def test_a_stateful_data_loader_resumes_anywhere(source, workers):
    whole = packed_loader(source, workers)
    expected, states = run_with_states(whole, whole.state_dict)
    assert_all_seen_once(expected, 14)
    for stop, state in enumerate(states):
        loader = packed_loader(source, workers)
        loader.load_state_dict(state)
        assert ids_in(loader) == expected[stop:]


def streamed(count):
    rows = [{"ids": sample["ids"].tolist()} for sample in SAMPLES[:count]]
    return datasets.Dataset.from_list(rows).to_iterable_dataset(num_shards=3)


def test_a_streamed_dataset_is_resumed_after_every_row():
    expected = ids_in(ab.pack(streamed(12), SIZE, **OPTIONS))
    used = streamed(12)
    list(used)  # its state is now that of its end, until it is read again
    rows, found = ab.pack(used, SIZE, resumable=True, **OPTIONS), []
    found += ids_in(islice(rows, 2))
    for _ in expected:
        state = through_json(rows.state_dict())
        rows = ab.pack(streamed(12), SIZE, resumable=True, **OPTIONS)
        rows.load_state_dict(state)
        found += ids_in(islice(rows, 1))
    assert found == expected


def test_a_shuffle_buffer_that_loses_samples_is_refused_and_the_fix_works(monkeypatch):
    monkeypatch.setattr(starts, "_SAMPLES_APART", 14)
    monkeypatch.setattr(starts, "_SHARE_OF_TIME", float("inf"))

    def rows(hidden):
        samples = streamed(40).shuffle(seed=0, buffer_size=10)
        return ab.pack((s for s in samples) if hidden else samples, SIZE, resumable=True, **OPTIONS)

    first = rows(hidden=False)
    before = ids_in(islice(first, 17))
    with pytest.raises(ab.BatchError, match=r"pack\(\(s for s in samples\)"):
        rows(hidden=False).load_state_dict(first.state_dict())
    second = rows(hidden=True)
    second.load_state_dict(first.state_dict())
    assert_all_seen_once(before + ids_in(second), 40)
