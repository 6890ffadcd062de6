"""The presets and their batches, as format 1 stored them, open and behave as they did."""

import pickle
import pickletools
import pkgutil

import numpy as np
import pytest
import torchio as tio
from monai.data import MetaTensor, decollate_batch
from monai.transforms import PadListDataCollate
from ray.data.collate_fn import ArrowBatchCollateFn
from torchdata.stateful_dataloader import StatefulDataLoader

import anybatch as ab
from tests.stored import FOLDER, inputs, load, scans
from tests.support import assert_same, check

MOMENTS = ["fresh", "used"]


def globals_in(data):
    """Yield the module and name of each global in a pickle of protocol 4 or later."""
    pushed, memo = [], []
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "STACK_GLOBAL":
            yield pushed[-2], pushed[-1]
        if opcode.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            pushed.append(memo[argument])
        elif opcode.name != "FRAME":
            pushed.append(argument)


def test_every_name_in_a_stored_pickle_resolves():
    named = {name for path in FOLDER.glob("*.pickle") for name in globals_in(path.read_bytes())}
    ours = {f"{module}:{name}" for module, name in named if module.startswith("anybatch")}
    assert ours == set((FOLDER / "names.txt").read_text().split())
    assert [name for name in ours if not callable(pkgutil.resolve_name(name))] == []


def opened_twice(name):
    """A stored preset as it opens, and after it was stored again."""
    return load(name), pickle.loads(pickle.dumps(load(name)))


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_a_stateful_loaders_checkpoint():
    sampler = ab.BudgetSampler(inputs.LENGTHS, **inputs.SAMPLER_OPTIONS)
    loader = StatefulDataLoader(range(20), batch_sampler=sampler, collate_fn=list)
    loader.load_state_dict(load("sampler-checkpoint"))
    sampler.set_epoch(3)
    assert list(loader) == [[7, 13], [18, 8, 15], [9, 0]]


@pytest.mark.parametrize("moment", MOMENTS)
def test_the_transformers_preset(moment):
    for collate in opened_twice(f"transformers-{moment}"):
        made = collate(inputs.TEXTS)
        assert list(made) == ["input_ids", "weights", "attention_mask", "labels"]
        check(made["input_ids"], [[2, 3, 4, 5], [2, 2, 2, 6]], "torch", "i4")
        check(made["weights"], [[0, 0.5, 1, 2], [0, 0, 0, 4]], "torch", "f4")
        check(made["attention_mask"], [[0, 1, 1, 1], [0, 0, 0, 1]], "torch", "i4")
        # A first token's label, which has only padding before it, is no matter of storage.
        check(made["labels"][0, 2:], [4, 5], "torch", "i4")
        assert (made["labels"][made["attention_mask"] == 0] == -100).all()
        collate.tokenizer.padding_side = "right"
        check(collate(inputs.TEXTS)["input_ids"], [[3, 4, 5, 2], [6, 2, 2, 2]], "torch", "i4")


@pytest.mark.parametrize(
    ("to", "library", "dtype"),
    [("numpy", "numpy", "i8"), ("torch", "torch", "i8"), ("jax", "numpy", "i4")],
)
def test_the_ray_preset(to, library, dtype):
    for collate in opened_twice(f"ray-{to}"):
        made = collate(inputs.COLUMNS)
        assert isinstance(collate, ArrowBatchCollateFn)
        assert list(made) == ["id", "text.tokens", "text.tokens_mask"]
        check(made["id"], [1, 2], library, dtype)
        check(made["text.tokens"], [[7, 8], [9, -1]], library, dtype)
        check(made["text.tokens_mask"], [[True, True], [True, False]], library)


def assert_is_the_monai_batch(made):
    image = made["image"]
    assert type(image) is MetaTensor and image.is_batch
    check(image.as_tensor()[:, 0, :, 0, 0], [[1, 2, 3, 4], [0, 1, 2, 0]], "torch", "f2")
    check(image.affine[:, 0, 3], [0, -1], "torch", "f8")
    first, second = map(PadListDataCollate.inverse, decollate_batch(made))
    assert second["image"].flatten().tolist() == [1, 2]
    assert_same(second["image"].affine.numpy(), np.eye(4))
    assert (first["image"].meta["site"], "site" in second["image"].meta) == ("north", False)
    assert (first["history"], second["history"]) == (["flip"], [])
    assert (first["image_meta_dict"], second["image_meta_dict"]) == (
        {"id": 1, "tag": "x"},
        {"id": 2},
    )


@pytest.mark.parametrize("moment", MOMENTS)
def test_the_monai_preset(moment):
    for collate in opened_twice(f"monai-{moment}"):
        assert isinstance(collate, PadListDataCollate)
        assert_is_the_monai_batch(collate(scans.monai_samples()))


@pytest.mark.parametrize("name", ["monai-batch", "monai-worker"])
def test_a_batch_of_the_monai_preset(name):
    assert_is_the_monai_batch(load(name))


def assert_is_the_torchio_batch(made, layout):
    check(made["t1"]["data"][:, 0, :, 0, 0], [[4, 3, 2, 1], [1, 2, -1, -1]], "torch", "f4")
    check(made["t2"]["affine"], [np.eye(4)] * 2)
    check(layout.shapes("t2.data"), [[1, 4, 1, 1], [1, 3, 1, 1]], "torch")
    subjects = tio.utils.get_subjects_from_batch(made)
    first, second = (subject.apply_inverse_transform() for subject in subjects)
    assert first.t1.data.flatten().tolist() == [1, 2, 3, 4]
    assert second.t1.data.flatten().tolist() == [1, 2]
    assert second.t2.data.flatten().tolist() == [1, 2, 3]


@pytest.mark.parametrize("moment", MOMENTS)
def test_the_torchio_preset(moment):
    for collate in opened_twice(f"torchio-{moment}"):
        assert_is_the_torchio_batch(*collate(scans.torchio_subjects()))


def test_a_batch_of_the_torchio_preset():
    for made, layout in opened_twice("torchio-batch"):
        assert_is_the_torchio_batch(made, layout)


def test_the_transforms_of_a_torchio_history():
    pad, crop = load("torchio-transforms")
    subject = tio.Subject({name: tio.ScalarImage(tensor=scans.voxels(2)) for name in ("t1", "t2")})
    padded = pad(subject)
    assert (padded.t1.data.flatten().tolist(), padded.t2.shape[1]) == ([1, 2, 0, 0], 2)
    assert crop(padded).t1.data.flatten().tolist() == [1, 2]


def test_a_torchio_history_that_lost_a_transform():
    made, lost = load("torchio-lost")
    (subject,) = tio.utils.get_subjects_from_batch(made)
    for invert in (lost.inverse, subject.apply_inverse_transform):
        with pytest.raises(ab.BatchError, match="has lost Lambda"):
            invert()
