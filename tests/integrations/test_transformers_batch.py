"""The transformers preset's batch is a dict that moves to a device, and that torch accepts."""

import copy
import io
import pickle
import subprocess
import sys

import accelerate
import pytest
import torch
from accelerate.utils import send_to_device
from torch.utils import _pytree
from torch.utils.data._utils.pin_memory import pin_memory

import anybatch as ab
from anybatch_adapters.torch import TorchAdapter
from anybatch_adapters.transformers import batcher
from tests.integrations.language_models import LLAMA, tiny_tokenizer
from tests.support import assert_same, loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
SAMPLES = [
    {"input_ids": [15, 16], "name": "a", "extra": {"weight": 0.5}},
    {"input_ids": [17], "name": "b", "extra": {"weight": 2.0}},
]


@pytest.fixture(params=[False, True], ids=["padded", "flattened"])
def batch(request):
    return batcher(tiny_tokenizer(), flatten=request.param, model=LLAMA)(SAMPLES)


def test_to_moves_every_tensor_and_casts_only_floats(batch):
    moved = batch.to("meta", dtype=torch.bfloat16)
    assert isinstance(moved, dict) and type(moved) is type(batch) and list(moved) == list(batch)
    assert moved["input_ids"].is_meta and moved["extra"]["weight"].is_meta
    assert (moved["input_ids"].dtype, moved["name"]) == (torch.int64, ["a", "b"])
    assert moved["extra"]["weight"].dtype == torch.bfloat16
    assert batch.to(torch.float16)["input_ids"].dtype == torch.int64
    assert send_to_device(batch, "meta", non_blocking=True)["input_ids"].is_meta
    assert batch["input_ids"].is_cpu


def test_copies_and_pytrees_keep_the_class(batch):
    for again in (
        copy.copy(batch),
        copy.deepcopy(batch),
        pickle.loads(pickle.dumps(batch)),
        type(batch)(dict(batch)),  # as Trainer does
        _pytree.tree_map(lambda leaf: leaf, batch),
    ):
        assert_same(again, batch)
    paths = [_pytree.keystr(path) for path, _ in _pytree.tree_flatten_with_path(batch)[0]]
    assert "['extra']['weight']" in paths
    assert [one["name"] for one in ab.unbatch(batcher(tiny_tokenizer())(SAMPLES))] == ["a", "b"]


def test_the_loaders_pinning_keeps_the_class(batch):
    class Pinnable:  # tensors can't be pinned without an accelerator
        def pin_memory(self):
            return "pinned"

    pinned = pin_memory(type(batch)(x=Pinnable()))
    assert (type(pinned), pinned) == (type(batch), {"x": "pinned"})


def test_a_saved_batch_loads_by_default_and_without_anybatch(batch):
    file = io.BytesIO()
    torch.save(batch, file)
    assert b"anybatch" not in file.getvalue()
    assert_same(dict(torch.load(io.BytesIO(file.getvalue()))), dict(batch))


@pytest.mark.parametrize("flatten", [False, True])
def test_a_workers_batch_reaches_the_device_and_has_to(flatten):
    collate = batcher(tiny_tokenizer(), flatten=flatten, model=LLAMA, to=TorchAdapter("meta"))
    (batch,) = loader(SAMPLES, collate)
    tensors = [leaf for leaf in _pytree.tree_leaves(batch) if isinstance(leaf, torch.Tensor)]
    assert {(type(tensor), tensor.is_meta) for tensor in tensors} == {(torch.Tensor, True)}
    assert batch.to("meta").keys() == batch.keys()


def test_other_targets_get_a_plain_dict_and_no_torch():
    script = """
import sys, types
from anybatch_adapters.transformers import batcher
tokenizer = types.SimpleNamespace(pad_token_id=0, padding_side="right")
assert type(batcher(tokenizer, causal=True, to="numpy")([[1, 2], [3]])) is dict
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Texts(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter([[15, 16, 17], [18, 19]])


def first_prepared_batch(dispatch, **options):
    collate = batcher(tiny_tokenizer(), flatten=True, model=LLAMA)
    texts = torch.utils.data.DataLoader(Texts(), batch_size=2, collate_fn=collate, **options)
    settings = accelerate.DataLoaderConfiguration(dispatch_batches=dispatch)
    return next(iter(accelerate.Accelerator(cpu=True, dataloader_config=settings).prepare(texts)))


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_accelerates_dispatcher_gets_no_flattened_batch(context):
    workers = {"num_workers": 1, "multiprocessing_context": context} if context else {}
    with pytest.raises(ab.BatchError, match="dispatch_batches=False"):
        first_prepared_batch(None, **workers)


def test_without_it_the_cumulative_lengths_arrive():
    assert first_prepared_batch(False)["cu_seq_lens_q"].tolist() == [0, 3, 5]
