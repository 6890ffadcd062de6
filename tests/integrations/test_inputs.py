"""Arrays and tables of other libraries: read once, and never changed silently."""

import array_api_strict
import h5py
import nibabel
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import xarray
import zarr
from nibabel.testing import data_path
from PIL import Image
from tensordict import TensorDict

import anybatch as ab
from tests.support import assert_same, check

VALUES = np.arange(6, dtype=">i2").reshape(2, 3)
MASKED = {"": ab.Pad(-1, mask=True)}
BIG = 2**60 + 1


def test_h5py(to, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for name in "ab":
            file[f"{name}/x"] = VALUES
        check(ab.batch([file["a"], file["b"]], to=to)["x"], [VALUES] * 2, to, "i2")
        closed = file["a/x"]
    with pytest.raises(ab.BatchError, match="can't be batched"):
        ab.batch([closed])


def test_zarr_is_read_once():
    class Counting(zarr.storage.MemoryStore):
        reads = 0

        async def get(self, key, *arguments, **options):
            Counting.reads += key.startswith("c/")
            return await super().get(key, *arguments, **options)

    stored = zarr.create_array(Counting(), data=VALUES.astype("i8"), chunks=(2, 3))
    Counting.reads = 0
    rules = {"": ab.Pad(dtype="int8", mask=True)}
    (array, _), _ = ab.batch([stored], rules=rules, return_layout=True)
    check(array, [VALUES], dtype="i1")
    assert Counting.reads == 1


def test_xarray():
    square = xarray.DataArray(np.eye(2), dims=("y", "x"))
    check(ab.batch([xarray.Dataset({"v": square})] * 2)["v"], [np.eye(2)] * 2)
    with pytest.raises(ab.ShapeError, match=r"(?s)axis names.*\('x', 'y'\)  sample 2"):
        ab.batch([square, square, square.T])


def test_pandas_goes_by_position():
    check(ab.batch([pd.Series([1, 2], [1, 0]), pd.Series([3, 4], ["a", "b"])]), [[1, 2], [3, 4]])
    check(ab.batch([pd.Series([5, 6], dtype="category"), pd.Index([7, 8])]), [[5, 6], [7, 8]])
    check(
        ab.batch([pd.DataFrame({"a": np.uint8([200]), "b": np.int8([-1])})]),
        [[[200, -1]]],
        dtype="i2",
    )


@pytest.mark.parametrize(
    "value",
    [
        pd.Series([BIG, None], dtype="Int64"),
        pd.Series([BIG, None], dtype="int64[pyarrow]"),
        pd.array([BIG, None], dtype="Int64"),
        pa.array([0, BIG, None]).slice(1),
        pa.chunked_array([[BIG], [None]], pa.int64()),
        pa.array([BIG, None]).dictionary_encode(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_nulls_are_masked_cells(value):
    assert_same(ab.batch([value], rules=MASKED), (np.array([[BIG, -1]]), np.array([[True, False]])))
    with pytest.raises(ab.BatchError, match="null cells"):
        ab.batch([value])


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_a_frame_that_no_dtype_holds(table):
    with pytest.raises(ab.DTypeError, match="no one dtype holds all its columns"):
        ab.batch([table({"a": [BIG], "b": [0.5]})])


def test_arrow_lists():
    rows = pa.array([[9], [1, 2], [3]], pa.list_(pa.int16())).slice(1)
    made, layout = ab.batch([rows], pad=True, return_layout=True)
    check(made, [[[1, 2], [3, 0]]], dtype="i2")
    assert_same(ab.unbatch(made, layout), [[np.int16([1, 2]), np.int16([3])]])
    check(ab.batch([pa.array([[1, 2]], pa.list_(pa.int8(), 2))]), [[[1, 2]]], dtype="i1")


def test_pil(to):
    images = [Image.new("1", (2, 1), 1), Image.new("I;16B", (2, 1), 300), Image.new("P", (2, 1), 7)]
    check(ab.batch(images, to=to), [[[1, 1]], [[300, 300]], [[7, 7]]], to, "u2")
    assert np.asarray(ab.batch(images[:1], to=to)).view("u1").tolist() == [[[1, 1]]]


def test_a_nibabel_proxy_is_scaled(to):
    image = nibabel.load(data_path / "functional.nii")
    made = ab.batch([{"data": image.dataobj, "image": image}], to=to)
    check(made["data"], [image.get_fdata()], to)
    assert made["image"] == [image]


def test_tensordict(to):
    samples = [
        TensorDict({"a": torch.full((2,), n), "b": {"c": torch.ones(2)}}, [2]) for n in (1, 2)
    ]
    made = ab.batch(samples, to=to)
    check(made["a"], [[1, 1], [2, 2]], to)
    assert type(made) is type(made["b"]) is dict


ROWS = [
    {
        "n": 1,
        "s": "a",
        "v": [1, 2],
        "m": [[1.0], [2.0, 3.0]],
        "w": ["x"],
        "d": {"k": [5]},
        "o": BIG,
    },
    {"n": 2, "s": None, "v": [], "m": [[4.0]], "w": [], "d": {"k": [6, 7]}, "o": None},
    {"n": 3, "s": "c", "v": [3, 4], "m": [], "w": ["y", "z"], "d": None, "o": 1},
]
RULES = {"v": ab.Concat(offsets=True), "m": ab.Pad(mask=True), "d": ab.Pad(lengths=True)}


@pytest.mark.parametrize("rows", [slice(0, 3), slice(1, 3), slice(0, 1), slice(0, 3, 2)])
@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.to_pydict(),
        lambda table: table.to_batches()[0],
        lambda table: pa.concat_tables([table[:1], table[1:]]),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: table.to_pandas().assign(o=pd.array(table["o"].to_pylist(), "Int64")),
    ],
    ids=["table", "lists", "record batch", "chunks", "arrow frame", "frame"],
)
def test_columns_give_the_same_batch_as_rows(form, rows):
    batcher = ab.Batcher(rules=RULES, missing="fill", rows=4, row_mask="real")
    assert_same(batcher.columns(form(pa.Table.from_pylist(ROWS)[rows])), batcher(ROWS[rows]))


def test_a_zarr_group_is_kept():
    group = zarr.group()
    assert ab.batch([{"g": group}])["g"][0] is group


def test_columns_that_cannot_be_read():
    with pytest.raises(ab.BatchError, match="several columns named 'a'"):
        ab.Batcher().columns(pd.DataFrame([[1, 2, 3]], columns=["b", "a", "a"]))
    with pytest.raises(ab.BatchError, match=r"'x' can't be batched.*sparse"):
        ab.Batcher().columns({"x": torch.eye(2).to_sparse()})


def test_a_device_array_comes_to_the_host_without_the_device_option_of_from_dlpack(monkeypatch):
    class OnADevice:
        """Follows the array API, by which only the one who asks for the host gets its memory."""

        shape, dtype, device = (2,), np.dtype("int64"), "accelerator"

        def __array_namespace__(self, api_version=None):
            return array_api_strict

        def __dlpack__(self, *, dl_device=None, **options):
            if dl_device != (1, 0):
                raise BufferError("this memory is on a device")
            return np.array([BIG, 2]).__dlpack__(**options)

    from_dlpack = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda array: from_dlpack(array))  # as in NumPy 2.0
    check(ab.batch([OnADevice()], to="numpy"), [[BIG, 2]])
