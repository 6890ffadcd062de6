"""The promises, on random trees, dtypes, views and rules, against plain NumPy."""

import copy
import pickle
from collections.abc import Mapping
from fractions import Fraction

import array_api_strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anybatch as ab
from tests import strategies as random
from tests.support import Attributed, Example, assert_same, convert, host, is_array, library_of

counts = st.integers(1, 4)
fewer = settings(max_examples=settings.default.max_examples // 3)


def exact(array):
    """Every value as a pair of exact fractions, with text for those that aren't finite."""
    wide = array.astype("c16") if array.dtype.kind not in "biu" else array
    parts = [(value.real, value.imag) for value in wide.ravel().tolist()]
    return [tuple(Fraction(x) if np.isfinite(float(x)) else str(x) for x in p) for p in parts]


def children(tree):
    if isinstance(tree, Example | Attributed):
        return {"x": tree.x, "y": tree.y}
    if isinstance(tree, list | tuple):
        return dict(enumerate(tree))
    return tree if isinstance(tree, Mapping) else {}


def arrays_in(tree, lists=True):
    if is_array(tree):
        yield tree
    elif lists or not isinstance(tree, list):
        for child in children(tree).values():
            yield from arrays_in(child, lists)


def outline(tree):
    if is_array(tree):
        return tuple(tree.shape), str(tree.dtype)
    parts = {} if isinstance(tree, list) else children(tree)
    return type(tree), {key: outline(child) for key, child in parts.items()}


def padded_by_numpy(arrays, dtype, rows, value, mode, side, axes=None, truncate=None, **limits):
    """Return what `Pad` should give: the array, its mask and its lengths."""
    rank = arrays[0].ndim
    axes = [axis % rank for axis in axes or range(rank)]
    room = list(arrays[0].shape)
    for index, axis in enumerate(axes):
        own = {k: v[index] if isinstance(v, tuple) else v for k, v in limits.items()}
        size = own.get("size", max(array.shape[axis] for array in arrays))
        size = int(np.ceil(size / own.get("multiple_of", 1))) * own.get("multiple_of", 1)
        if "buckets" in own:
            size = min([b for b in own["buckets"] if b >= size], default=max(own["buckets"]))
        room[axis] = min(size, own.get("max_size", size))
    out = np.full((rows, *room), value, dtype)
    mask = np.zeros((rows, *(room[axis] for axis in sorted(axes))), bool)
    lengths = np.zeros((rows, len(axes)), np.int64)
    for row, array in enumerate(arrays):
        for axis in axes:
            kept = np.arange(array.shape[axis])
            kept = kept[::-1][: room[axis]][::-1] if truncate == "left" else kept[: room[axis]]
            array = array.take(kept, axis)
        slack = np.subtract(room, array.shape)
        before = {"right": slack * 0, "left": slack, "center": slack // 2}[side]
        widths = np.stack([before, slack - before], axis=1)
        extra = {"constant_values": value} if mode == "constant" else {}
        out[row] = np.pad(
            array.astype("c16" if array.dtype.kind == "c" else "f8"), widths, mode, **extra
        )
        mask[row] = np.pad(np.ones([array.shape[a] for a in sorted(axes)]), widths[sorted(axes)])
        lengths[row] = [array.shape[axis] for axis in axes]
    return out, mask, lengths[:, 0] if len(axes) == 1 else lengths


@pytest.mark.filterwarnings("ignore:invalid value")
@settings(max_examples=settings.default.max_examples * 3)
@given(st.data())
def test_no_value_changes_silently(data):
    shape, count = data.draw(random.shapes()), data.draw(counts)
    arrays = data.draw(random.columns(count, shape, values=random.extreme_values))
    outcomes = []
    for samples in (arrays, arrays[::-1]):
        try:
            made = ab.batch(samples)
        except ab.DTypeError as error:
            assert samples[error.samples[0]].dtype.name in ("int64", "uint64")
            outcomes.append(None)
        else:
            assert exact(made) == [value for array in samples for value in exact(array)]
            outcomes.append(made.dtype)
    assert str(outcomes[0]) == str(outcomes[1])


@pytest.mark.filterwarnings("ignore:invalid value")
@given(st.data(), st.sampled_from(random.STANDARD[:9]))
def test_a_requested_integer_dtype_is_refused_just_when_a_value_would_change(data, dtype):
    values = data.draw(st.sampled_from([random.small_values, random.extreme_values]))
    arrays = data.draw(random.columns(2, (2,), values=values))
    wanted = [value for array in arrays for value in exact(array)]
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if all(
        y == 0 and isinstance(x, Fraction) and x % 1 == 0 and low <= x <= high for x, y in wanted
    ):
        assert exact(ab.batch(arrays, rules={"": ab.Stack(dtype=dtype)})) == wanted
    else:
        with pytest.raises(ab.DTypeError):
            ab.batch(arrays, rules={"": ab.Stack(dtype=dtype)})


@given(data=st.data())
def test_pad_equals_numpy_pad(to, data):
    count = data.draw(counts)
    arrays, options = data.draw(random.padded_fields(count))
    rows = count + data.draw(st.integers(0, 2))
    rule = ab.Pad(**options, mask=True, lengths=True)
    made = ab.batch(arrays, to=to, rules={"": rule}, rows=rows)
    assert set(map(library_of, made)) == {to}
    array, mask, lengths = padded_by_numpy(arrays, host(made[0]).dtype, rows, **options)
    assert_same(made, (array, mask, lengths.astype(host(made[2]).dtype)))


@given(data=st.data())
def test_concat_equals_numpy_concatenate(to, data):
    arrays, axis = data.draw(random.concatenated_fields(data.draw(counts)))
    rule = ab.Concat(axis, offsets=True, index=True)
    array, offsets, index = map(host, ab.batch(arrays, to=to, rules={"": rule}))
    assert_same(array, np.concatenate([a.astype(array.dtype) for a in arrays], axis))
    lengths = [a.shape[axis] for a in arrays]
    assert offsets.tolist() == [0, *np.cumsum(lengths)]
    assert index.tolist() == [row for row, length in enumerate(lengths) for _ in range(length)]


@given(job=random.jobs())
def test_unbatch_gives_the_samples_back(to, job):
    samples, options = job
    with pytest.importorskip("jax").enable_x64(True) if to == "jax" else np.errstate():
        made, layout = ab.batch(samples, to=to, return_layout=True, **options)
        assert_same(ab.unbatch(made, pickle.loads(pickle.dumps(layout))), samples)


@given(random.jobs(), st.randoms())
def test_order_does_not_matter(job, chance):
    samples, options = job
    shuffled = chance.sample(samples, len(samples))
    assert outline(ab.batch(shuffled, **options)) == outline(ab.batch(samples, **options))


@given(random.jobs(), st.randoms())
def test_order_does_not_change_the_error(job, chance):
    def outcome(samples):
        try:
            return outline(ab.batch(samples))
        except ab.BatchError as error:
            return type(error), error.path

    samples, _ = job
    assert outcome(chance.sample(samples, len(samples))) == outcome(samples)


@given(st.data(), st.booleans())
def test_structure_follows_types_not_sizes(data, as_lists):
    ragged = data.draw(random.columns(3, (1, 2), [0], random.STANDARD[:7], shortest=1))
    rules = {"x": ab.Pad(axes=0, mask=True), "y": ab.Concat(offsets=True)}

    def keys_and_ranks(arrays):
        values = [array.tolist() if as_lists else array for array in arrays]
        made = ab.batch([{"x": value, "y": value} for value in values], rules=rules)
        return [(key, array.ndim, array.dtype) for key, array in made.items()]

    assert keys_and_ranks(ragged) == keys_and_ranks([array[:1] for array in ragged])


@given(random.jobs())
def test_samples_are_only_read(job):
    samples, options = job
    before = copy.deepcopy(samples)
    for array in arrays_in(ab.batch(samples, **options), lists=False):
        assert array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        assert not any(np.shares_memory(array, source) for source in arrays_in(samples))
        array[...] = 0
    assert_same(samples, before)


@given(st.data())
def test_columns_give_the_same_batch_as_rows(data):
    count = data.draw(counts)
    ragged, options = data.draw(random.padded_fields(count))
    dense = data.draw(random.columns(1, [count, *data.draw(random.shapes(1))]))[0]
    rule = data.draw(
        st.sampled_from([ab.Stack(), ab.Concat(-1), ab.Pad(axes=0, size=5, side="left")])
    )
    batcher = ab.Batcher(rules={"ragged": ab.Pad(**options, mask=True), "dense": rule}, rows=5)
    rows = [{"ragged": r, "dense": d} for r, d in zip(ragged, dense, strict=True)]
    assert_same(batcher.columns({"ragged": ragged, "dense": dense}), batcher(rows))


@st.composite
def fields(draw, dtypes):
    """Samples with one optional field of arrays or lists of arrays, and its options."""
    count = draw(counts)
    if draw(st.booleans()):
        arrays, options = draw(random.padded_fields(count, dtypes))
        rule = ab.Pad(**options, mask=True, lengths=True)
    else:
        arrays, axis = draw(random.concatenated_fields(count, dtypes))
        rule = ab.Concat(axis, offsets=True, index=True)
    listed = [a.ndim > 1 and len(a) and draw(st.booleans()) for a in arrays]
    values = [list(a) if split else a for a, split in zip(arrays, listed, strict=True)]
    values.insert(draw(st.integers(0, count)), None)
    return values, {"rules": {"x": rule}, "missing": "fill", "rows": 6}


def samples_of(values, transform):
    def each(value):
        return [transform(item) for item in value] if isinstance(value, list) else transform(value)

    return [{"x": None if value is None else each(value)} for value in values]


@given(fields(random.STANDARD))
def test_the_two_fills_are_equal_on_a_strict_device(field):
    values, options = field
    xp, device = array_api_strict, array_api_strict.Device("device1")
    samples = samples_of(values, lambda a: xp.asarray(convert(a, "numpy"), device=device))
    made, layout = ab.batch(samples, return_layout=True, **options)
    assert all(array.device == device for array in made.values())
    assert_same(made, ab.batch(samples_of(values, np.asarray), **options))
    assert_same(
        ab.unbatch(made, layout),
        ab.unbatch(*ab.batch(samples_of(values, np.asarray), return_layout=True, **options)),
    )


@given(fields([dtype for dtype in random.DTYPES if dtype.kind not in "biu" and dtype.itemsize > 1]))
def test_the_two_fills_are_equal_on_tensors_that_require_grad(field):
    pytest.importorskip("torch")
    values, options = field
    made = ab.batch(samples_of(values, lambda a: convert(a, "torch").requires_grad_()), **options)
    assert made["x"].requires_grad and made["x"].is_contiguous()
    assert_same(made, ab.batch(samples_of(values, np.asarray), **options))


@fewer
@given(fields([d for d in random.DTYPES if d.itemsize < 4 or d.name in ("float32", "complex64")]))
def test_the_two_fills_are_equal_under_jit(field):
    jax = pytest.importorskip("jax")
    values, options = field
    samples = samples_of(values, lambda array: convert(array, "jax"))
    made = jax.jit(lambda traced: ab.batch(traced, **options))(samples)
    assert_same(made, ab.batch(samples_of(values, np.asarray), to="jax", **options))
