"""The primitives that write a batch, on small arrays of every dtype and layout."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anybatch._kernel import python
from tests.kernel.support import (
    DTYPES,
    REAL,
    arrays,
    dtype_families,
    noise,
    outcome,
    same_bits,
    seeded,
    seeds,
    shapes,
    sizes,
    unaided,
    written,
)

offsets = st.sampled_from([0, 1, 8])


@cache
def corners_of(rank):
    return st.tuples(*[st.sampled_from([0, 1, -1, 2, -4, 7, 50, -50])] * rank)


@st.composite
def placements(draw):
    """Draw the shape of an output, and the shapes and starts of its sources."""
    rank, count = draw(st.sampled_from([1, 2, 3, 0, 4])), draw(st.sampled_from([2, 1, 3, 0]))
    room = draw(shapes(rank))
    each = draw(st.sampled_from([shapes(rank), st.just(room), st.just(draw(shapes(rank)))]))
    corners = corners_of(rank)
    corners = draw(st.sampled_from([None, corners, st.just(draw(corners))]))
    starts = None if corners is None else sizes([draw(corners) for _ in range(count)], rank)
    rows = count + draw(st.sampled_from([0, 0, 2]))
    return (rows, *room), sizes([draw(each) for _ in range(count)], rank), starts


@st.composite
def stacks(draw, families):
    dtype, dtypes = draw(families)
    shape, table, starts = draw(placements())
    if len(table) and (table == table[0]).all() and draw(st.booleans()):
        sources = draw(arrays((len(table), *table[0].tolist()), draw(dtypes)))
    else:
        sources = [draw(arrays(own, draw(dtypes))) for own in table.tolist()]
    rows = np.sort(np.random.default_rng(draw(seeds)).permutation(shape[0])[: len(table)])
    fill, rows = draw(st.none() | arrays((), dtype)), draw(st.sampled_from([None, rows]))
    return shape, dtype, sources, table, starts, fill, None, rows


def cast(array, dtype):
    with np.errstate(all="ignore"):
        return (
            array.astype(np.uint8) != 0
            if array.dtype == dtype == np.dtype(bool)
            else array.astype(dtype)
        )


def places(shape, starts, row, room):
    """Return the index of each element that lands in its row: there, and in its source."""
    own = np.argwhere(np.ones(shape, bool))
    moved = own + (0 if starts is None else starts[row])
    inside = ((moved >= 0) & (moved < room)).all(axis=1)
    return (row, *moved[inside].T), tuple(own[inside].T)


# NumPy leaves a float that an integer can't hold to the processor.
DEFINED = st.sampled_from(REAL).map(
    lambda to: (to, st.sampled_from([d for d in REAL if d.kind != "f" or to.kind == "f"]))
)
COPIED = st.sampled_from(DTYPES).map(lambda dtype: (dtype, st.just(dtype)))


@seeded(200)
@given(case=stacks(DEFINED | COPIED))
def test_stack_is_numpy(kernel, case):
    shape, dtype, sources, _, starts, fill, _, rows = case
    expected = np.zeros(shape, dtype)
    if fill is not None:
        expected[...] = cast(fill, dtype)
    for row in range(len(sources)):
        source = sources[row] if isinstance(sources, list) else sources[row, ...]
        (_, *to), own = places(source.shape, starts, row, shape[1:])
        expected[(row if rows is None else rows[row], *to, ...)] = cast(source, dtype)[(*own, ...)]
    assert same_bits(written(kernel.stack, *case), expected)


@seeded(500)
@given(case=stacks(dtype_families()), offset=offsets)
def test_stack_twins_agree(native, case, offset):
    def run(kernel):
        return written(kernel.stack, *case, offset=offset)

    assert outcome(run, native) == outcome(run, python)


@pytest.mark.parametrize("to", [dtype for dtype in REAL if dtype.isnative], ids=str)
def test_every_cast_loop_is_numpy(native, to):
    for dtype in REAL:
        if dtype.kind != "f" or to.kind == "f":
            source = noise((2, 301), dtype, offset=1)
            args = [source], sizes([source.shape], 2), None, None
            out = written(unaided(native.stack), (1, 2, 301), to, *args, offset=1)
            assert same_bits(out[0], cast(source, to)), dtype


@pytest.mark.parametrize("dtype", [object, "T", [("a", "u1"), ("b", "f8")], "g", "U0"], ids=str)
def test_stack_of_dtypes_that_are_not_just_bytes(kernel, dtype):
    source, fill = np.arange(3).astype(dtype), np.array(7).astype(dtype)
    out = np.empty((2, 4), source.dtype)
    kernel.stack(out, [source], sizes([[3]], 1), None, fill)
    assert out.tolist() == np.array([[0, 1, 2, 7], [7] * 4]).astype(dtype).tolist()


def test_stack_into_a_strided_output(kernel):
    memory = np.zeros((2, 3, 4))
    kernel.stack(memory[:, :2, ::2], [np.ones((2, 2))] * 2, sizes([[2, 2]] * 2, 2), None, None)
    assert memory[:, :2, ::2].all()
    assert memory.sum() == 8


@pytest.mark.parametrize("rank", [7, 8, 9, 12])
def test_stack_of_high_rank(kernel, rank):
    source = noise((2,) * rank, "i2").T
    args = [source], sizes([source.shape], rank), None, None
    assert same_bits(written(kernel.stack, (1, *source.shape), "i4", *args)[0], cast(source, "i4"))


def test_true_is_always_the_byte_one(kernel):
    source = np.array([255, 0, 2], np.uint8).view(bool)
    out = written(kernel.stack, (1, 4), bool, [source], sizes([[3]], 1), None, source[0, ...])
    assert out.tobytes() == b"\1\0\1\1"
    assert written(kernel.concatenate, (3,), bool, [source], 0).tobytes() == b"\1\0\1"


@pytest.mark.parametrize(("dtype", "to"), [("f4", "f4"), (">i2", "f4"), ("?", "?"), ("c8", "f4")])
@pytest.mark.parametrize("margin", [0, 1])
def test_stack_needs_no_large_temporary(kernel, dtype, to, margin):
    sources = [np.ones((500, 500), dtype).T] * 8
    args = np.empty((8, 500, 500 + margin), to), sources, sizes([[500, 500]] * 8, 2), None, None
    tracemalloc.start()
    try:
        kernel.stack(*args)
        assert tracemalloc.get_traced_memory()[1] < args[0].nbytes / 10
    finally:
        tracemalloc.stop()


@seeded(150)
@given(placement=placements())
def test_mark_is_true_where_elements_land(kernel, placement):
    shape, table, starts = placement
    expected = np.zeros(shape, bool)
    for row, own in enumerate(table):
        expected[places(own, starts, row, shape[1:])[0]] = True
    mark = kernel.mark if kernel is python else unaided(kernel.mark)
    assert same_bits(written(mark, shape, bool, table, starts), expected)


@st.composite
def joins(draw, families):
    dtype, dtypes = draw(families)
    shape = list(draw(st.integers(1, 3).flatmap(shapes)))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    sources = []
    for shape[axis] in draw(st.lists(st.sampled_from([1, 2, 0, 5, 20]), min_size=1, max_size=4)):
        sources.append(draw(arrays(tuple(shape), draw(dtypes))))
    shape[axis] = sum(source.shape[axis] for source in sources)
    return shape, dtype, sources, axis


@seeded(100)
@given(case=joins(DEFINED | COPIED))
def test_concatenate_is_numpy(kernel, case):
    _, dtype, sources, axis = case
    expected = np.concatenate([cast(source, dtype) for source in sources], axis, dtype=dtype)
    assert same_bits(written(kernel.concatenate, *case), expected)


@seeded(250)
@given(case=joins(dtype_families()), slip=st.sampled_from([0, 0, 0, 0, 1, -1]), offset=offsets)
def test_concatenate_twins_agree(native, case, slip, offset):
    (first, *rest), *others = case

    def run(kernel):
        return written(kernel.concatenate, (abs(first + slip), *rest), *others, offset=offset)

    assert outcome(run, native) == outcome(run, python)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize("odd_at", [0, 1, 3, 5])
@pytest.mark.parametrize("change", ["dtype", "strides", "subclass", "shape"])
def test_a_run_of_like_arrays_ends_at_the_first_that_differs(kernel, shape, odd_at, change):
    sources = [noise((9, *shape), "i2")[row, ...].copy() for row in range(6)]
    own = sources[odd_at]
    sources[odd_at] = {
        "dtype": own.astype("i1"),
        "strides": np.stack([own, own], axis=-1)[..., 0],
        "subclass": own.view(np.ma.MaskedArray),
        "shape": np.ones((4, *shape[1:]), "i2"),
    }[change]
    table = np.broadcast_to(np.array(shape, np.int64), (6, len(shape)))
    arguments = (7, *shape), "i2", sources, table, None, None
    assert outcome(kernel.describe, sources) == outcome(python.describe, sources)
    if change == "shape":
        with pytest.raises(ValueError, match="changed its shape"):
            written(kernel.stack, *arguments)
    else:
        rows = [*sources, np.zeros(shape)]
        assert same_bits(written(kernel.stack, *arguments), np.array(rows).astype("i2"))
