"""The MONAI preset, through MONAI's own loaders, decollation and inverse transforms."""

import copy
import dataclasses
import os
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import nibabel
import numpy as np
import pytest
import torch
from monai import transforms as T
from monai.data import (
    CacheDataset,
    DataLoader,
    Dataset,
    MetaTensor,
    decollate_batch,
    list_data_collate,
    pad_list_data_collate,
)
from nibabel.testing import data_path
from torch.utils.data._utils.collate import default_collate_fn_map

import anybatch as ab
from anybatch_adapters import monai as adapter
from anybatch_adapters.monai import batcher
from anybatch_adapters.torch import TorchAdapter
from tests.integrations.scans import write_scans
from tests.support import assert_same, check

KEYS = ("image", "label")
# Padded to (8, 9, 6), with odd and even sizes inside both odd and even ones.
SHAPES = [(8, 6, 5), (5, 9, 6), (7, 7, 3), (4, 8, 4)]
workers = pytest.mark.parametrize("workers", [0, 2])
Pair = namedtuple("Pair", "image label")


@dataclasses.dataclass(frozen=True)
class Case:
    image: object


@pytest.fixture(autouse=True)
def _own_collate_map():
    """MONAI's collators, and slicing a batch, add to torch's global map."""
    with mock.patch.dict(default_collate_fn_map):
        yield


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    axes = [[-2, 0, 0], [0, 1.5, 0.25], [0, 0, 3]]
    return write_scans(tmp_path_factory.mktemp("scans"), KEYS, SHAPES, axes)


@pytest.fixture
def samples(files):
    return list(Dataset(files, pipeline()))


def pipeline(*more):
    load = T.LoadImaged(KEYS, ensure_channel_first=True)
    return T.Compose([load, T.Orientationd(KEYS, "RAS", labels=None), T.Flipd(KEYS, 1), *more])


def loader(dataset, collate, workers, batch_size=4, **options):
    if workers:
        options = {"timeout": 120, "multiprocessing_context": "fork", **options}
    return DataLoader(dataset, workers, batch_size=batch_size, collate_fn=collate, **options)


def assert_is_file(image, path):
    stored = nibabel.load(path)
    np.testing.assert_array_equal(image.numpy()[0], stored.get_fdata())
    assert image.shape[1:] == stored.shape
    np.testing.assert_allclose(image.affine, stored.affine, atol=1e-9)


def assert_same_image(actual, expected):
    assert type(actual) is MetaTensor
    assert_same(actual.as_tensor(), expected.as_tensor())
    assert_same(actual.meta, expected.meta)
    assert_same(actual.applied_operations, expected.applied_operations)
    assert actual.is_batch == expected.is_batch
    assert getattr(actual, "spatial_ndim", None) == getattr(expected, "spatial_ndim", None)


def assert_in_place(padded, source):
    """Assert that each voxel of `source` has kept its place in the world."""
    start = (torch.linalg.inv(padded.affine) @ source.affine)[:3, 3]
    torch.testing.assert_close(start, start.round())
    region = [slice(s, s + n) for s, n in zip(start.round().int(), source.shape[1:], strict=True)]
    assert torch.equal(padded.as_tensor()[:, *region], source.as_tensor())


# In place of list_data_collate


@workers
def test_equals_list_data_collate(files, workers):
    scans = Dataset(files, pipeline(T.ResizeWithPadOrCropd(KEYS, 6)))
    samples = [{**scan, "age": 30 + i, "site": f"site {i}"} for i, scan in enumerate(scans)]
    (ours,), theirs = loader(samples, batcher(), workers), list_data_collate(samples)
    assert list(ours) == list(theirs)
    for key in KEYS:
        assert_same_image(ours[key], theirs[key])
        assert_same_image(ours[key][2], theirs[key][2])
        assert_same_image(ours[key][1:3], theirs[key][1:3])
    for a, b in zip(decollate_batch(ours), decollate_batch(theirs), strict=True):
        assert_same_image(a["image"], b["image"])
        assert (a["age"], a["site"]) == (b["age"], b["site"])


@workers
def test_invertd_takes_predictions_back_to_the_files(files, workers):
    transform = pipeline(T.SpatialPadd(KEYS, 10))
    invert = T.Invertd("prediction", transform, orig_keys="image")
    (batch,) = loader(Dataset(files, transform), batcher(), workers)
    batch["prediction"] = torch.nn.ReLU()(batch["label"])
    for item, paths in zip(decollate_batch(batch), files, strict=True):
        assert_is_file(invert(item)["prediction"], paths["label"])


