"""`Table` over NumPy and Python's objects. Other libraries are in integrations/test_tables*.py."""

import copy
import mmap
import pickle
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import anybatch as ab
from tests.support import Example, Point, assert_same, check, convert

X, Y = np.arange(20, dtype="f4").reshape(10, 2), np.arange(10)
ROWS = [7, 0, 7, 3]


def python_calls(function, *arguments):
    """Return how many functions a warm call enters or calls, C's among them."""
    function(*arguments)
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def assert_no_call_per_row(table, **options):
    """The table must have 2,000 rows."""
    rows = np.random.default_rng(0).permutation(2000)
    collate = ab.Batcher(**options)
    few, many = (python_calls(collate, table[rows[:count]]) for count in (500, 2000))
    assert many - few < 100 or not ab.accelerated


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: {"x": x, "y": y},
        lambda x, y: (x, y),
        lambda x, y: (x,),
        Point,
        lambda x, y: {"in": (x, {"y": y}), "out": {"at": Point(y, x)}},
    ],
)
def test_mappings_and_tuples_keep_their_form(form, to):
    table = ab.Table(form(convert(X, to), convert(Y, to)))
    assert len(table) == 10
    assert_same(ab.batch(table[ROWS]), form(convert(X[ROWS], to), convert(Y[ROWS], to)))
    assert_same(ab.batch(table[ROWS]), ab.batch([table[row] for row in ROWS]))


def test_a_row_is_a_sample():
    table = ab.Table({"x": X, "y": range(10), "name": [f"n{y}" for y in Y]})
    for index in (3, -7, np.int8(3), np.array(3)):
        assert_same(table[index], {"x": X[3], "y": 3, "name": "n3"})
    assert [sample["name"] for sample in table[::-4]] == ["n9", "n5", "n1"]
    assert [sample["y"] for sample in reversed(table[:2])] == [1, 0]


@pytest.mark.parametrize(
    "index",
    [[4, -1, 4], (1, 2), range(5, 1, -2), np.uint8([3]), slice(2, 5), slice(None, None, -3)],
    ids=str,
)
@pytest.mark.parametrize("first", [slice(None), slice(3, None), [9, 1, 8, 2, 7, 3]], ids=str)
def test_indices_give_a_table_of_those_rows(first, index):
    part = ab.Table((Y,))[first][index]
    assert type(part) is ab.Table
    check(ab.batch(part)[0], Y[first][list(index) if type(index) is tuple else index])


def test_a_table_of_no_rows():
    for empty in (ab.Table((Y,))[[]], ab.Table((Y,))[7:2], ab.Table.from_samples([])):
        assert len(empty) == 0 and list(empty) == []
        with pytest.raises(ab.BatchError, match="no samples"):
            ab.batch(empty)


def test_indices_are_neither_changed_nor_shared():
    indices = np.array([-1, 2])
    part = ab.Table((Y,))[indices]
    assert indices.tolist() == [-1, 2]
    indices[:] = 99
    check(ab.batch(part)[0], [9, 2])


@pytest.mark.parametrize(
    ("index", "text"),
    [
        (10, "index 10 is out of range for a table of 10 rows"),
        ([0, -11], "index -11 is out of range"),
        (np.array([3, 2**40]), "index 1099511627776 is out of range"),
        (np.uint64([2**64 - 1]), "out of range"),
        ([0.5], "integers"),
        ([[1]], "flat"),
        (Y > 3, "flatnonzero"),
        ("x", "a column"),
    ],
    ids=str,
)
def test_bad_indices(index, text):
    with pytest.raises(IndexError, match=text):
        ab.Table({"x": Y})[index]


def test_unequal_columns_are_named_at_any_depth():
    with pytest.raises(ab.ShapeError, match=r"'b\.1' has 9 rows, but 'a' has 10"):
        ab.Table({"a": X, "b": (Y, Y[1:])})


def test_later_writes_show_in_later_batches():
    buffer, names = np.zeros((4, 2)), ["a"] * 4
    table, collate = ab.Table({"x": buffer[:, ::-1], "name": names}), ab.Batcher()
    before = collate(table[1:3])
    buffer[2], names[2] = (5, 6), "b"
    assert_same(collate(table[[2, 1]]), {"x": np.array([[6.0, 5], [0, 0]]), "name": ["b", "a"]})
    assert not before["x"].any()


