"""The tuned loops, at sizes that reach them. Each result must come from C alone."""

import itertools
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anybatch._kernel import python
from tests.kernel.support import noise, same_bits, sizes, unaided, written

SWAPPED = {code: np.dtype(code).newbyteorder() for code in ("i2", "f2", "f4", "f8")}
CASTS = [(code, code) for code in ("u1", "i2", "f4", "f8", "c16", "S3", "U80", "?")]
CASTS += [("u1", "f4"), ("i2", "f4"), ("f8", "f4"), ("i8", "u1"), (SWAPPED["i2"], "f4")]
CASTS += [(swapped, code) for code, swapped in SWAPPED.items()]
every_cast = pytest.mark.parametrize(("dtype", "to"), CASTS, ids=str)


def filler(dtype):
    return noise((), dtype) if np.dtype(dtype).itemsize <= 256 else None  # C repeats no longer one


def check(native, sources, to, *, margin=0, start=0, fill=None, offset=0):
    table = sizes([source.shape for source in sources], sources[0].ndim)
    shape = (len(sources) + bool(margin), *np.maximum(table.max(0) + margin, 1).tolist())
    args = shape, to, sources, table, np.full_like(table, start) if start else None, fill
    out = written(unaided(native.stack), *args, offset=offset)
    layouts = [(source.shape, source.strides) for source in sources[:3]]
    assert same_bits(out, written(python.stack, *args)), layouts


@every_cast
def test_lines_of_every_step_and_remainder(native, dtype, to):
    for step, length in itertools.product([1, -1, 2, -2, 3, -3, 4, 7, 20, 0], range(1, 70, 3)):
        check(native, [noise((300 // length + 1, length), dtype, steps=(-1, step))], to)


@every_cast
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 16])
def test_images_in_every_order_and_flip(native, dtype, to, channels):
    orders, flips = itertools.permutations(range(3)), itertools.product([1, -1], repeat=3)
    for case, (order, steps) in enumerate(itertools.product(orders, flips)):
        image = noise((5 + case % 2 * 14, 15 + case, channels), dtype, order=order, steps=steps)
        if image.nbytes < 2**18:
            check(native, [image], to, margin=case % 3 - 1)
            check(native, [image.transpose(2, 0, 1)], to, margin=case % 5 // 3)


@every_cast
def test_transposes_of_several_tiles(native, dtype, to):
    side = 600 // np.dtype(dtype).itemsize + 3
    for shape, steps in itertools.product([(side, 2, 131), (17, 3, 1100)], [(1, 1, 1), (-1, 1, 2)]):
        volume = noise(shape, dtype, order=(2, 1, 0), steps=steps, offset=1)
        check(native, [volume], to)
        check(native, [volume], to, margin=2, start=1, fill=filler(to))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_tiles_of_every_remainder(native, dtype):
    tile = 256 // np.dtype(dtype).itemsize
    for extra in range(34):
        check(native, [noise((tile + extra, 97 - extra), dtype, order=(1, 0))], dtype)


@every_cast
def test_lines_longer_than_the_buffer(native, dtype, to):
    check(native, [noise((9001,), dtype, steps=(-1,))], to)
    check(native, [noise((3001, 3), dtype, steps=(1, -1))], to)
    check(native, [noise((3, 3001), dtype, order=(1, 0))], to)


@pytest.mark.parametrize("seed", range(8))
def test_random_layouts(native, seed):
    rng = np.random.default_rng(seed)
    for _ in range(150):
        dtype, to = CASTS[rng.integers(len(CASTS))]
        shape = rng.choice([1, 2, 3, 4, 8, 16, 23, 33, 64, 97], rng.integers(1, 6)).tolist()
        while math.prod(shape) * np.dtype(dtype).itemsize > 50_000:
            shape.pop()
        steps = rng.choice([1, 1, 1, 1, -1, -1, 2, 0, 1.5], len(shape))
        source = noise(shape, dtype, seed, order=rng.permutation(len(shape)), steps=steps)
        margin, start = rng.choice([0, 0, 0, 1, -1, 3], 2)
        check(native, [source] * 2, to, margin=margin, start=start, fill=filler(to))


@pytest.mark.parametrize("offset", [0, 4, 7])
@pytest.mark.parametrize("margin", [0, 3])
def test_outputs_larger_than_the_cache(native, margin, offset):
    shape = (3, 301, 523)
    sources = [
        noise(shape, "f4", offset=1),
        noise(shape, "i2"),
        noise(shape, SWAPPED["f4"]),
        noise(shape, "f4", order=(2, 1, 0)),
        noise(shape, "u1", order=(1, 2, 0), steps=(1, 1, -1)),
        noise(shape, "f4", order=(1, 0, 2)),
    ]
    check(native, sources, "f4", margin=margin, fill=np.array(-1, "f4"), offset=offset)


@pytest.mark.parametrize("offset", [0, 4, 7])
def test_outputs_streamed_as_on_amd(native, offset):
    sources = [noise((1_500_001,), "f4", offset=1), noise((1_400_003,), "i2"), noise((4200,), "f4")]
    native.stream_as_amd(True)
    try:
        check(native, sources, "f4", margin=3, fill=np.array(-1, "f4"), offset=offset)
    finally:
        native.stream_as_amd(False)


@pytest.mark.parametrize(("dtype", "to"), [("u1", "u1"), ("i2", "f4"), (SWAPPED["f4"], "f8")])
def test_large_transposes_into_whole_cache_lines(native, dtype, to):
    depth = 150 // np.dtype(to).itemsize
    sources = [noise((131, depth, width), dtype, order=(2, 1, 0)) for width in (192, 170, 128)]
    check(native, sources, to)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_concatenation(native, axis):
    sources = [noise((700, 700), dtype, order=(1, 0)) for dtype in ("f8", "i2")]
    sources.append(noise((700, 700), "f8"))
    args = (2100, 700) if axis == 0 else (700, 2100), "f8", sources, axis
    assert same_bits(
        written(unaided(native.concatenate), *args), written(python.concatenate, *args)
    )


def test_large_outputs_of_many_small_rows(native):
    rows = noise((30_000, 10), "f4")
    check(native, list(rows), "f4", margin=1)
    table = np.random.default_rng(0).integers(0, 900, (40, 2))
    for args in [((41, 500, 500), bool, table, None), ((41, 500, 500), bool, table, 300 - table)]:
        assert same_bits(written(unaided(native.mark), *args), written(python.mark, *args))


@pytest.mark.parametrize("primitive", ["stack", "value_range"])
def test_other_threads_run_during_a_large_job(native, primitive):
    source = np.ones(2**22, np.float32)
    args = np.empty((1, 2**22), np.float32), [source], sizes([source.shape], 1), None, None
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only a release of the GIL lets the thread in
    try:
        thread.start()
        go.set()
        for _ in range(2000):
            if not ran:
                native.stack(*args) if primitive == "stack" else native.value_range([source])
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_threads_do_not_disturb_each_other(native):
    def work(seed):
        sources = [noise((3, 200, 200), "u1", seed, order=(1, 2, 0))] * 4
        args = (4, 3, 200, 200), "f4", sources, sizes([(3, 200, 200)] * 4, 3), None, None
        return np.array_equal(written(native.stack, *args), sources)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(24)))
