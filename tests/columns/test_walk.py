"""What becomes of each value, which rule holds where, and missing fields."""

import array
import dataclasses
import enum
import types
from collections import OrderedDict, UserDict, defaultdict
from pathlib import Path

import numpy as np
import pytest

import anybatch as ab
from tests.support import Attributed, Example, Point, assert_same, check, convert, library_of


class Color(enum.IntEnum):
    RED = 1


class Box:
    def __init__(self, content):
        self.content = content


ab.register(Box, lambda box: {"content": box.content}, lambda parts: Box(parts["content"]))


@pytest.mark.parametrize(
    "value", ["a", b"a\0", np.str_("a"), np.bytes_(b"a"), Path("a"), Color.RED, object(), {1}, int]
)
def test_kept_values_are_the_samples_own(value):
    made = ab.batch([{"x": value}, {"x": None}])["x"]
    assert made[0] is value and made[1] is None


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([True, False], "?"),
        ([True, 2], "i8"),
        ([1, 2.5], "f8"),
        ([1, 2j], "c16"),
        ([np.int8(1), np.int8(2)], "i1"),
        ([np.float32(1), np.array(2, "f4")], "f4"),
        ([[[1, 2]], [(3, 4)]], "i8"),
        ([[np.float32(1)], [np.float32(2)]], "f4"),
        ([[1, 2], np.int16([3, 4])], "i2"),
    ],
)
def test_numbers_become_arrays(to, values, dtype):
    check(ab.batch([{"x": value} for value in values], to=to)["x"], values, to, dtype)


@pytest.mark.parametrize("make", [Point, Example, Attributed, lambda x, y: (x, y)])
def test_containers_keep_their_class(make):
    assert_same(ab.batch([make(1, "a"), make(2, "b")]), make(np.array([1, 2]), ["a", "b"]))


@pytest.mark.parametrize(
    ("make", "result"),
    [(OrderedDict, OrderedDict), (UserDict, dict), (types.MappingProxyType, dict)],
)
def test_mappings(make, result):
    assert_same(ab.batch([make({"x": 1}), make({"x": 2})]), result(x=np.array([1, 2])))
    assert type(ab.batch([make({"x": 1}), {"x": 2}])) is dict


def test_a_defaultdict_keeps_its_factory_and_gains_no_key():
    samples = [defaultdict(list, x=1), defaultdict(list, y=2)]
    assert ab.batch(samples, missing="keep").default_factory is list
    assert samples == [{"x": 1}, {"y": 2}]


def test_a_registered_class():
    made = ab.batch([Box([1]), Box([2, 3])], rules={"content": ab.Pad(9)})
    check(made.content, [[1, 9], [2, 3]])


def test_a_dataclass_is_not_validated_again():
    @dataclasses.dataclass
    class Label:
        value: int

        def __post_init__(self):
            self.value = int(self.value)

    check(ab.batch([Label(1), Label(2)]).value, [1, 2])


def test_keys_come_in_the_first_samples_order():
    assert list(ab.batch([{"b": 1, 3: 1, "a": 1}, {"a": 2, "b": 2, 3: 2}])) == ["b", 3, "a"]


def test_lists_with_arrays_are_batched_by_position():
    crops = [[np.full(2, 10 * n + k) for k in range(3)] for n in range(2)]
    assert_same(ab.batch([{"v": c} for c in crops])["v"], list(np.swapaxes(crops, 0, 1)))
    assert_same(ab.batch([["a", 1], ["b", 2]]), [["a", "b"], np.array([1, 2])])
    assert_same(
        ab.batch([[[1, 2], 3], [[4, 5], 6]]), [np.array([[1, 2], [4, 5]]), np.array([3, 6])]
    )


def test_a_rule_that_matches_a_sequence_makes_it_one_array():
    samples = [{"v": [np.full(2, n)] * n, "t": (n, 0)} for n in (1, 2)]
    made = ab.batch(samples, rules={"v": ab.Pad(axes=0), "t": ab.Stack()})
    assert_same(
        made, {"v": np.array([[[1, 1], [0, 0]], [[2, 2]] * 2]), "t": np.array([[1, 0], [2, 0]])}
    )
    made = ab.batch([{"v": [np.ones(n)]} for n in (1, 2)], rules={"v.*": ab.Pad()})
    assert_same(made["v"], [np.array([[1.0, 0], [1, 1]])])