@workers
def test_crops_are_flattened(files, workers):
    crop = T.RandSpatialCropSamplesd(KEYS, 3, num_samples=3).set_random_state(0)
    samples = list(Dataset(files[:2], pipeline(crop)))
    (batch,) = loader(samples, batcher(), workers)
    assert batch["image"].shape == (6, 1, 3, 3, 3)
    assert batch["image"].meta["patch_index"].tolist() == [0, 1, 2, 0, 1, 2]
    for item, crop in zip(decollate_batch(batch), [*samples[0], *samples[1]], strict=True):
        assert_in_place(item["image"], crop["image"])


@workers
def test_metadata_that_differs_between_files_is_kept(workers):
    names = ["anatomical.nii", "example_nifti2.nii.gz"]  # 3-D NIfTI-1, and 4-D NIfTI-2
    paths = [{"image": data_path / name} for name in names]
    load = T.LoadImaged("image", ensure_channel_first=True, image_only=False)
    transform = T.Compose([load, T.Lambdad("image", lambda x: x[:1]), T.Flipd("image", 0)])
    samples = list(Dataset(paths, transform))
    samples[0]["image"].meta["echoes"] = np.arange(2)
    samples[1]["image"].meta["echoes"] = np.arange(3)
    samples[1]["image"].meta |= {"coils": np.array(["head", "neck"]), "size": (1, 2)}
    (batch,) = loader(samples, batcher(pad=True), workers)
    assert batch["image"].meta["glmax"] == [0, None]
    for row, (item, sample) in enumerate(zip(decollate_batch(batch), samples, strict=True)):
        source = sample["image"].meta
        for meta in (item["image"].meta, batch["image"][row].meta):
            assert meta.keys() == source.keys()
            for key in source.keys() - {"affine"}:
                np.testing.assert_array_equal(meta[key], source[key])
        assert item["image_meta_dict"].keys() == sample["image_meta_dict"].keys()
        restored = T.PadListDataCollate.inverse(item)["image"]
        torch.testing.assert_close(restored.affine, sample["image"].affine)


@workers
def test_kept_values_decollate_to_their_own_samples(workers):
    samples = [
        {"file": Path("a"), "tags": ["x", "y"], "steps": [{"n": 1}], "names": np.array(["p", "q"])},
        {"file": Path("b"), "tags": ["z"], "steps": [], "names": np.array(["r", "s"])},
    ]
    (batch,) = loader(samples, batcher(), workers)
    assert batch["tags"] == [["x", "y"], ["z"]]
    assert_same(decollate_batch(batch), samples)
    assert_same(decollate_batch(batch, detach=False), samples)


def test_inverting_and_editing_leave_the_samples_alone(files):
    transform = pipeline()
    samples = list(Dataset(files, transform))
    samples[0]["image"].meta["echoes"] = np.arange(2)
    before = copy.deepcopy(samples)
    batch = batcher(pad=True)(samples)
    batch["image"].meta["echoes"][0] += 1
    batch["image"].applied_operations[0][0]["extra_info"].clear()
    for item in decollate_batch({"label": batch["label"]}):
        with T.allow_missing_keys_mode(transform):
            transform.inverse(T.PadListDataCollate.inverse(item))
    for sample, original in zip(samples, before, strict=True):
        for key in KEYS:
            assert_same_image(sample[key], original[key])


@pytest.mark.parametrize(
    ("wrap", "find"),
    [
        (lambda x: x, lambda batch: batch),
        (lambda x: (1, x), lambda batch: batch[1]),
        (lambda x: Pair(x, 1), lambda batch: batch.image),
        (Case, lambda batch: batch.image),
        (lambda x: {"a": {"views": [x, x]}}, lambda batch: batch["a"]["views"][1]),
    ],
)
def test_images_are_found_in_any_container(samples, wrap, find):
    images = find(batcher(pad=True)([wrap(sample["image"]) for sample in samples]))
    assert images.shape == (4, 1, 8, 9, 6)
    for image, sample in zip(images, samples, strict=True):
        assert_in_place(image, sample["image"])


# In place of pad_list_data_collate


