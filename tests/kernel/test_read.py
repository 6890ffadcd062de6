"""The primitives that read a column."""

import abc
import math
import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anybatch._kernel import python
from tests.kernel.support import (
    DTYPES,
    REAL,
    arrays,
    frozen,
    noise,
    outcome,
    seeded,
    shapes,
    unaided,
)

SCANNED = [dtype for dtype in REAL if dtype.isnative and dtype.kind != "b"]


class AllEqual(type):
    def __eq__(cls, other):
        return isinstance(other, AllEqual)

    def __hash__(cls):
        return 1


class Int(int):
    pass


INSTANCES = [None, 1, True, 1.0, "", [], Int(), np.zeros(1), abc.ABC()]
INSTANCES += [AllEqual(name, (), {})() for name in "AB"]


def test_types_come_in_the_order_first_seen(kernel):
    assert kernel.types([1.0, 1, 2.0, True, 3, None]) == (float, int, bool, type(None))
    assert kernel.types([]) == ()
    many = tuple(type(f"T{i}", (), {}) for i in range(100))
    assert kernel.types([cls() for cls in many * 2]) == many


@seeded(100)
@given(values=st.lists(st.sampled_from(INSTANCES)))
def test_types_twins_agree(native, values):
    assert list(map(id, native.types(values))) == list(map(id, python.types(values)))


def test_gather_goes_by_key_not_by_order(kernel):
    rows = [{"key": 1, "b": 2}, {"b": 4, "key": 3}, {"".join(["k", "ey"]): 5, "b": 6}]
    assert kernel.gather(rows, ("key", "b")) == [[1, 3, 5], [2, 4, 6]]
    assert kernel.gather([(1, 2), [3, 4]], (0, 1)) == [[1, 3], [2, 4]]


def test_gather_reads_named_tuples_unaided(native):
    pair = namedtuple("pair", "x y")
    assert unaided(native.gather)([pair(1, 2), (3, 4)], (0, 1)) == [[1, 3], [2, 4]]


def test_gather_respects_a_tuples_own_methods(kernel):
    class Doubled(tuple):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    class Short(tuple):
        def __len__(self):
            return 1

    assert kernel.gather([Doubled((1, 2))], (0, 1)) == [[2], [4]]
    assert kernel.gather([Short((1, 2))], (0, 1)) is None


@pytest.mark.parametrize("other", [{"a": 1}, {"a": 1, "c": 2}, {"a": 1, "b": 2, "c": 3}])
def test_gather_refuses_other_keys(kernel, other):
    assert kernel.gather([{"a": 1, "b": 2}, other], ("a", "b")) is None


@seeded(200)
@given(data=st.data())
def test_gather_twins_agree(native, data):
    any_key = st.sampled_from(["a", "b", 0, 1, 2, -1, True, 2**70, (1,), None])
    keys = data.draw(st.sampled_from([(0,), (0, 1, 2)]) | st.lists(any_key, max_size=3).map(tuple))
    rows = []
    for row in range(data.draw(st.integers(0, 4))):
        own = data.draw(st.just(keys) | st.permutations(keys) | st.lists(any_key, max_size=3))
        items = {key: f"{row} {key}" for key in own}
        cls = data.draw(st.sampled_from([dict, dict, dict, tuple, list, OrderedDict]))
        rows.append(cls(items.values() if cls in (tuple, list) else items))
    assert outcome(native.gather, rows, keys) == outcome(python.gather, rows, keys)


@pytest.mark.parametrize(
    ("nest", "dtype"),
    [
        ([True, False], bool),
        ([True, 0, -1, 2**30, -(2**30), 2**63 - 1, -(2**63)], np.int64),
        ([[True, 2], (3, 4.5)], np.float64),
        ([2**53, -(2**53), -0.0, math.nan, math.inf], np.float64),
        ([[[1, 2, 3]] * 2] * 4, np.int64),
    ],
)
def test_read_numbers_is_numpy(kernel, nest, dtype):
    assert frozen(kernel.read_numbers([nest])) == frozen([np.array(nest, dtype)])


def test_read_numbers_refuses_what_it_cannot_hold_exactly(kernel):
    nests = [[], [[]], 1, None, "1", [[1], [1, 2]], [[1], 1], [1, [1]], [1, None], [1j], [Int()]]
    nests += [[np.float64(1)], [2**63], [-(2**63) - 1], [2**53 + 1, 0.5], [0.5, -(2**53) - 1]]
    assert kernel.read_numbers(nests) == [None] * len(nests)


@pytest.mark.parametrize(("rank", "read"), [(63, True), (64, False), (5000, False)])
def test_read_numbers_leaves_room_for_the_batch_axis(kernel, rank, read):
    nest = 1
    for _ in range(rank):
        nest = [nest]
    [array] = kernel.read_numbers([nest])
    assert array.shape == (1,) * rank if read else array is None
    assert kernel.count_numbers([nest]) == read


def test_count_numbers_goes_by_first_items(kernel):
    assert kernel.count_numbers([[[0] * 12000] * 12000, (1.5, 2), [True]]) == 12000**2 + 3
    assert kernel.count_numbers([[[1, 2, 3], None]]) == 6
    assert kernel.count_numbers([[], [[]], 1, None, "12", [None, 1], [Int()], np.ones(2)]) == 0
    assert kernel.count_numbers([]) == 0


