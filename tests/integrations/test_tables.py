"""`Table` over the columns of other libraries. Loaders are in test_tables_loaders.py."""

import datetime
import decimal
import pickle
import tracemalloc
import uuid

import datasets
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import xarray
import zarr
from tensordict import TensorDict
from torch.utils.data import TensorDataset

import anybatch as ab
from tests.support import assert_same, check
from tests.tables.test_law import plain
from tests.tables.test_table import ROWS, X, Y, assert_no_call_per_row

BIG = 2**60 + 1
MASKED = {"c": ab.Pad(-1, mask=True)}


def batch_of(source, rows=slice(None), **options):
    """Return the batch of a table's rows, which must be that of its samples, also if pickled."""
    table = ab.Table(source)
    made = ab.batch(table[rows], **options)
    assert_same(made, ab.batch(list(table[rows]), **options))
    assert_same(made, ab.batch(pickle.loads(pickle.dumps(table))[rows], **options))
    return made


def assert_masked(made, values):
    check(made["c"], values)
    check(made["c_mask"], np.array(values) != -1)


# Arrow


def tensors(cells, shape, **options):
    kind = pa.fixed_shape_tensor(pa.int64(), shape, **options)
    return pa.ExtensionArray.from_storage(kind, pa.array(cells, kind.storage_type))


@pytest.mark.parametrize("has_a_null", [False, True])
def test_a_permuted_tensor(has_a_null):
    stored = np.arange(3 * 3072).reshape(3, 3, 32, 32)
    cells = stored.reshape(3, -1).tolist()
    if has_a_null:
        cells[2][40], stored[2, 0, 1, 8] = None, -1
    column = tensors(cells, [3, 32, 32], permutation=[1, 2, 0])[1:]
    made = batch_of({"c": column}, [1, 0], rules=MASKED)
    assert_masked(made, stored[[2, 1]].transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([["a", "b"], ["c"], ["d", "e"]], pa.list_view(pa.string_view())),
        pa.array(["", "é\0", None, "long " * 9], pa.large_string()),
        pa.array([b"\0", b"", None]),
        pa.array([b"ab", None, b"cd"], pa.binary(2)),
        pa.array([decimal.Decimal("1.10"), None, decimal.Decimal(2)]),
        pa.array([datetime.time(1, 2), None, datetime.time(3)], pa.time64("ns")),
        pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int8())),
        pa.array([uuid.UUID(int=n).bytes for n in range(3)], pa.uuid()),
        pa.array(["a", None, "b", "a"]).dictionary_encode(),
        pa.RunEndEncodedArray.from_arrays([2, 3, 5], ["a", None, "b"]),
        pa.UnionArray.from_sparse(
            pa.array([0, 1, 1], pa.int8()), [pa.array([b"a"] * 3), pa.array(["b", None, "c"])]
        ),
    ],
    ids=lambda column: str(column.type),
)
def test_columns_of_objects_are_what_pyarrow_reads(column):
    chunked = pa.chunked_array([column[1:], column[:0], column])
    expected = chunked.to_pylist()[::-1]
    assert batch_of({"c": chunked}, slice(None, None, -1), missing="keep") == {"c": expected}


def test_chunks_of_a_dictionary_with_nulls():
    chunks = [pa.array(values).dictionary_encode() for values in ([BIG, None], [None, 5, BIG])]
    made = batch_of({"c": pa.chunked_array(chunks)}, missing="fill")
    check(made["c"], [BIG, 0, 0, 5, BIG])


def test_a_null_item_beside_a_null_list_of_one_size():
    column = pa.FixedSizeListArray.from_arrays(
        pa.array([1, 2, None, 4, 5, None]), 2, mask=pa.array([True, False, False])
    )
    made = batch_of({"c": column}, rules=MASKED, missing="fill")
    assert_masked(made, [[-1, -1], [-1, 4], [5, -1]])


def test_a_string_scalar_in_a_sample_is_text():
    assert ab.batch([{"s": one} for one in pa.array(["ab", "c"])]) == {"s": ["ab", "c"]}


def test_a_dropped_column_is_not_read():
    source = pa.table({"n": [1, 2], "t": pa.array([1, 2], pa.time64("ns"))})
    assert list(ab.Batcher(rules={"t": ab.Drop()}).columns(source)) == ["n"]
    with pytest.raises(ab.BatchError, match="'t' has times in nanoseconds"):
        ab.Batcher().columns(source)