def test_equals_pad_list_data_collate_where_its_inverse_is_exact(files):
    samples = list(Dataset(files, pipeline(T.SpatialPadd(KEYS, (-1, -1, 6)))))
    samples = [samples[0], samples[3]]  # (8, 6, 6) and (4, 8, 6)
    ours, theirs = batcher(pad=True)(samples), pad_list_data_collate(copy.deepcopy(samples))
    for key in KEYS:
        assert_same(ours[key].as_tensor(), theirs[key].as_tensor())
        assert_same(ours[key].affine, theirs[key].affine)
        assert ours[key].meta.keys() == theirs[key].meta.keys()


@workers
def test_batch_inverse_transform_restores_size_affine_and_voxels(files, workers):
    transform = pipeline()
    batches = loader(Dataset(files, transform), batcher(pad=True), workers)
    (batch,) = batches
    assert batch["image"].shape == (4, 1, 8, 9, 6)
    restored = T.BatchInverseTransform(transform, batches, num_workers=0)(batch)
    for item, paths in zip(restored, files, strict=True):
        for key in KEYS:
            assert_is_file(item[key], paths[key])


@pytest.mark.parametrize("plain_input", [False, True])
def test_the_manuals_recipe_crops_a_prediction(files, plain_input):
    transform, model = pipeline(), torch.nn.ReLU()
    invert = T.Invertd("prediction", transform, orig_keys="image")
    batch = batcher(pad=True)(list(Dataset(files, transform)))
    batch["prediction"] = model(batch["label"].as_tensor() if plain_input else batch["label"])
    for item, paths in zip(decollate_batch(batch), files, strict=True):
        item["prediction"] = MetaTensor(item["prediction"]).copy_meta_from(item["image"])
        restored = invert(T.PadListDataCollate.inverse(item))
        assert_is_file(restored["prediction"], paths["label"])


def test_two_dimensional_images_are_restored():
    images = [MetaTensor(torch.rand(2, *size), torch.eye(3) * 2) for size in [(4, 3), (1, 6)]]
    for item, image in zip(
        decollate_batch(batcher(pad=True)([{"image": image} for image in images])),
        images,
        strict=True,
    ):
        restored = T.PadListDataCollate.inverse(item)["image"]
        assert torch.equal(restored, image)
        assert torch.equal(restored.affine, image.affine)


@pytest.mark.parametrize(
    "rules",
    [
        {"label": ab.Pad(255)},
        {"**.l*l": ab.Pad(255)},
        {"label": ab.Pad(255, like="image")},
        {"label": ab.Pad(255, mask=True)},
    ],
)
def test_a_rule_keeps_the_label_aligned_with_its_image(samples, rules):
    for sample in samples:
        sample["weights"] = np.ones(sample["image"].shape)
    batch = batcher(pad=True, rules=rules)(samples)
    inside = batch["image"].as_tensor() != 0
    assert torch.equal(batch["label"].as_tensor() != 255, inside)
    assert torch.equal(batch["weights"] == 1, inside)
    assert torch.equal(batch.get("label_mask", inside[:, 0]), inside[:, 0])
    for label, sample in zip(batch["label"], samples, strict=True):
        assert_in_place(label, sample["label"])


def test_padding_to_a_multiple_is_inverted(files):
    transform = pipeline()
    collate = batcher(pad=True, rules={"**": ab.Pad(multiple_of=8)})
    batch = collate(list(Dataset(files, transform)))
    assert batch["image"].shape == (4, 1, 8, 16, 8)
    for item, paths in zip(decollate_batch(batch), files, strict=True):
        restored = transform.inverse(T.PadListDataCollate.inverse(item))
        assert_is_file(restored["image"], paths["image"])


def test_an_array_padded_like_a_sequence_is_not_centred():
    samples = [{"times": np.ones(n), "frames": np.ones((2, n, 1))} for n in (4, 1)]
    batch = batcher(pad=True, rules={"frames": ab.Pad(axes=1, like="times")})(samples)
    assert batch["frames"][1, 0, :, 0].tolist() == batch["times"][1].tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("convert", [np.array, torch.tensor, MetaTensor, np.ndarray.tolist])
@pytest.mark.parametrize("channels", [(), (1,), (2,)])
@pytest.mark.parametrize("sizes", [[(1,), (3,)], [(1, 4), (4, 2)], SHAPES])
def test_an_array_on_an_images_grid_stays_aligned(sizes, channels, convert):
    samples = [
        {"image": MetaTensor(torch.ones(1, *size)), "label": convert(np.ones(channels + size))}
        for size in sizes
    ]
    batch = batcher(pad=True)(samples)
    image = batch["image"].numpy()
    label = batch["label"].numpy().reshape(len(sizes), -1, *image.shape[2:])
    np.testing.assert_array_equal(label, np.broadcast_to(image, label.shape))


