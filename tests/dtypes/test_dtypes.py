"""The lossless, order-free join, and requested dtypes."""

from itertools import permutations

import numpy as np
import pytest

import anybatch as ab
from tests.support import check, convert


@pytest.mark.parametrize(
    ("inputs", "result"),
    [
        ("uint8 int8", "int16"),
        ("bool uint8", "uint8"),
        ("uint8 float32", "float32"),
        ("int16 float32", "float32"),
        ("float16 bfloat16", "float32"),
        ("int32 float32", "float64"),
        ("float32 float64", "float64"),
        ("int64 float16", "float64"),
        ("uint64 int8", "int64"),
        ("uint32 int32", "int64"),
        ("int8 uint8 float16", "float16"),
        ("uint8 bfloat16", "bfloat16"),
        ("float8_e4m3fn float8_e5m2", "float16"),
        ("int16 complex64", "complex64"),
        ("float64 complex64", "complex128"),
        ("int64 longdouble", "longdouble"),
    ],
)
def test_the_join(inputs, result):
    for names in permutations(inputs.split()):
        check(ab.batch([np.ones(1, name) for name in names]), np.ones((len(names), 1), result))


@pytest.mark.parametrize(
    ("dtype", "number", "result"),
    [
        ("float32", 0, "float32"),
        ("float32", 0.5, "float32"),
        ("float32", 0.1, "float64"),
        ("float32", 2**24 + 1, "float64"),
        ("uint8", 255, "uint8"),
        ("uint8", -1, "int64"),
        ("uint8", 1.0, "float64"),
        ("uint64", 2**63, "uint64"),
        ("float64", 2**70, "float64"),
        ("bool", 1, "int64"),
    ],
)
def test_python_numbers_beside_arrays(dtype, number, result):
    check(ab.batch([np.ones((), dtype), number]), [1, number], dtype=result)
    check(ab.batch([[number], np.ones(1, dtype)]), [[number], [1]], dtype=result)


@pytest.mark.parametrize(
    "samples",
    [
        [np.float32(1), np.int64(2**53 + 1)],
        [np.int8(1), np.uint64(2**63)],
        [0.5, 2**53 + 1],
        [-1, 2**63],
        [1, 2**64 + 1],
        [1, 10**5000],
        [[1, 2], [0.5, 2**53 + 1]],
        [np.datetime64(0, "ns"), np.datetime64("3000-01-01")],
    ],
    ids=range(8),
)
def test_a_value_that_would_change_is_refused(samples):
    with pytest.raises(ab.DTypeError) as caught:
        ab.batch(samples)
    assert caught.value.samples == (1,)


@pytest.mark.parametrize(
    "other", [np.array("1"), np.array(b"1"), np.datetime64(1, "s"), np.timedelta64(1, "s")]
)
def test_numbers_join_with_nothing_else(other):
    for number in (1, np.int64(1)):
        with pytest.raises(ab.DTypeError, match="no common dtype"):
            ab.batch([number, other])


@pytest.mark.parametrize(
    ("samples", "result"),
    [
        ([np.array("a"), np.array("bcd")], "U3"),
        ([np.datetime64("2020-01-02"), np.datetime64("2020-01-02T03")], "M8[h]"),
        ([np.timedelta64(1, "s"), np.timedelta64(1, "ms")], "m8[ms]"),
        ([np.array((1,), [("a", "u1")]), np.array((-1,), [("a", ">i2")])], [("a", "i2")]),
    ],
)
def test_other_dtypes_join_without_loss(samples, result):
    made = ab.batch(samples)
    assert made.dtype == result and all(made[i] == samples[i] for i in range(2))


def test_a_requested_dtype_may_round(to):
    check(
        ab.batch([0.1, 2**24 + 1], to=to, rules={"": ab.Stack(dtype="f4")}), [0.1, 2**24], to, "f4"
    )


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1e5, "f2"),
        (1e39, "bfloat16"),
        (500.0, "float8_e4m3fn"),
        (256, "u1"),
        (-1, "u8"),
        (0.5, "i4"),
        (np.nan, "i4"),
        (1j, "f8"),
        (2, "?"),
    ],
)
def test_a_requested_dtype_never_overflows_wraps_or_drops(value, dtype):
    with pytest.raises(ab.DTypeError, match="would change"):
        ab.batch([value], rules={"": ab.Stack(dtype=dtype)})


def test_a_dtype_may_be_any_frameworks(to):
    dtype = convert(np.ones(1, "bfloat16"), to).dtype
    check(ab.batch([1.0], dtypes={float: dtype}), [1], dtype="bfloat16")


def test_a_rules_dtype_wins():
    made = ab.batch([(1.0, 1.0)], dtypes={"float64": "float32"}, rules={"0": ab.Stack(dtype="f8")})
    assert [array.dtype for array in made] == ["f8", "f4"]


def test_jax_rounds_floats_but_never_overflows():
    pytest.importorskip("jax")
    check(ab.batch([0.1, np.inf], to="jax"), [0.1, np.inf], "jax")
    with pytest.raises(ab.DTypeError, match="jax_enable_x64"):
        ab.batch([1e300], to="jax")


def test_true_stored_as_another_byte(to):
    made = ab.batch([np.uint8([0, 255]).view(bool)], to=to)
    assert np.asarray(made).view("u1").tolist() == [[0, 1]]
