"""`Pad` and `Concat` beyond what the properties cover: joined fields, ragged lists and masks."""

import numpy as np
import pytest

import anybatch as ab
from tests.support import check


def test_like_gives_both_fields_the_larger_size(to):
    rules = {
        "a": ab.Pad(side="left", multiple_of=2),
        "b": ab.Pad(9, like="a"),
        "c": ab.Pad(like="b"),
    }
    made = ab.batch([{"a": [1], "b": [2, 2, 2], "c": np.ones((1, 2), "f4")}], to=to, rules=rules)
    check(made["a"], [[0, 0, 0, 1]], to)
    check(made["b"], [[9, 2, 2, 2]], to)
    check(made["c"], [[[0, 0], [0, 0], [0, 0], [1, 1]]], to, "f4")


def test_like_shares_the_truncation():
    rules = {"a": ab.Pad(max_size=2, truncate="left"), "*": ab.Pad(like="a")}
    made = ab.batch([{"a": [1, 2, 3], "b": [4, 5, 6]}], rules=rules)
    assert (made["a"].tolist(), made["b"].tolist()) == ([[2, 3]], [[5, 6]])


def test_like_holds_when_the_other_field_is_absent():
    rules = {"a": ab.Pad(size=3), "b": ab.Pad(like="a")}
    check(ab.batch([{"b": [1]}], rules=rules, missing={"a": "fill"})["b"], [[1, 0, 0]])


def test_like_a_field_of_empty_lists():
    rules = {"a": ab.Pad(), "b": ab.Pad(like="a")}
    made = ab.batch([{"a": np.ones((2, 3)), "b": []}], rules=rules)
    assert made["b"].shape == (1, 2, 3)


def test_only_what_is_kept_is_checked():
    rule = ab.Pad(size=1, truncate="right", dtype="uint8")
    check(ab.batch([[1, 999]], rules={"": rule}), [[1]], dtype="u1")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[[1, 2, 3], [4, 0, 0]], [[5, 0, 0], [0, 0, 0]]]),
        ({"side": "left"}, [[[1, 2, 3], [0, 0, 4]], [[0, 0, 0], [0, 0, 5]]]),
        ({"axes": (0, 1), "size": (1, 2), "truncate": "left"}, [[[4, 0]], [[5, 0]]]),
    ],
)
def test_lists_that_are_ragged_inside_a_sample(to, options, expected):
    rules = {"": ab.Pad(mask=True, **options)}
    (array, mask), layout = ab.batch(
        [[[1, 2, 3], [4]], [[5]]], to=to, rules=rules, return_layout=True
    )
    check(array, expected, to)
    check(mask, np.array(expected) > 0, to)
    check(layout.mask(""), np.array(expected) > 0, to)


def test_the_lengths_of_a_ragged_list_are_its_bounds():
    _, lengths = ab.batch([[[1], [], [2, 3]], [[], []], []], rules={"": ab.Pad(lengths=True)})
    assert lengths[0].tolist() == [3, 2] and lengths[1].tolist() == [2, 0] and lengths[2, 0] == 0


def test_masked_cells_get_the_value_and_a_false_mask(to):
    samples = [np.ma.array([1, 2**40, 3], mask=[0, 1, 0]), np.array([4])]
    array, mask = ab.batch(samples, to=to, rules={"": ab.Pad(-1, mask=True, side="left")})
    check(array, [[1, -1, 3], [-1, -1, 4]], to)
    check(mask, [[True, False, True], [False, False, True]], to)


def test_a_scalar_that_a_rule_names_can_have_filler_and_a_mask():
    rules = {"y": ab.Pad(-100, mask=True)}
    made = ab.batch([{"y": 3}, {}], rules=rules, missing="fill")
    assert (made["y"].tolist(), made["y_mask"].tolist()) == ([3, -100], [True, False])


