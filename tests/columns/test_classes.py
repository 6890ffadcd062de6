"""`Same`, and people's own classes: subclasses of dict, records and closed objects."""

import dataclasses
import datetime
import pickle
from collections import Counter, OrderedDict, defaultdict

import attrs
import numpy as np
import pytest

import anybatch as ab
from tests.support import Point, assert_same, check, loader


@dataclasses.dataclass
class Text:
    mask: object = None
    ids: object = None
    real: object = None


@attrs.define
class AttrsText:
    mask: object = None
    ids: object = None
    real: object = None


class OwnText:
    def __init__(self, mask=None, ids=None, real=None):
        self.mask, self.ids, self.real = mask, ids, real


class Closed:
    x = np.ones(2)


class Tagged(np.ndarray):
    tag = None


ab.register(OwnText, vars, lambda fields: OwnText(**fields))


@pytest.mark.parametrize("value", [2, "a", None, float("nan"), (1, [2, {"a": 3}]), np.eye(2)])
def test_same_keeps_one_copy_and_unbatch_gives_it_to_each(collate, value):
    samples = [{"x": n, "k": pickle.loads(pickle.dumps(value))} for n in range(2)]
    made, layout = collate(samples, rules={"k": ab.Same()}, rows=3, return_layout=True)
    assert_same(made["k"], value)
    assert_same(ab.unbatch(made, pickle.loads(pickle.dumps(layout))), samples)


def test_what_is_the_same_is_no_samples_own_list():
    samples = [{"k": [1]}, {}, {"k": [1]}]
    made, layout = ab.batch(samples, rules={"k": ab.Same()}, missing="fill", return_layout=True)
    first, second, third = ab.unbatch(made, layout)
    made["k"].append(2), first["k"].append(3)
    assert (second, third) == ({}, {"k": [1]}) and samples == [{"k": [1]}, {}, {"k": [1]}]


@pytest.mark.parametrize(
    "other",
    [(1, 2), (1, True), (1, 1.0), (1, None), ((1,), [1]), ({"a": 1}, {"b": 1}), ([1], [1, 1])]
    + [(np.ones(2), array) for array in (np.ones(3), np.ones(2, "f4"), np.arange(2.0))],
)
def test_values_that_differ_are_an_error_that_names_keep(other):
    usual, odd = other
    with pytest.raises(ab.StructureError, match=r'(?s)under Same\(\).*"k": Keep\(\)') as caught:
        ab.batch([{"k": usual}, {"k": odd}, {"k": usual}], rules={"k": ab.Same()})
    assert (caught.value.path, caught.value.samples) == ("k", (1,))


@pytest.mark.parametrize("cls", [Text, AttrsText, OwnText])
@pytest.mark.parametrize("pattern", ["ids", "**"])
def test_an_added_key_fills_a_declared_field(collate, to, cls, pattern):
    rules = {"real": ab.Stack(), pattern: ab.Pad(mask="mask")}
    samples = [cls(ids=[1, 2]), cls(ids=[3])]
    made, layout = collate(samples, rules=rules, rows=3, row_mask="real", return_layout=True)
    assert type(made) is cls
    check(made.mask, [[1, 1], [1, 0], [0, 0]], to, bool)
    check(made.real, [True, True, False], to)
    back = [(one.mask, one.ids, one.real) for one in ab.unbatch(made, layout)]
    assert back == [(None, [1, 2], None), (None, [3], None)]


def test_a_declared_field_with_a_value_is_not_overwritten():
    rules = {"x": ab.Pad(mask="y")}
    assert ab.batch([Point([1], None)], rules=rules).y.tolist() == [[True]]
    with pytest.raises(ab.StructureError, match="Declare a field 'y' that is None in all"):
        ab.batch([Point([1], None), Point([1], 5)], rules=rules, missing="fill")


@pytest.mark.parametrize("missing", ["error", "fill"])
@pytest.mark.parametrize(
    "rules", [{"g": ab.Stack()}, {"g": ab.Pad()}, {"g": ab.Concat()}, {"g.x": ab.Concat()}]
)
def test_a_rule_for_a_closed_object_names_its_class_and_register(rules, missing):
    with pytest.raises(ab.StructureError, match=r"(?s)'g' is of class Closed.*register\(Closed"):
        ab.batch([{"g": Closed()}], rules=rules, missing=missing)
    with pytest.raises(ab.StructureError, match=r"(?s)sample is of class Closed.*register\(Closed"):
        ab.batch([Closed()], rules={"x": ab.Concat()}, missing=missing)


def test_register_without_functions_needs_a_registry():
    with pytest.raises(ab.BatchError, match="Closed is in neither"):
        ab.register(Closed)
    with pytest.raises(ab.BatchError, match=r"^unflatten must be a function"):
        ab.register(Closed, vars)


