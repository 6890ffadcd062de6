"""The TorchIO preset, through TorchIO's own loaders, samplers and inverse transforms."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import pytest
import torch
import torchio as tio
from torch.utils.data._utils.pin_memory import pin_memory
from torchio.utils import add_images_from_batch, get_subjects_from_batch, history_collate

import anybatch as ab
from anybatch_adapters import torchio as adapter
from anybatch_adapters.torchio import batcher
from tests.integrations.scans import write_scans
from tests.support import assert_same, check

SHAPES = [(8, 6, 5), (5, 9, 6), (7, 7, 4), (4, 8, 4)]
workers = pytest.mark.parametrize("workers", [0, 2])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    axes = [[0, -2, 0], [1.5, 0, 0], [0, 0, 3]]
    return write_scans(tmp_path_factory.mktemp("scans"), ("t1", "label"), SHAPES, axes)


@pytest.fixture
def subjects(files):
    return [
        tio.Subject(
            t1=tio.ScalarImage(paths["t1"]),
            label=tio.LabelMap(paths["label"]),
            age=30 + index,
            name=f"subject {index}",
        )
        for index, paths in enumerate(files)
    ]


def loader(dataset, collate, workers, batch_size=4, **options):
    if workers:
        options = {"timeout": 120, "multiprocessing_context": "fork", **options}
    return tio.SubjectsLoader(
        dataset, collate, batch_size=batch_size, num_workers=workers, **options
    )


def assert_is_file(image, path):
    stored = nibabel.load(path)
    assert image.spatial_shape == stored.shape
    np.testing.assert_array_equal(image.numpy()[0], stored.get_fdata())
    np.testing.assert_allclose(image.affine, stored.affine, atol=1e-9)


@workers
def test_equals_subjects_loader_and_history_collate(subjects, workers):
    dataset = tio.SubjectsDataset(subjects, tio.Compose([tio.Flip(0), tio.CropOrPad(6)]))
    (ours,), (theirs,) = loader(dataset, batcher(), workers), loader(dataset, None, 0)
    histories = ours.pop("history")
    assert_same(ours, theirs)
    assert isinstance(ours["t1"]["affine"], np.ndarray)
    assert isinstance(ours["t1"]["data"], torch.Tensor)
    assert repr(histories) == repr(history_collate([dataset[i] for i in range(4)])["history"])
    assert [history[0].name for history in histories] == ["Flip"] * 4


@workers
def test_unloaded_images_are_loaded_but_stay_so_in_the_dataset(subjects, files, workers):
    subjects[1].load()
    subjects[2].load()
    subjects[2].unload()
    (batch,) = loader(subjects, batcher(pad=True), workers)
    for data, paths in zip(batch["t1"]["data"], files, strict=True):
        voxels = np.asarray(nibabel.load(paths["t1"]).dataobj)
        margins = [(0, room - size) for room, size in zip((8, 9, 6), voxels.shape, strict=True)]
        assert_same(data[0], np.pad(voxels, margins))
    assert [subject.t1.get("data") is None for subject in subjects] == [True, False, True, True]


@workers
@pytest.mark.parametrize("options", [{"pad": True}, {"rules": {"**": ab.Pad(side="center")}}])
def test_predictions_invert_to_the_files(subjects, files, workers, options):
    dataset = tio.SubjectsDataset(subjects, tio.RandomFlip((0, 1, 2), flip_probability=1))
    (batch,) = loader(dataset, batcher(**options), workers)
    restored = get_subjects_from_batch(batch)
    add_images_from_batch(restored, batch["label"]["data"], tio.LabelMap)
    for subject, paths in zip(restored, files, strict=True):
        original = subject.apply_inverse_transform()
        assert_is_file(original.t1, paths["t1"])
        assert_is_file(original.prediction, paths["label"])


def test_images_of_different_sizes_are_each_cropped_back(files):
    pairs = [(files[0]["t1"], files[1]["t1"]), (files[2]["t1"], files[3]["t1"])]
    subjects = [tio.Subject(a=tio.ScalarImage(a), b=tio.ScalarImage(b)) for a, b in pairs]
    batch = batcher(pad=True)(subjects)
    for subject, (a, b) in zip(get_subjects_from_batch(batch), pairs, strict=True):
        original = subject.apply_inverse_transform()
        assert_is_file(original.a, a)
        assert_is_file(original.b, b)
    assert [subject.applied_transforms for subject in subjects] == [[], []]


def test_subjects_from_a_batch_can_be_batched_again(subjects):
    again = get_subjects_from_batch(batcher()([tio.Flip(0)(subjects[0])]))
    batch = batcher()([tio.Flip(1)(again[0])])
    assert [transform.axes for transform in batch["history"][0]] == [(0,), (1,)]


@pytest.mark.parametrize("container", [tuple, list])
def test_pairs_of_subjects(subjects, files, container):
    pairs = [container(subjects[:2]), container(subjects[2:])]
    _, second = batcher(pad=True)(pairs)
    assert_is_file(get_subjects_from_batch(second)[1].apply_inverse_transform().t1, files[3]["t1"])


@workers
def test_queue(subjects, files, workers):
    dataset, sampler = tio.SubjectsDataset(subjects), tio.UniformSampler(3)
    queue = tio.Queue(dataset, 8, 2, sampler, num_workers=0)
    batches = list(loader(queue, batcher(), workers))
    assert [batch["t1"]["data"].shape for batch in batches] == [(4, 1, 3, 3, 3)] * 2
    for batch in batches:
        for row, (i, j, k, *ends) in enumerate(batch["location"].tolist()):
            voxels = np.asarray(nibabel.load(batch["t1"]["path"][row]).dataobj)
            assert_same(batch["t1"]["data"][row, 0], voxels[i : ends[0], j : ends[1], k : ends[2]])


@workers
def test_grid_sampler_and_aggregator(subjects, files, workers):
    sampler = tio.GridSampler(subjects[0], patch_size=4, patch_overlap=2)
    aggregator = tio.GridAggregator(sampler)
    for batch in loader(sampler, batcher(pad=True), workers, batch_size=5):
        aggregator.add_batch(batch["t1"][tio.DATA] * 2, batch[tio.LOCATION])
    expected = np.asarray(nibabel.load(files[0]["t1"]).dataobj) * 2
    assert_same(aggregator.get_output_tensor()[0], expected)


def test_a_spawned_worker(subjects, files):
    dataset = tio.SubjectsDataset(subjects, tio.Flip(2))
    batches = loader(dataset, batcher(pad=True), 1, batch_size=2, multiprocessing_context="spawn")
    restored = [subject for batch in batches for subject in get_subjects_from_batch(batch)]
    for subject, paths in zip(restored, files, strict=True):
        assert_is_file(subject.apply_inverse_transform().t1, paths["t1"])


# Options and errors


def test_the_users_rules_and_options_hold(subjects):
    for subject in subjects:
        subject["weight"] = 70.5
    del subjects[0]["label"]
    rules = {"label.data": ab.Pad(255, like="t1.data"), "t1.affine": ab.Stack(), "name": ab.Drop()}
    options = {"dtypes": {"float64": "float32"}, "missing": "fill", "skip_none": True}
    batch, layout = batcher(pad=True, rules=rules, return_layout=True, **options)([None, *subjects])
    assert "name" not in batch
    assert (batch["label"]["data"][0] == 255).all()
    assert batch["weight"].dtype == batch["t1"]["affine"].dtype == torch.float32
    assert batch["label"]["affine"].dtype == np.float64
    assert layout.shapes("t1.data")[:, 1:].tolist() == list(map(list, SHAPES))


class Scale(tio.Transform):
    """A transform without `args_names`, which TorchIO can't rebuild from a history."""

    def __init__(self, factor):
        super().__init__()

    def apply_transform(self, subject):
        return subject


