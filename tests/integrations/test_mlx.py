"""MLX as a source and as a target."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import mlx.core as mx
import numpy as np
import pytest
import torch

import anybatch as ab
from tests.support import assert_same, check, loader

DTYPES = [np.dtype(code) for code in "?BHIQbhiqefdF"] + [np.dtype(ml_dtypes.bfloat16)]


def in_mlx(values, dtype=None):
    array = np.asarray(values, dtype)
    return mx.array(array, getattr(mx, array.dtype.name.replace("bool", "bool_")))


def assert_mlx(actual, expected):
    """Assert that a tree is another, with MLX's arrays in place of NumPy's."""
    if isinstance(expected, np.ndarray):
        assert type(actual) is mx.array
        assert str(actual.dtype) == f"mlx.core.{expected.dtype.name}"
        assert (actual.shape, actual.tolist()) == (expected.shape, expected.tolist())
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_mlx(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_mlx(*pair)
    else:
        assert_same(actual, expected)


def hard_values(dtype):
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).max, np.iinfo(dtype).min], dtype)
    return np.array([0.1, 0]).astype(dtype)


@pytest.fixture(params=[np.asarray, in_mlx], ids=["from numpy", "from mlx"])
def source(request):
    return request.param


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_exact_both_ways(dtype):
    values = hard_values(dtype)
    assert_mlx(ab.batch([values], to="mlx"), values[None])
    assert_mlx(ab.batch([in_mlx(values), values[:1]], pad=True)[0], values)
    check(ab.batch([in_mlx(values)[::-1]], to="numpy"), [values[::-1]])


def test_a_dtype_that_mlx_lacks_stays_numpy():
    check(ab.batch([np.array([0.1j])], to=mx), [[0.1j]])


def graphs(source):
    return [
        {"x": source([1, 2, 3], "i2"), "edges": source([[0, 2], [-1, 1]], "i4"), "n": 0.1},
        {"x": source([True], "?"), "edges": source([[0, 0]], "i4"), "n": 2.0},
    ]


EDGES = ab.Concat(shift="x", value=-1, size=4, mask=True)
RULES = [
    {"x": ab.Pad(-1, mask=True, lengths=True, positions=True), "edges": ab.Pad(side="left")},
    {"x": ab.Pad(mode="edge", dtype="float16"), "edges": ab.Keep(convert=True)},
    {"x": ab.Concat(offsets=True, index=True, lengths=True, multiple_of=8), "edges": EDGES},
]


@pytest.mark.parametrize("rules", RULES, ids=["pad", "edge", "concat"])
def test_the_batch_its_added_keys_and_its_samples_are_mlx(source, rules):
    options = {"rules": rules, "rows": 3, "row_mask": "real", "return_layout": True}
    expected, plain_layout = ab.batch(graphs(np.asarray), **options)
    made, layout = ab.batch(graphs(source), to=mx, **options)
    assert_mlx(made, expected)
    layout = pickle.loads(pickle.dumps(layout))
    assert_mlx(layout.shapes("x"), plain_layout.shapes("x"))
    assert_mlx(ab.unbatch(made, layout), graphs(np.asarray))
    assert_mlx(layout.crop(made["x"], "x"), plain_layout.crop(expected["x"], "x"))


def test_samples_choose_it_and_so_do_columns():
    made = ab.batch([{"x": mx.array([1, 2])}, {"x": mx.array([3])}], rules={"x": ab.Pad(mask=True)})
    expected = {"x": np.int32([[1, 2], [3, 0]]), "x_mask": np.array([[1, 1], [1, 0]], bool)}
    assert_mlx(made, expected)
    assert_mlx(ab.Batcher().columns(made), expected)
    assert_mlx(ab.unbatch(made["x"]), list(expected["x"]))


@pytest.mark.parametrize(
    ("values", "own", "dtype"),
    [
        ([300], "i4", "int8"),
        ([0.5], "f4", "int32"),
        ([2], "u1", "bool"),
        ([1e300], "f8", "float32"),
    ],
)
def test_a_cast_is_checked(values, own, dtype):
    with pytest.raises(ab.DTypeError):
        ab.batch([in_mlx(values, own)], rules={"": ab.Stack(dtype=dtype)})


def test_gradients_and_compilation():
    def loss(x):
        return (ab.batch([x, x[:1]], pad=True) ** 2).sum()

    x = mx.array([1.0, 2.0])
    assert mx.grad(loss)(x).tolist() == [4, 4]
    assert mx.compile(loss)(x).item() == 6
    for options in ({"to": "numpy"}, {"dtypes": {"float32": "int8"}}):
        with pytest.raises(ab.BatchError, match="the sample"):
            mx.compile(lambda x, options=options: ab.batch([x], **options))(x)


def test_a_batch_from_another_thread():
    with ThreadPoolExecutor(1) as pool:
        made = pool.submit(ab.batch, [in_mlx([1, 2]), in_mlx([3])], pad=True).result()
    assert made.tolist() == [[1, 2], [3, 0]]


def test_a_batch_outlives_the_reuse_of_memory():
    batcher = ab.Batcher(to="mlx")
    made = [batcher([np.full(2**19, n, "f4")]) for n in range(4)]
    assert [batch.max().item() for batch in made] == [0, 1, 2, 3]


def test_in_a_forked_worker(source):
    kept, half = np.array([0.1]), np.array([1.5], ml_dtypes.bfloat16)
    samples = [{"x": source([1, 2], "i8"), "half": source(half), "kept": in_mlx(kept)}]
    batcher = ab.Batcher(to=mx, rules={"x": ab.Pad(size=3, mask=True), "kept": ab.Keep()})
    (made,) = loader(samples, pickle.loads(pickle.dumps(batcher)))
    expected = {"x": np.array([[1, 2, 0]]), "x_mask": np.array([[True, True, False]])}
    assert_mlx(made, expected | {"half": half[None], "kept": [kept]})


def test_to_every_other_target(collate, to):
    check(collate([in_mlx([1, 2], "i2"), in_mlx([3], "i1")], pad=True), [[1, 2], [3, 0]], to, "i2")


def test_pack():
    (row,) = ab.pack([{"x": in_mlx([2**60 + 1])}, {"x": in_mlx([2])}], 3)
    check(row["x"], [2**60 + 1, 2, 0])


def test_beside_another_framework_it_is_offered_as_the_target():
    with pytest.raises(ab.BatchError, match='to="mlx"'):
        ab.batch([mx.ones(1), torch.ones(1)])