@pytest.mark.parametrize("wrap", [list, pa.array])
def test_nulls_in_lists_are_masked_in_a_column_and_in_rows(wrap):
    made = batch_of({"c": wrap([[1, 2, 3], [None, 1]])}, rules=MASKED)
    assert_masked(made, [[1, 2, 3], [-1, 1, -1]])
    made = batch_of({"c": wrap([[1, None], None])}, rules=MASKED, missing="fill")
    assert_masked(made, [[1, -1], [-1, -1]])


@pytest.mark.parametrize("kind", [pa.date32(), pa.date64(), pa.timestamp("s", "UTC")], ids=str)
def test_a_null_date_is_nat(kind):
    made = batch_of({"c": pa.array([86_400_000, None], kind)}, missing="fill")["c"]
    assert np.isnat(made).tolist() == [False, True] and made.view("i8")[0] == 86_400_000


@pytest.mark.parametrize(
    ("kind", "filler"),
    [
        (pa.int16(), np.zeros(2, "i2")),
        (pa.bool_(), np.zeros(2, bool)),
        (pa.list_(pa.float16()), np.zeros((2, 0), "f2")),
        (pa.list_(pa.uint8(), 3), np.zeros((2, 3), "u1")),
        (pa.fixed_shape_tensor(pa.int8(), [1, 3]), np.zeros((2, 1, 3), "i1")),
        (pa.struct({"k": pa.int8()}), {"k": np.zeros(2, "i1")}),
    ],
    ids=str,
)
def test_a_typed_column_of_nulls_is_filler_of_its_type(kind, filler):
    assert_same(ab.Batcher(missing="fill").columns({"c": pa.nulls(2, kind)})["c"], filler)


@pytest.mark.parametrize("offsets", [[0, 9, 3], [0, -1, 3], [0, 2**31 - 1, 3]], ids=str)
@pytest.mark.parametrize("values", [[[1], [2, 3]], ["a", "bc"]], ids=["lists", "text"])
def test_damaged_offsets(values, offsets):
    sound, buffer = pa.array(values), np.int32([0, 1, 3])
    is_text = sound.type == pa.string()
    buffers = [None, pa.py_buffer(buffer), *sound.buffers()[2:] * is_text]
    column = pa.Array.from_buffers(
        sound.type, 2, buffers, children=None if is_text else [sound.values]
    )
    buffer[:] = offsets
    table = ab.Table({"c": column})
    for read in (ab.Batcher(pad=True), list, lambda table: table.lengths("c")):
        with pytest.raises(ab.BatchError, match="'c' has damaged Arrow offsets"):
            read(table)


def test_damaged_indices_of_a_dictionary():
    column = pa.DictionaryArray.from_arrays([0, 2], [5, 6], safe=False)
    with pytest.raises(ab.BatchError, match="'c' has damaged Arrow indices"):
        ab.Batcher().columns({"c": column})


def untidy(values, kind=None):
    """Return a column of 2,000 rows in sliced chunks, in which each 50th row is null."""
    rows = pa.array([values(n) if n % 50 else None for n in range(2003)], kind)
    return pa.chunked_array([rows[3:700], rows[700:701], rows[701:]])


def ids(n):
    return [n] * (n % 5)


CONCAT, PAD = ab.Concat(offsets=True), ab.Pad(mask=True)
UNTIDY = {
    "numbers": (untidy(int), ab.Stack(dtype="i2")),
    "flags": (untidy(lambda n: n % 2 == 0), ab.Stack()),
    "dates": (untidy(int, pa.date32()), ab.Stack()),
    "a dictionary": (untidy(lambda n: n % 7).dictionary_encode(), ab.Stack()),
    "lists": (untidy(ids), CONCAT),
    "cut lists": (untidy(ids), ab.Pad(size=2, truncate="left", dtype="i2")),
    "lists of flags": (untidy(lambda n: [True] * (n % 5)), PAD),
    "null items": (untidy(lambda n: [n, None][: n % 3]), PAD),
    "lists of one size": (untidy(lambda n: [n, n], pa.list_(pa.int64(), 2)), ab.Stack()),
    "matrices": (untidy(lambda n: [[n, n]] * (n % 5)), CONCAT),
    "ragged inside": (untidy(lambda n: [ids(n), None, [1]]), PAD),
    "two levels": (untidy(lambda n: [ids(n), [1]]), ab.Concat(inner=CONCAT)),
    "structs": (untidy(lambda n: {"k": n, "v": ids(n)}), PAD),
    "lists of structs": (untidy(lambda n: [{"k": n}] * (n % 5)), CONCAT),
    "tensors": (tensors([[n, None] if n % 50 else None for n in range(2000)], [1, 2]), PAD),
    "pandas": (untidy(int).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get), ab.Stack()),
    "pandas on Arrow": (untidy(ids).to_pandas(types_mapper=pd.ArrowDtype), PAD),
    "polars": (pl.from_arrow(untidy(ids), rechunk=False), PAD),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_nulls_slices_and_chunks_cost_no_call_per_row(name):
    column, rule = UNTIDY[name]
    options = {"rules": {"c": rule}, "missing": "fill"}
    batch_of({"c": column}, [47, 697, 0, 1999, 698], **options)
    assert_no_call_per_row(ab.Table({"c": column}), **options)


