"""Whole calls on several threads: the same batch and the same error as on one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anybatch as ab
from tests.kernel.support import same_bits

THREADS = [1, 2, 5]


def values(seed, *shape, dtype="float32"):
    return np.random.default_rng(seed).integers(0, 100, shape).astype(dtype)


def padded(array, shape, mode="constant", left=False, **more):
    slack = np.subtract(shape, array.shape)
    return np.pad(array, [(n, 0) if left else (0, n) for n in slack], mode, **more)


def one_large_view():
    view = values(0, 900, 1000, 3, dtype="uint8")[:, ::-1].transpose(2, 0, 1)
    return [{"x": view}], {"dtypes": {"uint8": "float32"}}, {"x": view[None].astype("float32")}


def many_small_fields():
    table = {f"x{n}": values(n, 8, 1024) for n in range(150)}
    return [{key: table[key][row] for key in table} for row in range(8)], {}, table


def padding_and_masks():
    parts = [values(n, 500 + n, 600 - n, dtype=("int16", "float32")[n % 2]) for n in range(3)]
    rows = [*parts, np.empty((0, 0))]
    x = [padded(row.astype("float32"), (502, 600), left=True, constant_values=-1) for row in rows]
    mask = [padded(np.ones(row.shape, bool), (502, 600), left=True) for row in rows]
    options = {"rules": {"x": ab.Pad(-1, side="left", mask=True)}, "rows": 4}
    return [{"x": part} for part in parts], options, {"x": np.stack(x), "x_mask": np.stack(mask)}


def masks_that_are_cast():
    samples, options, expected = padding_and_masks()
    expected["x_mask"] = expected["x_mask"].astype("uint8")
    return samples, options | {"dtypes": {"bool": "uint8"}}, expected


def masked_cells():
    parts = [np.ma.masked_less(values(n, 600, 600), 10) for n in range(2)]
    x = np.ma.stack(parts)
    options = {"rules": {"x": ab.Pad(mask=True)}}
    return [{"x": part} for part in parts], options, {"x": x.filled(0), "x_mask": ~x.mask}


def margins_from_the_data():
    parts = [values(n, 500 + 9 * n, 600) for n in range(3)]
    x = np.stack([padded(part, (518, 600), "reflect") for part in parts])
    return [{"x": part} for part in parts], {"rules": {"x": ab.Pad(mode="reflect")}}, {"x": x}


def gaps():
    x = np.stack([values(0, 700, 700), np.zeros((700, 700), "float32"), values(1, 700, 700)])
    return [{"x": x[0]}, {}, {"x": x[2]}], {"missing": "fill"}, {"x": x}


def lists_of_arrays():
    x = values(0, 3, 4, 300, 300)
    return [{"x": list(row)} for row in x], {"rules": {"x": ab.Stack()}}, {"x": x}


def shifted_edges():
    nodes, edges = values(0, 3, 100, 2000), values(1, 3, 2, 50_000, dtype="int64")
    rules = {"nodes": ab.Concat(size=320), "edges": ab.Concat(1, shift="nodes")}
    expected = {
        "nodes": padded(np.concatenate(nodes), (320, 2000)),
        "edges": np.concatenate([edges[n] + 100 * n for n in range(3)], 1),
    }
    return [{"nodes": nodes[n], "edges": edges[n]} for n in range(3)], {"rules": rules}, expected


CASES = [
    one_large_view,
    many_small_fields,
    padding_and_masks,
    masks_that_are_cast,
    masked_cells,
    margins_from_the_data,
    gaps,
    lists_of_arrays,
    shifted_edges,
]


def check(made, expected):
    assert made.keys() == expected.keys()
    assert all(same_bits(made[key], expected[key]) for key in expected)


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_threads_makes_the_same_batch(case):
    samples, options, expected = case()
    for threads in THREADS:
        batcher = ab.Batcher(threads=threads, **options)
        for _ in range(2):  # the second call reuses memory, with other values in it
            made = batcher(samples)
            check(made, expected)
            for array in made.values():
                array[...] = 1
            del made, array


def test_any_number_of_threads_raises_the_same_error():
    samples = [{key: values(n, 400, 400, dtype="int64") for key in "abc"} for n in range(4)]
    samples[3]["b"][0, 0] = samples[0]["c"][0, 0] = 2**40
    messages = set()
    for threads in THREADS:
        with pytest.raises(ab.DTypeError, match=r"^'b' has .*\n.* sample 3") as caught:
            ab.batch(samples, dtypes={"int64": "int32"}, threads=threads)
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_threads_that_share_a_batcher_share_its_helpers():
    batcher = ab.Batcher(threads=3)

    def work(seed):
        x = values(seed, 6, 300, 300)
        return all(same_bits(batcher(list(x)), x) for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))
