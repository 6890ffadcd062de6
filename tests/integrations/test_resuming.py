"""Through real loaders, a run that is stopped and resumed gives the batches of one that was not."""

import copy
from itertools import islice

import datasets
import grain
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import anybatch as ab
import anybatch_adapters.grain
from anybatch._packing import resumable
from anybatch_adapters.torch import TorchAdapter
from tests.resuming.sources import Cursor, through_json
from tests.support import run_python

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


def run_with_states(batches, get_state, stored=through_json):
    """Return a run's batches, and its state before each of them and after the last."""
    found, states = [], [stored(get_state())]
    for batch in batches:
        found.append(batch["ids"].tolist())
        states.append(stored(get_state()))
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
    monkeypatch.setattr(resumable, "_SAMPLES_APART", 14)
    monkeypatch.setattr(resumable, "_SHARE_OF_TIME", float("inf"))

    def rows(hidden):
        samples = streamed(40).shuffle(seed=0, buffer_size=10)
        return ab.pack((s for s in samples) if hidden else samples, SIZE, resumable=True, **OPTIONS)

    first = rows(hidden=False)
    before = ids_in(islice(first, 17))
    with pytest.raises(ab.BatchError, match=r"\(one for one in samples\)"):
        rows(hidden=False).load_state_dict(first.state_dict())
    second = rows(hidden=True)
    second.load_state_dict(first.state_dict())
    assert_all_seen_once(before + ids_in(second), 40)


def assert_prefetch_resumes_anywhere(make_batches, to, count):
    whole = ab.prefetch(make_batches(), to)
    expected, states = run_with_states(whole, whole.state_dict)
    assert_all_seen_once(expected, count)
    for stop, state in enumerate(states):
        rest = ab.prefetch(make_batches(), to)
        rest.load_state_dict(state)
        assert ids_in(rest) == expected[stop:]


def test_all_samples_of_a_grain_iterator_are_seen_through_prefetch():
    first, second = (ab.prefetch(iter(shuffled(200)), "numpy") for _ in range(2))
    before = ids_in(islice(first, 5))
    second.load_state_dict(through_json(first.state_dict()))
    assert_all_seen_once(before + ids_in(second), 200)


def test_prefetch_resumes_packed_batches_from_grain():
    assert_prefetch_resumes_anywhere(lambda: grain_batches(16), "jax", 16)


@pytest.mark.parametrize("workers", [0, 2])
def test_prefetch_resumes_packed_batches_from_a_stateful_data_loader(workers):
    assert_prefetch_resumes_anywhere(lambda: packed_loader(Cursor, workers, 8), "torch", 8)


@pytest.mark.parametrize("order", ["shuffle", "BudgetSampler"])
def test_prefetch_resumes_a_loaders_second_epoch_twice(order):
    def loader():
        options = {"batch_size": 4, "shuffle": True}
        if order == "BudgetSampler":
            options = {"batch_sampler": ab.BudgetSampler(LENGTHS[:20], 60)}
        return StatefulDataLoader(SAMPLES[:20], collate_fn=ab.Batcher(pad=True), **options)

    def resumed(state):
        batches = ab.prefetch(loader(), "torch")
        batches.load_state_dict(state)
        return batches

    used = loader()
    first_epoch = ids_in(ab.prefetch(used, "torch"))
    if order == "BudgetSampler":
        used.batch_sampler.set_epoch(1)
    whole = ab.prefetch(used, "torch")
    expected, states = run_with_states(whole, whole.state_dict, stored=copy.deepcopy)  # tensors
    assert expected != first_epoch
    assert ids_in(resumed(states.pop())) == []
    for stop, state in enumerate(states):
        rest = resumed(state)
        found = ids_in(islice(rest, 1))
        assert found + ids_in(resumed(rest.state_dict())) == expected[stop:]


def test_prefetch_refuses_a_loader_that_accelerate_prepared():
    from accelerate.data_loader import prepare_data_loader

    loader = prepare_data_loader(DataLoader(range(8), 2))
    with pytest.raises(ab.BatchError, match="Accelerate"):
        ab.prefetch(loader, "torch")


@pytest.mark.parametrize("workers", [0, 1])
def test_no_checkpoint_is_taken_of_a_pack_that_was_not_told_whether_to_resume(workers):
    class KeepsItsPlace(IterableDataset):
        def __init__(self):
            samples = self.samples = Cursor(SAMPLES)
            self.state_dict, self.load_state_dict = samples.state_dict, samples.load_state_dict

        def __iter__(self):
            return ab.pack(self.samples, 32)

    options = {"num_workers": 1, "timeout": 60, "multiprocessing_context": "fork"}
    loader = StatefulDataLoader(KeepsItsPlace(), **options if workers else {})
    with pytest.raises(ab.BatchError, match="resumable=True"):
        next(iter(loader))
        loader.state_dict()


def test_lightning_gets_every_epoch_through_one_prefetch(tmp_path):
    import lightning

    seen = []

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            seen.append((self.current_epoch, *batch.tolist()))

        def configure_optimizers(self):
            return None

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", default_root_dir=tmp_path, **quiet)
    trainer.fit(Module(), ab.prefetch(DataLoader(range(4), 2), "torch"))
    assert seen == [(epoch, n, n + 1) for epoch in range(3) for n in (0, 2)]


def test_prefetch_keeps_the_classes_of_the_presets_batches():
    # Imported here, since the other tests also run beside a torch that MONAI can't be used with.
    from monai.data import MetaTensor, decollate_batch

    import anybatch_adapters.monai

    scans = [{"image": MetaTensor(torch.ones(1, n, 2), meta={"id": n})} for n in (2, 3)]
    given = anybatch_adapters.monai.batcher(pad=True)(scans)
    (made,) = ab.prefetch([given], "torch")
    assert type(made["image"]) is MetaTensor and torch.equal(made["image"], given["image"])
    assert [sample["image"].meta["id"] for sample in decollate_batch(made)] == [2, 3]
    (made,) = ab.prefetch([given], TorchAdapter("meta"))
    assert type(made["image"]) is MetaTensor and made["image"].is_meta and given["image"].is_cpu
    assert made["image"].is_batch and made["image"].meta["id"].tolist() == [2, 3]


@pytest.mark.spawns
def test_a_script_that_ends_with_a_loader_and_jax_at_work_is_silent():
    code = """
import warnings, numpy as np, anybatch as ab
from torch.utils.data import DataLoader

warnings.simplefilter("ignore")  # of forking beside threads
loader = DataLoader([np.ones(1000)] * 999, 2, collate_fn=ab.Batcher(), num_workers=1, timeout=60)
running = [ab.prefetch(loader, "jax", size=50), ab.prefetch(loader, "torch", size=50)]
print([tuple(next(batches).shape) for batches in running])
"""
    done = run_python(code, JAX_PLATFORMS="cpu")
    assert (done.stdout, done.stderr) == ("[(2, 1000), (2, 1000)]\n", "")
