"""Reading lists, and finding the rows of a column: `read_lists`, `spans`, `bits`, `extremes`."""

import random
from itertools import pairwise

import numpy as np
import pytest

from anybatch._kernel import python
from anybatch._kernel.sources import Chunks
from tests.kernel.support import outcome, unaided

HUGE = 2**63 - 1


def call(kernel, name, *args):
    """Call a primitive, which in C must not ask its twin."""
    function = getattr(kernel, name)
    return (function if kernel is python else unaided(function))(*args)


@pytest.mark.parametrize(
    ("lists", "flat", "starts", "shapes"),
    [
        ([[], [True], [False, True]], [True, False, True], [0, 0, 1], [[0], [1], [2]]),
        ([[True], [2**62], []], [1, 2**62], [0, 1, 2], [[1], [1], [0]]),
        ([[1], [2, 0.5]], [1.0, 2.0, 0.5], [0, 1], [[1], [2]]),
        ([[[1, 2]], [], [(3,), (4,)]], [1, 2, 3, 4], [0, 2, 2], [[1, 2], [0, 0], [2, 1]]),
        # What is left out neither takes room nor raises the dtype.
        ([[0.5, None], None, (1,), [[1]], [7]], [7], [-1] * 4 + [0], [[0]] * 4 + [[1]]),
        ([[2**60], [0.5], [2**70]], [0.5], [-1, 0, -1], [[0], [1], [0]]),
        ([[[1], [2, 3]], [[4]]], [4], [-1, 0], [[0, 0], [1, 1]]),
    ],
)
def test_read_lists(kernel, lists, flat, starts, shapes):
    read = call(kernel, "read_lists", lists)
    assert [part.tolist() for part in read[:3]] == [flat, starts, shapes]
    assert (read[0].dtype, read[3]) == (np.array(flat).dtype, starts.count(-1))


def test_lists_that_show_no_rank(kernel):
    itself = []
    itself.append(itself)
    for lists in ([], [[]], [[None, 1], "ab", 5, [[]]], [itself]):
        assert call(kernel, "read_lists", lists) is None


def test_read_lists_twins_agree(native):
    def nest(shape, leaves):
        if chance.random() < 0.03:
            return chance.choice([None, [], (1, 2), [[3]], np.ones(2), 2**53 + 1, -(2**63), 2**63])
        return (
            [nest(shape[1:], leaves) for _ in range(shape[0])] if shape else chance.choice(leaves)
        )

    chance = random.Random(0)
    for _ in range(1500):
        rank, leaves = chance.randint(1, 3), [True, False, 7, -(2**40), 0.5][: chance.randint(1, 5)]
        lists = [
            nest(chance.choices(range(4), k=rank), leaves) for _ in range(chance.randint(1, 5))
        ]
        assert outcome(unaided(native.read_lists), lists) == outcome(python.read_lists, lists), (
            lists
        )


@pytest.mark.parametrize("count", [1, 2, 300])
@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("has_sizes", [False, True])
def test_spans(kernel, count, dtype, has_sizes):
    chance = np.random.default_rng(count)
    lengths = [9, *chance.choice([0, 1, 40], count - 1)]
    offsets = [chance.integers(0, 4, length + 1).cumsum().astype(dtype) for length in lengths]
    items = np.cumsum(
        [0, *(own[-1] + length % 2 for own, length in zip(offsets, lengths, strict=True))]
    )
    every = np.array(
        [(i + a, b - a) for i, own in zip(items, offsets, strict=False) for a, b in pairwise(own)]
    )
    sizes = tuple(np.diff(own).repeat(2)[::2] for own in offsets) if has_sizes else None
    for rows in (chance.integers(0, len(every), 999)[::-2], np.arange(len(every)), np.arange(0)):
        found = call(kernel, "spans", Chunks.of(offsets, lengths), sizes, items, rows)
        assert [part.tolist() for part in found] == every[rows].T.tolist()


@pytest.mark.parametrize(
    "span", [(-1, 2), (2, 1), (0, 5), (5, 5), (HUGE, HUGE), (1, -HUGE - 1), (-HUGE - 1, HUGE)]
)
def test_damaged_offsets(kernel, span):
    offsets, items = Chunks.of([np.array(span), np.array([0, 9])], [1, 1]), np.array([0, 4, 13])
    assert kernel.spans(offsets, None, items, np.array([1, 0])) is None
    sizes = np.diff(span), np.array([9])
    assert kernel.spans(offsets, sizes, items, np.array([1, 0])) is None
    assert np.array(kernel.spans(offsets, None, items, np.array([1]))).tolist() == [[4], [9]]


@pytest.mark.parametrize("count", [1, 2, 300])
def test_bits(kernel, count):
    chance = np.random.default_rng(count)
    lengths, firsts = [9, *chance.choice([0, 1, 40], count - 1)], chance.integers(0, 20, count)
    bitmaps, every = [], []
    for number, (length, first) in enumerate(zip(lengths, firsts, strict=True)):
        flags = (chance.random(first + length) < 0.5) | (number % 3 == 1)
        bitmaps.append(None if number % 3 == 1 else np.packbits(flags, bitorder="little"))
        every += flags[first:].tolist()
    rows = chance.integers(0, len(every), 999)[::-2]
    found = call(kernel, "bits", Chunks.of(bitmaps, lengths), firsts, rows)
    assert found.tobytes() == np.array(every)[rows].tobytes()


@pytest.mark.parametrize("row", [-1, 8, 16, HUGE, -HUGE - 1])
def test_a_row_outside_its_buffer(kernel, row):
    rows = np.array([0, row])  # the bounds claim twice the rows that the buffers have
    with pytest.raises(IndexError):
        kernel.spans(Chunks.of([np.arange(9)], [16]), None, np.array([0, 99]), rows)
    with pytest.raises(IndexError):
        kernel.spans(Chunks.of([np.arange(17)], [16]), (np.ones(8, int),), np.array([0, 99]), rows)
    with pytest.raises(IndexError):
        kernel.bits(Chunks.of([np.uint8([1])], [16]), np.array([0]), rows)


@pytest.mark.parametrize("first", [7, -99, HUGE, -HUGE - 1])
def test_a_first_bit_outside_its_bitmap(kernel, first):
    with pytest.raises(IndexError):
        kernel.bits(Chunks.of([np.uint8([1])], [8]), np.array([first]), np.array([1]))


@pytest.mark.parametrize("shape", [(1, 0), (1, 1), (99, 3), (5, 8), (2, 9)])
def test_extremes(kernel, shape):
    table = np.random.default_rng(0).integers(-HUGE - 1, HUGE, shape)
    for own in (table, table[::-2], np.asfortranarray(table), np.broadcast_to(table[0], shape)):
        columns = own.T.tolist()
        assert kernel.extremes(own) == (tuple(map(min, columns)), tuple(map(max, columns)))
