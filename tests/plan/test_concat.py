"""Concatenation to a static size, shifts, positions and several `rows`, against plain NumPy."""

import pickle

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anybatch as ab
from tests import strategies as random
from tests.support import assert_same, check, convert, host

STRICT_DEVICE = array_api_strict.Device("device1")


def on_a_device(array):
    """An array that only the array API fill can batch."""
    return array_api_strict.asarray(convert(array, "numpy"), device=STRICT_DEVICE)


def test_every_key_of_a_sized_concat(collate, to):
    keys = dict.fromkeys(["offsets", "index", "lengths", "positions", "mask"], True)
    made = collate([[5, 6, 7], [], [8]], rules={"": ab.Concat(size=6, value=-1, **keys)}, rows=4)
    values, offsets, index, lengths, positions, mask = made
    check(values, [5, 6, 7, 8, -1, -1], to)
    check(offsets, [0, 3, 3, 4, 4], to)
    check(index, [0, 0, 0, 2, 4, 4], to)
    check(lengths, [3, 0, 1, 0], to)
    check(positions, [0, 1, 2, 0, 0, 0], to)
    check(mask, [True] * 4 + [False] * 2, to)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[0, 1, 2], [0, 0, 0], [0, 0, 0]]),
        ({"side": "left", "size": 4}, [[0, 0, 1, 2], [0, 0, 0, 0], [0, 0, 0, 0]]),
        ({"side": "center", "size": 5}, [[0, 0, 1, 2, 0], [0] * 5, [0] * 5]),
        ({"size": 2, "truncate": "left"}, [[0, 1], [0, 0], [0, 0]]),
    ],
)
def test_positions_count_within_each_padded_sample(to, options, expected):
    rule = ab.Pad(axes=1, positions=True, **options)
    _, positions = ab.batch([np.ones((2, 3)), np.ones((2, 1))], to=to, rules={"": rule}, rows=3)
    check(positions, expected, to)


def test_rows_takes_the_smallest_size_that_fits():
    batcher = pickle.loads(pickle.dumps(ab.Batcher(rows=[8, 2, 4], row_mask="real")))
    for count, rows in [(1, 2), (2, 2), (3, 4), (8, 8), (1, 2)]:
        values, real = batcher([7] * count)
        assert values.tolist() == [7] * count + [0] * (rows - count) and real.sum() == count