def test_masked_columns():
    cells = np.ma.masked_equal(np.arange(4000).reshape(2000, 2) % 7, 3)
    table = ab.Table({"cells": cells, "one": cells[:, 1]})
    options = {"rules": {"cells": ab.Pad(-1, mask=True)}, "missing": "fill"}
    made = ab.batch(table[[1, 0]], **options)
    assert_same(made, ab.batch([table[1], table[0]], **options))
    assert [made[key].tolist() for key in made] == [[[2, -1], [0, 1]], [[1, 0], [1, 1]], [0, 1]]
    assert_no_call_per_row(table, **options)


def test_groups_of_tables():
    table = ab.Table({"x": X})
    check(ab.Batcher().groups([table[[1, 2]], table[5:7]])["x"], X[[[1, 2], [5, 6]]])


def test_a_subclass_that_changes_its_samples_is_not_skipped():
    class Doubled(ab.Table):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)["y"]

    table = Doubled({"y": Y})
    check(ab.batch(table), 2 * Y)
    assert not table.__getitems__  # so torch's loader asks for each sample
    with pytest.raises(ab.BatchError, match="__getitem__ of Doubled"):
        ab.Table(table)


# Files


@pytest.fixture
def tokens(tmp_path):
    np.save(tmp_path / "tokens.npy", np.arange(100_000, dtype="u4"))
    return np.load(tmp_path / "tokens.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "again", [lambda t: pickle.loads(pickle.dumps(t)), copy.copy, copy.deepcopy]
)
def test_views_of_a_memory_map_travel_by_name(tokens, again):
    windows = sliding_window_view(tokens[5:], 65)[::3]
    table = ab.Table({"x": windows[:, :-1], "y": (windows[::-1, 1:],)})[2:]
    assert len(pickle.dumps(table)) < 2000
    expected = {"x": windows[2:][ROWS, :-1], "y": (windows[::-1][2:][ROWS, 1:],)}
    assert_same(ab.batch(again(table)[ROWS]), expected)


def test_what_is_not_in_its_file_travels_whole(tokens):
    private = np.load(tokens.filename, mmap_mode="c")
    private[7] = 1
    table = pickle.loads(pickle.dumps(ab.Table((private, tokens + 1))))
    assert table[7] == (1, 8)


def test_windows_in_memory_travel_as_the_array_under_them():
    windows = sliding_window_view(np.arange(10_000), 500)
    pickled = pickle.dumps(ab.Table((windows,)))
    assert len(pickled) < 90_000
    check(ab.batch(pickle.loads(pickled)[ROWS])[0], windows[ROWS])


@pytest.mark.skipif(sys.platform != "linux", reason="it needs sparse files and /proc")
def test_a_memory_map_of_10_gb_is_not_read(tmp_path):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE

    huge = np.memmap(tmp_path / "huge", "u2", "w+", shape=(5 * 10**9,))
    huge[-1], before = 7, resident()
    table = ab.Table({"x": sliding_window_view(huge, 1024), "y": huge[1023:]})
    made = ab.batch(table[[0, -1]])
    assert made["x"][:, -1].tolist() == made["y"].tolist() == [0, 7]
    assert resident() - before < 50e6
    (tmp_path / "huge").unlink()


# From samples


def graph(n):
    edges = np.arange(2 * (n % 4)).reshape(2, -1) % (1 + n % 5)
    return {"x": np.full((1 + n % 5, 3), n, "f4"), "edges": edges, "y": n % 2}


