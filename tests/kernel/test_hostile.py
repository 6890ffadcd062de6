"""Input that is wrong or changes gives an exception or a right result, and nothing leaks."""

import gc
import inspect
import sys
import tracemalloc
from collections.abc import Sized
from contextlib import suppress

import numpy as np
import pytest

from anybatch._kernel import python
from anybatch._kernel.sources import Chunks, Dense, Ragged
from tests.kernel.support import outcome, same_bits, sizes, written

HUGE = 2**63 - 1


class Key:
    """Equal to any other `Key`, and runs `action` when compared."""

    def __init__(self, action=lambda: None):
        self.action = action

    def __hash__(self):
        return 1

    def __eq__(self, other):
        self.action()
        return True


def exporter(action):
    """Return an array that runs `action` whenever C or Python goes to view it."""

    class Meta(type):
        def __getattr__(cls, name):
            action()
            raise AttributeError(name)

    class Exporter(metaclass=Meta):
        def __dlpack__(self, **options):
            action()
            return np.ones(3).__dlpack__(**options)

    return Exporter()


@pytest.mark.parametrize("change", ["clear list", "grow list", "clear dict", "grow dict", "peek"])
def test_samples_changed_during_gather(kernel, change):
    def action():
        if actions:
            actions.pop()()

    rows = [{Key(action): [row], "b": [-row]} for row in range(9)]
    actions = [
        {
            "clear list": rows.clear,
            "grow list": lambda: rows.extend(rows * 200),
            "clear dict": rows[0].clear,
            "grow dict": lambda: rows[0].update(dict.fromkeys(range(2, 999))),
            "peek": lambda: [list(x) for x in gc.get_objects(0) if type(x) is list],
        }[change]
    ]
    columns = kernel.gather(rows, (Key(), "b"))
    assert not actions
    for sign, column in zip((1, -1), columns or ([], []), strict=True):
        assert column == [[sign * (row % 9)] for row in range(len(column))]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_errors_from_user_code_come_through(kernel, error):
    def fail():
        raise error

    with pytest.raises(error):
        kernel.gather([{Key(fail): 1}], (Key(fail),))
    with pytest.raises(error):
        kernel.describe([np.ones(3), exporter(fail)])


@pytest.mark.parametrize("width", [3, 2**17])
def test_sources_cleared_during_a_call(kernel, width):
    def column():
        sources = [np.ones(3), exporter(lambda: sources.clear()), np.ones(3)]
        return sources

    assert kernel.value_range(column()) in [(1, 1), (np.inf, -np.inf)]
    described = kernel.describe(column())
    assert described is None or described[1] == (3,)
    with pytest.raises(ValueError, match=r"agree|changed"):
        kernel.stack(np.empty((3, width)), column(), sizes([[3]] * 3, 1), None, None)
    with pytest.raises(ValueError, match="changed its shape"):
        kernel.concatenate(np.empty(3 * width), column(), 0)


@pytest.mark.parametrize("actual", [(2,), (4,), (3, 1), (), (0,)])
@pytest.mark.parametrize("width", [3, 5, 2**17])
def test_an_array_that_is_not_as_described(kernel, actual, width):
    for sources in ([np.ones(3), np.ones(actual)], np.ones((2, *actual))):
        with pytest.raises(ValueError, match="changed its shape"):
            written(kernel.stack, (2, width), "f8", sources, sizes([[3], [3]], 1), None, None)


@pytest.mark.parametrize("start", [HUGE, HUGE - 2, 2**61, -(2**61), -HUGE, -HUGE - 1])
def test_starts_far_outside(kernel, start):
    starts = sizes([[0, start]], 2)
    args = [np.ones((3, 3))], sizes([[3, 3]], 2), starts, None
    assert not written(kernel.stack, (1, 4, 4), "f8", *args).any()
    for size in (HUGE, 3, 0, -1, -HUGE - 1):
        mask = written(kernel.mark, (1, 1, 4), bool, sizes([[HUGE, size]], 2), starts)
        assert mask.ravel().tolist() == [start <= i < start + size for i in range(4)]


def test_sources_of_vast_size_and_no_memory(kernel):
    vast = np.broadcast_to(np.uint8(7), (2**62,))
    table = kernel.describe([vast])[3]
    for starts in (None, -table + 3):
        assert written(kernel.stack, (1, 3), "f4", [vast], table, starts, None).tolist() == [
            [7] * 3
        ]
    with pytest.raises(ValueError, match="changed its shape"):
        written(kernel.concatenate, (3,), "u1", [vast] * 4 + [vast[:3]], 0)


def test_lists_that_hold_themselves(kernel):
    first, twice, last, inner = [], [], [1], [[1, 2]]
    first.append(first)
    twice += [twice, twice]
    last.append(last)
    inner.append(inner)
    assert kernel.read_numbers([first, twice, last, inner]) == [None] * 4
    assert kernel.count_numbers([first, twice, last, inner]) == 0 + 0 + 2 + 4


def test_nests_whose_size_overflows(kernel):
    nest = 1
    for _ in range(8):
        nest = [nest] * 1000
    for read in (kernel.read_numbers, kernel.read_lists):
        with pytest.raises(MemoryError):
            read([nest])
    assert kernel.read_numbers([[nest, [1]]]) == [None]
    assert kernel.count_numbers([nest]) == sys.maxsize
    assert kernel.count_numbers([nest[0][0]] * 9) == 9 * 1000**6
    assert kernel.count_numbers([nest[0][0]] * 10) == sys.maxsize