def test_strings_and_dates_can_be_padded():
    check(
        ab.batch([np.array(["ab"]), np.array(["c", "d"])], rules={"": ab.Pad("?")}),
        [["ab", "?"], ["c", "d"]],
    )
    days = np.array(["2020-01-01"], "M8[D]")
    made = ab.batch([days, days[:0]], rules={"": ab.Pad(np.datetime64("NaT", "D"))})
    assert made[0, 0] == days[0] and np.isnat(made[1, 0])


def test_shift_renumbers_the_edges_of_graphs(collate, to):
    graphs = [
        {"x": np.ones((n, 1), "f4"), "edges": e}
        for n, e in ((2, [[0], [1]]), (1, []), (3, [[2], [0]]))
    ]
    rules = {"x": ab.Concat(index="graph"), "edges": ab.Concat(1, shift="x")}
    made, layout = collate(graphs, rules=rules, return_layout=True)
    check(made["edges"], [[0, 5], [1, 3]], to)
    check(made["graph"], [0, 0, 1, 2, 2, 2], to)
    assert [graph["edges"] for graph in ab.unbatch(made, layout)] == [g["edges"] for g in graphs]


def test_a_shift_beyond_the_dtype_is_fine_if_the_sums_fit():
    graphs = [{"x": np.ones(200), "e": np.int8([5])}, {"x": np.ones(1), "e": np.int8([-100])}]
    rules = {"x": ab.Concat(), "e": ab.Concat(shift="x", value=-100)}
    made, layout = ab.batch(graphs, rules=rules, return_layout=True)
    check(made["e"], [5, -100], dtype="i1")
    check(ab.unbatch(made, layout)[1]["e"], [-100], dtype="i1")


def test_dtypes_also_apply_to_added_keys():
    _, lengths = ab.batch([[1]], rules={"": ab.Pad(lengths=True)}, dtypes={"int64": "int16"})
    check(lengths, [1], dtype="i2")


@pytest.mark.parametrize("missing", ["keep", {"n": "keep"}])
def test_a_shift_is_never_skipped(missing):
    graphs = [{"n": np.ones(2), "e": [0]}, {"e": []}, {"n": np.ones(2), "e": [0]}]
    rules = {"n": ab.Concat(), "e": ab.Concat(shift="n")}
    with pytest.raises(ab.StructureError, match="'e' is shifted by 'n', which is not concatenated"):
        ab.batch(graphs, rules=rules, missing=missing)
    check(ab.batch(graphs, rules=rules, missing="fill")["e"], [0, 2])
    with pytest.raises(ab.ShapeError, match="'root' has rank 0"):
        ab.batch([{"n": np.ones(2), "root": 0}], rules={"n": ab.Concat(), "r*": rules["e"]})


def test_graphs_without_edges_have_integer_edges():
    rules = {"n": ab.Concat(), "e": ab.Concat(1, shift="n")}
    check(ab.batch([{"n": [1], "e": [[], []]}], rules=rules)["e"], np.empty((2, 0), "i8"))


@pytest.mark.parametrize("missing", ["keep", "fill"])
@pytest.mark.parametrize("second", [[3], None])
def test_a_containers_rule_adds_its_keys_also_for_a_missing_field(missing, second):
    made = ab.batch([([1], second), ([1], None)], rules={"": ab.Pad(lengths=True)}, missing=missing)
    assert len(made) == 4


def test_a_scalar_takes_an_inherited_pad_value_only_if_it_can():
    made = ab.batch([{"x": [1], "n": 1, "flag": True}], rules={"*": ab.Pad(-100)}, rows=2)
    assert (made["n"].tolist(), made["flag"].tolist()) == ([1, -100], [True, False])


def test_like_an_absent_field_with_a_size_pads_one_axis():
    rules = {"a": ab.Pad(buckets=[4]), "b": ab.Pad(like="a")}
    assert ab.batch([{"b": np.ones((2, 3))}], rules=rules, missing="fill")["b"].shape == (1, 4, 3)
