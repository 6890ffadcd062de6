"""What the releases stored opens, and behaves as it did. tests/stored/write*.py show each file."""

import dataclasses
import pickle
from functools import partial

import numpy as np
import pytest

import anybatch as ab
from anybatch_adapters.numpy import NumpyAdapter
from tests import stored
from tests.stored import inputs, inputs_2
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

NEW_RULES = {
    "users": np.int64([10, 11, 12, 13, -1, -1]),
    "users_lengths": np.int64([3, 1]),
    "at": np.int64([0, 1, 2, 0, 0, 0]),
    "users_mask": np.bool([1, 1, 1, 1, 0, 0]),
    "items": np.float32([20, 21, 22, 0]),
    "edges": np.int64([[2, 3, 4], [1, 2, 3]]),
    "count": np.int64([3, 1]),
    "parents": np.int64([-1, 0, 1, -1, -1]),
    "boxes": np.float32([[[1, 2]], [[0, 0]]]),
    "text": {"ids": np.int64([[5, 6], [7, 0]]), "mask": np.bool([[1, 1], [1, 0]])},
    "unit": "mm",
    "extras": [{"sizes": np.int64([1, 2]), "tag": "a"}, {"sizes": np.int64([3]), "tag": "b"}],
}


@pytest.fixture(params=stored.RELEASES, ids="release {}".format)
def load(request):
    return partial(stored.load, request.param)


def new_sampler():
    return ab.BudgetSampler(inputs.LENGTHS, **inputs.SAMPLER_OPTIONS)


def test_a_samplers_state_gives_the_rest_of_its_epoch(load):
    sampler = new_sampler()
    sampler.load_state_dict(load("sampler-state"))
    assert list(sampler) == EPOCH_3[2:]
    sampler.set_epoch(4)
    assert list(sampler) == EPOCH_4


def test_a_sampler_in_mid_epoch(load):
    sampler, resumed = load("sampler"), new_sampler()
    assert (sampler.state_dict()["epoch"], sampler.state_dict()["yielded"]) == (3, 2)
    resumed.load_state_dict(sampler.state_dict())
    assert list(resumed) == EPOCH_3[2:]
    assert (len(sampler), sampler[1], list(sampler)) == (5, EPOCH_3[1], EPOCH_3)
    sampler.set_epoch(4)
    assert list(pickle.loads(pickle.dumps(sampler))) == EPOCH_4
    sampler.load_state_dict(load("sampler-state"))
    assert list(sampler) == EPOCH_3[2:]


def test_a_sampler_that_was_about_to_resume(load):
    sampler = load("sampler-resuming")
    assert [list(sampler), list(sampler)] == [EPOCH_3[2:], EPOCH_3]


def test_a_sampler_without_shuffling(load):
    assert list(load("sampler-unshuffled")) == [[1, 3], [2, 0, 4]]


def test_a_sampler_has_the_text_by_which_grains_checkpoints_know_it(load):
    text = (
        "BudgetSampler(lengths='20 lengths, sha256 da1553fb6964e557', max_elements=16, "
        "max_samples=3, buckets=[4, 8, 16], shuffle=True, seed=7, world_size=2, rank=1)"
    )
    assert repr(load("sampler")) == repr(new_sampler()) == text


def test_a_report(load):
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


def test_errors(load):
    errors = load("errors")
    assert [(type(e), e.path, e.samples, str(e).splitlines()[0]) for e in errors] == [
        (ab.ShapeError, "x", (2,), "'x' differs on axis 0"),
        (ab.DTypeError, "x", (1,), "'x' has values that would change in uint8"),
        (ab.StructureError, "x", (1,), "'x' is missing from some samples"),
        (ab.BatchError, None, (), "there are no samples to batch"),
    ]
    assert 'rules={"x": Pad(axes=0)}' in str(errors[0])


