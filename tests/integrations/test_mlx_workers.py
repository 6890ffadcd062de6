"""A lazy MLX array is an error in a forked worker, where computing it would hang."""

import mlx.core as mx
import pytest

import anybatch as ab
from tests.support import loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def forked(samples, collate):
    (made,) = loader(samples, collate, multiprocessing_context="fork")
    return made


@pytest.mark.parametrize("rule", [ab.Stack(), list, ab.Keep()], ids=["stack", "function", "keep"])
def test_a_lazy_array_is_refused_until_it_is_computed(rule):
    lazy, batcher = mx.array([1, 2]) * 3, ab.Batcher(rules={"x": rule})
    with pytest.raises(ab.BatchError, match="MLX array is lazy"):
        forked([{"x": lazy}], batcher)
    mx.eval(lazy)
    assert [row.tolist() for row in forked([{"x": lazy}], batcher)["x"]] == [[3, 6]]


def test_indexing_in_the_worker_is_refused():
    data = mx.array([[1, 2], [3, 4]])
    with pytest.raises(ab.BatchError, match="MLX array is lazy"):
        forked([0, 1], lambda indices: ab.batch([data[index] for index in indices]))


@pytest.mark.parametrize("rule", [ab.Keep(), list], ids=["keep", "function"])
def test_float64_is_not_rounded_on_the_way(rule):
    value = mx.array([0.1], mx.float64)
    (made,) = forked([{"x": value}], ab.Batcher(rules={"x": rule}))["x"]
    assert (type(made), made.dtype, made.tolist()) == (mx.array, mx.float64, value.tolist())
