"""`Layout` and `unbatch`."""

import pickle

import numpy as np
import pytest

import anybatch as ab
from tests.support import Example, assert_same, check, convert

SAMPLES = [
    {"p": [1, 2, 3, 4, 5], "c": np.ones((2, 1), "f4"), "meta": {"n": 1}},
    {"p": [6], "c": np.ones((2, 3), "f4"), "meta": None},
]
RULES = {"p": ab.Pad(size=4, truncate="left", side="center"), "c": ab.Concat(-1)}
OPTIONS = {"rules": RULES, "missing": "fill", "rows": 3, "return_layout": True}


def test_what_a_layout_tells(collate, to):
    _, layout = collate(SAMPLES, **OPTIONS)
    assert len(layout) == 2
    check(layout.shapes("p"), [[4], [1], [0]], to)
    check(layout.starts("p"), [[0], [1], [0]], to)
    check(layout.mask("p"), [[1, 1, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0]], to, bool)
    check(layout.offsets("c"), [0, 1, 4, 4], to)
    check(layout.starts("c"), [[0, 0], [0, 1], [0, 4]], to)
    check(layout.present("meta.n"), [True, False, False], to)
    check(layout.row_mask(), [True, True, False], to)


def test_crop():
    made, layout = ab.batch(SAMPLES, **OPTIONS)
    logits = made["p"][..., None] * [1, 10]
    assert [part[:, 1].tolist() for part in layout.crop(logits, like="p")] == [
        [20, 30, 40, 50],
        [60],
    ]
    assert [part.tolist() for part in layout.crop(np.arange(4), like="c")] == [[0], [1, 2, 3]]


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("layout.mask('pp')", "nearest path is 'p'"),
        ("layout.mask('c')", "has offsets"),
        ("layout.offsets('p')", "has a mask"),
        ("layout.shapes('meta')", "not an array"),
        ("layout.crop(np.ones((3, 5)), like='p')", r"\(3, 4\), so \(3, 5\)"),
        ("layout.crop(np.ones((2, 4)), like='p')", "can't be cut"),
        ("layout.crop([1], like='p')", "takes an array"),
        ("ab.unbatch({**made, 'p': made['p'][:, 1:]}, layout)", "layout.crop"),
        ("ab.unbatch((made,), layout)", "unlike in the layout"),
        ("ab.unbatch(made, 5)", "must be a Layout"),
        ("ab.unbatch(made)", "return_layout"),
        ("ab.Layout()", "return_layout"),
    ],
)
def test_misuse(code, text):
    made, layout = ab.batch(SAMPLES, **OPTIONS)
    with pytest.raises(ab.BatchError, match=text):
        eval(code, {"ab": ab, "np": np, "made": made, "layout": layout})


def test_crop_needs_axes_where_all_of_several_were_padded():
    made, layout = ab.batch([np.ones((1, 2)), np.ones((2, 3))], pad=True, return_layout=True)
    with pytest.raises(ab.BatchError, match="axes="):
        layout.crop(made, like="")
    assert [part.shape for part in layout.crop(made, like="", axes=-1)] == [(2, 2), (2, 3)]


def test_a_layout_holds_sizes_not_data():
    samples = [{"image": np.ones((500, 500 - n)), "ids": list(range(5000 - n))} for n in range(8)]
    _, layout = ab.batch(samples, rules={"*": ab.Pad(mask=True)}, return_layout=True)
    assert len(pickle.dumps(layout)) < 2000


def test_what_was_asked_for_by_name_does_not_come_back():
    rules = {"cut": ab.Pad(size=1, truncate="left"), "gone": ab.Drop(), "sum": sum}
    samples = [None, {"cut": [1, 2], "gone": 1, "sum": 1}]
    made = ab.batch(samples, rules=rules, skip_none=True, row_mask="real", return_layout=True)
    assert ab.unbatch(*made) == [{"cut": [2]}]


def test_a_batch_that_was_edited():
    samples = [{"x": np.uint8([1]), "name": "a"}, {"x": np.float32([2, 4]), "name": "b"}]
    made, layout = ab.batch(samples, pad=True, rows=3, return_layout=True)
    made["x"] /= 2
    made["score"] = np.array([7, 8, 9])
    del made["name"]
    expected = [{"x": np.float32(x), "score": np.array(n)} for x, n in (([0.5], 7), ([1, 2], 8))]
    assert_same(ab.unbatch(made, layout), expected)