# Frames

FRAME = pa.table(
    {
        "n": [BIG, None, 3],
        "f": pa.array([0.5, 1.5, 2.5], pa.float32()),
        "b": [True, False, None],
        "s": ["a", None, "c"],
        "t": pa.array([1, None, 3], pa.timestamp("us")),
    }
)
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
FRAMES = {
    "arrow": lambda: FRAME,
    "a record batch": lambda: FRAME.to_batches()[0],
    "polars": lambda: pl.concat([pl.DataFrame(FRAME[:1]), pl.DataFrame(FRAME[1:])], rechunk=False),
    "pandas, nullable": lambda: FRAME.to_pandas(types_mapper=NULLABLE.get).set_axis([9, 0, 1]),
    "pandas on Arrow": lambda: FRAME.to_pandas(types_mapper=pd.ArrowDtype),
    "datasets": lambda: datasets.Dataset(FRAME),
}


@pytest.mark.parametrize("name", FRAMES)
def test_frames(name):
    expected = {"n": np.array([3, 0, BIG]), "f": np.float32([2.5, 1.5, 0.5])}
    expected |= {"b": np.array([False, False, True]), "s": ["c", None, "a"]}
    expected |= {"t": np.array([3, "NaT", 1], "M8[us]")}
    assert_same(batch_of(FRAMES[name](), [2, 1, 0], missing="fill"), expected)


def test_pandas_with_lists_and_categories():
    frame = pd.DataFrame({"v": [[1], [], [2, 3]], "c": pd.Categorical(["a", None, "a"])})
    expected = {"v": np.array([[2, 3], [0, 0]]), "c": ["a", None]}
    assert_same(batch_of(frame, [2, 1], pad=True), expected)


def test_a_polars_map_with_a_null_row():
    rows = [[("k", 1)], None, [("a", 2), ("b", 3)]]
    frame = pl.DataFrame(pa.table({"m": pa.array(rows, pa.map_(pa.string(), pa.int64()))}))
    made = batch_of(frame, rules={"m": ab.Keep()})
    assert plain(made["m"]) == frame.to_arrow()["m"].to_pylist()


def test_no_column_is_copied_when_a_table_is_made():
    numbers = np.arange(10**6)
    flags, lists = numbers % 2 == 0, pa.ListArray.from_arrays(numbers.astype("i4"), numbers)
    frame = pd.DataFrame({"n": numbers, "m": pd.array(numbers, "Int64")})
    columns = [pl.Series(flags), pl.Series(numbers.reshape(-1, 2) / 2), pa.array(flags), lists]
    for source in (frame, np.ma.array(numbers, mask=flags), *columns):
        ab.Table((source[:1],))  # imports what it needs
        tracemalloc.start()
        ab.Table({"c": (source,)})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100_000, type(source)


# datasets


@pytest.fixture
def dataset():
    return datasets.Dataset.from_dict({"y": Y, "ids": [ids(n) for n in Y], "s": list("abcdefghij")})


@pytest.mark.parametrize(
    "view",
    [
        lambda data: data,
        lambda data: data.shuffle(seed=0),
        lambda data: data.select([8, 1, 1]),
        lambda data: data.select(range(2, 6)),
        lambda data: data.filter(lambda row: row["y"] % 3).shuffle(seed=1).skip(1),
        lambda data: data.sort("y", reverse=True).with_format(None, ["ids", "y"]),
        lambda data: data.with_format(None, ["y"], output_all_columns=True),
        lambda data: datasets.concatenate_datasets([data.shuffle(seed=0), data]),
    ],
)
def test_a_dataset_keeps_its_order_and_selection(dataset, view):
    """This fails if `datasets` changes the meaning of its private `_indices`."""
    shown = view(dataset)
    assert plain(list(ab.Table(shown))) == list(shown)
    assert_same(batch_of(shown, [2, 0], pad=True), ab.batch([shown[2], shown[0]], pad=True))
    check(ab.Table(shown).lengths("ids"), [len(row["ids"]) for row in shown])


