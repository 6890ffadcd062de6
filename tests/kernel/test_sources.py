"""Dense and ragged sources give what the list of their arrays does, and are never overread."""

import math
import random

import numpy as np
import pytest

from anybatch._kernel import python
from anybatch._kernel.sources import Chunks, Dense, Ragged
from tests.kernel.support import (
    DTYPES,
    REAL,
    noise,
    outcome,
    same_bits,
    sizes,
    unaided,
    written,
)
from tests.kernel.test_backlog import shared

HUGE = 2**63 - 1
FAR = [-1, -HUGE - 1, HUGE, 2**61, 2**32]


def chunk(chance, shape, dtype):
    layout = {"offset": chance.choice([0, 0, 1])}
    if chance.random() < 0.3:
        layout["steps"] = [chance.choice([1, -1, 2, 0]) for _ in shape]
        layout["order"] = chance.sample(range(len(shape)), len(shape))
    return noise(shape, dtype, chance.randrange(99), **layout)


def dense(chance, dtypes, count, shape):
    """Return a source, and its arrays as NumPy's own indexing finds them."""
    lengths = [chance.choice([0, 1, 7, 30]) for _ in range(chance.choice([0, 2, 20]))] + [5]
    arrays = [chunk(chance, (length, *shape), chance.choice(dtypes)) for length in lengths]
    every = [array[row, ...] for array in arrays for row in range(len(array))]
    rows = [chance.randrange(len(every)) for _ in range(count)]
    rows = chance.choice([rows, sorted(rows)])  # neighbours are copied together
    return Dense(Chunks.of(arrays), np.array(rows, np.int64)), [every[row] for row in rows]


def ragged(chance, dtypes, count, shape, free=(0,)):
    lengths = [chance.choice([130, 300]) for _ in range(chance.choice([1, 3, 20]))]
    arrays = [chunk(chance, (length,), chance.choice(dtypes)) for length in lengths]
    starts, parts = [], []
    for _ in range(count):
        own = [chance.randint(0, 5) if axis in free else size for axis, size in enumerate(shape)]
        number, size = chance.randrange(len(arrays)), math.prod(own)
        start = chance.choice([0, lengths[number] - size, 5])
        starts.append(sum(lengths[:number]) + start)
        parts.append(arrays[number][start : start + size].reshape(own))
    table = sizes([part.shape for part in parts], len(shape))
    return Ragged(Chunks.of(arrays), np.array(starts, np.int64), table), parts


def case(seed, least_rank=0):
    """Return a generator, an output's dtype, the sources' dtypes, their number and a shape."""
    chance = random.Random(seed)
    to = chance.choice(chance.choice([REAL, DTYPES]))
    # NumPy leaves a float that an integer can't hold to the processor.
    castable = [one for one in REAL if to in REAL and (one.kind != "f" or to.kind == "f")] or [to]
    dtypes = chance.choice([[to], [chance.choice(castable)], castable])
    shape = [chance.choice([1, 2, 3, 4, 4, 0]) for _ in range(chance.randint(least_rank, 3))]
    return chance, to, dtypes, chance.choice([1, 2, 5, 70]), shape


def in_c(kernel, name, dtype):
    """Return a primitive. C must do the usual dtypes by itself."""
    function = getattr(kernel, name)
    return (
        unaided(function) if kernel is not python and dtype.isnative and dtype in REAL else function
    )


@pytest.mark.parametrize("make", [dense, ragged])
def test_stack(kernel, make):
    for seed in range(150):
        chance, to, dtypes, count, shape = case(seed)
        source, arrays = make(chance, dtypes, count, shape)
        table = sizes([array.shape for array in arrays], len(shape))
        room = [size + chance.choice([0, 0, 0, 2]) for size in shape]
        rows = chance.choice([None, np.array(sorted(chance.sample(range(count + 3), count)))])
        starts = chance.choice([None, None, np.int64(room) - table])  # they end with their rows
        fill = chance.choice([None, noise((), to, seed)])
        args = table, starts, fill, None, rows
        made = written(in_c(kernel, "stack", to), (count + 3, *room), to, source, *args)
        assert same_bits(made, written(python.stack, made.shape, to, arrays, *args)), seed


@pytest.mark.parametrize("make", [dense, ragged])
def test_concatenate(kernel, make):
    for seed in range(100):
        chance, to, dtypes, count, shape = case(seed, least_rank=1)
        axis = chance.choice([0, len(shape) - 1])
        source, arrays = make(chance, dtypes, count, shape, *[[axis]] * (make is ragged))
        shape[axis] = sum(array.shape[axis] for array in arrays)
        made = written(in_c(kernel, "concatenate", to), shape, to, source, axis)
        assert same_bits(made, written(python.concatenate, shape, to, arrays, axis)), seed


@pytest.mark.parametrize("make", [dense, ragged])
def test_value_range(kernel, make):
    for seed in range(60):
        chance, _, _, count, shape = case(seed)
        source, arrays = make(chance, [chance.choice("bBhiIqQfd")], count, shape)
        values = np.concatenate(arrays, axis=None).tolist()
        numbers = [float(value) for value in values if value == value]
        expected = min(numbers, default=math.inf), max(numbers, default=-math.inf)
        assert in_c(kernel, "value_range", REAL[0])(source) == expected, seed