@pytest.mark.parametrize(
    ("make", "workers", "fix"),
    [
        (lambda image: Scale(2), 0, "Scale.*args_names"),
        (lambda image: Scale(2), 2, "Scale.*args_names"),
        (tio.ToReferenceSpace, 0, "ToReferenceSpace.*args_names"),
        (lambda image: tio.ZNormalization(lambda x: x > x.median()), 2, "ZNormalization.*pickled"),
        (lambda image: tio.Lambda(lambda x: x), 2, "Lambda.*pickled"),
    ],
)
def test_a_history_that_cannot_be_rebuilt_fails_only_where_used(subjects, make, workers, fix):
    transform = tio.Compose([tio.Flip(0), make(subjects[0].t1)])
    dataset = tio.SubjectsDataset(subjects[:1] * 2, transform)
    (ours,), (theirs,) = loader(dataset, batcher(), workers), loader(dataset, None, workers)
    assert_same({key: ours[key] for key in theirs}, theirs)
    subject = get_subjects_from_batch(ours)[1]
    assert subject.history[0].name == "Flip"
    with pytest.raises(ab.BatchError, match=fix):
        subject.apply_inverse_transform()
    with pytest.raises(ab.BatchError, match=fix):
        tio.Compose(ours["history"][1])(subjects[0])


