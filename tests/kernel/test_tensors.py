"""Tensors, which C reads through DLPack's exchange table and Python through `from_dlpack`."""

import sys
from contextlib import suppress

import numpy as np
import pytest

from anybatch._kernel import python
from tests.kernel.support import frozen, noise, outcome, same_bits, sizes, unaided, written

torch = pytest.importorskip("torch")

VIEWS = {
    "whole": lambda x: x,
    "offset": lambda x: x[1:, 2:],
    "stepped": lambda x: x[::2, 1::3],
    "transposed": lambda x: x.T,
    "scalar": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
)
def test_a_tensor_is_read_like_its_array(kernel, dtype, view):
    array = noise((20, 33), dtype)
    arrays = [view(array)] * 2
    mixed = [view(torch.from_numpy(array)), arrays[0]]
    direct = kernel is not python and hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
    wrap = unaided if direct and array.dtype.kind != "c" else lambda function: function
    assert frozen(wrap(kernel.describe)(mixed)) == frozen(python.describe(arrays))
    assert wrap(kernel.value_range)(mixed) == python.value_range(arrays)
    shape, table = (2, *arrays[0].shape), python.describe(arrays)[3]
    expected = written(python.stack, shape, dtype, arrays, table, None, None)
    assert same_bits(written(wrap(kernel.stack), shape, dtype, mixed, table, None, None), expected)


def test_expanded_tensors_and_subclasses(kernel):
    class Subclass(torch.Tensor):
        pass

    sources = [torch.arange(3).expand(2, 3), torch.ones(1, 3).as_subclass(Subclass)]
    out = written(kernel.concatenate, (3, 3), "f8", sources, 0)
    assert out.tolist() == [[0, 1, 2], [0, 1, 2], [1, 1, 1]]


UNREADABLE = {
    "bfloat16": lambda x: x.bfloat16(),
    "conjugated": lambda x: x.cfloat().conj(),
    "sparse": lambda x: x.to_sparse(),
    "meta": lambda x: x.to("meta"),
    "nested": lambda x: torch.nested.nested_tensor([x[0], x[1]]),
}
with suppress(BufferError, RuntimeError):  # from NumPy 2.5 on, ml_dtypes can make this one readable
    import ml_dtypes  # noqa: F401

    np.from_dlpack(torch.ones(1).bfloat16())
    del UNREADABLE["bfloat16"]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("make", UNREADABLE.values(), ids=UNREADABLE)
def test_tensors_that_numpy_cannot_view_are_refused_alike(native, make):
    sources = [torch.ones(2, 2), make(torch.ones(2, 2))]
    assert native.describe(sources) is python.describe(sources) is None
    args = np.empty((2, 2, 2)), sources, sizes([[2, 2]] * 2, 2), None, None
    error = outcome(native.stack, *args)
    assert issubclass(error[0], Exception)
    assert error == outcome(python.stack, *args)


def test_a_tensor_resized_after_it_was_described(kernel):
    sources = [torch.ones(4), torch.ones(4)]
    table = kernel.describe(sources)[3]
    sources[1].resize_(4000)
    with pytest.raises(ValueError, match="changed its shape"):
        kernel.stack(np.empty((2, 4)), sources, table, None, None)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("?", "i2"), ("c8", "c8")])
def test_exported_tensors_serve_in_place_of_the_list(kernel, dtypes, view):
    whole = [noise((20, 33), dtype) for dtype in dtypes]
    arrays = list(map(view, whole))
    exported = kernel.export([view(torch.from_numpy(array.copy())) for array in whole])
    assert len(exported) == len(list(exported)) == 2
    assert frozen(kernel.describe(exported)) == frozen(python.describe(arrays))
    assert kernel.value_range(exported) == python.value_range(arrays)
    expected, table = np.stack(arrays), python.describe(arrays)[3]
    stacked = written(kernel.stack, expected.shape, expected.dtype, exported, table, None, None)
    assert same_bits(stacked, expected)
    if arrays[0].ndim:
        expected = np.concatenate(arrays)
        joined = written(kernel.concatenate, expected.shape, expected.dtype, exported, 0)
        assert same_bits(joined, expected)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("make", UNREADABLE.values(), ids=UNREADABLE)
def test_tensors_that_numpy_cannot_view_are_not_exported(kernel, make):
    assert kernel.export([torch.ones(2, 2), make(torch.ones(2, 2))]) is None


def test_an_export_holds_its_tensors_for_just_as_long_as_it_lives(kernel):
    sources = [torch.ones(3), torch.ones(2, 2)]
    for count in (1, 2):  # C hands ranks that differ over to Python
        before = sys.getrefcount(sources[0])
        exported = kernel.export(sources[:count])
        assert kernel.value_range(exported) == (1, 1)
        del exported
        after = sys.getrefcount(sources[0])
        assert after == before


@pytest.mark.parametrize("odd", [torch.t, torch.Tensor.int], ids=["strides", "dtype"])
def test_one_odd_tensor_ends_a_run_of_alike_ones(kernel, odd):
    tensors = list(torch.arange(45.0).reshape(5, 3, 3))
    tensors[2] = odd(tensors[2])
    exported, out = kernel.export(tensors), np.zeros((5, 3, 3), "f4")
    kernel.stack(out, exported, np.broadcast_to(np.int64([3, 3]), (5, 2)), None, None)
    assert out.tolist() == [tensor.tolist() for tensor in tensors]
    assert set(kernel.describe(exported)[0]) == {tensor.numpy().dtype for tensor in tensors}
