"""Each recipe of docs/nested.md gives every sample what it gets alone."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.testing import assert_close

import anybatch as ab
from tests.support import ROOT, loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Run the code under some headings of the page, and return the names that it defines."""
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "nested.md").read_text()

    def run(*headings):
        names = {"ab": ab, "np": np, "torch": torch}
        for heading in headings:
            exec(re.search(rf"### {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1], names)
        return SimpleNamespace(**names)

    return run


def mean_of(bag, ids):
    return bag.weight[ids].mean(0) if ids else torch.zeros(4)


def test_filler_is_in_no_bag(recipe):
    page = recipe("Bags of ids")
    assert_close(page.means, torch.stack([mean_of(page.bag, ids) for ids in ([1, 2], [], [3])]))
    full = page.collate([{"ids": [1] * 5}, {"ids": [2, 3, 4]}])
    means = page.bag(full["ids"], full["ids_offsets"])[:-1]
    assert_close(means, torch.stack([mean_of(page.bag, ids) for ids in ([1], [2, 3, 4])]))


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed sizes", "sizes that vary"])
def test_histories_from_a_parquet_file(recipe, fixed):
    page, rng = recipe("Bags of ids", "Histories from Parquet"), np.random.default_rng(0)
    users = [
        [rng.integers(10, size=rng.integers(3)).tolist() for _ in range(rng.integers(3))]
        for _ in range(17)
    ]
    users[3:6] = [], [], []
    pq.write_table(pa.table({"visits": users}), "more.parquet", row_group_size=5)
    visits = ab.Concat(index=True, inner=ab.Concat(offsets=True))
    unsized = ab.Batcher(to="torch", row_mask="real", rules={"visits": visits})
    table = ab.Table(pq.read_table("more.parquet"))
    batches = list(loader(table, page.collate if fixed else unsized, batch_size=3))

    embedded = torch.cat([page.embed_users(batch)[batch["real"]] for batch in batches])
    alone = [sum((mean_of(page.bag, ids) for ids in user), torch.zeros(4)) for user in users]
    assert_close(embedded, torch.stack(alone))
    shapes = {tuple(array.shape for array in batch.values()) for batch in batches}
    assert (len(shapes) == 1) == fixed


def test_several_answers_to_each_prompt(recipe):
    page = recipe("Several answers to each prompt")
    for sample, scores in zip(page.samples, page.by_prompt, strict=True):
        prompt = mean_of(page.encode, sample["prompt"])
        alone = [prompt @ mean_of(page.encode, answer) for answer in sample["answers"]]
        assert_close(scores, torch.stack(alone))


@pytest.mark.parametrize("counts", [(2, 0, 3), (0, 0, 0)], ids=str)
def test_coco_annotations_and_masks(recipe, counts):
    page = recipe("COCO annotations and instance masks")
    photos = list(map(page.photo, counts, (20, 50, 10), (70, 30, 10)))
    for number, photo in enumerate(photos):
        crowd = {"counts": [1, 2], "size": [4, 4]}  # COCO's other form of a segmentation
        photo["annotations"] = [
            {
                "bbox": [n, number, 4, 4.5],
                "category_id": n + number,
                "segmentation": crowd if n else [[1]],
            }
            for n in range(counts[number])
        ]
    batch = page.collate(photos)
    assert batch["masks"].shape == (sum(counts), 64, 96) and batch["image"].shape == (3, 3, 64, 96)
    assert batch["annotations"]["bbox"].shape == (sum(counts), 4)
    for row, photo in enumerate(photos):
        own = batch["masks_index"] == row
        inside = torch.einsum("nhw,chw->nc", batch["masks"][own].double(), batch["image"][row])
        np.testing.assert_allclose(inside, np.einsum("nhw,chw->nc", photo["masks"], photo["image"]))
        for key in ("bbox", "category_id"):
            alone = [annotation[key] for annotation in photo["annotations"]]
            assert batch["annotations"][key][own].tolist() == alone


def test_graphs_on_four_devices_compile_once(recipe):
    page, rng, traces = recipe("Graphs on several devices"), np.random.default_rng(0), []

    def graph():
        count = rng.integers(1, 8)
        edges = rng.integers(count, size=(rng.integers(12), 2))
        return {"nodes": rng.random((count, 4), "float32"), "edges": edges}

    @jax.jit
    def step(batch):
        traces.append(batch)
        return page.step(batch)

    for lengths in [(2, 2, 2, 2), (1, 2, 0, 2), (2, 1, 0, 0)]:
        groups = [[graph() for _ in range(length)] for length in lengths]
        pooled = step(page.collate.groups(groups))
        assert [shard.data.shape for shard in pooled.addressable_shards] == [(1, 2, 4)] * 4
        for group, rows in zip(groups, np.asarray(pooled), strict=True):
            alone = [one["nodes"].sum(0) + one["nodes"][one["edges"][:, 0]].sum(0) for one in group]
            np.testing.assert_allclose(rows, alone + [np.zeros(4)] * (2 - len(group)), rtol=1e-5)
    assert len(traces) == 1


def test_the_accumulated_gradient_is_that_of_the_whole_batch(recipe):
    page = recipe("Gradient accumulation")
    each = [[torch.tensor(sample[key]) for key in ("ids", "labels")] for sample in page.samples]
    losses = [
        torch.nn.functional.cross_entropy(page.model(ids), labels, reduction="none")
        for ids, labels in each
    ]
    (whole,) = torch.autograd.grad(torch.cat(losses).mean(), page.model.weight)
    assert_close(page.model.weight.grad, whole)
