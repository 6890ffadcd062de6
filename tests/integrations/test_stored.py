"""What the releases stored that needs other libraries opens, and behaves as it did."""

import pickle
import pickletools
import pkgutil
from functools import partial

import numpy as np
import pytest
import torch
import torchio as tio
from monai.data import MetaTensor, decollate_batch
from monai.transforms import PadListDataCollate
from ray.data.collate_fn import ArrowBatchCollateFn
from torchdata.stateful_dataloader import StatefulDataLoader

import anybatch as ab
from tests import stored
from tests.stored import FOLDER, inputs, inputs_2, runs, scans
from tests.support import assert_same, check

MOMENTS = ["fresh", "used"]


@pytest.fixture(params=stored.RELEASES, ids="release {}".format)
def load(request):
    return partial(stored.load, request.param)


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


def opened_twice(load, name):
    """A stored preset as it opens, and after it was stored again."""
    return load(name), pickle.loads(pickle.dumps(load(name)))


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_a_stateful_loaders_checkpoint(load):
    sampler = ab.BudgetSampler(inputs.LENGTHS, **inputs.SAMPLER_OPTIONS)
    loader = StatefulDataLoader(range(20), batch_sampler=sampler, collate_fn=list)
    loader.load_state_dict(load("sampler-checkpoint"))
    sampler.set_epoch(3)
    assert list(loader) == [[7, 13], [18, 8, 15], [9, 0]]


@pytest.mark.parametrize("moment", MOMENTS)
def test_the_transformers_preset(load, moment):
    for collate in opened_twice(load, f"transformers-{moment}"):
        assert collate.tokenizer.padding_side == "left"
        collate.tokenizer.padding_side = "right"  # the one form that needs no model
        made = collate(inputs.TEXTS)
        assert list(made) == ["input_ids", "weights", "attention_mask", "labels"]
        check(made["input_ids"], [[3, 4, 5, 2], [6, 2, 2, 2]], "torch", "i4")
        check(made["weights"], [[0.5, 1, 2, 0], [4, 0, 0, 0]], "torch", "f4")
        check(made["attention_mask"], [[1, 1, 1, 0], [1, 0, 0, 0]], "torch", "i4")
        check(made["labels"], [[3, 4, 5, -100], [6, -100, -100, -100]], "torch", "i4")


def test_each_mode_of_the_transformers_preset():
    for collates in opened_twice(partial(stored.load, 2), "transformers-modes"):
        plain = collates["plain"](inputs.TEXTS)
        assert "labels" not in plain
        check(plain["input_ids"], [[3, 4, 5], [6, 2, 2], [2, 2, 2]])
        for made in (collates["causal"](inputs.TEXTS), stored.load(2, "transformers-batch")):
            check(made["input_ids"], [[3, 4, 5], [6, 2, 2]], "torch")
            check(made["labels"], [[3, 4, 5], [6, -100, -100]], "torch")
            assert made.to(torch.float16)["weights"].dtype == torch.float16
        options = collates["flatten"].options
        assert (options["rules"]["input_ids"], options["threads"]) == (ab.Concat(multiple_of=4), 1)


@pytest.mark.parametrize(
    ("to", "library", "dtype"),
    [("numpy", "numpy", "i8"), ("torch", "torch", "i8"), ("jax", "numpy", "i4")],
)
def test_the_ray_preset(load, to, library, dtype):
    for collate in opened_twice(load, f"ray-{to}"):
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
def test_the_monai_preset(load, moment):
    for collate in opened_twice(load, f"monai-{moment}"):
        assert isinstance(collate, PadListDataCollate)
        assert_is_the_monai_batch(collate(scans.monai_samples()))


@pytest.mark.parametrize("name", ["monai-batch", "monai-worker"])
def test_a_batch_of_the_monai_preset(load, name):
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
def test_the_torchio_preset(load, moment):
    for collate in opened_twice(load, f"torchio-{moment}"):
        assert_is_the_torchio_batch(*collate(scans.torchio_subjects()))


