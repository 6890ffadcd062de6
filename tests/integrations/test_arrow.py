"""polars, and all that speaks Arrow's C interface: nulls are masked, and no digit is lost."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

import anybatch as ab
from tests.support import assert_same, check, loader, run_python

BIG = 2**60 + 1
MASKED = {"": ab.Pad(-1, mask=True)}


class OnlyArray:
    """The array of a library that anybatch has never heard of."""

    def __init__(self, data):
        self.data = data

    def __arrow_c_array__(self, requested_schema=None):
        return self.data.__arrow_c_array__(requested_schema)


class OnlyStream:
    def __init__(self, data):
        self.data = data

    def __arrow_c_stream__(self, requested_schema=None):
        return self.data.__arrow_c_stream__(requested_schema)


class AlsoLossy(OnlyArray):
    def __array__(self, dtype=None, copy=None):
        return self.data.to_numpy(zero_copy_only=False)


ARRAYS = {
    "polars": pl.Series,
    "polars in chunks": lambda array: pl.Series(array[:1]).append(pl.Series(array[1:])),
    "array": OnlyArray,
    "stream": lambda array: OnlyStream(pa.chunked_array([array[:1], array[1:]])),
    "with __array__": AlsoLossy,
}
TABLES = {
    "polars": pl.DataFrame,
    "polars structs": lambda table: pl.DataFrame(table).to_struct(),
    "array": lambda table: OnlyArray(table.to_batches()[0]),
    "stream": OnlyStream,
    "reader": pa.Table.to_reader,
}


@pytest.fixture(params=ARRAYS)
def wrap(request):
    return ARRAYS[request.param]


@pytest.fixture(params=TABLES)
def wrap_table(request):
    return TABLES[request.param]


def assert_masked(made, values, dtype="i8"):
    """`values` has -1 for the cells that are masked."""
    check(made[0], values, dtype=dtype)
    check(made[1], np.array(values) != -1)


def test_nulls_are_masked_cells(wrap):
    samples = [wrap(pa.array([BIG, None])), wrap(pa.array([1, 2, 3]))]
    assert_masked(ab.batch(samples, rules=MASKED), [[BIG, -1, -1], [1, 2, 3]])
    with pytest.raises(ab.BatchError, match="null cells"):
        ab.batch(samples, pad=True)


@pytest.mark.parametrize(
    ("rows", "kind", "expected"),
    [
        ([[BIG, None], [3]], pa.list_(pa.int64()), [[BIG, -1], [3, -1]]),
        ([[BIG, None], [3, 4]], pa.list_(pa.int64(), 2), [[BIG, -1], [3, 4]]),
        ([None, [BIG, 4]], pa.list_(pa.int64(), 2), [[-1, -1], [BIG, 4]]),
        ([[1, 2], [3, 4]], pa.list_(pa.int8(), 2), [[1, 2], [3, 4]]),
        ([[0.5, None], [3, 4]], pa.list_(pa.float32(), 2), [[0.5, -1], [3, 4]]),
    ],
    ids=str,
)
def test_nested_arrays(wrap, rows, kind, expected):
    made = ab.batch([wrap(pa.array(rows, kind))], rules=MASKED)
    assert_masked(made, [expected], kind.value_type.to_pandas_dtype())


@pytest.mark.parametrize(
    "array",
    [
        pa.RunEndEncodedArray.from_arrays([1, 2], [BIG, None]),
        pa.DictionaryArray.from_arrays([1, 0], [None, BIG]),
    ],
    ids=["runs", "dictionary"],
)
def test_nulls_that_an_encoding_hides(array):
    assert_masked(ab.batch([OnlyArray(array)], rules=MASKED), [[BIG, -1]])
    made = ab.Batcher(missing="fill").columns({"x": array})
    check(made["x"], [BIG, 0])


def test_list_views():
    views = pa.ListViewArray.from_arrays([2, 0], [1, 2], [BIG, None, 3])
    assert_masked(ab.batch([views], rules=MASKED), [[[3, -1], [BIG, -1]]])


def test_an_array_of_nothing_but_nulls_takes_the_dtype_of_the_others():
    samples = [pl.Series([None, None]), pl.Series([5], dtype=pl.Int8)]
    assert_masked(ab.batch(samples, rules=MASKED), [[-1, -1], [5, -1]], "i1")


def test_a_nan_is_no_null():
    rows = pl.Series([[np.nan, 1.0]], dtype=pl.Array(pl.Float64, 2))
    values, mask = ab.batch([rows], rules=MASKED)
    check(values, [[[np.nan, 1.0]]])
    assert mask.all()


def test_nulls_inside_tensors_are_masked():
    storage = pa.array([[1, None]], pa.list_(pa.int64(), 2))
    tensors = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int64(), [2]), storage)
    with pytest.raises(ab.BatchError, match="null cells"):
        ab.batch([tensors])
    assert_masked(ab.batch([tensors], rules=MASKED), [[[1, -1]]])


def test_structs_of_pyarrow_are_dicts():
    structs = [{"a": BIG, "b": [BIG, None]}, {"a": None, "b": []}]
    assert ab.batch([pa.array(structs)]).tolist() == [structs]


def test_polars_text_and_objects():
    samples = [pl.Series(["a", None]), pl.Series(["bc", "d"])]
    text, mask = ab.batch(samples, rules={"": ab.Pad("", mask=True)})
    assert text.tolist() == [["a", ""], ["bc", "d"]]
    assert mask.tolist() == [[True, False], [True, True]]
    thing = object()
    assert ab.batch([pl.Series([thing, None], dtype=pl.Object)]).tolist() == [[thing, None]]


def test_integers_beyond_64_bits_are_refused():
    with pytest.raises(ab.BatchError, match="128"):
        ab.batch([pl.Series([2**70 + 1], dtype=pl.Int128)])
    with pytest.raises(ab.BatchError, match="128-bit"):
        ab.Table({"x": pl.Series([2**70 + 1], dtype=pl.Int128)})


def test_an_image_keeps_its_shape():
    image = Image.new("L", (3, 2), 7)
    assert hasattr(image, "__arrow_c_array__")
    check(ab.batch([image]), np.full((1, 2, 3), 7, "u1"))


def test_an_array_with_a_numpy_dtype_is_not_read_as_its_table():
    class Grid(OnlyStream):
        dtype = np.dtype("i8")

        def __array__(self, dtype=None, copy=None):
            return np.array([[1, 2]])

    grid = Grid(pa.table({"row": [0, 0], "column": [0, 1], "value": [1, 2]}))
    check(ab.batch([grid]), [[[1, 2]]])
    check(ab.Batcher().columns({"x": grid})["x"], [[1, 2]])


def test_a_table_as_a_value(wrap_table):
    table = pa.table({"a": [BIG, None], "b": pa.array([1, 2], pa.int8())})
    assert_masked(ab.batch([wrap_table(table)], rules=MASKED), [[[BIG, 1], [-1, 2]]])
    with pytest.raises(ab.DTypeError, match="no one dtype holds all its columns"):
        ab.batch([wrap_table(pa.table({"a": [BIG], "b": [0.5]}))])


ROWS = [
    {"n": BIG, "s": "a\0", "v": [BIG, 2], "w": ["x"], "d": {"k": [5], "t": "p"}},
    {"n": None, "s": None, "v": [], "w": None, "d": None},
    {"n": 3, "s": "c", "v": [4], "w": ["y", None], "d": {"k": [6, 7], "t": None}},
]


@pytest.fixture
def batcher():
    return ab.Batcher(rules={"v": ab.Concat(offsets=True), "d.k": ab.Pad()}, missing="fill")


def test_a_table_as_columns(wrap_table, batcher):
    made = batcher.columns(wrap_table(pa.Table.from_pylist(ROWS)))
    check(made["n"], [BIG, 0, 3])
    assert_same(made, batcher(ROWS))


def test_arrays_as_columns(wrap, batcher):
    table = pa.Table.from_pylist(ROWS)
    columns = {name: wrap(table[name].chunk(0)) for name in table.column_names}
    assert_same(batcher.columns(columns), batcher(ROWS))


def test_polars_categories_as_columns():
    frame = pl.DataFrame({"c": pl.Series(["a", None, "a"], dtype=pl.Categorical)})
    assert ab.Batcher().columns(frame) == {"c": ["a", None, "a"]}


def test_a_frame_is_no_list_of_samples_and_an_array_no_table():
    with pytest.raises(ab.BatchError, match=r"call Batcher\.columns"):
        ab.batch(pl.DataFrame({"a": [1, 2]}))
    with pytest.raises(ab.BatchError, match="a table in memory, not this OnlyArray"):
        ab.Batcher().columns(OnlyArray(pa.array([1])))


def test_unbatch_and_pack(wrap):
    array = wrap(pa.array([BIG, 2]))
    assert_same(ab.unbatch(*ab.batch([array], return_layout=True)), [np.array([BIG, 2])])
    (row,) = ab.pack([{"x": array}], 3)
    check(row["x"], [BIG, 2, 0])
    with pytest.raises(ab.BatchError, match="null"):
        list(ab.pack([{"x": wrap(pa.array([BIG, None]))}], 3))


def test_every_target_here_and_in_a_forked_worker(collate, to):
    frame = pl.DataFrame({"a": [2**24 + 1, None], "b": [1, 2]})
    assert frame.select(pl.all().sum()).height == 1  # starts polars' threads, which a fork loses
    sample = {
        "frame": frame,
        "chunks": pl.Series([1]).append(pl.Series([2])),
        "lists": pl.Series([[1], [2, 3]]),
        "rows": pl.Series([[1, None]], dtype=pl.Array(pl.Int16, 2)),
    }
    made = collate([sample], rules={"*": ab.Pad(mask=True)})
    check(made["frame"], [[[2**24 + 1, 1], [0, 2]]], to)
    check(made["frame_mask"], [[[True, True], [False, True]]], to)
    check(made["chunks"], [[1, 2]], to)
    check(made["lists"], [[[1, 0], [2, 3]]], to)
    check(made["rows"], [[[1, 0]]], to, "i2")


def test_columns_in_a_forked_worker(batcher):
    frame = pl.DataFrame(pa.Table.from_pylist(ROWS))
    (made,) = loader([frame], batcher.columns, batch_size=None)
    assert_same(made, batcher(ROWS))


WITHOUT_PYARROW = """
import sys
sys.modules["pyarrow"] = None
import anybatch as ab, polars as pl
rows = pl.Series([[0.5, 1.0]], dtype=pl.Array(pl.Float32, 2))
made = ab.Batcher().columns(pl.DataFrame({"n": [2**60 + 1], "s": ["a"], "rows": rows}))
print(made["n"].tolist(), made["s"], made["rows"].tolist())
for values in ([2**60 + 1, None], [[1], [2, 3]]):
    try:
        ab.batch([{"x": pl.Series(values)}], rules={"x": ab.Pad(mask=True)})
    except ab.BatchError as error:
        print(str(error).splitlines()[0])
"""


def test_without_pyarrow_polars_is_exact_or_refused():
    plain, *refusals = run_python(WITHOUT_PYARROW).stdout.splitlines()
    assert plain == f"[{BIG}] ['a'] [[0.5, 1.0]]"
    needs = "reading this Series exactly needs the pyarrow package: pip install pyarrow"
    assert refusals == [f"'x' can't be batched: {needs}"] * 2
