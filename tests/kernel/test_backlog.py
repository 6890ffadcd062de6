"""Copies that are put off and shared among threads. `make sanitize` runs them under TSan too."""

import math
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anybatch._kernel import python
from tests.kernel.support import arrays, noise, same_bits, seeded, sizes, unaided, written

# Each is cut in another way: along its one line, by its first axis, or across.
LARGE = [(700_001,), (901, 803), (3, 500, 470), (3, 240_000), (90, 95, 85), (2, 3, 350, 340)]
SMALL = [(20_000,), (64, 300), (3, 150, 160)]
CASTS = [("f4", "f4"), ("u1", "f4"), (">i2", "i4"), ("f8", "f4"), ("S3", "S3"), ("?", "?")]
threads = st.sampled_from([1, 2, 3, 8])


def shared(native, primitive, count):
    """Return a primitive that must put its work off, which `count` threads then carry out."""

    def call(*args):
        later = []
        unaided(primitive)(*args, later)
        assert later
        unaided(native.carry_out)(later, count)
        assert not later

    return call


@seeded(40)
@given(st.data(), st.sampled_from(LARGE + SMALL), st.sampled_from(CASTS), threads)
def test_stacking(native, data, shape, cast, count):
    rows, rank = (6 if shape in SMALL else 2), len(shape)
    sources = [data.draw(arrays(shape, cast[0])) for _ in range(rows)]
    margins = data.draw(st.tuples(*[st.sampled_from([0, 0, 1, -1])] * rank))
    room = (rows + data.draw(st.integers(0, 1)), *np.add(shape, margins).tolist())
    corners = st.lists(st.tuples(*[st.integers(-1, 1)] * rank), min_size=rows, max_size=rows)
    starts = data.draw(st.none() | corners.map(lambda table: sizes(table, rank)))
    fill = data.draw(st.sampled_from([None, np.array(7).astype(cast[1])]))
    job = (room, cast[1], sources, sizes([shape] * rows, rank), starts, fill)

    made = written(shared(native, native.stack, count), *job, offset=data.draw(st.integers(0, 4)))
    assert same_bits(made, written(python.stack, *job))


@seeded(20)
@given(st.data(), st.sampled_from(LARGE + SMALL), st.sampled_from(CASTS), threads)
def test_concatenating(native, data, shape, cast, count):
    sources = [data.draw(arrays(shape, cast[0])) for _ in range(6 if shape in SMALL else 2)]
    axis = data.draw(st.integers(0, len(shape) - 1))
    room = [size * len(sources) if a == axis else size for a, size in enumerate(shape)]
    job = (room, cast[1], sources, axis)
    made = written(shared(native, native.concatenate, count), *job)
    assert same_bits(made, written(python.concatenate, *job))


@pytest.mark.parametrize("shape", LARGE)
def test_marking(native, shape):
    table = sizes([shape, np.subtract(shape, 1), np.ones(len(shape))], len(shape))
    job = ((5, *shape), bool, table, np.array(shape) - table)
    assert same_bits(written(shared(native, native.mark, 3), *job), written(python.mark, *job))


def test_one_array_with_a_row_for_each_sample(native):
    source = noise((40, 3, 100, 110), "i2", order=(0, 2, 3, 1))
    job = (source.shape, "f4", source, sizes([source.shape[1:]] * 40, 3), None, None)
    assert same_bits(written(shared(native, native.stack, 2), *job), source.astype("f4"))


def many_outputs(native, count):
    sources = [noise((4, 5000 + n), "u2", seed=n) for n in range(60)]
    outputs, later = [np.zeros(source.shape, "f4") for source in sources], []
    for out, source in zip(outputs, sources, strict=True):
        native.stack(out, list(source), sizes([source.shape[1:]] * 4, 1), None, None, later)
    assert len(later) == len(outputs)
    native.carry_out(later, count)
    assert all((out == source).all() for out, source in zip(outputs, sources, strict=True))


def test_callers_that_meet_at_the_same_helpers(native):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(many_outputs, [native] * 12, [1, 2, 4, 10**30] * 3))


@pytest.mark.parametrize("ending", ["carried out", "dropped", "refused"])
def test_nothing_stays_held(native, ending):
    source, out, later = np.ones(1 << 18), np.zeros((2, 1 << 18)), []
    before = sys.getrefcount(source), sys.getrefcount(out)
    table = sizes([source.shape] * 2, 1)
    if ending == "refused":
        with pytest.raises(ValueError, match="changed"):
            native.stack(out, [source, source[1:]], table, None, None, later)
        assert not later
    else:
        native.stack(out, [source, source], table, None, None, later)
        assert sys.getrefcount(source) > before[0]
        native.carry_out(later, 2) if ending == "carried out" else later.clear()
    assert (sys.getrefcount(source), sys.getrefcount(out)) == before


def test_many_small_sources_are_copied_at_once(native):
    sources, later = list(np.arange(300_000).reshape(-1, 3)), []
    out = np.zeros((len(sources), 3), int)
    native.stack(out, sources, sizes([[3]] * len(sources), 1), None, None, later)
    assert not later
    assert (out.ravel() == np.arange(math.prod(out.shape))).all()


def test_an_output_of_a_subclass_as_pinned_memory_is(native):
    class Pinned(np.ndarray):
        pass

    source = noise((3, 200_000), "f4")
    out = np.zeros_like(source).view(Pinned)
    shared(native, native.stack, 2)(out, list(source), sizes([[200_000]] * 3, 1), None, None)
    assert same_bits(out, source)


@pytest.mark.skipif(sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs the GIL")
def test_a_small_batch_keeps_the_gil_which_a_busy_thread_would_not_soon_give_back(native):
    def count_turns():
        while not enough.wait(1e-5):
            turns.append(None)

    sources, out, later = [np.ones(40_000)] * 2, np.zeros((2, 40_000)), []
    table, turns, enough = sizes([[40_000]] * 2, 1), [], threading.Event()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        threading.Thread(target=count_turns).start()
        before = len(turns)
        for threads in [1, 2] * 200:
            native.stack(out, sources, table, None, None, later)
            native.carry_out(later, threads)
        assert len(turns) == before
    finally:
        enough.set()
        sys.setswitchinterval(interval)


def test_work_that_cannot_be_carried_out_is_an_error(kernel):
    with pytest.raises(MemoryError):
        kernel.carry_out([object()], 2)
