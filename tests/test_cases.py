"""Inputs that break other batchers: for each target, in either order, in a worker and outside."""

import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import anybatch as ab
from tests.support import Example, assert_same, check, convert, host, loader


@pytest.fixture(params=[1, -1], ids=["forward", "reversed"])
def order(request):
    return slice(None, None, request.param)


def test_nested_precision(collate, to, order):
    affines = [np.eye(3, dtype="f4") / 3, np.eye(3) / 3][order]
    made = collate([{"meta": ({"space": Example(affine, 0)},)} for affine in affines])
    check(made["meta"][0]["space"].x, affines, to, "f8")


def test_offset_views(collate, to, order):
    photos = np.random.default_rng(0).integers(0, 256, (2, 300, 400, 3), np.uint8)
    crops = [photos[0, 5:229, 70:294][:, ::-1], photos[1, 60:284, 1:225]][order]
    views = [crop.transpose(2, 0, 1) for crop in crops]
    check(collate(views), np.stack(views), to)


def test_xarray_crops_are_stacked_by_position(collate, to, order):
    xarray = pytest.importorskip("xarray")
    photo = xarray.DataArray(np.arange(48.0).reshape(6, 8), {"y": range(6), "x": range(8)})
    crops = [photo[:4, :4], photo[2:, 3:7]][order]
    check(collate(crops), [crop.values for crop in crops], to)


@pytest.mark.parametrize("rule", [ab.Stack(), ab.Stack(dtype="float32"), ab.Pad(axes=1, size=230)])
def test_views_need_no_memory_beside_the_batch(rule):
    photo = np.zeros((300, 400, 3), np.uint8)
    views = [photo[n : n + 224, 224 + n : n : -1].transpose(2, 0, 1) for n in range(16)]
    tracemalloc.start()
    made = ab.batch(views, rules={"": rule})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert made.nbytes <= peak <= 1.1 * made.nbytes


def test_small_records_need_little_memory_beside_the_batch():
    samples = [{key: np.ones(16, "f4") for key in "abcdefgh"} for _ in range(2560)]
    batcher = ab.Batcher()
    tracemalloc.start()
    made = batcher(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 1.1 * sum(array.nbytes for array in made.values())


def test_a_wider_dtype_in_a_later_sample(collate, to, order):
    check(collate([np.uint8([1]), np.int64([300])][order]), [[1], [300]][order], to)


def test_python_floats_and_ints(collate, to, order):
    check(collate([0.2, 1][order]), [0.2, 1.0][order], to)
    check(collate([0.2, 1][order], dtypes={"float64": "float32"}), [0.2, 1][order], to, "f4")


@pytest.mark.parametrize("workers", [0, 1])
def test_int64_that_jax_would_wrap(workers):
    jax = pytest.importorskip("jax")
    samples = [{"id": np.int64([1])}, {"id": np.int64([2**32 + 5])}]
    with pytest.raises(ab.DTypeError, match=r"(?s)'id'.*4294967301  sample 1.*jax_enable_x64"):
        list(loader(samples, ab.Batcher(to="jax"), workers))
    with jax.enable_x64(True):
        (made,) = loader(samples, ab.Batcher(to="jax"), workers)
    assert host(made["id"]).tolist() == [[1], [2**32 + 5]]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "uint16", "uint32"])
def test_unusual_dtypes_keep_their_bits(collate, to, name):
    pytest.importorskip("torch"), pytest.importorskip("jax")
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    array = np.arange(256, dtype=np.uint8).repeat(dtype.itemsize).view(dtype)
    made = host(collate([convert(array, source) for source in ("numpy", "torch", "jax")]))
    assert made.dtype == dtype and made.tobytes() == array.tobytes() * 3


def test_a_reversed_array(collate, to):
    check(collate([np.arange(3)[::-1]]), [[2, 1, 0]], to)