def test_kept_lists_and_dicts_are_copies():
    class Meta(dict):
        pass

    leaf = np.ones(2)
    steps = [{"sizes": [leaf]}, Meta(a=[1]), ([2],), Example([3], 0), defaultdict(list, b=[4])]
    (kept,) = ab.batch([{"history": steps}])["history"]
    assert kept[0]["sizes"][0] is leaf and list(map(type, kept)) == list(map(type, steps))
    for inner in (kept[0]["sizes"], kept[1]["a"], kept[2][0], kept[3].x, kept[4]["b"], kept):
        inner.clear()
    assert steps[1:] == [{"a": [1]}, ([2],), Example([3], 0), {"b": [4]}] and steps[0]["sizes"]


def test_anything_array_like_is_an_array():
    class Lazy:
        reads = 0

        def __array__(self, dtype=None, copy=None):
            Lazy.reads += 1
            return np.full(2, Lazy.reads, "u1")

    class Exported:
        def __dlpack__(self, **options):
            return np.uint8([3, 4]).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    owner = np.uint8([5, 6])
    described = types.SimpleNamespace(__array_interface__=owner.__array_interface__)
    values = [Lazy(), Exported(), described, bytearray([7, 8]), array.array("B", [9, 10])]
    check(ab.batch(values), [[1, 1], [3, 4], [5, 6], [7, 8], [9, 10]], dtype="u1")
    assert Lazy.reads == 1


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_of_ndarray(to, tmp_path):
    values = np.arange(8, dtype=">i2").reshape(2, 2, 2)
    values.tofile(tmp_path / "raw")
    mapped = np.memmap(tmp_path / "raw", ">i2", "r", shape=(2, 2, 2))
    for samples in ([mapped[0], np.matrix(values[1])], [mapped[0], np.ma.array(values[1])]):
        check(ab.batch(samples, to=to), values, to, "i2")


def test_empty_lists():
    assert ab.batch([{"x": []}] * 2, pad=True) == {"x": [[], []]}
    assert ab.batch([{"x": []}, {"x": ["a"]}]) == {"x": [[], ["a"]]}
    check(ab.batch([{"x": []}] * 2, rules={"x": ab.Pad()})["x"], np.empty((2, 0), "f4"))
    check(ab.batch([{"x": []}], rules={"*": ab.Concat(1, dtype="i8")})["x"], np.empty((0, 0), "i8"))
    check(ab.batch([[], np.int8([[1], [2]])], rules={"": ab.Concat(1)}), [[1], [2]], dtype="i1")


def test_the_samples_choose_the_target(to):
    made = ab.batch([{"a": convert([1.0], to), "b": np.ones(1), "c": 1}])
    assert set(map(library_of, made.values())) == {to}


def test_what_the_target_cannot_hold_stays_numpy(collate):
    sample = {"s": np.array(["a", "bc"]), "d": np.datetime64("2020-01-01"), "o": np.array([{}])}
    assert_same(
        collate([sample] * 2), {key: np.stack([value] * 2) for key, value in sample.items()}
    )


def test_any_iterable_of_samples():
    check(ab.batch(n for n in range(3)), [0, 1, 2])
    check(ab.batch(np.eye(2)), np.eye(2))


@pytest.mark.parametrize(
    ("rules", "value"),
    [
        ({"a": 1, "a.b": 2, "a.b.c": 3}, 3),
        ({"a.b.c": 1, "*.*.*": 2}, 1),
        ({"*.*.*": 2, "a.b.c": 1}, 1),
        ({"**.c": 1, "a.*.c": 2}, 1),
        ({"a.*.c": 2, "**.c": 1}, 2),
        ({"a.b": 1, "**.c*": 2}, 2),
        ({"a.**": 1, "*.b": 2}, 2),
        ({"": 4, "*.c": 1, "c": None}, 4),
    ],
)
def test_the_deepest_match_wins_then_the_literal_then_the_first(rules, value):
    rules = {pattern: ab.Pad(pad) for pattern, pad in rules.items() if pad}
    made = ab.batch([{"a": {"b": {"c": [7] * n}}} for n in (1, 2)], rules=rules)
    check(made["a"]["b"]["c"], [[7, value], [7, 7]])


def test_a_key_with_a_dot_needs_no_escape():
    check(ab.batch([{"a.b": [1]}, {"a.b": []}], rules={"a.b": ab.Pad(5)})["a.b"], [[1], [5]])


def test_scalars_below_a_containers_rule_are_just_stacked():
    samples = [{"boxes": np.ones((n, 2)), "id": n, "name": "a"} for n in (1, 2)]
    assert list(ab.batch(samples, rules={"": ab.Pad(axes=0, mask=True)})) == [
        *("boxes", "boxes_mask", "id", "name")
    ]
    check(ab.batch(samples, rules={"*": ab.Concat(offsets=True)})["id"], [1, 2])