@workers
@pytest.mark.parametrize("sizes", [[(2, 2), (4, 4)], [(3, 1), (2, 4)], [(2, 2), (2, 2)]])
def test_plain_images_are_restored_and_have_one_type(sizes, workers):
    samples = [{"image": np.random.default_rng(0).random((1, *size), "f4")} for size in sizes]
    (batch,) = loader(samples, batcher(pad=True), workers)
    assert type(batch["image"]) is MetaTensor
    for item, sample in zip(decollate_batch(batch), samples, strict=True):
        restored = T.PadListDataCollate.inverse(item)["image"]
        assert_same(restored.numpy(), sample["image"])
        assert_same(restored.affine.numpy(), np.eye(4))


def test_gradients_reach_the_padded_images():
    sources = [torch.ones(1, size, 2, requires_grad=True) for size in (4, 1)]
    batch = batcher(pad=True)([MetaTensor(source) for source in sources]).as_tensor()
    (batch * torch.arange(4.0)[:, None]).sum().backward()
    assert sources[1].grad.tolist() == [[[2.0, 2.0]]]


def test_padding_that_monai_would_crop_wrongly_refuses_to_invert(files):
    transform = pipeline()
    samples = list(Dataset(files, transform))
    item = decollate_batch(batcher(rules={"**": ab.Pad()})(samples))[3]
    assert_in_place(item["image"], samples[3]["image"])
    assert torch.equal(item["image"].affine, samples[3]["image"].affine)
    with pytest.raises(RuntimeError, match="centre crop doesn't undo"):
        transform.inverse(T.PadListDataCollate.inverse(item))


# Options and errors


def test_the_users_rules_and_options_hold(samples):
    rules = {"label": len, "boxes": ab.Concat(offsets=True), "note": ab.Drop()}
    for count, sample in enumerate(samples):
        sample |= {"boxes": np.ones((count, 6)), "note": object()}
    options = {"dtypes": {"float64": "float32"}, "skip_none": True, "to": TorchAdapter("cpu")}
    batch = batcher(pad=True, rules=rules, **options)([None, *samples])
    assert list(batch) == ["image", "label", "boxes", "boxes_offsets"]
    assert (batch["label"], batch["boxes_offsets"].tolist()) == (4, [0, 0, 1, 3, 6])
    assert (batch["boxes"].dtype, batch["image"].affine.dtype) == (torch.float32, torch.float64)
    assert batcher(skip_none=True)([None]) is None


def test_a_missing_label_is_filled_or_kept(samples):
    del samples[0]["label"]
    filled = decollate_batch(batcher(pad=True, missing="fill")(samples))
    assert not filled[0]["label"].any()
    assert "filename_or_obj" not in filled[0]["label"].meta
    assert_in_place(filled[2]["label"], samples[2]["label"])
    kept = decollate_batch(batcher(pad=True, missing="keep")(samples))
    assert kept[0]["label"] is None
    assert_same_image(kept[2]["label"], samples[2]["label"])


@pytest.mark.parametrize(
    "option", [{"to": "numpy"}, {"rows": 4}, {"return_layout": True}, {"pad": "yes"}]
)
def test_an_option_that_does_not_suit_fails_at_once(option):
    with pytest.raises(ab.BatchError, match=f"^{next(iter(option))}"):
        batcher(**option)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, "'image' differs on axes 1, 2, 3"),
        ({"pad": True, "rules": {"label": ab.Pad(side="left")}}, "'label' .* would not line up"),
        (
            {"pad": True, "rules": {"image": ab.Pad(size=8, truncate="left")}},
            "'image' in sample 1 would be truncated",
        ),
    ],
)
def test_errors_name_the_field(samples, options, text):
    with pytest.raises(ab.BatchError, match=text):
        batcher(**options)(samples)


@pytest.mark.parametrize("values", [[2**60 + 1, 1.5], [2**70, 1], [2**63, -1]])
def test_metadata_that_no_dtype_holds_is_kept_per_sample(values):
    metas = [{"a": value, "b": 2} for value in values]
    samples = [{"x": MetaTensor([1.0], meta=meta), "x_meta_dict": meta} for meta in metas]
    batch = batcher()(samples)
    for meta in (batch["x"].meta, batch["x_meta_dict"]):
        assert (meta["a"], meta["b"].tolist()) == (values, [2, 2])