def test_lists_are_not_transposed(collate, to):
    made = collate([{"v": [1, 2, 3], "w": ["a", "b"]}, {"v": [4, 5, 6], "w": ["c", "d"]}])
    check(made["v"], [[1, 2, 3], [4, 5, 6]], to)
    assert made["w"] == [["a", "b"], ["c", "d"]]


def test_a_key_in_one_sample(collate, order):
    samples = [{"x": 1}, {"x": 2, "note": "hi"}][order]
    with pytest.raises(ab.StructureError, match="'note' is missing from some samples"):
        collate(samples)
    assert collate(samples, missing="keep")["note"] == [None, "hi"][order]


def test_a_number_and_a_string(collate, order):
    samples = [{"ch": 0}, {"ch": "none"}][order]
    with pytest.raises(ab.StructureError, match=r'rules=\{"ch": Keep\(\)\}'):
        collate(samples)
    assert collate(samples, rules={"ch": ab.Keep()}) == {"ch": [0, "none"][order]}


def test_paths_dataclasses_and_none(collate, to):
    made = collate([(Path(name), Example(n, [n]), None) for n, name in enumerate("ab")])
    assert made[0] == [Path("a"), Path("b")] and made[2] is None and type(made[1]) is Example
    check(made[1].y, [[0], [1]], to)


def test_ragged_tensors(collate, order):
    torch = pytest.importorskip("torch")
    with pytest.raises(ab.ShapeError, match="the sample differs on axis 0"):
        collate([torch.ones(3), torch.ones(2)][order])


def test_an_end_token_that_is_also_the_pad_token(collate, to):
    rules = {"tokens": ab.Pad(0, mask=True), "labels": ab.Pad(-100, like="tokens")}
    made = collate([{"tokens": t, "labels": t} for t in ([3, 4, 0], [5, 0])], rules=rules)
    check(made["labels"], [[3, 4, 0], [5, 0, -100]], to)
    check(made["tokens_mask"], [[True, True, True], [True, True, False]], to)


def test_an_image_and_its_segmentation(collate, to):
    samples = [{"image": np.ones((3, n, 2), "f4"), "seg": np.zeros((n, 2), "u1")} for n in (1, 2)]
    rules = {"image": ab.Pad(axes=(-2, -1), mask=True), "seg": ab.Pad(255, like="image")}
    made = collate(samples, rules=rules)
    check(made["seg"], [[[0, 0], [255, 255]], [[0, 0], [0, 0]]], to, "u1")
    check(made["image_mask"], host(made["seg"]) == 0, to)


def test_a_sample_with_no_boxes(collate, to):
    boxes = np.arange(8, dtype="f4").reshape(2, 4)
    padded, lengths = collate([[], boxes], rules={"": ab.Pad(axes=0, lengths=True)})
    check(padded, [boxes * 0, boxes], to)
    check(lengths, [0, 2], to)
    joined, offsets = collate([[], boxes], rules={"": ab.Concat(offsets=True)})
    check(joined, boxes, to)
    check(offsets, [0, 0, 2], to)


def test_pad_predict_and_undo_the_padding(collate):
    images = [np.arange(h * w, dtype="f4").reshape(1, h, w) for h, w in ((2, 5), (4, 2))]
    rules = {"0": ab.Pad(axes=(-2, -1), multiple_of=4, side="center")}
    (padded, _), layout = collate([(image, 1) for image in images], rules=rules, return_layout=True)
    assert_same(layout.crop(padded[:, 0] * 2, like="0"), [image[0] * 2 for image in images])


def test_a_column_that_is_dense_only_sometimes(to):
    batcher = ab.Batcher(to=to, rules={"x": ab.Pad(mask=True)})
    ragged = np.array([np.ones(2, "f4"), np.ones(1, "f4")], object)
    dense, objects = batcher.columns({"x": np.ones((2, 2), "f4")}), batcher.columns({"x": ragged})
    assert list(dense) == list(objects) == ["x", "x_mask"]
    check(dense["x"], [[1, 1], [1, 1]], to, "f4")
    check(objects["x"], [[1, 1], [1, 0]], to, "f4")
