"""The way to a GPU, as far as a CPU can show it: one transfer, and the loader's own pinning."""

import inspect
import io

import ml_dtypes
import numpy as np
import pytest

import anybatch as ab
from tests import strategies as random
from tests.support import Example, Point, assert_same, convert, loader

torch = pytest.importorskip("torch")
adapter = pytest.importorskip("anybatch_adapters.torch")
pinning = pytest.importorskip("torch.utils.data._utils").pin_memory
TorchAdapter = adapter.TorchAdapter


@pytest.fixture
def transfers(monkeypatch):
    """Send batches to the CPU as they go to a GPU. This lists how many arrays each block has."""
    sizes, in_one_transfer = [], adapter.in_one_transfer

    def counted(arrays, *rest):
        sizes.append(len(arrays))
        return in_one_transfer(arrays, *rest)

    monkeypatch.setattr(adapter, "is_cuda", lambda device: device is not None)
    monkeypatch.setattr(adapter, "in_one_transfer", counted)
    return sizes


def record(n):
    """Every dtype, at odd sizes so that none is aligned in a block, and what no block takes."""
    dtypes = [*random.STANDARD, np.dtype("f2"), ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
    small = {str(i): (np.arange(2 * i + 1) % 3 + n).astype(d) for i, d in enumerate(dtypes)}
    return small | {"empty": np.ones((0, 2)), "large": np.full(10_000, n / 2), "text": "a"}


RECORDS = [record(n) for n in range(3)]
SMALL_FIELDS = len(RECORDS[0]) - 3


@pytest.mark.parametrize("pin_memory", [False, True])
def test_small_fields_cross_in_one_transfer(transfers, pin_memory):
    made = ab.batch(RECORDS, to=TorchAdapter("cpu", pin_memory))
    assert transfers == [SMALL_FIELDS]
    assert_same(made, ab.batch(RECORDS, to="numpy"))


def test_a_few_fields_or_a_subclass_of_the_adapter_take_no_block(transfers):
    class Doubling(TorchAdapter):
        def emit(self, array):
            return 2 * super().emit(array)

    assert ab.batch([(1, 2)], to=TorchAdapter("cpu")) == (1, 2)
    assert ab.batch([(1,) * 9], to=Doubling("cpu")) == (2,) * 9
    assert not transfers


def test_tensors_from_one_transfer_are_as_independent_as_any(transfers):
    made = ab.batch([dict.fromkeys("abcd", 2.0) | {"n": 3}], to=TorchAdapter("cpu"))
    assert transfers == [5]
    assert all(t.untyped_storage().nbytes() == t.nbytes and t._base is None for t in made.values())
    weight = torch.ones(1, requires_grad=True)
    loss = (made["a"] * weight).sum()
    made["b"] += 1  # which would spoil the graph, were both views of one tensor
    made["c"].resize_(9).zero_()
    loss.backward()
    assert (weight.grad.item(), made["d"].item()) == (2, 2)
    torch.save(made, file := io.BytesIO())
    assert_same(torch.load(io.BytesIO(file.getvalue())), made)


def test_prefetch_packs_arrays_and_tensors_of_any_layout(transfers):
    class Marked(torch.Tensor):
        pass

    z = torch.complex(torch.arange(4.0), torch.ones(4)).reshape(2, 2)
    weight = torch.ones(2, requires_grad=True)
    given = {
        "views": (z.T, z.conj(), z.conj().imag, z.real[:, 0], torch.tensor(7).expand(2)),
        "numpy": (np.arange(4)[::-2], np.array(True)),
        "kept": [torch.ones(1).as_subclass(Marked), torch.eye(2).to_sparse()],
        "alone": (weight * 2, convert(np.ones(2, ml_dtypes.bfloat16), "torch")),
    }
    (made,) = ab.prefetch([given], TorchAdapter("cpu"))
    assert transfers == [8]
    for key in ("views", "numpy", "alone"):
        assert_same(made[key], given[key])
        assert all(type(t) is torch.Tensor and t.is_contiguous() for t in made[key])
    assert type(made["kept"][0]) is Marked and made["kept"][1] is given["kept"][1]
    assert made["alone"][0].requires_grad


@pytest.mark.parametrize("workers", [0, 1])
def test_the_loaders_pinning_walk_passes_a_batch_that_is_on_its_device(workers):
    samples = [{"a": Point(n, [np.ones(2)]), "b": Example(n, n), "name": "x"} for n in (1, 2)]
    (made,) = loader(samples, ab.Batcher(to=TorchAdapter("meta")), workers)
    pinned = pinning.pin_memory(made, None)
    assert pinned["a"].x is made["a"].x and pinned["a"].y[0] is made["a"].y[0]
    assert type(pinned["a"].x) is torch.Tensor and pinned["name"] == ["x", "x"]


def test_the_walk_still_pins_all_else():
    class Pinnable(torch.Tensor):
        def pin_memory(self, *device):
            return "pinned"

    there = ab.batch([1], to=TorchAdapter("meta"))
    pinned = pinning.pin_memory([torch.ones(1).as_subclass(Pinnable), there], None)
    assert pinned[0] == "pinned" and pinned[1] is there


def test_torch_still_needs_the_workaround_and_finds_it():
    """Both of a loader's calls must look the walk up by its name, when they make it."""
    ab.batch([1], to=TorchAdapter("meta"))
    with pytest.raises(RuntimeError):
        pinning.pin_memory.__wrapped__(torch.ones(1, device="meta"), None)
    without_workers = torch.utils.data.dataloader._SingleProcessDataLoaderIter._next_data
    assert "_utils.pin_memory.pin_memory(data" in inspect.getsource(without_workers)
    assert "data = pin_memory(data" in inspect.getsource(pinning._pin_memory_loop)