def test_keep_drop_and_functions_take_the_node_whole():
    samples = [{"a": {"x": n}, "b": {"x": n}, "c": n} for n in (1, 2)]
    samples[0]["d"] = 0
    rules = {"a": ab.Keep(), "b": lambda values: values[::-1], "c": sum, "d": ab.Drop()}
    assert ab.batch(samples, rules=rules) == {
        "a": [{"x": 1}, {"x": 2}],
        "b": [{"x": 2}, {"x": 1}],
        "c": 3,
    }
    assert ab.batch([("a", 1, "b")], rules={"1": ab.Drop()}) == (["a"], ["b"])
    assert ab.batch([Point("a", 1)], rules={"y": ab.Drop()}) == Point(["a"], None)


def test_keep_can_convert(collate, to):
    boxes = np.arange(8, dtype=">f4").reshape(2, 4)[::-1]
    samples = [{"t": {"boxes": boxes[:n], "area": np.array(n), "id": n, "l": [1]}} for n in (1, 2)]
    kept = collate(samples, rules={"t": ab.Keep(convert=True)}, rows=3)["t"]
    check(kept[1]["boxes"], boxes, to, "f4")
    check(kept[1]["area"], 2, to)
    assert (kept[0]["id"], kept[0]["l"], kept[2]) == (1, [1], None)


def test_missing_fields_become_filler(collate, to):
    samples = [{"t": None}, {"t": {"p": [1, 2], "c": [3], "n": 4, "s": "a"}}, {}]
    rules = {"t.p": ab.Pad(-1, mask=True, lengths=True), "t.c": ab.Concat(offsets=True)}
    made = collate(samples, rules=rules, missing="fill", rows=4, row_mask="real")
    check(made["t"]["p"], [[-1, -1], [1, 2], [-1, -1], [-1, -1]], to)
    check(made["t"]["p_mask"], [[0, 0], [1, 1], [0, 0], [0, 0]], to, bool)
    check(made["t"]["p_lengths"], [0, 2, 0, 0], to)
    check(made["t"]["c_offsets"], [0, 0, 1, 1, 1], to)
    check(made["t"]["n"], [0, 4, 0, 0], to)
    check(made["real"], [True, True, True, False], to)
    assert made["t"]["s"] == [None, "a", None, None]


def test_a_named_field_is_always_a_list_under_keep():
    assert ab.batch([{"x": 1}, {"x": 2}], missing={"x": "keep"}) == {"x": [1, 2]}
    check(ab.batch([{"x": 1}, {"x": 2}], missing="keep")["x"], [1, 2])


@pytest.mark.parametrize("mode", ["keep", "fill"])
@pytest.mark.parametrize("sample", [{"s": "a"}, {"s": "a", "x": None}])
def test_a_named_field_with_no_value_is_none(mode, sample):
    made = ab.batch([sample] * 2, rules={"x": ab.Pad(mask=True)}, missing={"x": mode})
    assert made == {"s": ["a", "a"], "x": None, "x_mask": None}


def test_skip_none():
    check(ab.batch([None, 1, None, 2], skip_none=True), [1, 2])
    assert ab.batch([None, None], skip_none=True) is None
    assert ab.unbatch(*ab.batch([None], skip_none=True, return_layout=True)) == []
    with pytest.raises(ab.ShapeError) as caught:
        ab.batch([None, [1], [1], None, [1, 2]], skip_none=True)
    assert caught.value.samples == (4,)


def test_added_keys_are_appended_to_a_tuple():
    rules = {"1": ab.Pad(lengths=True), "0": ab.Pad(lengths=True, mask=True)}
    made = ab.batch([([1], [2, 2]), ([1, 1], [])], rules=rules, row_mask="real")
    assert [a.tolist() for a in made[2:]] == [[[1, 0], [1, 1]], [1, 2], [2, 0], [1, 1]]


def test_drop_frees_a_name():
    rules = {"x": ab.Pad(mask="m"), "m": ab.Drop()}
    check(ab.batch([{"x": [1], "m": 5}], rules=rules)["m"], [[True]])


def test_a_kept_user_dict_is_a_copy_too():
    sample = {"x": [UserDict(a=[1])]}
    (kept,) = ab.batch([sample])["x"][0]
    kept["a"].pop()
    assert type(kept) is UserDict and sample == {"x": [{"a": [1]}]}


def test_a_tuple_with_its_own_indexing_is_batched_as_it_iterates():
    class ByName(tuple):
        def __getitem__(self, name):
            return dict(zip("xy", self, strict=True))[name]

    assert_same(ab.batch([ByName((1, 2)), ByName((3, 4))]), (np.int64([1, 3]), np.int64([2, 4])))