def test_a_batcher_with_every_rule_and_argument(load):
    batcher = load("every-rule")
    for _ in range(3):
        made, layout = batcher(inputs.for_every_rule())
        assert_same(made, EVERY_RULE)
        assert list(made) == list(EVERY_RULE) and len(layout) == 2
    large = inputs.for_every_rule()[0] | {"other": [1] * 1000}
    with pytest.raises(ab.BatchError, match="max_bytes"):
        batcher([large])


def test_stored_rules_are_shown_and_stored_again(load):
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


def test_a_subclass_keeps_its_attributes(load):
    batcher = load("subclass")
    assert (type(batcher), batcher.factor, batcher._calls) == (inputs.Scaling, 10, 1)
    check(batcher([[1], [2, 3]]), [[10, 0], [20, 30]])


def test_the_layout_of_every_rule(load):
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


def test_the_layout_of_every_container(load):
    def comparable(sample):
        objects = {key: sample[key] for key in ("scene", "graph")}
        fields = {key: (type(value), vars(value)) for key, value in objects.items()}
        return sample | fields | {"ordered": list(sample["ordered"].items())}

    samples = ab.unbatch(*load("containers"))
    assert_same(*(list(map(comparable, each)) for each in (samples, inputs.in_every_container())))
    assert samples[0]["default"].default_factory is list


def test_the_layouts_of_a_bare_sample_and_of_no_batch(load):
    made, layout = load("bare")
    check(layout.offsets(""), [0, 2, 3])
    assert ab.unbatch(made, layout) == [[1, 2], [3]]
    made, layout = load("no-batch")
    assert (len(layout), ab.unbatch(made, layout)) == (0, [])


def padded_by(load, name, library):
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


def test_the_numpy_adapter(load):
    adapter, _ = padded_by(load, "numpy", "numpy")
    assert type(adapter) is NumpyAdapter


def test_an_array_api_namespace(load):
    padded_by(load, "namespace", "array_api_strict")


def test_the_torch_adapter(load):
    adapter, _ = padded_by(load, "torch", "torch")
    assert adapter == type(adapter)("cpu", pin_memory=True)


@pytest.mark.parametrize(
    ("name", "shards"), [("jax", {2: [[1, 0]], 3: [[2, 3]]}), ("jax-device", {1: [[1, 0], [2, 3]]})]
)
def test_the_jax_adapter(load, name, shards):
    adapter, made = padded_by(load, name, "jax")
    assert {shard.device.id: shard.data.tolist() for shard in made.addressable_shards} == shards
    assert {device.id for device in ab.batch([1, 2], to=adapter).devices()} == set(shards)


def test_batches_that_were_pickled_in_a_worker(load):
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
    later = pickle.dumps(ab.Pad(positions=True)).replace(b"positions", b"from_2099")
    with pytest.raises(TypeError, match="from_2099"):
        pickle.loads(later)


def with_text_as_a_dict(tree):
    assert type(tree["text"]) is inputs_2.Text
    return tree | {"text": vars(tree["text"])}


def assert_is_the_batch_of_the_new_rules(made, layout, to="numpy"):
    assert_same(with_text_as_a_dict(made), NEW_RULES)
    check(layout.mask("users"), NEW_RULES["users_mask"], to)
    check(layout.offsets("edges"), [0, 1, 2], to)
    check(layout.shapes("boxes"), [[1, 2], [0, 2]], to)
    assert_same(layout.crop(made["items"], "items"), [np.float32([20, 21]), np.float32([22])])
    samples = map(with_text_as_a_dict, ab.unbatch(made, layout))
    assert_same(list(samples), list(map(with_text_as_a_dict, inputs_2.for_new_rules())))


def test_a_batcher_with_the_rules_of_release_2():
    batcher = stored.load(2, "new-rules")
    assert "threads=2" in repr(batcher)
    for _ in range(3):
        assert_is_the_batch_of_the_new_rules(*batcher(inputs_2.for_new_rules()))


