"""Arrays of any dtype and layout, and ways to compare what the twins make of them."""

import math
import os
import warnings
from contextlib import suppress
from functools import cache
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from anybatch._kernel import python


def _both_orders(codes):
    dtypes = [np.dtype(code) for code in codes.split()]
    return dtypes + [dtype.newbyteorder() for dtype in dtypes if dtype.byteorder != "|"]


REAL = _both_orders("? u1 i1 u2 i2 u4 i4 u8 i8 q f4 f8")  # C has casts for these
NUMBERS = REAL + _both_orders("f2 c8 c16")
OTHERS = _both_orders("S1 S3 S7 U1 U5 U80 M8[s] M8[ms] m8[D] V6")
with suppress(ImportError):
    import ml_dtypes

    OTHERS += [np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e5m2)]
DTYPES = NUMBERS + OTHERS

GUARD = 0xA5
seeds = st.integers(0, 2**32 - 1)
lengths = st.sampled_from([1, 2, 3, 4, 5, 0, 9, 17, 40])


def seeded(examples):
    """Return the settings of a property test. Under an emulator, a variable asks for fewer."""
    return settings(
        max_examples=int(os.environ.get("ANYBATCH_TEST_EXAMPLES", examples)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def noise(shape, dtype, seed=0, *, order=None, steps=None, offset=0):
    """Return random bits as an array whose axes lie in `order`, outermost first.

    Its memory ends with its last element, so that a sanitizer sees any read beyond.
    """
    dtype, rank = np.dtype(dtype), len(shape)
    strides, stride = [0] * rank, dtype.itemsize
    for axis in reversed(range(rank) if order is None else order):
        step = 1 if steps is None else steps[axis]
        strides[axis] = int(stride * step)
        stride = abs(strides[axis]) * max(shape[axis], 1) or stride
    spans = [stride * max(size - 1, 0) for stride, size in zip(strides, shape, strict=True)]
    size = offset + sum(map(abs, spans)) + dtype.itemsize
    memory = np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8).copy()
    if dtype.kind == "b":
        memory[memory < 128] = 0
    start = offset - sum(span for span in spans if span < 0)
    array = np.ndarray(shape, dtype, memory, start, strides)
    if dtype.kind == "U":
        array[...] = np.random.default_rng(seed).integers(0, 10**6, shape).astype(dtype)
    return array


# Hypothesis takes longer to check a new strategy than to draw from it, hence the caches.
@cache
def layouts(rank):
    """Return a strategy for the seed, order, steps and offset of `noise`."""
    orders = st.permutations(range(rank))
    # A step of 1.5 gives strides that are no multiple of the item size.
    steps = st.tuples(*[st.sampled_from([1, 1, 1, -1, -1, 2, -3, 0, 1.5])] * rank)
    return st.tuples(seeds, st.none() | orders, st.none() | steps, st.sampled_from([0, 0, 1, 3]))


@st.composite
def arrays(draw, shape, dtype):
    seed, order, steps, offset = draw(layouts(len(shape)))
    return noise(shape, dtype, seed, order=order, steps=steps, offset=offset)


@cache
def shapes(rank):
    return st.tuples(*[lengths] * rank).filter(lambda shape: math.prod(shape) < 5000)


@st.composite
def dtype_families(draw):
    """Draw an output dtype, and a strategy for the dtypes of its sources."""
    family = draw(st.sampled_from([REAL, NUMBERS, DTYPES, None]))
    dtype = draw(st.sampled_from(family or DTYPES))
    return dtype, st.sampled_from(family or [dtype])


def sizes(rows, rank):
    return np.array(rows, np.int64).reshape(len(rows), rank)


def frozen(value):
    """Return a form of a result that is equal only to one of the same types and bits."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), frozen(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [frozen(item) for item in value]
    return value.hex() if isinstance(value, float) else (type(value), value)


def outcome(function, *args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return frozen(function(*args))
    except Exception as error:
        return type(error), str(error)


def written(function, shape, dtype, *args, offset=0):
    """Return what `function` writes into an output that is `offset` bytes off a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.full(size + offset + 192, GUARD, np.uint8)
    start = 64 + -memory.ctypes.data % 64 + offset
    out = np.ndarray(shape, dtype, memory, start)
    assert function(out, *args) is None
    if (memory[:start] != GUARD).any() or (memory[start + size :] != GUARD).any():
        pytest.fail("wrote outside the output")  # no Exception, so never an outcome to compare
    return out


def unaided(function):
    """Wrap a C primitive so that it fails if it hands the call over to its twin."""

    def call(*args):
        refusal = AssertionError("handed over to Python")
        with mock.patch.object(python, function.__name__, side_effect=refusal):
            return function(*args)

    return call


def same_bits(a, b):
    return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
