"""`shift`, against a loop over the samples."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from anybatch._kernel import python
from tests.kernel.support import seeded, sizes, unaided


@st.composite
def jobs(draw):
    """Return each sample's indices, with the joined axis last, and its offsets and counts."""
    dtype = draw(st.sampled_from(["i4", "i8", "i4", "i8", "u1", "i2", "u8"]))
    others = draw(st.sampled_from([(), (1,), (2,), (3,), (2, 2)]))
    columns = others[0] if len(others) == 1 and draw(st.booleans()) else 1
    most = min(np.iinfo(dtype).max, 2**63 - 1)
    samples, offsets, counts = [], [], []
    for length in [draw(st.integers(1, 9)), *draw(st.lists(st.integers(0, 9), max_size=3))]:
        counts.append([draw(st.integers(bool(length), 5)) for _ in range(columns)])
        offsets.append([draw(st.sampled_from([0, 7, 50, 7, 50, most - 4])) for _ in range(columns)])
        picks = np.arange(np.prod([*others, length], dtype=int)).reshape(*others, length)
        samples.append((picks % np.maximum(_by_entry(counts[-1]), 1)).astype(dtype))
    victim = draw(st.sampled_from([None, None, *samples]))
    if victim is not None and victim.size:
        stray = draw(st.sampled_from([-1, 4, 5, most]))
        victim.flat[draw(st.integers(0, victim.size - 1))] = np.int64(stray).astype(dtype)
    return samples, offsets, counts


def _by_entry(row):
    return np.array(row, object)[:, None] if len(row) > 1 else row[0]


@seeded(400)
@given(job=jobs(), first=st.booleans(), spare=st.integers(0, 2))
def test_all_indices_are_shifted_or_none(kernel, job, first, spare):
    samples, offsets, counts = job
    before, most = np.concatenate(samples, -1), np.iinfo(samples[0].dtype).max
    allowed, sums = True, []
    for sample, offset, count in zip(samples, offsets, counts, strict=True):
        exact = sample.astype(object)
        allowed &= bool(np.all((exact >= 0) & (exact < _by_entry(count))))
        allowed &= all(a + b <= most for a, b in zip(offset, count, strict=True))
        sums.append(exact + _by_entry(offset))

    axis, rank, total = 0 if first else before.ndim - 1, before.ndim, before.shape[-1]
    filled = np.concatenate([before, np.full((*before.shape[:-1], spare), 3, before.dtype)], -1)
    lines = np.moveaxis(np.moveaxis(filled, -1, axis).copy(), axis, -1)
    indices = np.moveaxis(lines[..., :total], -1, axis)
    shapes = sizes([np.moveaxis(sample, -1, axis).shape for sample in samples], rank)
    in_c = kernel is not python and rank <= 2 and before.dtype in ("i4", "i8")
    shift = unaided(kernel.shift) if in_c else kernel.shift

    assert shift(indices, axis, shapes, np.int64(offsets), np.int64(counts)) is allowed
    assert lines[..., :total].tolist() == (np.concatenate(sums, -1) if allowed else before).tolist()
    assert (lines[..., total:] == 3).all()