GRAPH_RULES = {"x": ab.Concat(index=True), "edges": ab.Concat(axis=1, shift="x")}
SAMPLES = {
    "graphs": (graph, {"rules": GRAPH_RULES}),
    "texts": (lambda n: {"ids": [n] * (n % 5), "text": f"t{n}"}, {"pad": True}),
    "bare arrays": (lambda n: np.arange(n % 4), {"pad": True}),
    "bare numbers": (lambda n: n / 2, {}),
    "bare lists": (lambda n: [n, n + 1], {}),
    "tuples": (lambda n: (np.int8(n % 9), (n, 0.5), np.array(n)), {}),
    "a tuple under a rule": (lambda n: {"at": (n, 1)}, {"rules": {"at": ab.Stack()}}),
    "records": (lambda n: Example(Point(n, [0.5] * 2), np.ones(2, ">i2")), {}),
    "lists of mappings": (
        lambda n: {"events": [{"id": n, "at": [k] * k} for k in range(n % 4)]},
        {"rules": {"events": ab.Pad()}},
    ),
    "None in a field": (
        lambda n: {"a": None if n % 3 else [n], "b": {"c": n} if n % 3 else None},
        {"missing": "fill"},
    ),
    "None as a sample": (lambda n: {"a": n} if n % 3 else None, {"skip_none": True}),
    "missing keys": (lambda n: {"a": n} | ({"b": n} if n % 3 else {}), {"missing": "keep"}),
    "ints among floats": (lambda n: {"a": n or 0.5, "b": [2**53 + n if n else True]}, {}),
    "dates": (lambda n: {"at": np.datetime64(n, "D"), "s": np.array(["a" * n])}, {}),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_from_samples_gives_the_batch_of_the_samples(name):
    make, options = SAMPLES[name]
    samples = list(map(make, range(10)))
    table = ab.Table.from_samples(iter(samples))
    assert_same(list(table), samples)
    for own in (table, pickle.loads(pickle.dumps(table))):
        for rows in (ROWS, [1, 3], range(10)):
            expected = ab.batch([samples[row] for row in rows], **options)
            assert_same(ab.batch(own[rows], **options), expected)


def test_from_samples_keeps_the_framework(to):
    samples = [{"x": convert(X[:n], to), "y": convert(X[n], to), "z": convert(Y[n], to)} for n in Y]
    table = ab.Table.from_samples(samples)
    assert type(table[3]["x"]) is type(table[3]["z"]) is type(samples[3]["x"])
    for key, value in ab.batch(table[ROWS], pad=True).items():
        check(value, ab.batch([samples[row][key] for row in ROWS], pad=True, to="numpy"), to)


@pytest.mark.parametrize("name", ["graphs", "bare arrays", "lists of mappings", "None in a field"])
def test_samples_are_gathered_not_walked(name):
    make, options = SAMPLES[name]
    assert_no_call_per_row(ab.Table.from_samples(map(make, range(2000))), **options)


def test_from_samples_reads_a_dataset_once_and_copies_it():
    class Dataset:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            asked.append(index)
            return array

    asked, array = [], np.ones(2)
    table = ab.Table.from_samples(Dataset())
    array[:] = 0
    assert asked == [0, 1, 2] and ab.batch(table).all()
    with pytest.raises(ab.BatchError, match="For columns, call Table"):
        ab.Table.from_samples({"x": X})


# Lengths

NESTED = [
    {"a": {"b.c": [[1, 2, 3], [4]]}, "e": [{"id": [1]}], "m": np.ones((2, 5))},
    {"a": {"b.c": []}, "e": [], "m": np.ones((0, 4))},
    {"a": None, "e": [{"id": [1, 2]}, {"id": []}], "m": None},
]


@pytest.mark.parametrize(
    "make", [ab.Table.from_samples, lambda rows: ab.Table({k: [r[k] for r in rows] for k in "aem"})]
)
@pytest.mark.parametrize(
    ("path", "axis", "expected"),
    [
        ("a.b.c", 0, [2, 0, 0]),
        ("a.b.c", 1, [3, 0, 0]),
        ("e", 0, [1, 0, 2]),
        ("e.id", -1, [1, 0, 2]),
        ("m", -1, [5, 4, 0]),
    ],
)
def test_lengths(make, path, axis, expected):
    check(make(NESTED).lengths(path, axis=axis), expected)
    check(make(NESTED)[[2, 0]].lengths(path, axis=axis), expected[::-2])


def test_lengths_of_what_is_not_there():
    table = ab.Table({"x": X, "label": Y, "pair": (X, X)})
    check(table.lengths("pair.1"), [2] * 10)
    with pytest.raises(ab.StructureError, match=r"(?s)'lable' is not in this table.*label"):
        table.lengths("lable")
    with pytest.raises(ab.ShapeError, match="has rank 0, so it has no axis 0"):
        table.lengths("label")


def test_a_budget_sampler_takes_lengths_and_gives_indices():
    table = ab.Table.from_samples({"ids": [n] * (1 + n % 9)} for n in range(50))
    sampler, collate = ab.BudgetSampler(table.lengths("ids"), 24), ab.Batcher(pad=True)
    batches = [collate(table[indices])["ids"] for indices in sampler]
    assert max(ids.size for ids in batches) <= 24
    assert sorted(np.concatenate([ids[:, 0] for ids in batches])) == list(range(50))


def test_diagnose_finds_the_options():
    table = ab.Table({"ids": [[1], [2, 3], []], "y": Y[:3]})
    assert ab.batch(table, **ab.diagnose(table).options)["ids"].tolist() == [[1, 0], [2, 3], [0, 0]]


# Python's lists


def test_a_list_of_only_none_beside_an_array_is_masked_numbers():
    rule = ab.Pad(mode="edge", mask=True)
    values, mask = ab.batch([{"x": [None]}, {"x": np.array([1, 2])}], rules={"x": rule}).values()
    assert values.tolist() == [[0, 0], [1, 2]] and mask.tolist() == [[False] * 2, [True] * 2]


@pytest.mark.parametrize("odd", [[], None, np.arange(3), [1, None]], ids=repr)
def test_odd_rows_among_lists_cost_no_call_per_row(odd):
    table = ab.Table({"ids": [[n] * (1 + n % 5) if n % 100 else odd for n in range(2000)]})
    assert_no_call_per_row(table, rules={"ids": ab.Pad(mask=True)}, missing="fill")


def test_a_pickle_has_the_columns_that_the_table_was_made_of(tmp_path):
    np.save(tmp_path / "m.npy", np.arange(4))
    columns = {"x": np.arange(4), "m": np.load(tmp_path / "m.npy", mmap_mode="r")}
    table = ab.Table(columns)
    columns["x"] = np.zeros(4)
    if sys.platform == "linux":  # where a replaced file shows
        np.save(tmp_path / "other.npy", -np.arange(4))
        (tmp_path / "other.npy").replace(tmp_path / "m.npy")
    batch = ab.batch(pickle.loads(pickle.dumps(table)))
    assert batch["x"].tolist() == batch["m"].tolist() == [0, 1, 2, 3]


def test_from_samples_copies_each_sample_before_it_asks_for_the_next():
    def steps():
        sample = {"a": np.zeros(2), "ids": []}
        for step in range(3):
            sample["a"][:] = step
            sample["ids"].append(step)
            sample["text"] = "é\ud800" * step
            yield sample

    batch = ab.batch(ab.Table.from_samples(steps())[[2, 0, 1]], pad=True)
    assert batch["a"].tolist() == [[2, 2], [0, 0], [1, 1]]
    assert batch["ids"].tolist() == [[0, 1, 2], [0, 0, 0], [0, 1, 0]]
    assert batch["text"] == ["é\ud800" * 2, "", "é\ud800"]


def test_a_list_that_has_shrunk_is_refused():
    column = [1, 2, 3]
    table = ab.Table({"a": column})
    del column[1:]
    for rows in (table, table[[0, 2]]):
        with pytest.raises(ab.BatchError, match="has lost rows"):
            ab.batch(rows)


def test_a_shared_value_is_no_view_of_its_column():
    column = np.ones((3, 2))
    batch = ab.batch(ab.Table({"x": column}), rules={"x": ab.Same()})
    column[:] = 5
    assert batch["x"].tolist() == [1, 1]


def test_lengths_of_objects_count_gaps_as_empty_and_refuse_scalars():
    assert ab.Table({"x": [None, None]}).lengths("x").tolist() == [0, 0]
    assert ab.Table.from_samples([{"x": [1, 2]}, {"y": 1}]).lengths("x").tolist() == [2, 0]
    with pytest.raises(ab.ShapeError, match="has rank 0"):
        ab.Table({"x": [[1], 5]}).lengths("x")


def test_arrow_lists_without_a_type_are_like_their_rows():
    pa = pytest.importorskip("pyarrow")
    nulls = ab.Table(pa.table({"c": [[None], [None, None]]}))
    mask = ab.batch(nulls, rules={"c": ab.Pad(mask=True)})["c_mask"]
    assert mask.tolist() == [[False, False]] * 2
    empty = ab.Table(pa.table({"c": [[], []]}))
    assert_same(ab.batch(empty, pad=True), ab.batch(list(empty), pad=True))


@pytest.mark.parametrize("odd", [[4, np.int64(5)], (4, 5), [np.int8(4), 5], [4, np.float64(5)]])
def test_one_odd_list_among_lists(odd):
    batch = ab.batch(ab.Table({"x": [[1], odd, [2, 3]]}), rules={"x": ab.Pad()})["x"]
    assert batch.tolist() == [[1, 0], [4, 5], [2, 3]]
    assert batch.dtype == {np.int8: "i1"}.get(type(odd[0]), np.array(odd).dtype)