def calls():
    source, table = np.arange(6.0).reshape(2, 3), sizes([[2, 3]], 2)
    one = np.array([1])
    return {
        "types": [[1, source]],
        "gather": [[{"a": source}], ("a",)],
        "count_numbers": [[[[1, 2]] * 3, [None]]],
        "read_numbers": [[[True, 1000, 2.5], [1, None]]],
        "describe": [[source, source.astype(">i2")]],
        "value_range": [[source]],
        "stack": [np.zeros((2, 2, 4)), [source], table, table - 2, np.ones(()), None, one],
        "read_lists": [[[True], [], [1000, 2.5], [1, None], source]],
        "spans": [Chunks.of([np.int32([0, 1, 3])], [2]), None, np.array([0, 3]), one],
        "bits": [Chunks.of([np.uint8([5])], [3]), one, one],
        "extremes": [table],
        "concatenate": [np.zeros((4, 3)), [source, source.astype(">i2")], 0],
        "mark": [np.zeros((2, 2, 4), bool), table, table - 2],
        "shift": [np.ones((2, 3), "i8"), 1, table, table + 5, table],
    }


def wrong_arguments():
    frozen = np.zeros((2, 2, 4))
    frozen.flags.writeable = False
    table = sizes([[2, 3]], 2)
    plain = [None, 1, -3, 2**70, "ab", (), [], [None], [[]], {}, (np.ones((2, 3)),)]
    tables = [table.astype(code) for code in ("i4", ">i8", "f8")] + [table.T, table[0], -table]
    outputs = [frozen, np.zeros(()), np.zeros((0, 2, 4)), np.zeros((2, 8)), np.zeros((4, 2, 2)).T]
    return [*plain, *tables, *outputs, np.ones((), "i1"), [np.ones((2, 3))] * 3]


@pytest.mark.parametrize("name", calls())
def test_twins_agree_on_wrong_arguments(native, name):
    def run(kernel, position, choice):
        args = calls()[name]
        args[position] = wrong_arguments()[choice]
        return getattr(kernel, name)(*args), args[0]

    arity = len(calls()[name])
    for case in np.ndindex(arity, len(wrong_arguments())):
        assert outcome(run, native, *case) == outcome(run, python, *case), case
    parameters = inspect.signature(getattr(python, name)).parameters.values()
    for count in (sum(one.default is one.empty for one in parameters) - 1, len(parameters) + 1):
        with pytest.raises(TypeError):
            getattr(native, name)(*[None] * count)


def test_a_call_handed_over_halfway(native):
    sources = [np.ones(3), np.ones(3, "c8"), np.ones(2)]  # C starts, and Python has to finish
    args = (3, 4), "f8", sources, sizes([[3], [3], [2]], 1), None, np.full((), 9.0)
    assert same_bits(written(native.stack, *args), written(python.stack, *args))


def test_a_long_run_leaks_nothing(native):
    large = np.ones(2**17)
    table = sizes([large.shape] * 2, 1)
    jobs = [*calls().items(), ("gather", [[{"a": large}, {"b": large}], ("a",)])]
    jobs += [("describe", [[large, None]]), ("concatenate", [np.empty(9), [large], 0])]
    for last in (large, large[1:]):
        jobs.append(("stack", [np.empty((2, 2**16)), [large, last], table, None, None]))
    chunks, pairs = Chunks.of([np.ones(4), np.ones(8)[::2]]), sizes([[2], [2]], 1)
    picked = [np.array([0, last]) for last in (2, 5, 99)]  # in runs, strided, and out of range
    for starts in picked:
        dense, ragged = Dense(chunks, starts), Ragged(chunks, starts, pairs)
        jobs.append(("stack", [np.empty(2), dense, sizes([(), ()], 0), None, None]))
        jobs += [("concatenate", [np.empty(4), ragged, 0]), ("value_range", [ragged])]
    jobs.append(("spans", [Chunks.of([np.int32([0, 9])], [1]), None, picked[0], np.array([0])]))

    def run(times):
        for name, args in jobs * times:
            with suppress(IndexError, ValueError):
                getattr(native, name)(*args)
        gc.collect()

    watched = [arg for _, args in jobs for arg in args if isinstance(arg, Sized)]
    watched += [*picked, pairs, chunks, *chunks, *chunks.arrays]
    watched += [item for arg in watched if isinstance(arg, list) for item in arg]
    watched += [None, np.ndarray, *map(np.dtype, ("f8", "i8", "?"))]
    tracemalloc.start()
    try:
        run(20)
        memory, counts = tracemalloc.get_traced_memory()[0], list(map(sys.getrefcount, watched))
        run(500)
        grown = tracemalloc.get_traced_memory()[0] - memory
        drift = np.subtract(list(map(sys.getrefcount, watched)), counts)
    finally:
        tracemalloc.stop()
    # One leak per call would show as 500 references, or 500 blocks of 16 bytes or more.
    assert abs(drift).max() < 100
    assert grown < 8000
