"""The way to a GPU, as far as a CPU can show it: prefetch, and the loader's own pinning."""

import ml_dtypes
import numpy as np
import pytest

import anybatch as ab
from anybatch_adapters.numpy import NumpyAdapter
from tests.support import Example, assert_same, convert, loader

torch = pytest.importorskip("torch")
adapter = pytest.importorskip("anybatch_adapters.torch")
pinning = pytest.importorskip("torch.utils.data._utils").pin_memory
TorchAdapter = adapter.TorchAdapter


def test_prefetch_keeps_each_tensors_layout_class_and_graph():
    class Marked(torch.Tensor):
        pass

    z = torch.complex(torch.arange(4.0), torch.ones(4)).reshape(2, 2)
    weight = torch.ones(2, requires_grad=True)
    given = {
        "views": (z.T, z.conj(), z.conj().imag, z.real[:, 0], torch.tensor(7).expand(2)),
        "numpy": (np.arange(4)[::-2], np.array(True), np.ones(1)),
        "kept": [torch.ones(1).as_subclass(Marked), torch.eye(2).to_sparse()],
        "alone": (weight * 2, convert(np.ones(2, ml_dtypes.bfloat16), "torch")),
    }
    (made,) = ab.prefetch([given], TorchAdapter("cpu"))
    for key in ("views", "numpy", "alone"):
        assert_same(made[key], given[key])
        assert all(type(t) is torch.Tensor for t in made[key])
    assert made["views"][0].stride() == z.T.stride()
    assert type(made["kept"][0]) is Marked and made["kept"][1] is given["kept"][1]
    assert made["alone"][0].requires_grad


class Failing(NumpyAdapter):
    """A target whose device has no room for the number 1."""

    def emit(self, array):
        if 1 in array:
            raise MemoryError("no room on the device")
        return array


@pytest.fixture
def loaders_pin(monkeypatch):
    """Let real loaders take their pinning route, thread and all, on a machine with no GPU."""
    if torch.accelerator.is_available():
        return
    TorchAdapter(pin_memory=True).allocate((1,), np.dtype("f4"))  # anybatch learns the truth first
    answers = {
        "is_available": True,
        "current_accelerator": torch.device("cuda"),
        "current_device_index": 0,
        "set_device_index": None,
    }
    if torch.__version__ < "2.7":
        pytest.skip("this torch's loader asks CUDA itself")
    for name, answer in answers.items():
        monkeypatch.setattr(torch.accelerator, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_that_would_pin_a_batch_on_a_device_is_refused(loaders_pin, workers):
    walk, batcher = pinning.pin_memory, ab.Batcher(to=TorchAdapter("meta"))
    with pytest.raises(ab.BatchError, match=r'TorchAdapter\("meta", pin_memory=True\)'):
        list(loader([{"x": 1}], batcher, workers, pin_memory=True))
    (made,) = loader([{"x": 1}], batcher, workers)
    assert made["x"].is_meta and pinning.pin_memory is walk


def test_an_error_on_the_pinning_thread_is_not_lost_where_the_loader_does_not_look(loaders_pin):
    (made,) = loader([Example(1, 2)], ab.Batcher(to=TorchAdapter("meta")), pin_memory=True)
    with pytest.raises(ab.BatchError, match="pin_memory=True"):
        made.x.sum()


def test_another_targets_error_on_the_pinning_thread_reaches_the_loop(loaders_pin):
    with pytest.raises(MemoryError, match="no room"):
        list(loader([1], ab.Batcher(to=Failing()), pin_memory=True))


def test_a_loader_that_is_asked_again_after_a_failed_copy_does_not_hang():
    batches = iter(loader(range(8), ab.Batcher(to=Failing()), batch_size=1))
    assert next(batches).tolist() == [0]
    with pytest.raises(MemoryError, match="no room"):
        next(batches)
    with pytest.raises(AssertionError):  # torch's own check, and not its timeout
        next(batches)


def test_a_copy_that_fails_behind_workers_is_that_error_in_the_loop():
    batcher = ab.Batcher(to=TorchAdapter("xla"))
    with pytest.raises(RuntimeError, match=r"(?i)xla"):
        list(loader([1], batcher))


def test_the_default_adapter_emits_every_dtype_and_heeds_a_subclass():
    class Doubling(TorchAdapter):
        def emit(self, array):
            return 2 * super().emit(array)

    arrays = [np.ones(1), np.ones(1, ml_dtypes.bfloat16)]
    assert [t.dtype for t in TorchAdapter().emit_all(arrays)] == [torch.float64, torch.bfloat16]
    assert Doubling().emit_all(arrays[:1])[0].item() == 2