def test_convert_all_takes_lists_of_numbers_too_and_gives_them_back(collate, to):
    target = {"boxes": [[0.5, 1], [2, 3]], "labels": [1, 2], "rings": [[1], [2, 3]], "id": 7}
    samples = [
        {"t": target | {"size": (4, 5), "names": ["a"]}},
        {"t": {"labels": [], "boxes": [], "areas": []}},
    ]
    made, layout = collate(samples, rules={"t": ab.Keep(convert="all")}, return_layout=True)
    first, second = made["t"]
    check(first["boxes"], target["boxes"], to)
    check(first["labels"], [1, 2], to)
    check(first["rings"][1], [2, 3], to)
    check(second["labels"], [], to, "i8")
    check(second["boxes"], np.zeros((0, 2)), to)
    check(second["areas"], [], to, "f4")
    assert (first["id"], first["size"], first["names"]) == (7, (4, 5), ["a"])
    assert ab.unbatch(made, pickle.loads(pickle.dumps(layout))) == samples


def test_convert_all_keeps_a_subclass_of_the_targets_array(to):
    original = np.arange(3.0)[::-1].view(Tagged)
    original.tag = "mm"
    (made,) = ab.batch([original], to=to, rules={"": ab.Keep(convert="all")})
    check(np.asarray(made) if to == "numpy" else made, [2.0, 1.0, 0.0], to)
    assert (getattr(made, "tag", None) == "mm") == (type(made) is Tagged) == (to == "numpy")
    assert not np.shares_memory(np.asarray(made), original)


def test_an_added_key_never_takes_the_place_of_its_own_field():
    with pytest.raises(ab.StructureError, match="Declare a field 'ids'"):
        ab.batch([Text(ids=[1])], rules={"ids": ab.Pad(mask="ids", lengths="real")})


def test_an_object_with_nothing_inside_is_not_taken_for_a_class_to_register():
    day = datetime.date(2020, 1, 1)
    assert ab.batch([{"d": day}], rules={"d": ab.Stack()}) == {"d": [day]}
    for value, text in ((day, "holds no arrays"), (Closed(), "register")):
        with pytest.raises(ab.StructureError, match=rf"(?s){text}.*Keep\(\)") as caught:
            ab.batch([{"d": value}], rules={"d": ab.Pad()})
        assert caught.value.samples == (0,)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ({"a.b": 1, "a": {"b": 2}}, {"a.b": 5, "a": {"b": 2}}),
        ({1: 1, "1": 2}, {1: 7, "1": 2}),
        (OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)),
    ],
)
def test_same_sees_keys_that_print_alike_and_an_order_that_counts(usual, odd):
    assert ab.batch([usual, usual.copy()], rules={"": ab.Same()}) == usual
    with pytest.raises(ab.StructureError, match="differs between samples"):
        ab.batch([usual, odd], rules={"": ab.Same()})


@pytest.mark.parametrize("cls", [Text, AttrsText, OwnText])
def test_a_key_that_has_no_room_is_never_left_out(cls):
    sample = cls(ids=[1], real=[2])
    for rules in (
        {"ids": ab.Pad(mask="ids")},
        {"ids": ab.Pad(mask="real"), "real": ab.Pad(mask="ids")},
    ):
        with pytest.raises(ab.StructureError, match="can't have mask added beside it"):
            ab.batch([sample], rules=rules)


def test_convert_all_gives_each_number_its_own_type_back(to):
    samples = [{"a": [1, 2.5], "b": [(1, 2), (3, True)], "c": [np.int8(1), np.int8(2)], "d": [[]]}]
    options = {"rules": {"": ab.Keep(convert="all")}, "to": to, "return_layout": True}
    made, layout = ab.batch(samples, **options)
    assert repr(ab.unbatch(made, pickle.loads(pickle.dumps(layout)))) == repr(samples)
    made[0]["a"] = made[0]["a"][1:]
    assert ab.unbatch(made, layout)[0]["a"] == [2.5]


class Plain(dict):
    pass


class Ordered(OrderedDict):
    pass


class Lists(defaultdict):
    pass