def test_metadata_is_stacked_in_any_byte_order_and_is_a_copy():
    metas = [{"a": np.array([n, 300], "<i2"), "b": np.array(n)} for n in (1, 2)]
    metas = [meta | {"c": meta["a"].astype(">i2"), "d": np.array("text")} for meta in metas]
    made = batcher()([MetaTensor([1.0], meta=dict(meta)) for meta in metas]).meta
    assert made["a"].tolist() == made["c"].tolist() == [[1, 300], [2, 300]]
    assert (made["a"].dtype, made["c"].dtype, made["d"]) == (torch.int16, torch.int16, ["text"] * 2)
    made["b"] += 1
    assert (made["b"].tolist(), metas[0]["b"]) == ([2, 3], 1)


def test_a_sample_that_contains_itself_is_named():
    sample = {"image": MetaTensor(torch.ones(1, 2))}
    sample["left"] = sample["right"] = sample
    with pytest.raises(ab.StructureError, match="itself"):
        batcher(pad=True)([sample])
    assert list(batcher(rules={"left": ab.Drop(), "right": ab.Drop()})([sample])) == ["image"]
    sample["image"].meta["owner"] = sample
    with pytest.raises(ab.StructureError, match=r"entry of 'image' in sample 0 .*itself"):
        batcher()([{"image": sample["image"]}])
    sample["image"].applied_operations.append(sample["image"].meta.pop("owner"))
    with pytest.raises(ab.StructureError, match=r"entry of 'image' in sample 0 .*itself"):
        batcher()([{"image": sample["image"]}])


def test_channels_are_not_padded():
    with pytest.raises(ab.ShapeError, match="axis 0"):
        batcher(pad=True)([MetaTensor(torch.ones(channels, 2, 2)) for channels in (1, 4)])


def test_pending_operations_are_refused(samples):
    flip = T.Flipd("label", 0, lazy=True)
    lazy, applied = (run(copy.deepcopy(samples[2])) for run in (flip, T.Compose(flip, lazy=True)))
    with pytest.raises(ab.BatchError, match="'label' in sample 2 has pending"):
        batcher(pad=True)([*samples[:2], lazy])
    assert_in_place(batcher(pad=True)([*samples[:2], applied])["label"][2], applied["label"])


def test_pickles_and_serves_threads(samples):
    assert adapter.__all__ == ["batcher"]
    collate = pickle.loads(pickle.dumps(batcher(pad=True)))
    jobs = [[{key: sample[key]} for sample in samples] for key in KEYS] * 8
    with ThreadPoolExecutor(4) as pool:
        for job, batch in zip(jobs, pool.map(collate, jobs), strict=True):
            ((key, images),) = batch.items()
            assert_in_place(images[1], job[1][key])


# Workers


def descriptors():
    return len(os.listdir("/dev/fd"))


def test_batches_from_workers_hold_no_descriptors(files):
    samples = list(Dataset(files, pipeline())) * 10
    before = descriptors()
    held = list(loader(samples, batcher(pad=True), 2, batch_size=2))
    assert descriptors() - before < len(held) / 2
    for index, batch in enumerate(held):
        assert type(batch["image"]) is MetaTensor
        assert_in_place(batch["image"][1], samples[2 * index + 1]["image"])


@pytest.mark.parametrize("target", ["torch", TorchAdapter("cpu")])
def test_large_batches_can_be_edited_in_the_worker_and_skip_torchs_sharing(target):
    images = [MetaTensor(torch.rand(1, 64, 64, 64 - i), meta={"n": i}) for i in range(8)]
    collate = batcher(pad=True, to=target)

    def edited(samples):
        batch = collate(samples)
        batch.meta["seen"] = ["yes"] * len(samples)
        return {"image": batch, "doubled": batch * 2}

    for index, batch in enumerate(list(loader(images, edited, 2, batch_size=2))):
        assert type(batch["image"]) is type(batch["doubled"]) is MetaTensor
        assert not batch["image"].is_shared()
        assert batch["image"][1].meta["seen"] == "yes"
        assert_in_place(batch["image"][1], images[2 * index + 1])
        assert_in_place(batch["doubled"][1], images[2 * index + 1] * 2)


def test_a_spawned_worker(samples):
    batches = loader(samples, batcher(pad=True), 1, batch_size=2, multiprocessing_context="spawn")
    items = [item for batch in batches for item in decollate_batch(batch)]
    for item, sample in zip(items, samples, strict=True):
        restored = T.PadListDataCollate.inverse(item)["image"]
        assert type(restored) is MetaTensor
        assert torch.equal(restored, sample["image"])
        torch.testing.assert_close(restored.affine, sample["image"].affine)


