"""A lazy MLX array is an error in a forked worker, where computing it would hang."""

import mlx.core as mx
import pytest

import anybatch as ab
from tests.support import loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def forked(samples, collate):
    (made,) = loader(samples, collate, multiprocessing_context="fork")
    return made


@pytest.mark.parametrize(
    ("rule", "error"),
    [(ab.Stack(), ab.BatchError), (list, ab.BatchError), (ab.Keep(), RuntimeError)],
    ids=["stacked", "by a function", "kept"],
)
def test_a_lazy_array_is_refused_until_it_is_computed(rule, error):
    lazy, batcher = mx.array([1, 2]) * 3, ab.Batcher(rules={"x": rule})
    with pytest.raises(error, match="MLX array is lazy"):
        forked([{"x": lazy}], batcher)
    mx.eval(lazy)
    assert [row.tolist() for row in forked([{"x": lazy}], batcher)["x"]] == [[3, 6]]


def test_indexing_in_the_worker_is_refused():
    data = mx.array([[1, 2], [3, 4]])
    with pytest.raises(ab.BatchError, match="MLX array is lazy"):
        forked([0, 1], lambda indices: ab.batch([data[index] for index in indices]))
