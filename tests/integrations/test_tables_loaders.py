"""`Table` behind real loaders, in their workers, and with the presets."""

import pickle
import sys

import datasets
import grain
import h5py
import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, default_collate, random_split

import anybatch as ab
from tests.support import assert_same, check, loader
from tests.tables.test_table import GRAPH_RULES, ROWS, X, Y, graph

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def table():
    return ab.Table({"x": X, "y": Y})


@pytest.mark.parametrize("workers", [0, 2])
def test_a_shuffled_epoch_has_each_row_once(table, workers):
    batches = list(loader(table, ab.Batcher(to="torch"), workers, batch_size=4, shuffle=True))
    x, y = (torch.cat([batch[key] for batch in batches]) for key in "xy")
    assert sorted(y.tolist()) == Y.tolist() != y.tolist()
    check(x, X[y], "torch")


def test_subsets_hand_over_a_table(table):
    part, _ = random_split(Subset(table, range(1, 9)), [5, 3])
    (rows,) = loader(part, lambda rows: rows, 0)
    assert type(rows) is ab.Table
    check(ab.batch(rows)["y"], np.add(part.indices, 1))
    (made,) = loader(ConcatDataset([table[:2], table[8:]]), ab.Batcher(), 0)
    check(made["y"], [0, 1, 8, 9])


@pytest.mark.parametrize("form", [lambda x, y: {"x": x, "y": y}, lambda x, y: (x, y)])
def test_default_collate(form):
    expected = default_collate([form(X[row], Y[row]) for row in ROWS])
    (made,) = loader(ab.Table(form(X, Y))[ROWS], None, 0)
    assert_same(made, expected)


def test_graphs_under_a_budget_sampler():
    graphs = list(map(graph, range(30)))
    table, collate = ab.Table.from_samples(graphs), ab.Batcher(to="torch", rules=GRAPH_RULES)
    sizes = np.stack([table.lengths("x"), table.lengths("edges", axis=1)], axis=1)
    batches = list(ab.BudgetSampler(sizes, (20, 9), cost="sum"))
    made = list(loader(table, collate, batch_size=1, batch_sampler=batches))
    assert_same(made, [collate([graphs[index] for index in indices]) for indices in batches])


def test_grain(table):
    rows = grain.MapDataset.source(table).shuffle(0)
    order = [row["y"] for row in rows]
    check(rows.batch(4, batch_fn=ab.Batcher())[0]["x"], X[order[:4]])
    indices = grain.MapDataset.range(len(table)).shuffle(0).batch(4)
    check(indices.map(lambda some: ab.batch(table[some]))[0]["x"], X[order[:4]])


def test_the_transformers_preset():
    from anybatch_adapters.transformers import batcher
    from tests.integrations.language_models import tiny_tokenizer

    texts = [{"input_ids": [8 + n] * (1 + n % 3), "labels": [9] * (1 + n % 3)} for n in range(8)]
    collate = batcher(tiny_tokenizer(), causal=True)
    expected = dict(collate([texts[row] for row in ROWS]))
    for table in (ab.Table(datasets.Dataset.from_list(texts)), ab.Table.from_samples(texts)):
        assert_same(dict(collate(table[ROWS])), expected)


def test_the_monai_preset():
    from monai.data import MetaTensor

    from anybatch_adapters.monai import batcher

    scans = [{"image": MetaTensor(torch.ones(1, 2, 2, 2) * n, affine=np.eye(4) * n)} for n in Y]
    made = batcher()(ab.Table.from_samples(scans)[ROWS])["image"]
    assert made[:, 0, 0, 0, 0].tolist() == made.affine[:, 0, 0].tolist() == ROWS


@pytest.mark.spawns
def test_what_lies_in_a_file_travels_to_a_spawned_worker_by_name(tmp_path):
    numbers = np.arange(50_000)
    np.save(tmp_path / "n.npy", numbers)
    with h5py.File(tmp_path / "n.h5", "w") as file:
        file["n"] = numbers
    arrow = pa.table({"ids": pa.array([[n] * (n % 3) for n in range(50_001)])})
    with pa.ipc.new_file(tmp_path / "n.arrow", arrow.schema) as writer:
        writer.write_table(arrow, 20_000)
    with h5py.File(tmp_path / "n.h5") as file:
        mapped = pa.ipc.open_file(pa.memory_map(str(tmp_path / "n.arrow"))).read_all()[1:]
        columns = {"npy": np.load(tmp_path / "n.npy", "r"), "h5": file["n"], "arrow": mapped}
        table, rows = ab.Table(columns), [49_999, 3, 20_000]
        assert len(pickle.dumps(table)) < 5000 or sys.platform != "linux"
        (made,) = loader(table[rows], ab.Batcher(pad=True), multiprocessing_context="spawn")
    ids = np.array([[50_000] * 2, [4, 0], [0, 0]])
    assert_same(made, {"npy": numbers[rows], "h5": numbers[rows], "arrow": {"ids": ids}})


def test_a_dataset_on_disk_is_pickled_by_name(tmp_path):
    datasets.Dataset.from_dict({"n": np.arange(50_000)}).save_to_disk(tmp_path)
    shuffled = datasets.load_from_disk(tmp_path).shuffle(seed=0)
    pickled = pickle.dumps(ab.Table(shuffled))
    assert len(pickled) < 5000
    check(ab.batch(pickle.loads(pickled)[ROWS])["n"], shuffled[ROWS]["n"])


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")
def test_a_forked_worker_does_not_grow():
    count = 400_000
    lists = pa.ListArray.from_arrays(np.arange(count + 1, dtype="i4") * 8, np.arange(count * 8))
    table = ab.Table({"x": np.ones((count, 8)), "ids": lists, "text": pa.array(["word"] * count)})
    collate = ab.Batcher(pad=True)

    def private_bytes(rows):
        collate(rows)
        return psutil.Process().memory_full_info().uss

    batches = np.random.default_rng(0).permutation(count).reshape(40, -1)
    sizes = list(loader(table, private_bytes, batch_size=1, batch_sampler=batches))
    assert max(sizes) - sizes[5] < 5e6  # the table has 55 MB