@pytest.mark.parametrize("dtype", [object, "T", "M8[s]", [("a", "u1"), ("b", "f8")]], ids=str)
def test_dtypes_that_are_not_just_numbers(kernel, dtype):
    column, out = np.arange(6).astype(dtype), np.empty(3, dtype)
    source = Dense(Chunks.of([column[:2], column[2:]]), np.array([5, 0, 2]))
    kernel.stack(out, source, sizes([()] * 3, 0), None, None)
    assert out.tolist() == column[[5, 0, 2]].tolist()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("to", ["u2", "f4"])
def test_large_outputs_on_threads(native, to, threads):
    column, rows = noise((12, 90_000), "u2"), np.array([11, 0, 5, 6, 5, 2, 7, 8])
    source = Dense(Chunks.of([column[:6], column[6:]]), rows)
    table = sizes([[90_000]] * 8, 1)
    stack = shared(native, native.stack, threads)
    assert (written(stack, (8, 90_000), to, source, table, None, None) == column[rows]).all()

    lengths = 90_000 - 1000 * rows
    source = Ragged(Chunks.of(list(column)), rows * 90_000, lengths[:, None])
    made = written(stack, (8, 90_000), to, source, source.shapes, None, None)
    assert (made == column[rows] * (np.arange(90_000) < lengths[:, None])).all()
    made = written(shared(native, native.concatenate, threads), [lengths.sum()], to, source, 0)
    assert (made == column[rows][np.arange(90_000) < lengths[:, None]]).all()


def test_a_large_output_of_small_rows(native):
    column = noise((1000, 3), "f8")
    rows = np.random.default_rng(0).integers(0, 1000, 200_000)
    source, table = Dense(Chunks.of([column]), rows), np.full((len(rows), 1), 3)
    made = written(unaided(native.stack), (len(rows), 3), "f8", source, table, None, None)
    assert same_bits(made, column[rows])


def test_work_that_is_put_off_keeps_its_column_alive(native):
    out, later = np.empty((2, 2**17)), []
    source = Dense(Chunks.of([np.full((3, 2**17), 7.0)]), np.array([2, 0]))
    native.stack(out, source, sizes([[2**17]] * 2, 1), None, None, later)
    del source
    assert later
    native.carry_out(later, 2)
    assert (out == 7).all()


def every_use(kernel, source, shape):
    """Return what each primitive makes of a source of one array, which has this shape if sound."""
    table = sizes([shape], len(shape))
    return [
        outcome(written, kernel.stack, (1, *shape), "i2", source, table, None, None),
        outcome(written, kernel.stack, (1, *shape), "f8", source, table, table - 1, None),
        outcome(written, kernel.concatenate, shape, "i2", source, 0),
        outcome(kernel.value_range, source),
    ]


def are_refused(outcomes):
    return all(one[0] in (IndexError, ValueError) for one in outcomes)


def two_chunks(*shape):
    return Chunks.of([noise((4, *shape), "i2"), noise((4, *shape), "i2")])


@pytest.mark.parametrize("row", [8, *FAR])
@pytest.mark.parametrize("width", [0, 2])
def test_a_row_outside_a_dense_column(kernel, row, width):
    assert are_refused(every_use(kernel, Dense(two_chunks(width), np.array([row])), [width]))


@pytest.mark.parametrize("start", [3, 7, 8, *FAR])
def test_a_stretch_that_leaves_its_chunk(kernel, start):
    source = Ragged(two_chunks(), np.array([start]), sizes([[2]], 1))
    assert are_refused(every_use(kernel, source, [2]))
    with pytest.raises(IndexError):  # though the part outside would be cut off
        written(kernel.stack, (1, 1), "i2", source, source.shapes, None, None)


@pytest.mark.parametrize("shape", [(5, 1), (-1, 1), (-1, -2), (HUGE, 2), (2**62, 4), (2**32,) * 2])
def test_a_shape_that_its_chunk_cannot_hold(kernel, shape):
    source = Ragged(two_chunks(), np.array([0]), sizes([shape], 2))
    assert are_refused(every_use(kernel, source, [2, min(abs(shape[1]), 4)]))


@pytest.mark.parametrize(
    "bounds", [[0, 8, 16], [0, 1, 99], [-HUGE - 1, 9, HUGE], [9, 9, 9], [0, 4], []]
)
def test_bounds_that_are_not_those_of_the_chunks(kernel, bounds):
    def damaged(*shape):
        return Chunks(two_chunks(*shape).arrays, np.array(bounds, np.int64))

    assert are_refused(every_use(kernel, Dense(damaged(2), np.array([6])), [2]))
    assert are_refused(every_use(kernel, Ragged(damaged(), np.array([6]), sizes([[2]], 1)), [2]))


@pytest.mark.parametrize(
    "other", [None, np.ones(()), np.ones(4), np.ones((4, 1), "i2"), [1]], ids=str
)
def test_a_chunk_that_is_unlike_the_first(native, other):
    source = Dense(Chunks((np.ones((4, 2), "i2"), other), np.array([0, 4, 8])), np.array([7]))
    assert every_use(native, source, [2])[:3] == every_use(python, source, [2])[:3]


@pytest.mark.parametrize(
    "rows", [[1, 1], [1, 0], [0, 3], [0], [0, 1, 2], *([0, far] for far in FAR)]
)
def test_rows_of_the_output_that_do_not_rise_within_it(kernel, rows):
    array = np.ones((2, 2))
    for source in (array, list(array), Dense(Chunks.of([array]), np.array([0, 1]))):
        args = source, sizes([[2]] * 2, 1), None, None, None, np.array(rows)
        with pytest.raises(ValueError, match="rows must rise"):
            written(kernel.stack, (3, 2), "f8", *args)