def test_a_shuffled_dataset_costs_no_call_per_row():
    shuffled = datasets.Dataset.from_dict({"ids": list(map(ids, range(2000)))}).shuffle(seed=0)
    assert_no_call_per_row(ab.Table(shuffled), pad=True, skip_none=True)


def test_the_features_of_a_dataset():
    features = {
        "c": datasets.Array2D((2, 2), "int64"),
        "rows": datasets.Array2D((None, 2), "float32"),
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "tags": datasets.Sequence(datasets.Value("int8")),
    }
    kind = datasets.Features(features).arrow_schema.field("c").type
    cells = pa.array([[[BIG, None], [3, 4]], [[5, 6], [7, 8]]], kind.storage_type)
    columns = {"c": kind.wrap_array(cells), "rows": [X[:1], X[:2]], "label": ["yes", "no"]}
    data = datasets.Dataset.from_dict(columns | {"tags": [[], [1]]}, datasets.Features(features))
    made = batch_of(data, pad=True, rules=MASKED)
    assert_masked(made, [[[BIG, -1], [3, 4]], [[5, 6], [7, 8]]])
    check(made["rows"], [[[0, 1], [0, 0]], X[:2]], dtype="f4")
    check(made["label"], [1, 0])
    check(made["tags"], [[0], [1]], dtype="i1")


def test_a_dataset_that_transforms_or_decodes_is_refused(dataset):
    with pytest.raises(ab.BatchError, match=r"transform.*give the loader the dataset itself"):
        ab.Table(dataset.with_transform(lambda rows: rows))
    pictures = dataset.cast_column("s", datasets.Image())
    with pytest.raises(ab.BatchError, match=r"'s' must be decoded.*remove_columns\('s'\)"):
        ab.Table(pictures)
    assert list(ab.Table(pictures.with_format(None, ["y"]))[0]) == ["y"]


# Tensors, files and sparse arrays


def test_a_tensor_dataset_shows_later_writes():
    x, y = torch.tensor(X).bfloat16(), torch.tensor(Y)
    table = ab.Table(TensorDataset(x, y))
    y.share_memory_()  # which moves its memory
    y[7] = -1
    assert_same(ab.batch(table[torch.tensor(ROWS)]), (x[ROWS], y[ROWS]))
    assert_same(table[torch.tensor(7)], (x[7], y[7]))


def test_a_tensor_dataset_with_its_own_samples_is_refused():
    class Augmented(TensorDataset):
        def __getitem__(self, index):
            return -self.tensors[0][index]

    with pytest.raises(ab.BatchError, match="__getitem__ of Augmented"):
        ab.Table(Augmented(torch.ones(2)))


def test_a_tensor_dict():
    x, y = torch.tensor(X), torch.tensor(Y)
    source = TensorDict({"x": x, "next": {"y": y}}, batch_size=[10])
    assert_same(batch_of(source, ROWS), {"x": x[ROWS], "next": {"y": y[ROWS]}})


@pytest.mark.parametrize("rows", [ROWS, slice(2, 5)], ids=str)
def test_h5py_zarr_and_xarray(rows, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["inner/y"], file["s"] = X, Y, [str(n) for n in Y]
    stored = zarr.create_array(tmp_path / "zarr", data=X, chunks=(3, 2))
    with h5py.File(tmp_path / "data.h5") as file:
        made = batch_of({"h5": file, "zarr": stored, "xarray": xarray.DataArray(X)}, rows)
    h5 = {"x": X[rows], "inner": {"y": Y[rows]}, "s": [b"%d" % n for n in Y[rows]]}
    assert_same(made, {"h5": h5, "zarr": X[rows], "xarray": X[rows]})


def test_a_file_is_read_only_for_the_rows_of_a_batch(tmp_path):
    stored = zarr.create_array(tmp_path, data=X + 1, chunks=(5, 2))
    (tmp_path / "c" / "1" / "0").write_bytes(b"damaged")
    table = ab.Table({"x": stored})
    check(table.lengths("x"), [2] * 10)
    check(ab.batch(table[[4, 0]])["x"], X[[4, 0]] + 1)
    with pytest.raises(ab.BatchError, match="'x' can't be read"):
        ab.batch(table[[7]])


@pytest.mark.parametrize(
    "make",
    [scipy.sparse.csr_array, scipy.sparse.coo_matrix, lambda x: torch.tensor(x).to_sparse()],
)
def test_sparse_columns(make):
    made = batch_of({"x": make(X % 3)}, ROWS, to="numpy", rules={"x": ab.Stack()})
    check(made["x"], X[ROWS] % 3)
    check(ab.Table({"x": make(X % 3)}).lengths("x"), [2] * 10)
