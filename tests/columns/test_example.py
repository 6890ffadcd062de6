"""With an `example`, keys, dtypes and ranks don't depend on which samples meet in a batch."""

import pickle
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anybatch as ab
from tests.support import Example, assert_same, check, host, is_array

EXAMPLE = {
    "ids": [1],
    "boxes": np.ones((1, 4), "f4"),
    "wrist": {"rgb": np.ones((1, 2, 3), "u1"), "gain": np.float32(1), "name": "left"},
    "state": np.ones(3, "i2"),
}
RULES = {
    "ids": ab.Pad(-1, size=3, lengths=True),
    "boxes": ab.Concat(size=8, mask=True),
    "wrist.rgb": ab.Pad(axes=0, size=2, mask=True),
}
OPTIONS = {"example": EXAMPLE, "rules": RULES, "missing": "fill", "rows": 4}


def outline(tree):
    if isinstance(tree, dict):
        return [(key, outline(child)) for key, child in tree.items()]
    return (tuple(tree.shape), str(tree.dtype)) if is_array(tree) else (type(tree), len(tree))


@st.composite
def samples(draw):
    """A sample in which any field may be absent, `None`, empty or of another dtype."""
    count, dtype = draw(st.integers(0, 2)), draw(st.sampled_from(["u1", "i4", "f4"]))
    wrist = {"rgb": np.full((count, 2, 3), 7, dtype), "gain": 2, "name": "right"}
    boxes = [np.full((count, 4), 3, dtype), np.zeros(0, dtype), []]
    fields = {
        "state": np.arange(3, dtype=dtype),
        "wrist": {key: wrist[key] for key in draw(st.sets(st.sampled_from(list(wrist))))},
        "boxes": draw(st.sampled_from(boxes)),
        "ids": [5] * count,
    }
    keys = draw(st.lists(st.sampled_from(list(fields)), unique=True))
    return {key: draw(st.sampled_from([fields[key], fields[key], None])) for key in keys}


@given(batches=st.lists(st.lists(samples(), min_size=1, max_size=4), min_size=1, max_size=2))
def test_every_batch_has_the_examples_structure_and_comes_back(to, batches):
    batcher = ab.Batcher(to=to, return_layout=True, **OPTIONS)
    expected = outline(ab.batch([EXAMPLE], to=to, rules=RULES, rows=4))
    for batch in batches:
        made, layout = batcher(batch)
        assert outline(made) == expected
        frames = [len((one.get("wrist") or {}).get("rgb", ())) for one in batch]
        assert host(made["wrist"]["rgb_mask"]).sum(1).tolist() == frames + [0] * (4 - len(batch))
        assert host(made["wrist"]["rgb"]).sum() == 7 * 6 * sum(frames)
        assert_same(ab.unbatch(made, pickle.loads(pickle.dumps(layout))), batch)


def test_what_a_whole_batch_lacks_is_masked_filler(collate, to):
    made, layout = collate([{"ids": []}, {"wrist": None}], return_layout=True, **OPTIONS)
    check(made["ids"], np.full((4, 3), -1), to)
    check(made["ids_lengths"], [0] * 4, to)
    check(made["boxes"], np.zeros((8, 4)), to, "f4")
    check(made["boxes_mask"], [False] * 8, to)
    check(made["wrist"]["rgb"], np.zeros((4, 2, 2, 3)), to, "u1")
    check(made["wrist"]["rgb_mask"], np.zeros((4, 2)), to, bool)
    check(made["state"], np.zeros((4, 3)), to, "i2")
    assert made["wrist"]["name"] == [None] * 4
    check(layout.present("wrist.rgb"), [False] * 4, to)


def test_empty_lists_take_the_examples_dtype_and_rank_without_a_rule():
    made = ab.batch([{"ids": [], "xy": []}], pad=True, example={"ids": [1], "xy": [[0.5, 1]]})
    assert outline(made) == [("ids", ((1, 0), "int64")), ("xy", ((1, 0, 0), "float64"))]


def test_lists_and_functions_never_see_the_example():
    rules = {"n": sum, "raw": ab.Keep(), "junk": ab.Drop(), "k": ab.Same()}
    example = {"n": 100, "raw": [9], "s": "z", "k": 9}
    batcher = pickle.loads(pickle.dumps(ab.Batcher(rules=rules, example=example)))
    sample = {"junk": object(), "k": 3, "s": "a", "raw": [1], "n": 2}
    assert batcher([sample] * 2) == {"n": 4, "raw": [[1], [1]], "s": ["a", "a"], "k": 3}


@pytest.mark.parametrize("sample", [{"n": 1}, {"n": 1, "inner": {"m": 1}}])
def test_a_shared_field_that_no_sample_has_is_not_the_examples(sample):
    example = {"n": 0, "inner": {"m": 0, "k": 7}}
    made = ab.batch([sample], example=example, rules={"inner.k": ab.Same()}, missing="fill")
    assert made["inner"]["k"] is None


def test_dtype_and_dtypes_apply_as_ever():
    example = {"a": 0.5, "b": np.float32(1), "c": 1}
    options = {"dtypes": {"float64": "float32"}, "rules": {"c": ab.Stack(dtype="float16")}}
    made = ab.batch([{"a": 1, "b": 0.1, "c": 0.1}], example=example, **options)
    assert_same(made, {"a": np.float32([1]), "b": np.float32([0.1]), "c": np.float16([0.1])})


