"""The text of the errors, and that each fix in it works when pasted."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest

import anybatch as ab
from anybatch import BatchError, Concat, DTypeError, Keep, Pad, ShapeError, Stack, StructureError
from tests.support import Point, run_python


def xs(*values):
    return [{"x": value} for value in values]


def edges(*values):
    return [{"n": np.ones(2), "x": value} for value in values]


def rule(rule, **more):
    return {"rules": {"x": rule, **more}}


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


class Unreadable:
    def __array__(self, dtype=None, copy=None):
        raise OSError("the file is closed")


ONES = np.ones(2)
MASKED = np.ma.array(ONES, mask=[0, 1])
LINKED = [{"x": np.ones((2, n)), "y": [0]} for n in (2, 2, 3)]
GRAPHS = [{"n": np.ones(100), "x": np.int8([50])}] * 2
SHIFTED = rule(Concat(shift="n"), n=Concat())
CASES = [
    (xs([1], [1], [1, 2]), {}, ShapeError, "'x' differs on axis 0", (2,)),
    (xs([[1]], [[1]], [[1, 2]] * 2), rule(Pad(axes=0)), ShapeError, r"\(\*, 2\)  sample 2", (2,)),
    (xs([[1]], [[1]], [[1, 2]]), rule(Concat(index=True)), ShapeError, "differs on axis 1", (2,)),
    (xs(1, 2, [3]), {"pad": True}, ShapeError, "differs in rank", (2,)),
    (xs([1], [1, [2]]), {"pad": True}, ShapeError, "items of different rank", (1,)),
    (xs([[1], [2, 3]]), {}, ShapeError, "ragged inside a sample", (0,)),
    (xs([[1], [2, 3]]), rule(Pad(mode="edge")), ShapeError, "ragged inside a sample", (0,)),
    (xs([1], [1] * 5), rule(Pad(size=2)), ShapeError, "longer than 2 on axis 0", (1,)),
    (xs([1] * 5), rule(Pad(buckets=[2, 4])), ShapeError, "longer than 4", (0,)),
    (
        [{"x": [1] * 5, "y": [1]}],
        rule(Pad(like="y"), y=Pad(max_size=3)),
        ShapeError,
        "than 3",
        (0,),
    ),
    (xs([1], []), rule(Pad(mode="wrap")), ShapeError, "nothing to repeat", (1,)),
    (xs([[1]]), rule(Pad(size=2)), ShapeError, "needs axes=", ()),
    (xs([1]), rule(Pad(axes=1)), ShapeError, "has rank 1", ()),
    (xs(1), rule(Concat()), ShapeError, "has rank 0", ()),
    (xs(np.uint8([1])), rule(Pad(-100)), DTypeError, r"(?s)uint8.*-100.*dtype=", ()),
    (xs([1]), rule(Pad(float("nan"))), DTypeError, r'float\("nan"\)', ()),
    (xs([1]), rule(Pad("a")), DTypeError, 'pad value "a"', ()),
    (xs(1, 300), rule(Stack(dtype="uint8")), DTypeError, "300  sample 1", (1,)),
    (xs(1, 300), {"dtypes": {"int64": "int8"}}, DTypeError, "would change in int8", (1,)),
    (xs(1, 2**63), {}, DTypeError, 'dtype="uint64"', (1,)),
    (xs(ONES, ONES, np.array(["a", "b"])), {}, DTypeError, "no common dtype", (2,)),
    (xs(np.array("a")), rule(Stack(dtype="f4")), DTypeError, "can't become float32", ()),
    (GRAPHS, SHIFTED, DTypeError, "overflows int8 when shifted", (1,)),
    ([{"n": ONES, "x": ONES}], SHIFTED, DTypeError, "shift needs integers", ()),
    ([*xs(1, 2), {}], {}, StructureError, "absent   sample 2", (2,)),
    (xs(None, 1), {}, StructureError, "None     sample 0", (0,)),
    ([*xs("a"), {}], {}, StructureError, "missing from some samples", (1,)),
    (xs(1, 2, "a"), {}, StructureError, r"Keep\(\)", (2,)),
    (xs((1,), (1,), [1]), {}, StructureError, "different kinds", (2,)),
    (xs(Point(1, 2), Point(1, 2), (1, 2)), {}, StructureError, "Point  samples 0-1", (2,)),
    (xs((1,), (1,), (1, 2)), {}, StructureError, "differs in length", (2,)),
    (xs([ONES], [ONES], []), {}, StructureError, r"(?s)Pad\(\).*Concat\(\).*Keep\(\)", (2,)),
    (xs([ONES], [ONES], [ONES, ONES[:1]]), {}, StructureError, r"(?s)Concat.*Keep", (2,)),
    (xs("a"), rule(Pad()), StructureError, "holds no arrays", (0,)),
    ([Point([1], 2)], rule(Pad(mask=True)), StructureError, "return_layout=True", ()),
    ([{"x": [1], "x_mask": 1}], rule(Pad(mask=True)), StructureError, "'x_mask'.* in use", ()),
    ([{"xx": 1, "name": 1}], rule(Pad()), StructureError, "nearest path is 'xx'", ()),
    ([{"xx": 1}], rule(ab.Drop()), StructureError, "matches nothing", ()),
    (xs(ONES, np.ma.array(ONES, mask=[0, 1])), {}, BatchError, "masked", (1,)),
    (xs(MASKED), rule(Pad(size=3, side="left")), BatchError, r"size=3, side=.left., mask", (0,)),
    ([{"x": MASKED, "y": ONES}], rule(Pad(like="y"), y=Pad()), BatchError, 'like="y", mask', (0,)),
    ([Point(MASKED, 1)], {}, BatchError, "masked", (0,)),
    (xs(np.ma.array(np.ones(1, "f4,f4"), mask=True)), {}, BatchError, "masked fields", (0,)),
    (LINKED, rule(Concat(), y=Concat(shift="x")), ShapeError, '"x": Keep.., "y": Keep', (2,)),
    (LINKED, rule(Pad(axes=0), y=Pad(like="x")), ShapeError, '"x": Keep.., "y": Keep', (2,)),
    ([*LINKED[:2], {"y": []}], rule(Concat(), y=Concat(shift="x")), StructureError, "fill", (2,)),
    ([{"x": ONES, "y": 1}], rule(Pad(like="y"), y=Pad()), ShapeError, "which is no array", ()),
    (xs([1, 2], [3]), rule(Concat(size=2)), ShapeError, r'BudgetSampler\(cost="sum"\)', ()),
    (xs([[1]]), rule(Pad(positions=True)), ShapeError, "positions count along one", ()),
    (edges([0], [-1]), SHIFTED, BatchError, r"(?s)negative index.*value=-1", (1,)),
    (edges([-2], [-1]), rule(Concat(shift="n", value=-1), n=Concat()), BatchError, "-2", (0,)),
    (edges([0]), rule(Concat(shift="n", size=2), n=Concat()), BatchError, "needs filler", ()),
    (edges([0]), rule(Concat(shift=("n", "n")), n=Concat()), ShapeError, "2 entries", ()),
    ([{"n": 2, "x": [0]}], rule(Concat(shift="n", size=2)), BatchError, "by the count 'n'", ()),
    (edges([0]), rule(Concat(shift="n")), StructureError, "not concatenated", ()),
    (
        [{"n": {"a": ONES, "b": ONES[:size]}, "x": [0]} for size in (2, 1)],
        SHIFTED,
        ShapeError,
        "n.a 2, n.b 1  sample 1",
        (1,),
    ),
    (
        [{"n": np.ones(200), "x": np.int8([0])}],
        rule(Concat(shift="n", size=2), n=Concat(size=201)),
        DTypeError,
        "can't hold 200",
        (),
    ),
    (xs(np.ones((1,) * 64)), {}, ShapeError, "rank 64", ()),
    (xs(np.full((1,) * 40, 300)), rule(Stack(dtype="u1")), DTypeError, "300", (0,)),
    (xs([[1], 2], [10**30 + 1]), {}, DTypeError, "31 digits", (1,)),
    (xs(ONES, Unreadable()), {}, BatchError, "the file is closed", (1,)),
    (xs([1], [1] * 99, [1]), {"pad": True, "max_bytes": 99}, BatchError, "max_bytes", (1,)),
    (xs(*[[[1]]] * 2, [[1, 2]] * 2), {}, ShapeError, r"(?s)inner=Pad.*inner=Concat", (2,)),
    (xs([[1], [2, 3]]), rule(Concat(index=True)), ShapeError, r"index=True, inner=Pad", (0,)),
    (xs([[1], [2]], [[1]], [[2, 3]]), rule(Concat(inner=Stack())), ShapeError, "=Pad.axes=0", (2,)),
    (xs([[1]], [[1, 2]]), rule(Concat(inner=Pad(size=1))), ShapeError, "inner=Pad.size=1, t", (1,)),
    (xs([[1, 2]]), rule(Concat(inner=Concat(size=1))), ShapeError, "inner=Concat.multiple", ()),
    (xs([1], [1, 2]), rule(Concat(max_length=1)), ShapeError, "than max_length=1", (1,)),
    (xs([[1]], [[1], [2]]), rule(Concat(max_length=1, inner=Pad())), ShapeError, "length 2", (1,)),
    (xs(np.uint8([1])), rule(Concat(value=-1, inner=Stack())), DTypeError, "value -1", ()),
    (xs([[1]], [[1], None]), rule(Concat(inner=Pad())), StructureError, "that are None", (1,)),
    (xs([1], [1, None]), rule(Concat(offsets=True)), BatchError, r"inner=Stack.*fill", (1,)),
    (xs([1], [1, None]), rule(Concat(-1)), BatchError, "masked or null cells", (1,)),
    (edges([0], [0, None]), SHIFTED, BatchError, "masked or null cells", (1,)),
    (xs([[1, None]]), rule(Concat(mask=True, inner=Pad())), BatchError, "null cells", (0,)),
    (xs([{"a": 1}], [{"a": 1}, 2]), rule(Pad()), StructureError, "and other items", (1,)),
    (xs([{"a": 1, "b": 1}]), {"rules": {"x.a": ab.Drop()}}, StructureError, "reaches 'x.a'", ()),
    (xs([{"a": 1}]), {"rules": {"x.*.a": Pad()}}, StructureError, r'"x.a": Pad\(\)', ()),
    (
        edges([0]),
        rule(Concat(shift="n"), n=Concat(max_length=1, truncate="left")),
        BatchError,
        "would renumber",
        (),
    ),
]
AT_THE_ROOT = [
    ([1, None], {}, StructureError, "skip_none=True", (1,)),
    ([1, 2, 3], {"rows": 2}, BatchError, "more than rows=2", (2,)),
    ([1, 2, 3], {"rows": [1, 2]}, BatchError, r"rows=\[1, 2, 3\]", (2,)),
    ([Point(1, 2)], {"row_mask": "real"}, StructureError, "return_layout=True", ()),
    (xs(1), {"row_mask": "x"}, StructureError, "in use", ()),
    ([[ONES], [ONES], [ONES] * 2], {}, StructureError, "differs in length", (2,)),
]


def pasted_fixes(error, options):
    """Yield the options with each fix in the message evaluated and merged in."""
    for code in re.findall(r"^  (\w+=.*?)   ", str(error), re.MULTILINE):
        fix = eval(f"dict({code})", vars(ab).copy())
        yield {**options, **fix, "rules": {**options.get("rules", {}), **fix.get("rules", {})}}


@pytest.mark.parametrize("case", CASES + AT_THE_ROOT, ids=lambda case: case[3])
def test_an_error_names_the_field_the_samples_and_fixes_that_work(to, case):
    samples, options, kind, text, culprits = case
    with pytest.raises(BatchError, match=text if to != "jax" else None) as caught:
        ab.batch(samples, to=to, **options)
    error = caught.value
    assert (type(error), error.samples) == (kind, culprits)
    assert error.path == ("x" if any(case is known for known in CASES) else "")
    fixes = list(pasted_fixes(error, options))
    assert len(fixes) == len(error._fixes)
    for fixed in fixes:
        ab.batch(samples, to=to, **fixed)
    with pytest.raises(kind):
        ab.batch(samples[::-1], to=to, **options)


@pytest.mark.parametrize("other", [{"b": 4}, {"a": None, "b": 4}], ids=["absent", "None"])
@pytest.mark.parametrize(
    "given", [Stack(), Pad(size=3), Concat(offsets=True), Concat(inner=Stack())], ids=repr
)
def test_a_key_that_some_mappings_of_a_list_lack_has_fixes_that_fill_it(given, other):
    samples, options = xs([{"a": 1, "b": 2}], [other]), rule(given)
    with pytest.raises(BatchError) as caught:
        ab.batch(samples, **options)
    assert (caught.value.path, caught.value.samples) == ("x.a", (1,))
    made = [
        ab.batch(samples, **fixed)["x"].get("a") for fixed in pasted_fixes(caught.value, options)
    ]
    assert any(isinstance(one, np.ndarray) and one.sum() == 1 for one in made)


@pytest.mark.parametrize(
    "groups, options, text",
    [
        ([xs(1, 2), xs(3)], {}, "groups of 1 to 2"),
        ([xs(1, 2), xs(3)], {"rows": 1}, "more than rows=1"),
        ([xs([1]), xs([2, 3])], {}, r"Concat\(multiple_of"),
        ([xs([[1]]), xs([[2, 3]] * 2)], {}, "differs on axes 0, 1"),
        ([xs([1]), xs([2])], rule(Concat()), "needs a size option"),
        ([xs([[1]]), xs([[2]])], rule(Concat(inner=Concat())), "needs a size option"),
        ([xs([[1]]), xs([[2]])], rule(Concat(size=1, inner=Concat())), "needs a size option"),
        ([xs([1]), xs([2, 3])], rule(Concat(size=1)), "more than 1"),
    ],
)
def test_the_fixes_of_an_error_in_groups_work_for_groups(groups, options, text):
    with pytest.raises(BatchError, match=text) as caught:
        ab.Batcher(**options).groups(groups)
    fixes = list(pasted_fixes(caught.value, options))
    assert fixes
    for fixed in fixes:
        assert len(ab.Batcher(**fixed).groups(groups)["x"]) == 2


def test_an_int_that_no_float_holds_can_be_rounded_on_request():
    samples = xs(0.5, 2**53 + 1)
    with pytest.raises(DTypeError, match="accept rounding to float64") as caught:
        ab.batch(samples)
    rounded, kept = (ab.batch(samples, **fixed)["x"] for fixed in pasted_fixes(caught.value, {}))
    assert rounded.tolist() == [0.5, 2**53] and kept == [0.5, 2**53 + 1]


def test_the_whole_message():
    samples = [{"label": {"data": np.ones((4 if n == 3 else 1, 8, 8))}} for n in range(16)]
    with pytest.raises(ShapeError) as caught:
        ab.batch(samples)
    assert str(caught.value).splitlines() == [
        "'label.data' differs on axis 0",
        "  (1, 8, 8)  samples 0-2, 4-15",
        "  (4, 8, 8)  sample 3",
        "If these should match, fix the dataset. Otherwise choose one:",
        '  rules={"label.data": Pad(axes=0)}   pad to the largest',
        '  rules={"label.data": Concat()}      join them end to end',
        '  rules={"label.data": Keep()}        keep one array per sample',
        "To find such samples in the whole dataset: anybatch.diagnose(dataset)",
    ]


def test_a_message_stays_short():
    with pytest.raises(ShapeError) as caught:
        ab.batch([np.empty(n % 97) for n in range(10_000)])
    assert len(str(caught.value)) < 900


def test_errors_pickle_and_can_be_built_from_one_string():
    with pytest.raises(ShapeError) as caught:
        ab.batch(xs([1], [1], []))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.path, copy.samples) == (
        ShapeError,
        str(caught.value),
        "x",
        (2,),
    )
    assert isinstance(DTypeError("text"), ValueError) and StructureError("text").samples == ()


@pytest.mark.parametrize("options", [{}, rule(Keep()), rule(Pad())])
@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"k": v}, lambda v: (v,)])
def test_nesting_too_deep(options, wrap):
    with pytest.raises(StructureError, match="deeper than 64"):
        ab.batch(xs(nested(2000, wrap)), **options)
    ab.batch(xs(nested(30, wrap)), **options)


def test_cycles():
    items, mapping = [], {}
    items += [items, items]
    mapping.update(a=mapping, b=mapping)
    for value in (items, mapping, ["a", mapping]):
        with pytest.raises(StructureError, match="contains itself"):
            ab.batch(xs(value))


def test_bad_data_fails_before_anything_is_allocated():
    large = np.broadcast_to(np.float32(0), 10**7)
    tracemalloc.start()
    with pytest.raises(ShapeError):
        ab.batch([{"a": large, "z": [1]}, {"a": large, "z": []}])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


@pytest.mark.parametrize("options", [{}, {"rules": {"": Concat()}}, {"pad": True}])
def test_a_batch_larger_than_the_machine(options):
    with pytest.raises(BatchError, match="more than max_bytes"):
        ab.batch([np.broadcast_to(np.uint8(0), (2**62,))] * 8, **options)


def test_a_functions_error_names_its_field():
    with pytest.raises(ZeroDivisionError, match="the rule for 'x'"):
        ab.batch(xs(0), **rule(lambda values: 1 / values[0]))


def test_a_rule_that_raises_stop_iteration_does_not_end_the_epoch():
    batcher = ab.Batcher(rules={"x": lambda values: next(iter(()))})
    with pytest.raises(ab.BatchError, match="'x' has a rule that raised StopIteration"):
        list(map(batcher, [[{"x": 1}]]))


@pytest.mark.parametrize("samples", [[], iter(()), {"x": [1]}, "text", 5, None])
def test_what_is_no_list_of_samples(samples):
    with pytest.raises(BatchError, match="samples"):
        ab.batch(samples)


@pytest.mark.parametrize(
    ("code", "argument"),
    [
        ("Pad(side='up')", "side"),
        ("Pad(mode='mean')", "mode"),
        ("Pad(truncate=True)", "truncate"),
        ("Pad(truncate='left')", "truncate"),
        ("Pad(size=-1)", "size"),
        ("Pad(size=2.0)", "size"),
        ("Pad(size=(1, 2), axes=0)", "size"),
        ("Pad(size=4, multiple_of=2)", "multiple_of"),
        ("Pad(multiple_of=0)", "multiple_of"),
        ("Pad(buckets=[])", "buckets"),
        ("Pad(buckets=8)", "buckets"),
        ("Pad(axes=(0, 0))", "axes"),
        ("Pad(like='a', size=3)", "size"),
        ("Pad(like=0)", "like"),
        ("Pad(mask=3)", "mask"),
        ("Pad([0])", "value"),
        ("Pad(-1, dtype='uint8')", "value"),
        ("Stack(dtype='float33')", "dtype"),
        ("Stack(dtype=str)", "dtype"),
        ("Concat('0')", "axis"),
        ("Concat(offsets='a', index='a')", "index"),
        ("Keep(convert='yes')", "convert"),
        ("Batcher(to='tensorflow')", "to"),
        ("Batcher(to=5)", "to"),
        ("Batcher(pad=0)", "pad"),
        ("Batcher(rules=[Pad()])", "rules"),
        ("Batcher(rules={0: Pad()})", "rules"),
        ("Batcher(rules={'a': Pad})", r"Write Pad\(\)"),
        ("Batcher(rules={'a': 'pad'})", "rules"),
        ("Batcher(rules={'a**': Pad()})", "rules"),
        ("Batcher(rules={'': Drop()})", "rules"),
        ("Batcher(rules={'a': Pad(like='b')})", "like"),
        ("Batcher(rules={'a': Pad(like='b'), 'b': Pad(like='a')})", "like"),
        ("Batcher(rules={'a': Concat(shift='b'), 'b': Keep()})", "shift"),
        ("Batcher(dtypes={'float64': 'U3'})", "dtypes"),
        ("Batcher(missing='skip')", "missing"),
        ("Batcher(missing={'a': None})", "missing"),
        ("Batcher(missing=None)", "missing"),
        ("Batcher(rows=0)", "rows"),
        ("Batcher(row_mask=True)", "row_mask"),
        ("Batcher(max_bytes='1GB')", "max_bytes"),
        ("register(dict, dict, dict)", "cls"),
    ],
)
def test_a_bad_option_fails_at_once_and_is_named(code, argument):
    with pytest.raises(BatchError, match=argument):
        eval(code, vars(ab).copy())


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_target_that_is_not_installed_names_its_extra(name):
    code = f"""