@st.composite
def size_options(draw, total):
    """The arguments of a size option that has room for a total, and the size that they give."""
    size = total + draw(st.integers(0, 3))
    step = draw(st.integers(1, 5))
    choices = [
        ({"size": size}, size),
        ({"multiple_of": step}, -(-total // step) * step),
        ({"buckets": [size + 9, size, *([total - 1] if total else [])]}, size),
    ]
    return draw(st.sampled_from(choices))


@given(data=st.data())
def test_a_sized_concat_equals_numpy_on_both_fills_and_comes_back(to, data):
    count, dtypes = data.draw(st.integers(1, 4)), [np.dtype(c) for c in "?BhifF"]
    arrays, axis = data.draw(random.concatenated_fields(count, dtypes[:3] + dtypes[4:]))
    lengths = [array.shape[axis] for array in arrays]
    options, size = data.draw(size_options(sum(lengths)))
    rule = ab.Concat(axis, value=1, mask=True, index=True, positions=True, **options)
    made, layout = ab.batch(arrays, to=to, rules={"": rule}, return_layout=True)
    values, index, positions, mask = map(host, made)

    spare = size - sum(lengths)
    widths = np.zeros((arrays[0].ndim, 2), int)
    widths[axis, 1] = spare
    joined = np.concatenate([array.astype(values.dtype) for array in arrays], axis)
    assert_same(values, np.pad(joined, widths, constant_values=1))
    assert index.tolist() == [row for row, n in enumerate([*lengths, spare]) for _ in range(n)]
    assert positions.tolist() == [place for n in lengths for place in range(n)] + [0] * spare
    assert mask.tolist() == host(layout.mask("")).tolist() == (index < count).tolist()
    assert_same(ab.unbatch(made, pickle.loads(pickle.dumps(layout))), arrays)
    if to == "numpy":
        assert_same(ab.batch(map(on_a_device, arrays), rules={"": rule}), made)


@st.composite
def bipartite_graphs(draw):
    """Graphs with edges from `u` to `v`, some of them -1, and the axis that lists the edges."""
    axis, graphs = draw(st.integers(0, 1)), []
    for _ in range(draw(st.integers(1, 4))):
        u, v = draw(st.integers(0, 3)), draw(st.integers(0, 3))
        pairs = draw(
            st.lists(st.tuples(st.integers(-1, u - 1), st.integers(-1, v - 1)), max_size=4)
        )
        edges = np.array(pairs, "i4").reshape(-1, 2)
        nodes = {"a": np.ones(u, "f4"), "b": np.ones((u, 2), "f4")}
        graphs.append({"u": nodes, "v": np.int32(v), "e": edges.T if axis else edges})
    return graphs, axis


@given(job=bipartite_graphs(), spare=st.integers(0, 2))
def test_shifts_by_a_container_and_a_count_equal_a_loop_and_come_back(to, job, spare):
    graphs, axis = job
    expected, starts = [], np.zeros(2, int)
    for graph in graphs:
        for pair in graph["e"].T if axis else graph["e"]:
            expected.append(np.where(pair == -1, -1, pair + starts))
        starts += len(graph["u"]["a"]), graph["v"]
    expected = np.array(expected + [[-1, -1]] * spare, "i4").reshape(-1, 2)
    rule = ab.Concat(axis, shift=("u", "v"), value=-1, size=len(expected))
    batcher = ab.Batcher(to=to, rules={"u": ab.Concat(), "e": rule}, return_layout=True)
    made, layout = batcher(graphs)
    check(made["e"], expected.T if axis else expected, to)
    assert_same(ab.unbatch(made, pickle.loads(pickle.dumps(layout))), graphs)
    if to == "numpy":
        resident = [graph | {"e": on_a_device(graph["e"])} for graph in graphs]
        made_there, layout = ab.batch(resident, rules=batcher._options.rules, return_layout=True)
        assert_same(made_there["e"], made["e"])
        assert_same([one["e"] for one in ab.unbatch(made_there, layout)], [g["e"] for g in graphs])


@pytest.mark.parametrize("wrap", [np.asarray, on_a_device, np.ndarray.tolist])
def test_padded_edges_point_at_the_first_padded_nodes(wrap):
    graph = {"u": np.ones(3), "v": np.ones(2), "e": wrap(np.array([[2], [1]]))}
    rules = {"*": ab.Concat(multiple_of=2), "e": ab.Concat(1, shift=("u", "v"), size=4)}
    made = ab.batch([graph] * 2, rules=rules)
    assert host(made["e"]).tolist() == [[2, 5, 6, 6], [1, 3, 4, 4]]
    assert (made["u"].shape, made["v"].shape) == ((8,), (6,))  # each keeps some filler


def test_a_field_that_is_pointed_at_is_never_quite_full():
    rules = {"x": ab.Concat(size=4), "e": ab.Concat(shift="x", size=4)}
    with pytest.raises(ab.ShapeError, match=r"(?s)'x' has 4 .* one of filler.*budget of 3"):
        ab.batch([{"x": [1, 2], "e": [0]}] * 2, rules=rules)
    check(ab.batch([{"x": [1, 2, 3], "e": []}], rules=rules)["e"], [3, 3, 3, 3])


def test_a_sentinel_stays_and_is_refused_unless_it_is_named(collate, to):
    graphs = [{"x": np.ones(2), "e": [[0, 1], [1, -1]]}] * 2
    made = collate(graphs, rules={"x": ab.Concat(), "e": ab.Concat(shift="x", value=-1)})
    check(made["e"], [[0, 1], [1, -1], [2, 3], [3, -1]], to)
    with pytest.raises(ab.BatchError, match="'e' has a negative index"):
        collate(graphs, rules={"x": ab.Concat(), "e": ab.Concat(shift="x")})


@pytest.mark.parametrize("shift", ["x", "n"])
def test_an_index_past_its_own_sample_is_an_error(collate, shift):
    graphs = [{"x": np.ones(2), "n": 2, "e": [index]} for index in (1, 2, 0)]
    with pytest.raises(ab.BatchError, match=f"past the end of its own '{shift}'\n  2  sample 1\n"):
        collate(graphs, rules={"x": ab.Concat(), "e": ab.Concat(shift=shift)})


def test_a_warm_batcher_reads_the_counts_anew():
    batcher = ab.Batcher(rules={"e": ab.Concat(shift="n")}, missing="fill")
    for count in (2, 5, 2, 9):
        check(batcher([{"n": count, "e": [1]}] * 2)["e"], [1, count + 1])
    check(batcher([{"n": 3}, {"e": []}, {"n": 1, "e": [0]}])["e"], [3])


@pytest.mark.parametrize("count", [-1, 2.0, 2**62])
def test_a_count_is_a_whole_number(count):
    with pytest.raises(ab.DTypeError, match="'n' is a count for shift"):
        ab.batch([{"n": count, "e": [0]}] * 2, rules={"e": ab.Concat(shift="n")})


def test_empty_edge_lists_take_their_other_axis_from_the_shifts():
    rules = {"*": ab.Concat(size=2), "e": ab.Concat(1, shift=("u", "v"), size=3)}
    check(ab.batch([{"u": [7], "v": [], "e": []}], rules=rules)["e"], [[1] * 3, [0] * 3])


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"size": 2, "buckets": [2]}, "only one of size and buckets"),
        ({"size": (1, 2)}, "size must be an integer"),
        ({"multiple_of": 0}, "multiple_of must be at least 1"),
        ({"shift": "x", "value": 0}, "value must be negative"),
        ({"shift": "x", "value": -0.5}, "value must be an integer"),
        ({"shift": ()}, "shift must be the path"),
        ({"shift": ("x", 1)}, "shift must be the path"),
        ({"mask": "a", "lengths": "a"}, "both named 'a'"),
        ({"value": 300, "dtype": "uint8"}, "doesn't fit"),
    ],
)
def test_bad_arguments(arguments, text):
    with pytest.raises(ab.BatchError, match=text):
        ab.Concat(**arguments)