def test_the_example_chooses_the_containers_and_the_target():
    torch = pytest.importorskip("torch")
    example = OrderedDict(e=Example(torch.ones(1), (1, 2)))
    made = ab.batch([{}], example=example, missing="fill")
    assert_same(made, OrderedDict(e=Example(torch.zeros(1, 1), (torch.tensor([0]),) * 2)))


def test_columns_follow_the_example():
    batcher = ab.Batcher(**OPTIONS)
    state, ids = np.arange(6).reshape(2, 3), [[], [4]]
    rows = [{"state": state[row], "ids": ids[row]} for row in range(2)]
    assert_same(batcher.columns({"state": state, "ids": ids}), batcher(rows))


@pytest.mark.parametrize(
    ("value", "own", "kind", "text"),
    [
        (0.1, np.float32(1), ab.DTypeError, "(?s)float32, which the example has.*accept rounding"),
        (0.5, 1, ab.DTypeError, "int64, which the example has"),
        (np.array("a"), 1, ab.DTypeError, "can't become the example's int64"),
        ([1, 2, 3], [1, 2], ab.ShapeError, r"axis 0 from the example, which has \(2,\)"),
        ([], [[1, 2]], ab.ShapeError, "axis 0 from the example"),
        ([1], 1, ab.ShapeError, "rank 1, but 0 in the example"),
        ([], 1, ab.ShapeError, "rank 1, but 0 in the example"),
        ("a", 1, ab.StructureError, "than in the example, which has an int"),
        (1, "a", ab.StructureError, "than in the example, which has a str"),
        ([1], [], ab.StructureError, "(?s)which has an empty list.*Give .* an element"),
        ({"a": 1}, 1, ab.StructureError, "than in the example"),
        (1, {"a": 1}, ab.StructureError, "than in the example"),
        ((1, 2), Example(1, 2), ab.StructureError, "than in the example"),
        ((1, 2), (1,), ab.StructureError, "length 2, but 1 in the example"),
        (1, None, ab.StructureError, "no value in the example"),
        (None, 1, ab.StructureError, "missing from some samples"),
    ],
)
def test_what_differs_from_the_example_is_named_with_fixes_that_work(value, own, kind, text):
    options = {"example": {"x": own}, "skip_none": True}
    with pytest.raises(kind, match=text) as caught:
        ab.batch([None, {"x": value}], **options)
    assert (caught.value.path, caught.value.samples) == ("x", (1,)) and caught.value._fixes
    for fix in caught.value._fixes:
        ab.batch([None, {"x": value}], **options, **fix.options)


def test_a_key_that_the_example_lacks_is_an_error_whatever_missing_says():
    with pytest.raises(ab.StructureError, match=r"(?s)'y' has no value.*sample 1.*Drop") as caught:
        ab.batch([{"x": 1}, {"x": 1, "y": 2}], example={"x": 1}, missing="fill")
    assert caught.value.samples == (1,)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"example": {"x": [1, [2]]}}, "^'x' in the example holds items of different rank"),
        ({"example": {"x": 1}, "rules": {"y": ab.Pad()}}, "^'y' in the example is named"),
        ({"example": {"x": []}, "rules": {"x": ab.Pad()}}, "shows no dtype"),
        ({"example": {"x": 1}, "missing": "keep"}, "a list in just some batches"),
    ],
)
def test_an_example_that_fixes_nothing_fails_at_once(options, text):
    with pytest.raises(ab.BatchError, match=text):
        ab.Batcher(**options)


def test_a_field_named_for_keep_is_always_a_list():
    batcher = ab.Batcher(example={"x": 1, "y": 1}, missing={"y": "keep"})
    assert batcher([{"x": 1}])["y"] == [None] and batcher([{"x": 1, "y": 2}])["y"] == [2]


@pytest.mark.parametrize("rule", [ab.Pad(axes=0), ab.Concat()])
def test_an_array_of_shape_0_is_an_empty_sample(collate, to, rule):
    boxes = [np.zeros(0, "f4"), np.ones((2, 4), "i2")]
    made, layout = collate(boxes, rules={"": rule}, return_layout=True)
    padded = [np.zeros((2, 4)), boxes[1]]
    check(made, padded if isinstance(rule, ab.Pad) else boxes[1], to, "i2")
    assert_same(ab.unbatch(made, layout), boxes)


def test_editing_the_example_later_changes_nothing():
    example = {"x": 1, "y": {"z": 1}}
    batcher = ab.Batcher(example=example, missing="fill")
    example["y"].clear()
    example["new"] = 1
    assert_same(batcher([{"x": 2}]), {"x": np.array([2]), "y": {"z": np.array([0])}})


@pytest.mark.parametrize(
    ("own", "rule"), [(1, ab.Pad(axes=0)), (1, ab.Concat()), ([1], ab.Pad(like="grid"))]
)
def test_axes_that_the_example_lacks_are_the_same_error_where_the_field_is_absent(own, rule):
    example = {"grid": np.eye(2), "x": own}
    options = {"example": example, "rules": {"x": rule}, "missing": "fill", "pad": True}
    for sample in (example, {"grid": np.eye(2)}):
        with pytest.raises(ab.ShapeError, match=r"'x' has rank ., which doesn't suit"):
            ab.batch([sample], **options)


def test_keys_that_repeat_a_path_keep_their_own_dtypes():
    example = {"": np.int8(0), "a.b": np.int16(0), "a": {"b": np.float32(0)}}
    made = ab.batch([{"": 1, "a.b": 2, "a": {"b": 3}}], example=example)
    arrays = made[""], made["a.b"], made["a"]["b"]
    assert [(a.dtype, a.tolist()) for a in arrays] == [("i1", [1]), ("i2", [2]), ("f4", [3])]