@pytest.mark.parametrize(
    ("name", "to"), [("batch", "numpy"), ("worker-numpy", "numpy"), ("worker-torch", "torch")]
)
def test_the_layout_of_the_rules_of_release_2(name, to):
    pytest.importorskip(to)
    made, layout = stored.load(2, f"new-rules-{name}")
    assert_is_the_batch_of_the_new_rules(made, layout, to)
    assert_is_the_batch_of_the_new_rules(made, pickle.loads(pickle.dumps(layout)), to)


def test_a_batcher_with_an_example_and_its_layout():
    expected = {
        "ids": np.int64([[4, 0], [0, 0]]),
        "ids_positions": np.int64([[0, 0], [0, 0]]),
        "wrist": np.zeros((2, 1, 2), "u1"),
        "wrist_mask": np.zeros((2, 1), bool),
        "pose": {"angle": np.float32([0, 0])},
    }
    batcher = stored.load(2, "example")
    for made, layout in [batcher([{"ids": [4]}]), stored.load(2, "example-batch")]:
        assert_same(made, expected)
        check(layout.present("wrist"), [False, False])
        assert ab.unbatch(made, layout) == [{"ids": [4]}]
    assert batcher([{"ids": []}] * 3)[0]["ids"].shape == (8, 2)
    with pytest.raises(ab.StructureError, match="unknown"):
        batcher([{"ids": [4], "unknown": 1}])


def test_a_preset_of_the_users_own():
    made = stored.load(2, "own-preset")([{"x": [1, 2, 3]}, {"x": [4]}])
    check(made["x"], [[1, 2, 3], [-1, 4, -1]])
    check(made["x_mask"], [[True, True, True], [False, True, False]])


@pytest.mark.parametrize("name", inputs_2.SAMPLERS)
def test_a_sampler_of_format_2_and_its_state(name):
    lengths, options = inputs_2.SAMPLERS[name]
    saved = stored.load(2, "new-sampler-states")[name]
    assert saved["state"]["version"] == 2 and len(saved["epoch"]) > 2
    opened = stored.load(2, "new-samplers")[name]
    for state in (saved["state"], opened.state_dict()):
        resumed = ab.BudgetSampler(lengths, **options)
        resumed.load_state_dict(state)
        assert list(resumed) == saved["epoch"][2:]
        resumed.set_epoch(2)
        assert list(resumed) == saved["next"]
    assert list(opened) == saved["epoch"]
    opened.set_epoch(2)
    assert list(pickle.loads(pickle.dumps(opened))) == saved["next"]


def test_one_ranks_state_of_format_2_serves_the_other():
    lengths, options = inputs_2.SAMPLERS["ranks"]
    saved = stored.load(2, "new-sampler-states")["ranks"]
    other = ab.BudgetSampler(lengths, **options | {"rank": 0})
    other.load_state_dict(saved["state"])
    batches = [*other[:2], *other, *saved["epoch"]]
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))


def test_a_samplers_subclass_keeps_its_attributes():
    sampler = stored.load(2, "sampler-subclass")
    assert (type(sampler), sampler.name) == (inputs_2.NamedSampler, "train")
    assert list(sampler) == [[1, 3], [2, 0, 4]]


@pytest.mark.parametrize("name", inputs_2.PIPELINES)
def test_a_state_of_pack_or_prefetch_gives_the_rest(name):
    saved, build = stored.load(2, "states")[name], inputs_2.PIPELINES[name]
    resumed, again = build(), build()
    resumed.load_state_dict(saved["state"])
    again.load_state_dict(resumed.state_dict())
    rest = inputs_2.as_lists(resumed)
    assert rest and rest == inputs_2.as_lists(again) == saved["rest"]
    inputs_2.assert_each_once(saved["taken"] + rest)


def test_a_partial_of_each_public_function():
    partials = stored.load(2, "partials")
    assert len(partials) == 9
    for name, function in partials.items():
        assert function.func is getattr(ab if name in ab.__all__ else ab.extend, name)
    check(stored.load(2, "partial-batch")([[1], [2, 3]]), [[1, -1], [2, 3]], dtype="i1")
