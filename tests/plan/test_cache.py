"""A `Batcher` that has settled on one kind of batch still gives what a fresh one would."""

import numpy as np
import pytest
from hypothesis import given

import anybatch as ab
from tests import strategies as random
from tests.support import Point, assert_same, check, convert, library_of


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


def test_a_recipe_is_in_use_in_these_tests():
    batcher = settled([sample(0), sample(1)])
    assert library_of(batcher([sample(2), sample(3)])["x"]) == "numpy" and batcher._recipe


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