class Dotted(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


class OwnDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


class Easy(dict):
    """Stores each item twice and copies lists, as `EasyDict` does."""

    def __init__(self, **items):
        self.update(items)

    def __setitem__(self, key, value):
        value = list(value) if type(value) is list else value
        super().__setitem__(key, value)
        vars(self)[key] = value

    def update(self, items):
        for key, value in items.items():
            self[key] = value


class Scan(dict):
    def __init__(self, x, name, unit="mm"):
        assert type(name) is str
        super().__init__(x=x, name=name)
        self.x, self.unit = x, unit


class Slotted(dict):
    __slots__ = ("unit",)

    def __init__(self, **items):
        super().__init__(**items)
        self.unit = "mm"


SUBCLASSES = [Plain, Ordered, Lists, Dotted, OwnDict, Easy, Scan, Slotted]


def two_of(cls):
    first = (list,) if cls is Lists else ()
    return [cls(*first, x=[1, 2], name="a"), cls(*first, x=[3], name="b")]


def assert_is_the_batch_of_two(made, cls, to):
    assert (type(made), list(made), made["name"]) == (cls, ["x", "x_mask", "name"], ["a", "b"])
    check(made["x"], [[1, 2], [3, 0]], to)
    if cls in (Dotted, OwnDict, Easy, Scan):
        check(made.x, [[1, 2], [3, 0]], to)
    assert cls not in (Scan, Slotted) or made.unit == "mm"
    assert cls is not Lists or made.default_factory is list


def test_a_subclass_of_dict_keeps_its_class(collate, to):
    samples = [dict(enumerate(row)) for row in zip(*map(two_of, SUBCLASSES), strict=True)]
    made, layout = collate(samples, rules={"*.x": ab.Pad(mask=True)}, return_layout=True)
    back = ab.unbatch(made, pickle.loads(pickle.dumps(layout)))
    assert_same(back, samples)
    for place, cls in enumerate(SUBCLASSES):
        assert_is_the_batch_of_two(made[place], cls, to)
        assert [type(one) for one in ab.unbatch(made[place])] == [cls, cls]
    assert [(one[6].x, one[6].unit) for one in back] == [([1, 2], "mm"), ([3], "mm")]


class Scaling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value * 2 if key == "x" else value)


class Lazy(dict):
    def __getitem__(self, key):
        return np.asarray(super().__getitem__(key)) + 0


class Checking(dict):
    def __setitem__(self, key, value):
        assert np.ndim(value) == 0
        super().__setitem__(key, value)


class Frozen(dict):
    __setitem__ = None


class Needing(OrderedDict):
    def __init__(self, x):
        super().__init__(x=x)


class Holding(dict):
    def __init__(self, x):
        super().__init__(x=x)
        self.raw = np.full(2, x)


UNFIT = [Counter, Scaling, Lazy, Checking, Frozen, Needing, Holding]


def test_a_subclass_that_cannot_hold_a_batch_becomes_a_dict(collate, to):
    samples = [[cls(x=x) for cls in UNFIT] for x in (1, 2)]
    made, layout = collate(samples, return_layout=True)
    for one in made:
        assert type(one) is dict
        check(one["x"], [1, 2], to)
    assert [one["x"] for one in ab.unbatch(made, layout)[0]] == [1] * len(UNFIT)


def test_samples_of_two_classes_give_a_dict_and_an_example_fixes_the_class():
    samples = [Plain(x=1), Ordered(x=2)]
    made, layout = ab.batch(samples, return_layout=True)
    assert type(made) is dict
    assert_same(ab.unbatch(made, layout), samples)
    assert type(ab.batch(samples, example=Dotted(x=0))) is Dotted
    assert type(ab.batch(samples[:1], example={"x": 0})) is dict


def test_no_batch_has_an_attribute_that_only_some_samples_have():
    batcher, samples = ab.Batcher(return_layout=True), [Scan(1, "a", "mm"), Scan(2, "b", "cm")]
    for _ in range(3):
        batcher([samples[0]] * 2)
    made, layout = batcher(samples)
    assert type(made) is dict
    assert [one.unit for one in ab.unbatch(made, layout)] == ["mm", "cm"]


def test_a_warm_batcher_follows_the_class_and_its_attributes():
    batcher = ab.Batcher()
    for unit in ("mm", "mm", "mm", "cm"):
        assert batcher([Scan(1, "a", unit)] * 2).unit == unit
    for cls in (Plain, Plain, Plain, dict, Ordered, Counter):
        assert type(batcher([cls(x=1)] * 2)) is (dict if cls is Counter else cls)


def test_a_subclass_survives_torchs_pinning(monkeypatch):
    torch = pytest.importorskip("torch")
    from torch.utils.data._utils.pin_memory import pin_memory

    if not torch.accelerator.is_available():  # the walk is the same, but nothing can be pinned
        monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    batcher = ab.Batcher(to="torch", rules={"x": ab.Pad(mask=True)})
    for cls in SUBCLASSES:
        assert_is_the_batch_of_two(pin_memory(batcher(two_of(cls))), cls, "torch")
    for cls in UNFIT:
        check(pin_memory(ab.batch([cls(x=1), cls(x=2)], to="torch"))["x"], [1, 2], "torch")


def test_a_class_that_cannot_leave_a_worker_is_an_error():
    class Local(dict):
        pass

    assert type(ab.batch([Local(x=1)])) is Local
    with pytest.raises(ab.BatchError, match=r"can't leave the worker.*Local"):
        list(loader([Local(x=1)], ab.Batcher()))