def test_a_batch_of_the_torchio_preset(load):
    for made, layout in opened_twice(load, "torchio-batch"):
        assert_is_the_torchio_batch(made, layout)


def test_the_transforms_of_a_torchio_history(load):
    pad, crop = load("torchio-transforms")
    subject = tio.Subject({name: tio.ScalarImage(tensor=scans.voxels(2)) for name in ("t1", "t2")})
    padded = pad(subject)
    assert (padded.t1.data.flatten().tolist(), padded.t2.shape[1]) == ([1, 2, 0, 0], 2)
    assert crop(padded).t1.data.flatten().tolist() == [1, 2]


def test_a_torchio_history_that_lost_a_transform(load):
    made, lost = load("torchio-lost")
    (subject,) = tio.utils.get_subjects_from_batch(made)
    for invert in (lost.inverse, subject.apply_inverse_transform):
        with pytest.raises(ab.BatchError, match="has lost Lambda"):
            invert()


def test_the_ray_preset_with_an_adapter():
    made = stored.load(2, "ray-adapter")(inputs.COLUMNS)
    check(made["text.tokens"], [7, 8, 9], "torch")


def test_a_partial_of_each_function_of_an_adapter():
    partials = stored.load(2, "adapter-partials")
    assert len(partials) == 5
    for name, function in partials.items():
        assert function.func is pkgutil.resolve_name(f"anybatch_adapters.{name}")


def test_a_batcher_for_each_target_by_name():
    batchers = stored.load(2, "to-names")
    for name in ("numpy", "torch", "jax", "mlx"):
        check(batchers[name]([[1], [2, 3]]), [[1, 0], [2, 3]], name)


def test_the_mlx_adapter():
    adapter, batcher, layout = stored.load(2, "to-mlx")
    made, _ = batcher([[1], [2, 3]])
    check(made, [[1, 0], [2, 3]], "mlx")
    check(layout.mask(""), [[True, False], [True, True]], "mlx")
    check(ab.batch([1, 2], to=adapter), [1, 2], "mlx")


def test_the_layout_of_a_tensorclass_and_of_a_pytree():
    for size, sample in zip((1, 2), ab.unbatch(*stored.load(2, "classes")), strict=True):
        step, cloud = sample["step"], sample["cloud"]
        assert (type(step), step.batch_size, step.state.tolist()) == (runs.Step, (), [size] * 2)
        assert (type(cloud), cloud.points, cloud.unit) == (runs.Cloud, [size] * size, "mm")


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize("name", runs.LOADERS)
def test_a_checkpoint_of_a_stateful_loader_gives_the_rest(name):
    saved, resumed = stored.load(2, "checkpoints")[name], runs.LOADERS[name]()
    resumed.load_state_dict(saved["state"])
    rest = inputs_2.as_lists(resumed)
    assert rest and rest == saved["rest"]
    inputs_2.assert_each_once(saved["taken"] + rest)


def test_a_state_of_grains_pack_gives_the_rest():
    saved, resumed = stored.load(2, "grain-state"), runs.grain_rows()
    resumed.set_state(saved["state"])
    rest = inputs_2.as_lists(resumed)
    assert rest and rest == saved["rest"]
    inputs_2.assert_each_once(saved["taken"] + rest)


@pytest.mark.parametrize(
    ("name", "library"), [("jax", "jax"), ("adapter", "jax"), ("torch", "torch")]
)
def test_a_report_for_a_target(name, library):
    report = stored.load(2, "target-reports")[name]
    assert report.fields["x"].max_shape == (3,)
    if library == "jax":
        assert [problem.path for problem in report.problems] == ["name"]
        assert {note.path for note in report.notes} == {"", "x"}
    assert all(note.description in " ".join(str(report).split()) for note in report.notes)
    made = ab.batch(inputs_2.wide()[:2], **report.options)
    check(made["id"], [0, 1], library)
    check(made["x"][:, :2], [[1.0, 0.0], [1.0, 1.0]], library)