import sys
sys.modules["{name}"] = None
import anybatch
try:
    anybatch.Batcher(to="{name}")
except anybatch.BatchError as error:
    print(error)
"""
    assert f"anybatch[{name}]" in run_python(code).stdout


def test_two_frameworks_need_a_target():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    samples = [{"a": torch.ones(1), "b": jax.numpy.ones(1)}]
    with pytest.raises(BatchError, match="jax in 'b', torch in 'a'") as caught:
        ab.batch(samples)
    assert [len(ab.batch(samples, **fixed)) for fixed in pasted_fixes(caught.value, {})] == [2, 2]


def test_arrays_on_different_devices():
    xp = pytest.importorskip("array_api_strict")
    samples = xs(xp.ones(1), xp.ones(1), xp.ones(1, device=xp.Device("device1")))
    with pytest.raises(BatchError, match=r"(?s)different devices.*device1.*sample 2") as caught:
        ab.batch(samples)
    (fixed,) = pasted_fixes(caught.value, {})
    assert ab.batch(samples, **fixed)["x"].tolist() == [[1]] * 3


def test_a_fix_for_a_kept_array_leaves_the_list_alone():
    pytest.importorskip("jax")
    samples, options = xs({"id": np.array([2**40])}), rule(Keep(convert=True))
    with pytest.raises(DTypeError) as caught:
        ab.batch(samples, to="jax", **options)
    assert [fixed["rules"] for fixed in pasted_fixes(caught.value, options)] == [{"x": Keep()}]


def test_a_dtype_without_zero_needs_another_pad_value():
    with pytest.raises(DTypeError, match="pad value 0"):
        ab.batch([np.ones(1, "float8_e8m0fnu")], pad=True)
