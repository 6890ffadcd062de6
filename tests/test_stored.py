"""What format 1 stored opens, and behaves as it did. tests/stored/write.py shows what each is."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import anybatch as ab
from anybatch_adapters.numpy import NumpyAdapter
from tests.stored import FOLDER, inputs, load
from tests.support import assert_same, check

EPOCH_3 = [[16], [10, 17, 3], [7, 13], [18, 8, 15], [9, 0]]
EPOCH_4 = [[2], [14, 0], [4, 3, 18], [16], [9, 7]]
EVERY_RULE = {
    "stacked": np.int16([1, 2, 0]),
    "sized": np.int64([[2, 3, 4], [-1, -1, 9], [-1, -1, -1]]),
    "sized_mask": np.bool([[1, 1, 1], [0, 0, 1], [0, 0, 0]]),
    "count": np.int64([3, 1, 0]),
    "alike": np.int8([[6, 7, 8], [-2, -2, 3], [-2, -2, -2]]),
    "rounded": np.uint8([[1, 2, 3, 3], [7, 7, 7, 7], [0, 0, 0, 0]]),
    "bucketed": np.int8([[[1, 2, 1, 2]], [[3, 4, 5, 3]], [[0, 0, 0, 0]]]),
    "capped": np.float32([[1.5, 2.5], [4.5, 0], [0, 0]]),
    "nodes": np.float32([[1], [2], [3]]),
    "nodes_offsets": np.int64([0, 2, 3, 3]),
    "graph": np.int64([0, 0, 1]),
    "edges": np.int32([[0, 2, 2], [1, 2, 2]]),
    "kept": [[1, "a"], None, None],
    "converted": [[np.uint8([1])], [np.uint8([0, 0])], None],
    "summed": 7,
    "filled": np.int64([9, 0, 0]),
    "optional": [4, None, None],
    "other": np.int64([[1, 0], [2, 3], [0, 0]]),
    "real": np.bool([1, 1, 0]),
}


def stored_state():
    return json.loads((FOLDER / "1-sampler-state.json").read_text())


def new_sampler():
    return ab.BudgetSampler(inputs.LENGTHS, **inputs.SAMPLER_OPTIONS)


def test_a_samplers_state_gives_the_rest_of_its_epoch():
    sampler = new_sampler()
    sampler.load_state_dict(stored_state())
    assert list(sampler) == EPOCH_3[2:]
    sampler.set_epoch(4)
    assert list(sampler) == EPOCH_4


def test_a_sampler_in_mid_epoch():
    sampler, resumed = load("sampler"), new_sampler()
    assert (sampler.state_dict()["epoch"], sampler.state_dict()["yielded"]) == (3, 2)
    resumed.load_state_dict(sampler.state_dict())
    assert list(resumed) == EPOCH_3[2:]
    assert (len(sampler), sampler[1], list(sampler)) == (5, EPOCH_3[1], EPOCH_3)
    sampler.set_epoch(4)
    assert list(pickle.loads(pickle.dumps(sampler))) == EPOCH_4
    sampler.load_state_dict(stored_state())
    assert list(sampler) == EPOCH_3[2:]


def test_a_sampler_that_was_about_to_resume():
    sampler = load("sampler-resuming")
    assert [list(sampler), list(sampler)] == [EPOCH_3[2:], EPOCH_3]


def test_a_sampler_without_shuffling():
    assert list(load("sampler-unshuffled")) == [[1, 3], [2, 0, 4]]


def test_a_sampler_has_the_text_by_which_grains_checkpoints_know_it():
    text = (
        "BudgetSampler(lengths='20 lengths, sha256 da1553fb6964e557', max_elements=16, "
        "max_samples=3, buckets=[4, 8, 16], shuffle=True, seed=7, world_size=2, rank=1)"
    )
    assert repr(load("sampler")) == repr(new_sampler()) == text


def test_a_report():
    report = load("report")
    assert type(report) is ab.Report
    assert dataclasses.asdict(report.fields["tokens"]) == {
        "kinds": {"list": 20},
        "dtypes": {"int64": 20},
        "min_shape": (1,),
        "max_shape": (5,),
        "ragged": True,
        "padding": 0.4,
    }
    problems = [(problem.path, problem.count, problem.samples) for problem in report.problems]
    assert problems == [("x", 1, (3,)), ("note", 1, (5,))]
    rules = {"x": ab.Pad(axes=0), "tokens": ab.Pad(axes=0)}
    assert report.options == {"rules": rules, "missing": {"note": "keep"}}
    assert str(report).startswith("20 samples, 2 problems\n")
    assert "- 'x' has size 3 on axis 0, where most have 4 (sample 3)\n" in str(report)
    made = ab.batch(inputs.with_odd_ones()[3:6], **report.options)
    check(made["x"], [[1, 1, 1, 0], [1] * 4, [1] * 4], dtype="f4")


def test_errors():
    errors = load("errors")
    assert [(type(e), e.path, e.samples, str(e).splitlines()[0]) for e in errors] == [
        (ab.ShapeError, "x", (2,), "'x' differs on axis 0"),
        (ab.DTypeError, "x", (1,), "'x' has values that would change in uint8"),
        (ab.StructureError, "x", (1,), "'x' is missing from some samples"),
        (ab.BatchError, None, (), "there are no samples to batch"),
    ]
    assert 'rules={"x": Pad(axes=0)}' in str(errors[0])


def test_a_batcher_with_every_rule_and_argument():
    batcher = load("every-rule")
    for _ in range(3):
        made, layout = batcher(inputs.for_every_rule())
        assert_same(made, EVERY_RULE)
        assert list(made) == list(EVERY_RULE) and len(layout) == 2
    large = inputs.for_every_rule()[0] | {"other": [1] * 1000}
    with pytest.raises(ab.BatchError, match="max_bytes"):
        batcher([large])


def test_stored_rules_are_shown_and_stored_again():
    batcher = load("every-rule")
    for text in [
        'Stack(dtype="int16")',
        'Pad(-1, size=3, truncate="left", side="left", mask=True, lengths="count")',
        'Concat(offsets=True, index="graph")',
        "Keep(convert=True)",
    ]:
        assert text in repr(batcher)
    again = pickle.loads(pickle.dumps(batcher))
    assert_same(again(inputs.for_every_rule())[0], EVERY_RULE)


def test_a_subclass_keeps_its_attributes():
    batcher = load("subclass")
    assert (type(batcher), batcher.factor, batcher._calls) == (inputs.Scaling, 10, 1)
    check(batcher([[1], [2, 3]]), [[10, 0], [20, 30]])


def test_the_layout_of_every_rule():
    made, layout = load("every-rule-batch")
    check(layout.shapes("bucketed"), [[1, 2], [1, 3], [0, 0]])
    check(layout.starts("sized")[:2], [[0], [2]])
    check(layout.mask("alike"), EVERY_RULE["sized_mask"])
    check(layout.offsets("edges"), [0, 1, 3, 3])
    check(layout.present("filled"), [True, False, False])
    check(layout.row_mask(), [True, True, False])
    assert_same(layout.crop(made["alike"], "sized"), [np.int8([6, 7, 8]), np.int8([3])])
    first, _, second = inputs.for_every_rule()
    first |= {"sized": [2, 3, 4], "alike": [6, 7, 8], "capped": [1.5, 2.5]}  # what was not cut
    for sample in (first, second):
        del sample["dropped"], sample["summed"]
    assert_same(ab.unbatch(made, layout), [first, second])


def test_the_layout_of_every_container():
    def comparable(sample):
        objects = {key: sample[key] for key in ("scene", "graph")}
        fields = {key: (type(value), vars(value)) for key, value in objects.items()}
        return sample | fields | {"ordered": list(sample["ordered"].items())}

    samples = ab.unbatch(*load("containers"))
    assert_same(*(list(map(comparable, each)) for each in (samples, inputs.in_every_container())))
    assert samples[0]["default"].default_factory is list


def test_the_layouts_of_a_bare_sample_and_of_no_batch():
    made, layout = load("bare")
    check(layout.offsets(""), [0, 2, 3])
    assert ab.unbatch(made, layout) == [[1, 2], [3]]
    made, layout = load("no-batch")
    assert (len(layout), ab.unbatch(made, layout)) == (0, [])


def padded_by(name, library):
    """Check a stored batcher and layout of one target. Return its adapter and a batch."""
    pytest.importorskip(library)
    adapter, batcher, layout = load(f"to-{name}")
    made, _ = batcher([[1], [2, 3]])
    check(made, [[1, 0], [2, 3]], library)
    check(layout.mask(""), [[True, False], [True, True]], library)
    assert ab.unbatch(made, layout) == [[1], [2, 3]]
    if adapter is not None:
        check(ab.batch([1, 2], to=adapter), [1, 2], library)
    return adapter, made


def test_the_numpy_adapter():
    adapter, _ = padded_by("numpy", "numpy")
    assert type(adapter) is NumpyAdapter


def test_an_array_api_namespace():
    padded_by("namespace", "array_api_strict")


def test_the_torch_adapter():
    adapter, _ = padded_by("torch", "torch")
    assert adapter == type(adapter)("cpu", pin_memory=True)


@pytest.mark.parametrize(
    ("name", "shards"), [("jax", {2: [[1, 0]], 3: [[2, 3]]}), ("jax-device", {1: [[1, 0], [2, 3]]})]
)
def test_the_jax_adapter(name, shards):
    adapter, made = padded_by(name, "jax")
    assert {shard.device.id: shard.data.tolist() for shard in made.addressable_shards} == shards
    assert {device.id for device in ab.batch([1, 2], to=adapter).devices()} == set(shards)


def test_batches_that_were_pickled_in_a_worker():
    torch = pytest.importorskip("torch")
    array, tensor, in_graph = load("worker")
    assert (type(array), type(tensor), type(in_graph)) == (np.ndarray, torch.Tensor, torch.Tensor)
    assert array.tolist() == tensor.tolist() == in_graph.tolist() == [1.0, 2.0]
    assert (tensor.requires_grad, in_graph.requires_grad) == (False, True)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("_batcher", "batch"),
        ("_containers", "register"),
        ("_diagnose", "diagnose"),
        ("_pack", "pack"),
        ("_unbatch", "unbatch"),
    ],
)
def test_a_public_function_under_the_module_that_had_it(module, name):
    assert pickle.loads(f"canybatch.{module}\n{name}\n.".encode()) is getattr(ab, name)


def test_a_pickle_with_an_unknown_option_is_refused():
    batcher = ab.Batcher()
    with pytest.raises(ab.BatchError, match="the option later: upgrade anybatch"):
        batcher.__setstate__(batcher.__getstate__() | {"options": {"later": 1}})
    stored = pickle.dumps(ab.Pad(positions=True)).replace(b"positions", b"from_2099")
    with pytest.raises(TypeError, match="from_2099"):
        pickle.loads(stored)