def test_without_a_layout_the_first_axis_is_split(to):
    def sample(n):
        crops = [np.full(3, n, "f4"), np.full(1, n, "f4")]
        return {
            "e": Example(np.float32([n]), str(n)),
            "crops": crops,
            "steps": [{"n": n}],
            "no": None,
        }

    for count in (1, 3):
        samples = [sample(n) for n in range(count)]
        assert_same(ab.unbatch(ab.batch(samples, to=to)), samples)
    assert ab.unbatch(ab.batch(["a", "b"])) == ["a", "b"]
    assert ab.unbatch(ab.batch([["a", "x"], ["b", "y"], ["c", "z"]]))[2] == ["c", "z"]


def test_without_a_layout_a_list_that_could_be_read_two_ways_is_refused():
    rules = {"boxes": ab.Keep()}
    for samples in ([{"boxes": np.ones((2, 4)), "n": 1}] * 2, [{"boxes": np.ones(3)}] * 2):
        with pytest.raises(ab.StructureError, match="return_layout"):
            ab.unbatch(ab.batch(samples, rules=rules))
    samples = [{"boxes": np.ones(3), "n": np.array(1)}] * 2
    assert_same(ab.unbatch(ab.batch(samples, rules=rules)), samples)
    with pytest.raises(ab.BatchError, match=r"unbatch\(\*result\)"):
        ab.unbatch(ab.batch([1], return_layout=True))


@pytest.mark.parametrize("rows", [2, 3])
def test_cropped_predictions_go_back_to_their_samples(rows):
    made, layout = ab.batch([{"x": [1, 2]}, {"x": [3, 4]}], pad=True, rows=rows, return_layout=True)
    made["pred"] = layout.crop(made["x"] * 10, like="x")
    assert [sample["pred"].tolist() for sample in ab.unbatch(made, layout)] == [[10, 20], [30, 40]]


def test_a_field_below_one_that_is_absent_everywhere_is_not_present():
    _, layout = ab.batch([(1, {})], missing={"1.t.b": "fill"}, return_layout=True)
    assert layout.present("1.t.b").tolist() == [False] and layout.present(0).tolist() == [True]


@pytest.mark.parametrize(
    ("side", "expected"), [("right", [[0, 1, 2], [3]]), ("left", [[0, 1, 2], [5]])]
)
def test_crop_with_a_stride_rounds_up(to, side, expected):
    rules = {"": ab.Pad(side=side)}
    _, layout = ab.batch([[1] * 5, [1] * 2], to=to, rules=rules, return_layout=True)
    output = convert(np.arange(6, dtype="i4").reshape(2, 3), to)
    for part, values in zip(layout.crop(output, like="", stride=2), expected, strict=True):
        check(part, values, to, "i4")
    with pytest.raises(ab.ShapeError, match="stride="):
        layout.crop(output, like="", stride=3)


def test_crop_takes_a_stride_for_each_axis():
    images = [np.ones((3, 8, 5)), np.ones((3, 3, 9))]
    _, layout = ab.batch(images, rules={"": ab.Pad(axes=(1, 2))}, return_layout=True)
    parts = layout.crop(np.ones((2, 7, 2, 5)), like="", stride=(4, 2))
    assert [part.shape for part in parts] == [(7, 2, 3), (7, 1, 5)]
    for stride in (0, (1, 2, 3)):
        with pytest.raises(ab.BatchError, match=r"^stride"):
            layout.crop(np.ones((2, 7, 2, 5)), like="", stride=stride)


def test_crop_refuses_a_stride_that_mixes_concatenated_samples():
    def parts(*lengths):
        samples = [[1] * length for length in lengths]
        _, layout = ab.batch(samples, rules={"": ab.Concat()}, return_layout=True)
        return [part.tolist() for part in layout.crop(np.arange(4), like="", stride=2)]

    assert parts(4, 3) == [[0, 1], [2, 3]]
    with pytest.raises(ab.ShapeError, match="starts at 3"):
        parts(3, 4)


def test_without_a_layout_a_tuple_with_a_text_for_each_row_is_refused():
    with pytest.raises(ab.StructureError, match=r"(?s)'1' is a tuple of 2 texts.*make it a list"):
        ab.unbatch(({"x": np.ones(2)}, ("a", "b")))
    assert [name for _, name in ab.unbatch(({"x": np.ones(2)}, ["a", "b"]))] == ["a", "b"]
