"""A `Batcher` that has settled on one kind of batch still gives what a fresh one would."""

import enum
import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given

import anybatch as ab
from anybatch._columns import read
from anybatch._options.options import Options
from anybatch._plan import Planner
from tests import strategies as random
from tests.support import Point, assert_same, check, convert


def sample(n, to="numpy"):
    return {"x": convert(np.full(2, n, "f4"), to), "t": (n > 0, np.int16(n)), "s": str(n), "n": n}


def settled(samples, **options):
    batcher = ab.Batcher(**options)
    for _ in range(3):
        batcher(samples)
    return batcher


def outcome(call, samples):
    try:
        return call(samples)
    except ab.BatchError as error:
        return str(error)


CHANGES = [
    {},
    {"x": np.ones(2, "f8")},
    {"x": np.ones(2, ">f4")},
    {"x": np.ones(3, "f4")},
    {"x": np.arange(4, dtype="f4")[::-2]},
    {"x": np.ma.array(np.ones(2, "f4"), mask=[0, 1])},
    {"x": None},
    {"t": (2, np.int16(1))},
    {"t": (True, np.int32(1))},
    {"t": (True,)},
    {"t": Point(True, np.int16(1))},
    {"s": 5},
    {"s": None},
    {"n": 0.5},
    {"n": 2**63},
    {"new": 1},
]


@pytest.mark.parametrize("options", [{}, {"pad": True}, {"skip_none": True}, {"rows": 2}])
@pytest.mark.parametrize("source", ["numpy", "torch"])
def test_any_change_in_the_samples_is_noticed(to, source, options):
    pytest.importorskip(source)
    usual = [sample(0, source), sample(1, source)]
    first, last = sample(3, source), sample(4, source)
    changed = [[first, last | change] for change in CHANGES] + [
        [first | c, last | c] for c in CHANGES
    ]
    reordered = dict(reversed(first.items()))
    for samples in (*changed, [first], [first, None], [first, last, last], [reordered, last], []):
        made = outcome(settled(usual, to=to, **options), samples)
        expected = outcome(ab.Batcher(to=to, **options), samples)
        assert_same(made, expected)
        assert list(made) == list(expected)


@given(random.jobs())
def test_any_batch_comes_out_the_same_again(job):
    samples, options = job
    assert_same(settled(samples, **options)(samples), ab.batch(samples, **options))


def plans_of(batches, **options):
    options = Options(**options)
    planner = Planner(options)
    return [
        planner.plan(read(samples, range(len(samples)), len(samples), options))
        for samples in batches
    ]


def test_a_plan_is_reused_where_shapes_repeat():
    first, other, again = plans_of([[sample(0), sample(1)], [sample(2)], [sample(3), sample(4)]])
    assert again is first and other is not first and other.schema is first.schema


def test_ragged_batches_share_a_schema_but_not_a_plan():
    batches = [[np.ones(a), np.ones(b)] for a, b in ((1, 3), (3, 1))]
    first, second = plans_of(batches, pad=True)
    assert first.schema is second.schema
    assert second.fields[0].placement.lengths().tolist() == [3, 1]


def test_a_cached_plan_holds_no_sample():
    batcher, array = ab.Batcher(rules={"kept": ab.Keep(convert=True)}), np.ones(2)
    alive = weakref.ref(array)
    batcher([{"x": array, "kept": array}])
    del array
    assert alive() is None


@pytest.mark.parametrize(("fields", "count"), [(1, 1), (1000, 1), (1, 20_000)])
def test_the_caches_are_bounded_in_entries_and_in_bytes(fields, count):
    rules = {"n": ab.Concat(), "e*": ab.Concat(shift="n")}
    batcher, edge = ab.Batcher(rules=rules), np.zeros(1, int)
    tracemalloc.start()
    for size in range(1, 400 if fields == count else 9):
        batcher(
            [{"n": np.ones(size % 7 + 1, bool), **{f"e{size} {k}": edge for k in range(fields)}}]
            * count
        )
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < (1 if fields == count else 16) * 2**20


@pytest.mark.parametrize("keys", [(1, True, 1.0), ("a", enum.StrEnum("Key", ["a"]).a)])
def test_keys_that_are_equal_keep_their_own_type_and_rule(keys):
    batcher = ab.Batcher(rules={"T*": ab.Stack(dtype="int8")})
    for key in keys * 3:
        ((found, array),) = batcher([{key: 5}]).items()
        assert found is key and array.dtype == ("int8" if key is True else "int64")


def test_flags_that_dlpack_hides_are_noticed():
    torch = pytest.importorskip("torch")
    negated = torch.complex(torch.zeros(2), torch.ones(2)).conj().imag
    check(settled([torch.ones(2)])([negated]), [[-1, -1]], "torch", "f4")
    assert settled([torch.ones(2)])([torch.ones(2, requires_grad=True)]).requires_grad


def test_a_change_of_jaxs_mode_is_noticed():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        batcher = settled([2**40], to="jax")
    with pytest.raises(ab.DTypeError):
        batcher([2**40])


@pytest.mark.parametrize(("dtype", "large"), [("uint64", 2**63), ("float64", 2**70)])
def test_a_requested_dtype_holds_after_numbers_that_needed_no_cast(dtype, large):
    batcher = ab.Batcher(rules={"": ab.Stack(dtype=dtype)})
    for samples in ([large], [large], [1]):
        check(batcher(samples), samples, dtype=dtype)