# Founding cases


def plain(array):
    return array.as_tensor() if isinstance(array, MetaTensor) else array


def with_history(path):
    """Return a scan with its history as a key: 2 entries for a narrow one, else 4."""
    image = T.LoadImage(ensure_channel_first=True)(path)
    for _ in range(1 if image.shape[1] < 6 else 3):
        image = T.Flip(0)(image)
    image = T.CenterSpatialCrop(3)(image)
    return {"img": image, "img_transforms": image.applied_operations}


def check_histories(files, collate, workers, to):
    cached = CacheDataset(
        [paths["image"] for paths in files], T.Lambda(with_history), progress=False
    )

    def editing(samples):
        batch = collate(samples)
        for history in batch["img_transforms"]:
            history.pop()["extra_info"].clear()
        return batch

    cached.copy_cache = False
    batches = loader(cached, editing, workers, batch_size=2, persistent_workers=bool(workers))
    for _epoch in range(2):
        made = list(batches)
        names = [[step["class"] for step in h] for batch in made for h in batch["img_transforms"]]
        assert names == [["Flip"] * 3, ["Flip"], ["Flip"] * 3, ["Flip"]]
        check(plain(made[1]["img"]), [cached[i]["img"].numpy() for i in (2, 3)], to)
    assert "cropped" in cached[0]["img_transforms"][3]["extra_info"]


@workers
def test_transform_history_with_the_preset(files, workers):
    check_histories(files, batcher(), workers, "torch")


@workers
def test_transform_history_with_a_plain_batcher(files, workers, to):
    check_histories(files, ab.Batcher(to=to), workers, to)


@pytest.fixture(scope="module", params=["uint8", "int16"])
def labels(request, tmp_path_factory):
    """Two label files of different dtypes: their voxels, and their samples with headers."""
    folder, samples = tmp_path_factory.mktemp("labels"), []
    voxels = [np.arange(200, 224, dtype=request.param), np.arange(24, dtype="float32") + 0.5]
    for index, values in enumerate(voxels):
        header = nibabel.Nifti1Header(endianness=">")
        header["descrip"] = f"rater {index}"
        image = nibabel.Nifti1Image(values.reshape(2, 3, 4), np.eye(4), header, dtype=values.dtype)
        image.to_filename(path := folder / f"{index}.nii")
        sample = T.LoadImaged("label", dtype=values.dtype.name, image_only=False)({"label": path})
        assert sample["label"].dtype == getattr(torch, values.dtype.name)
        samples.append({**sample, "header": dict(nibabel.load(path).header)})
    return np.array(voxels, "float32").reshape(2, 2, 3, 4), samples


def check_labels(labels, collate, workers, to):
    voxels, samples = labels
    both_orders = [*samples, *samples[::-1]]
    made = list(loader(both_orders, collate, workers, batch_size=2))
    for batch, order in zip(made, ([0, 1], [1, 0]), strict=True):
        label, header = batch["label"], batch["header"]
        check(plain(label), voxels[order], to)
        assert len(header) == 43
        assert header["descrip"].tolist() == [f"rater {index}".encode() for index in order]
        check(header["dim"], [[3, 2, 3, 4, 1, 1, 1, 1]] * 2, to, "int16")
        bits = [8 * samples[index]["label"].itemsize for index in order]
        check(header["bitpix"], bits, to, "int16")
        check(batch["label_meta_dict"]["bitpix"], bits, to, "int16")
    return made


@workers
def test_label_dtypes_with_the_preset(labels, workers):
    first, _ = check_labels(labels, batcher(), workers, "torch")
    assert decollate_batch(first)[1]["header"]["descrip"] == b"rater 1"
    assert first["label"][1].meta["bitpix"] == 32


@workers
def test_label_dtypes_with_a_plain_batcher(labels, workers, to):
    check_labels(labels, ab.Batcher(to=to), workers, to)


@pytest.mark.parametrize("pad", [False, True])
def test_an_image_that_only_the_example_has_is_a_meta_tensor_too(pad):
    image = MetaTensor(torch.ones(1, 2, 2))
    collate = batcher(example={"a": image, "b": image}, missing="fill", pad=pad)
    assert set(map(type, collate([{"a": image}]).values())) == {MetaTensor}