def test_transforms_are_built_only_when_the_history_is_read(subjects):
    built = []

    class Counted(Scale):
        def __init__(self, **options):
            super().__init__(1)
            built.append(self)

    batch = pin_memory(batcher()([Counted()(subjects[0])])["history"])
    (history,) = pickle.loads(pickle.dumps(batch))
    assert (len(history), len(built)) == (1, 1)
    assert list(history) == list(history) == built[1:]


def test_the_history_can_be_dropped(subjects):
    batch = batcher(rules={"history": ab.Drop()})(subjects[:1])
    assert list(batch) == ["t1", "label", "age", "name"]


@pytest.mark.parametrize("values", [["smoker", "none"], [["flu"], []]])
def test_a_subjects_own_history_key_is_kept(subjects, values):
    samples = [tio.Flip(0)(tio.Subject(t1=subjects[0].t1, history=value)) for value in values]
    assert batcher()(samples)["history"] == values


def test_a_subjects_own_affine_key_is_a_field_like_any_other(subjects):
    def collate(*values):
        return batcher()([tio.Subject(t1=subjects[0].t1, affine=value) for value in values])

    assert collate(None, None)["affine"] is None
    assert collate("yes", "no")["affine"] == ["yes", "no"]
    with pytest.raises(ab.StructureError, match=r"^'affine'"):
        collate(None, np.ones((4, 4)))
    with pytest.raises(ab.ShapeError, match=r"^'affine'"):
        collate(np.ones(3), np.ones((4, 4)))


def test_a_subject_that_contains_itself_is_named(subjects):
    subjects[0]["left"] = subjects[0]["right"] = subjects[0]
    with pytest.raises(ab.StructureError, match="itself"):
        batcher()(subjects[:1])
    batch = batcher(rules={"left": ab.Drop(), "right": ab.Drop()})(subjects[:1])
    assert batch["t1"]["data"].shape == (1, 1, *SHAPES[0])


def test_truncating_an_image_is_refused(subjects):
    rule = ab.Pad(axes=(1, 2, 3), size=8, truncate="left")
    with pytest.raises(ab.BatchError, match=r"'t1\.data' in sample 1 would be truncated"):
        batcher(rules={"*.data": rule})(subjects)


@pytest.mark.parametrize("option", [{"to": "jax"}, {"rows": 4}, {"pad": "yes"}])
def test_an_option_that_does_not_suit_fails_at_once(option):
    with pytest.raises(ab.BatchError, match=f"^{next(iter(option))}"):
        batcher(**option)


def test_pickles_and_serves_threads(subjects):
    assert adapter.__all__ == ["batcher"]
    collate = pickle.loads(pickle.dumps(batcher()))
    jobs = [[subject] * 2 for subject in subjects] * 4
    with ThreadPoolExecutor(4) as pool:
        for job, batch in zip(jobs, list(pool.map(collate, jobs)), strict=True):
            assert_same(batch["t1"]["data"][1], job[0].t1.data)


# Founding case: one-hot channels


@pytest.fixture(scope="module")
def one_hot(tmp_path_factory):
    """Five subjects, of which sample 3 is one-hot, and the batch that pads the channels."""
    path = tmp_path_factory.mktemp("one_hot") / "label.nii"
    classes = np.random.default_rng(0).integers(0, 4, (64, 64, 64), np.uint8)
    nibabel.Nifti1Image(classes, np.eye(4)).to_filename(path)
    subjects = [tio.Subject(label=tio.LabelMap(path)) for _ in range(5)]
    subjects[3] = tio.OneHot()(subjects[3])
    expected = np.zeros((5, 4, 64, 64, 64), "uint8")
    expected[:, 0] = classes
    expected[3] = classes == np.arange(4).reshape(4, 1, 1, 1)
    return tio.SubjectsDataset(subjects), expected


def check_one_hot(one_hot, make, workers, to):
    dataset, expected = one_hot
    batches = iter(loader(dataset, make(), workers, batch_size=5))
    with pytest.raises(ab.ShapeError) as caught:
        next(batches)
    assert not list(batches)  # lets the workers end at once
    for text in ("'label.data' differs on axis 0", "sample 3", '{"label.data": Pad(axes=0)}'):
        assert text in str(caught.value)
    for options in ({"rules": {"label.data": ab.Pad(axes=0)}}, {"pad": True}):
        (batch,) = loader(dataset, make(**options), workers, batch_size=5)
        check(batch["label"]["data"], expected, to)


@workers
def test_one_hot_channels_with_the_preset(one_hot, workers):
    check_one_hot(one_hot, batcher, workers, "torch")


@workers
def test_one_hot_channels_with_a_plain_batcher(one_hot, workers, to):
    check_one_hot(one_hot, lambda **options: ab.Batcher(to=to, **options), workers, to)