EDGES = [sign * 2**bits + off for sign in (1, -1) for bits in (30, 53, 63) for off in (-1, 0, 1)]
LEAVES = [st.booleans(), st.integers(-300, 300), st.floats(), st.sampled_from(EDGES)]
STRANGERS = st.sampled_from([None, "1", 1j, Int(1), np.float64(1), [], [1], (1, 2)])


@st.composite
def nests(draw):
    leaves = st.one_of(draw(st.lists(st.sampled_from([*LEAVES, STRANGERS]), min_size=1)))
    for size in draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)):
        rows = st.lists(leaves, min_size=size - draw(st.sampled_from([0, 0, 0, 1])), max_size=size)
        leaves = rows | rows.map(tuple)
    return draw(leaves)


@seeded(200)
@given(lists=st.lists(nests(), max_size=3))
def test_read_numbers_twins_agree(native, lists):
    assert frozen(unaided(native.read_numbers)(lists)) == frozen(python.read_numbers(lists))


@seeded(100)
@given(lists=st.lists(nests(), max_size=3))
def test_count_numbers_is_the_size_of_what_is_read(native, lists):
    assert unaided(native.count_numbers)(lists) == python.count_numbers(lists)
    for nest, array in zip(lists, python.read_numbers(lists), strict=True):
        assert array is None or native.count_numbers([nest]) == array.size


@st.composite
def columns(draw, dtypes):
    rank = draw(st.integers(0, 3))
    dtypes = st.sampled_from(draw(st.lists(st.sampled_from(dtypes), min_size=1, max_size=3)))
    return [draw(arrays(draw(shapes(rank)), draw(dtypes))) for _ in range(draw(st.integers(1, 4)))]


@seeded(100)
@given(column=columns(DTYPES))
def test_describe_is_numpy(kernel, column):
    column += pickle.loads(pickle.dumps(column))  # equal dtypes that are other objects
    dtypes = [array.dtype for array in column]
    sizes = np.array([array.shape for array in column], np.int64)
    distinct = tuple(dtype for i, dtype in enumerate(dtypes) if dtype not in dtypes[:i])
    expected = distinct, tuple(sizes.min(0).tolist()), tuple(sizes.max(0).tolist()), sizes
    assert frozen(kernel.describe(column)) == frozen(expected)


def test_describe_twins_agree_on_which_dtypes_are_distinct(native):
    fields = [("a", "u1"), ("b", "u1")]
    dtypes = [*DTYPES, "O", "g", "G", "M8[1000ms]", "M8", fields, np.dtype(fields, align=True)]
    dtypes += [np.dtype("f4", metadata={"a": 1}), "T", np.dtypes.StringDType(na_object=None)]
    column = [np.zeros(1, dtype) for dtype in dtypes]
    for pair in ([a, b] for a in column for b in column):
        assert native.describe(pair)[0] == python.describe(pair)[0]


@pytest.mark.parametrize("column", [[], [np.zeros(1), np.zeros(())], [np.zeros(1), [0]], [None]])
def test_describe_refuses(kernel, column):
    assert kernel.describe(column) is None


def test_describe_takes_subclasses_and_high_ranks(kernel):
    assert kernel.describe([np.ma.zeros((2, 3))])[1] == (2, 3)
    assert kernel.describe([np.zeros((1,) * 20)])[1] == (1,) * 20


@seeded(150)
@given(column=columns(SCANNED))
def test_value_range_is_min_and_max(kernel, column):
    values = [x for array in column for x in array.ravel().tolist() if not math.isnan(x)]
    expected = float(min(values, default=math.inf)), float(max(values, default=-math.inf))
    assert kernel.value_range(column) == expected


@seeded(100)
@given(column=columns(DTYPES))
def test_value_range_twins_agree(native, column):
    assert frozen(unaided(native.value_range)(column)) == frozen(python.value_range(column))


@pytest.mark.parametrize("dtype", SCANNED, ids=str)
def test_value_range_sees_every_position(kernel, dtype):
    for position in range(300):
        array = np.full(300, 5, dtype)
        array[position], array[position - 7] = 9, 1
        assert kernel.value_range([array]) == (1, 9)


@pytest.mark.parametrize("dtype", SCANNED, ids=str)
def test_value_range_of_a_large_array(kernel, dtype):
    array = noise((2**11 // dtype.itemsize, 601), dtype, order=(1, 0), steps=(-1, 1), offset=1)
    numbers = array[~np.isnan(array)]
    assert kernel.value_range([array]) == (float(numbers.min()), float(numbers.max()))


def test_value_range_skips_every_kind_of_nan(kernel):
    array = np.array([-7, 9, 0, 1, np.nan, 2], np.float32)
    array.view(np.uint32)[2] = 0x7F800001  # signalling
    assert kernel.value_range([array]) == (-7, 9)
    assert kernel.value_range([array[2::2]]) == (math.inf, -math.inf)
    assert frozen(kernel.value_range([np.array([-0.0])])) == frozen((0.0, 0.0))


@pytest.mark.parametrize("dtype", ["?", "f2", "c8", "M8[s]", np.dtype("i4").newbyteorder()])
def test_value_range_of_other_dtypes_is_unbounded(kernel, dtype):
    assert kernel.value_range([np.zeros(2, dtype), np.zeros(2)]) == (-math.inf, math.inf)
