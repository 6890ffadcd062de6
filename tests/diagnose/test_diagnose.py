import dataclasses
import gc
import inspect
import itertools
import pickle
import sys
import tracemalloc
from collections import Counter, namedtuple
from collections.abc import Mapping

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import anybatch as ab
from tests.diagnose.support import blamed, pasted, subsets, with_odd

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    content: object


class Lazy:
    """An indexable dataset that makes each sample on demand, and counts the loads."""

    def __init__(self, length, make):
        self.length, self.make, self.loads = length, make, Counter()

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.loads[index] += 1
        return self.make(index)


def test_a_clean_dataset_needs_nothing():
    report = ab.diagnose(
        [{"image": np.ones((3, 8), "uint8"), "meta": {"name": str(i), "id": i}} for i in range(9)]
    )
    assert report.problems == []
    assert report.options == {}
    assert list(report.fields) == ["", "image", "meta", "meta.name", "meta.id"]
    assert dataclasses.asdict(report.fields["image"]) == {
        "kinds": {"ndarray": 9},
        "dtypes": {"uint8": 9},
        "min_shape": (3, 8),
        "max_shape": (3, 8),
        "ragged": False,
        "padding": 0,
    }
    assert report.fields["meta.name"].kinds == {"str": 9}
    assert report.fields["meta.name"].max_shape is None


@pytest.mark.parametrize("make", [np.ones, lambda n: [1] * n, lambda n: [np.ones(1)] * n])
def test_a_field_that_is_ragged_by_nature_is_no_problem(make):
    lengths = np.random.default_rng(0).integers(0, 200, 100).tolist()
    report = ab.diagnose({"tokens": make(length)} for length in lengths)
    field = report.fields["tokens"]
    assert report.problems == []
    assert list(report.fields) == ["", "tokens"]
    assert field.ragged
    assert (field.min_shape[0], field.max_shape[0]) == (min(lengths), max(lengths))
    assert field.padding == pytest.approx(1 - np.mean(lengths) / max(lengths))
    assert type(report.options["rules"]["tokens"]) is ab.Pad


def test_texts_that_are_mostly_cut_to_one_length_are_still_ragged():
    report = ab.diagnose([np.ones(n) for n in [512] * 90 + list(range(100, 110))])
    assert report.fields[""].ragged
    assert report.problems == []


def test_a_one_hot_label_that_lacks_a_class_is_a_problem():
    report = ab.diagnose(with_odd(np.ones((4, 8, 8)), {3: np.ones((3, 8, 8))}, count=16))
    assert list(map(str, report.problems)) == [
        "'x' has size 3 on axis 0, where most have 4 (sample 3)"
    ]
    assert not report.fields["x"].ragged
    assert report.options == {"rules": {"x": ab.Pad(axes=0)}}


def test_one_axis_can_be_ragged_and_another_off():
    report = ab.diagnose([np.ones((3 if i in (0, 150) else 4, 1 + i)) for i in range(200)])
    assert report.fields[""].ragged
    assert blamed(report) == [("", (0, 150))]
    assert report.options == {"rules": {"": ab.Pad(axes=(0, 1))}}


class Unreadable:
    def __array__(self, dtype=None, copy=None):
        raise OSError("the file is gone")


@pytest.mark.parametrize(
    ("usual", "odd", "says"),
    [
        (1, "none", "different kinds of value: str beside int"),
        (np.ones((2, 2)), np.ones(2), "rank: 1-d float64 ndarray beside 2-d float64 ndarray"),
        (np.ones(2, "uint8"), np.ones(2, "float32"), "is float32, where most are uint8"),
        ([1, 2, 3], [1, 2, float("nan")], "is float64, where most are int64"),
        (1, 0.5, "is float64, where most are int64"),
        ([1, 2, 3], [1, None, 3], ": list holding None beside 1-d int64 list"),
        (np.ones(2), np.array(["a", "b"]), "no common dtype"),
        (np.ones(2), None, "is None in some samples"),
        (np.ones(2), np.ma.array([1.0, 2.0], mask=[0, 1]), "masked"),
        (np.ones(2), Unreadable(), "the file is gone"),
        (np.ones(3), np.array([0, 2**53 + 1, 2**60]), "would change in float64"),
        (np.zeros(1, "M8[ns]"), np.array(["9999-01-01"], "M8[D]"), "would change"),
        (0, 10**30 + 1, "no dtype holds it"),
        ((1, 2), (1, 2, 3), "size 3 on axis 0"),
        (np.ones((2, 4)), [], "size 0 on axis 0"),
        ([[1, 2], [3, 4]], [[1, 2], [3]], "ragged inside a sample"),
        (Box(1), Pair(1, 2), "Pair beside Box"),
    ],
)
@pytest.mark.parametrize("where", [(0,), (7, 19)])
def test_the_odd_ones_out_are_named(usual, odd, says, where):
    samples = with_odd(usual, dict.fromkeys(where, odd))
    report = ab.diagnose(samples)
    assert blamed(report) == [("x", where)]
    assert says in str(report)
    assert ab.Batcher(**report.options)(samples)["y"].tolist() == list(range(20))


IMAGE = np.ones((8, 8, 3), "uint8")


@pytest.mark.parametrize(
    ("odd", "says"),
    [
        ([IMAGE[..., 0]], "item: 2-d uint8 ndarray beside 3-d uint8 ndarray"),
        ([IMAGE, IMAGE[..., 0]], "item: 2-d uint8 ndarray beside 3-d uint8 ndarray"),
        ([IMAGE, None], "item: None beside 3-d uint8 ndarray"),
        ([IMAGE, "bad.png"], "item: str beside 3-d uint8 ndarray"),
        ([IMAGE, Unreadable()], "item: unreadable Unreadable beside"),
        ([IMAGE, IMAGE.astype("float64")], "is float64+uint8, where most are uint8"),
        ([IMAGE.astype("float64")], "is float64, where most are uint8"),
        ([IMAGE, IMAGE[:4]], "is ragged inside a sample"),
        ([IMAGE[:4]], "has size 4 on axis 1"),
    ],
)
def test_an_odd_item_in_a_list_of_varying_length_is_named(odd, says):
    samples = [{"x": odd if i == 3 else [IMAGE] * (1 + i % 4)} for i in range(100)]
    report = ab.diagnose(samples)
    assert blamed(report) == [("x", (3,))]
    assert says in str(report)
    assert len(ab.batch(samples, **report.options)["x"]) == 100


@pytest.mark.parametrize(
    ("odd", "good"),
    [
        ("unknown", [40, 40.5, -1, np.float32(2)]),
        (np.ones(2), [np.ones((2, 2), dtype) for dtype in ("u1", "i2", "f4", "f8")]),
        (np.array(["a"]), [np.ones(1, dtype) for dtype in ("u1", "i2", "f4", "f8")]),
        ("unknown", [[], [1], [1.5, 2], np.ones(3)]),
    ],
)
def test_harmless_differences_do_not_split_the_majority(odd, good):
    report = ab.diagnose({"x": value} for value in [odd] * 30 + good * 18)
    assert blamed(report) == [("x", tuple(range(30)))]


@pytest.mark.parametrize(("sizes", "count"), [(70, 70), (1100, None)])
def test_the_order_of_sizes_does_not_matter(sizes, count):
    lengths = [*range(1, sizes + 1), *[2000] * 4000]
    for order in lengths, lengths[::-1]:
        report = ab.diagnose(np.broadcast_to(1.0, length) for length in order)
        assert [problem.count for problem in report.problems] == ([count] if count else [])
        assert report.fields[""].ragged == (count is None)


@pytest.mark.parametrize(
    ("counts", "says"),
    [
        ({1: 80, 2: 12, 3: 5, 0: 3}, None),
        ({1: 80, 0: 20}, None),
        ({2: 85, 3: 10, 4: 5}, None),
        ({4: 90, 3: 6, 1: 1, 2: 3}, "size 1, 2 or 3 on axis 0, where most have 4"),
        ({2: 15, 1: 1}, "size 1 on axis 0, where most have 2"),
        ({1: 15, 4: 1}, "size 4 on axis 0, where most have 1"),
    ],
)
def test_counts_of_boxes_are_ragged_but_classes_are_off(counts, says):
    report = ab.diagnose(np.ones((size, 4)) for size in Counter(counts).elements())
    assert report.fields[""].ragged == (says is None)
    assert [problem.description for problem in report.problems] == ([f"has {says}"] if says else [])


def test_ragged_tuples_of_numbers_are_padded():
    samples = [{"ids": tuple(range(1, i % 4 + 1))} for i in range(20)]
    report = ab.diagnose(samples)
    assert (report.problems, report.options) == ([], {"rules": {"ids": ab.Pad()}})
    assert report.fields["ids"].padding == 0.5
    assert ab.batch(samples[:3], **report.options)["ids"].tolist() == [[0, 0], [1, 0], [1, 2]]
    report = ab.diagnose([*samples, {"ids": (1, "a")}])
    assert (blamed(report), report.options) == ([("ids", (20,))], {"rules": {"ids": ab.Keep()}})


def test_lists_of_tuples_and_long_lists_are_arrays():
    samples = [{"points": [(1, 2.5)] * (1 + i), "ids": list(range(600 + i))} for i in range(9)]
    samples[4]["ids"][-1] = 2**63
    report = ab.diagnose(samples)
    assert list(map(str, report.problems)) == [
        "'ids' has values that would change in int64 (sample 4)"
    ]
    assert report.fields["points"].max_shape == (9, 2)
    assert report.options == {"rules": {"points": ab.Pad(axes=0), "ids": ab.Keep()}}


def test_faults_in_a_ragged_field_are_described_as_in_any_other():
    samples = [{"x": [1] * (1 + i % 9)} for i in range(50)]
    samples[3], samples[7] = {"x": [1, None]}, {}
    assert list(map(str, ab.diagnose(samples).problems)) == [
        "'x' has masked or null cells, which would look like data: "
        "list holding None beside 1-d int64 list (sample 3)",
        "'x' is missing in some samples (sample 7)",
    ]


def test_an_odd_item_is_named_where_no_rule_pads_the_lists():
    samples = [[IMAGE, None] if i == 3 else [IMAGE] * (1 + i % 4) for i in range(40)]
    assert list(map(str, ab.diagnose(samples).problems)) == [
        "the sample holds different kinds of item: None beside 3-d uint8 ndarray (sample 3)"
    ]


def test_a_list_among_arrays_does_not_hide_an_odd_dtype():
    report = ab.diagnose(with_odd(np.ones(3, "uint8"), {3: np.ones(3), 5: [1, 1, 1]}))
    assert list(map(str, report.problems)) == ["'x' is float64, where most are uint8 (sample 3)"]


def test_an_unreadable_array_is_quoted_and_no_more():
    report = ab.diagnose(with_odd(np.ones(2), {3: Unreadable()}))
    assert list(map(str, report.problems)) == ["'x' can't be read: the file is gone (sample 3)"]


def test_a_sample_that_exits_is_a_problem():
    class Exits:
        def __array__(self, dtype=None, copy=None):
            sys.exit(0)

    def make(index):
        return sys.exit(0) if index == 1 else Exits() if index == 3 else 1

    for dataset in Lazy(5, make), map(make, range(5)):
        assert blamed(ab.diagnose(dataset)) == [("", (1, 3))]


def test_a_length_that_fails_is_an_error():
    class Broken(Lazy):
        def __len__(self):
            raise OSError("the index is gone")

    with pytest.raises(ab.BatchError, match=r"len\(dataset\) raises OSError: the index is gone"):
        ab.diagnose(Broken(2, [1, 2].__getitem__))


def test_a_report_has_no_public_constructor():
    assert not inspect.signature(ab.Report).parameters


def test_one_fault_does_not_hide_another():
    odd = {1: "text", 2: None, 3: np.ones((2, 2)), 4: np.ones(5), 5: np.ones(2, "uint8")}
    report = ab.diagnose(with_odd(np.ones(2), odd))
    assert sorted(blamed(report)) == [("x", (index,)) for index in odd]


def test_ints_among_floats_and_none_among_strings_are_no_problem():
    assert ab.diagnose(with_odd(0.5, {3: 1})).problems == []
    assert ab.diagnose(with_odd("text", {3: None})).problems == []


def test_missing_and_extra_keys():
    samples = [{"a": {"b": 1, "c": 2}} for _ in range(10)]
    del samples[0]["a"]["b"], samples[6]["a"]["b"]
    samples[4]["note"] = "hi"
    report = ab.diagnose(samples)
    assert list(map(str, report.problems)) == [
        "'a.b' is missing in some samples (samples 0, 6)",
        "'note' is present in only some samples (sample 4)",
    ]
    assert report.fields["a.b"].kinds == {"int": 8, "absent": 2}
    assert report.options == {"missing": {"a.b": "keep", "note": "keep"}}
    assert ab.batch(samples[:1], **report.options)["a"]["c"].tolist() == [2]


def test_none_samples_and_samples_that_raise():
    def make(index):
        if index in (2, 8):
            raise OSError(f"bad file {index}")
        return None if index == 5 else {"x": 1 if index else [][0]}

    dataset = Lazy(10, make)
    report = ab.diagnose(dataset)
    assert blamed(report) == [("", (0,)), ("", (2, 8)), ("", (5,))]
    assert "raises OSError on loading, the first with: bad file 2 (samples 2, 8)" in str(report)
    assert report.options == {"skip_none": True}
    assert dataset.loads == dict.fromkeys(range(10), 1)


def test_a_lazy_array_is_read_once():
    class Proxy:
        reads = 0

        def __array__(self, dtype=None, copy=None):
            self.reads += 1
            return np.ones(3)

    samples = [{"one": Proxy(), "two": [Proxy()]} for _ in range(3)]
    ab.diagnose(samples)
    assert [(s["one"].reads, s["two"][0].reads) for s in samples] == [(1, 1)] * 3


def test_a_lazy_mapping_in_a_kept_list_is_not_read():
    class Closed(Mapping):
        def __getitem__(self, key):
            raise OSError("the file is closed")

        __iter__ = __len__ = None

    report = ab.diagnose([{"files": [Closed()]}])
    assert (report.problems, report.options) == ([], {})


def test_an_iterator_is_read_past_an_error_if_it_can_be():
    report = ab.diagnose(map(lambda n: 1 / n, [1, 0, 2, 4]))  # noqa: C417
    assert blamed(report) == [("", (1,))]
    assert report.fields[""].kinds == {"float": 3}
    assert "nothing after it" not in str(report)
    report = ab.diagnose(1 / n for n in [1, 0, 2, 4])
    assert blamed(report) == [("", (1,))]
    assert "nothing after it was read" in str(report)


def test_a_dataset_without_a_length_is_indexed_to_its_end():
    class Unsized:
        def __getitem__(self, index):
            return 1 / [1, 0, 2, 4][index]

    report = ab.diagnose(Unsized())
    assert blamed(report) == [("", (1,))]
    assert report.fields[""].kinds == {"float": 3}


def test_an_iterator_that_raises_for_ever_ends():
    report = ab.diagnose(map(int, itertools.repeat("x")))
    assert sum(problem.count for problem in report.problems) == 100


def test_a_cycle_is_a_problem_of_its_sample():
    loop = {}
    loop["self"] = loop
    report = ab.diagnose(with_odd(1, {2: loop, 5: ["a", loop]}))
    assert blamed(report) == [("", (2, 5))]
    assert report.options == {}


def test_limit():
    dataset = Lazy(10, float)
    assert ab.diagnose(dataset, limit=4).fields[""].kinds == {"float": 4}
    assert list(dataset.loads) == [0, 1, 2, 3]
    endless = itertools.count()
    ab.diagnose(endless, limit=4)
    assert next(endless) == 4


@pytest.mark.parametrize(
    ("dataset", "limit", "says"),
    [
        (3, None, "indexable or iterable"),
        ("path", None, "indexable or iterable"),
        ({"train": [1]}, None, "not keys"),
        ([1], 0, "limit"),
        ([1], 1.5, "limit"),
    ],
)
def test_bad_arguments(dataset, limit, says):
    with pytest.raises(ab.BatchError, match=says):
        ab.diagnose(dataset, limit=limit)


def test_an_empty_dataset_is_a_problem():
    assert "empty" in str(ab.diagnose([]).problems[0])


def test_a_reused_list_is_seen_as_it_was():
    def stream():
        sample = {"x": []}
        for number in range(5):
            sample["x"].append(number)
            yield sample

    assert ab.diagnose(stream()).options == {"rules": {"x": ab.Pad(axes=0)}}


def test_the_report_is_short_and_pickles():
    def make(index):
        odd = index % 10 == 0
        return {f"k{key}": "odd" if odd and key < 30 else 0.5 for key in range(40)}

    report = pickle.loads(pickle.dumps(ab.diagnose(Lazy(1100, make))))
    prose = str(report).partition("from anybatch import")[0].splitlines()
    assert len(prose) < 50
    assert max(map(len, prose)) < 120
    assert len(report.problems) == 30
    assert report.problems[0].count == 110
    assert report.problems[0].samples == tuple(range(0, 1000, 10))


def test_a_stored_report_names_no_argument_that_it_does_not_use():
    assert b"positions" not in pickle.dumps(ab.diagnose([np.ones(1), np.ones(2)]))


class Named:
    def __init__(self, axis):
        self.dims = (axis,)

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


@pytest.fixture
def no_full_collection():
    """One would empty Python's free lists, which look like growth as they fill up again."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 10**9)
    yield
    gc.set_threshold(young, middle, old)


def peak(samples):
    # Each measurement starts alike: with the free lists of tuples full, and no young garbage.
    [tuple(range(size)) for size in range(1, 21) for _ in range(2000)]
    gc.collect(1)
    tracemalloc.start()
    try:
        ab.diagnose(samples)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "make",
    [
        lambda i: {"x": np.ones(3), "name": str(i)} if i % 2 else None,
        lambda i: {"scores": {f"user {i}": 1.0}},
        lambda i: {"x": np.broadcast_to(np.float32(0), (i, 2 * i))},
        lambda i: {"x": Named(f"axis {i}")},
        lambda i: {}[i],
    ],
    ids=["steady", "new keys", "new shapes", "new axis names", "new errors"],
)
def test_memory_does_not_grow_with_the_dataset(make, no_full_collection):
    def samples(count):
        return map(make, range(count))

    ab.diagnose(samples(1200))  # imports, and fills the bounded caches
    assert peak(samples(4000)) < peak(samples(1200)) + 50_000


def test_no_large_array_in_a_list_of_mappings_is_held():
    size = 2**22
    samples = ({"views": [{"x": np.ones(size, "uint8")}] * (1 + i % 3)} for i in range(9))
    assert peak(samples) < 2.5 * size


def test_no_large_sample_is_held():
    size = 2**22
    dtypes = ["uint8", "int8", "bool"]
    samples = ({"x": np.ones((1 + i % 2, size // 2 - i), dtypes[i % 3])} for i in range(30))
    assert peak(samples) < 2.5 * size  # the one in hand, and the next


def test_keys_without_end_are_kept():
    samples = [{"x": 1, "scores": {f"user {i}": 1.0}} for i in range(300)]
    report = ab.diagnose(samples)
    assert report.options == {"rules": {"scores": ab.Keep()}}
    assert "too many different keys" in str(report)
    assert ab.batch(samples[-2:], **report.options)["scores"] == [s["scores"] for s in samples[-2:]]


def test_kinds_without_end_are_kept():
    samples = [{"x": np.zeros((), [(f"column {i}", "u1")])} for i in range(100)]
    report = ab.diagnose(samples)
    assert report.options == {"rules": {"x": ab.Keep()}}
    assert "too many different kinds" in str(report)


def test_torch_datasets():
    torch = pytest.importorskip("torch")

    def make(index):
        return torch.ones(3 if index == 6 else 4, 2, requires_grad=index == 2), index

    class Indexed(Lazy, torch.utils.data.Dataset):
        pass

    class Streamed(torch.utils.data.IterableDataset):
        def __len__(self):
            return 10

        def __iter__(self):
            return map(make, range(10))

    for dataset in Indexed(10, make), Streamed():
        report = ab.diagnose(dataset)
        assert blamed(report) == [("0", (6,))]
        assert report.fields["0"].dtypes == {"float32": 10}
        loader = torch.utils.data.DataLoader(dataset, 5, collate_fn=pasted(report))
        assert [images.shape for images, _ in loader] == [(5, 4, 2)] * 2


def test_grain_datasets():
    grain = pytest.importorskip("grain")
    source = grain.MapDataset.source(with_odd(np.ones(4), {6: np.ones(3)}))
    for dataset in source, source.to_iter_dataset():
        assert blamed(ab.diagnose(dataset)) == [("x", (6,))]
    assert blamed(ab.diagnose(source.repeat(), limit=30)) == [("x", (6, 26))]


def test_hugging_face_datasets():
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_list(with_odd([1, 2], {6: [1], 9: None}))
    for dataset in table, table.to_iterable_dataset():
        assert blamed(ab.diagnose(dataset)) == [("x", (9,)), ("x", (6,))]


def test_what_jax_would_narrow_is_kept():
    jnp = pytest.importorskip("jax.numpy")
    samples = [{"x": jnp.ones(2), "id": np.array([i, 2**40 * (i == 3)])} for i in range(5)]
    report = ab.diagnose(samples)
    assert blamed(report) == [("id", (3,))]
    assert ab.batch(samples, **report.options)["id"][3][1] == 2**40


def test_several_frameworks_get_a_target_that_does_not_round():
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    samples = [{"a": torch.ones(2), "b": jnp.ones(2), "c": 0.1}]
    assert ab.batch(samples, **ab.diagnose(samples).options)["c"].item() == 0.1


def test_named_axes_in_another_order():
    xarray = pytest.importorskip("xarray")
    usual = xarray.DataArray(np.ones((2, 2)), dims=("y", "x"))
    report = ab.diagnose(with_odd(usual, {4: usual.T}))
    assert blamed(report) == [("x", (4,))]
    assert report.options == {"rules": {"x": ab.Keep()}}


def test_a_part_that_fails_where_the_whole_does_not():
    samples = [np.uint64(2**63), np.int64(-1), np.float32(0.5)]
    assert ab.batch(samples).tolist() == [2**63, -1, 0.5]
    assert ab.batch(samples[:2], **ab.diagnose(samples).options) == samples[:2]


# Random odd datasets. A "maker" is a strategy for one field, so that samples mostly agree.

SIZES = st.integers(0, 3)
INTEGERS = st.sampled_from([1, 7, -1, 300, 2**53 + 1, 2**60, 2**63, 2**64 + 1, 2**70])
NUMBERS = st.one_of(INTEGERS, st.sampled_from([0.5, 0.1, 1e300, True, np.float32(2), np.uint8(3)]))
FILLS = [
    *(np.array(1, name) for name in ("bool", "uint8", ">i2", "int64", "uint64", "float16")),
    *map(np.array, (-1, 2**53 + 1, np.uint64(2**63), 0.1, 1j, "text")),
]
KEYS = st.sampled_from(["a", "b", "c", "a.b", "a*", "", 0, "0"])


def arrays(rank, fills):
    return st.builds(np.full, st.tuples(*[SIZES] * rank), st.sampled_from(fills))


ARRAYS = st.builds(
    arrays, st.integers(0, 2), st.lists(st.sampled_from(FILLS), min_size=1, max_size=3)
)
LEAVES = st.one_of(
    ARRAYS,
    ARRAYS,
    st.sampled_from(
        [
            NUMBERS,
            st.just(5),
            st.just("text"),
            st.lists(NUMBERS, max_size=3),
            st.lists(st.lists(st.just(2), max_size=2), max_size=2),
            st.sampled_from([None, [], ["a"], [{"k": 1}], np.ma.array([1, 2], mask=[0, 1])]),
        ]
    ),
)


def containers(makers):
    fields = st.dictionaries(KEYS, makers, max_size=3)
    return st.one_of(
        fields.map(st.fixed_dictionaries),
        fields.map(lambda some: st.fixed_dictionaries({}, optional=some)),
        st.builds(st.tuples, makers, makers),
        makers.map(lambda maker: st.lists(maker, max_size=3)),
        makers.map(lambda maker: st.lists(maker, min_size=2, max_size=2)),
        makers.map(lambda maker: st.builds(Box, maker)),
        makers.map(lambda maker: st.one_of(maker, maker, st.none())),
        st.builds(st.one_of, makers, makers),
    )


MAKERS = st.recursive(LEAVES, containers, max_leaves=5)
DATASETS = st.one_of(
    MAKERS, st.fixed_dictionaries({"x": MAKERS, "y": MAKERS}).map(st.fixed_dictionaries)
).flatmap(lambda maker: st.lists(maker, min_size=2, max_size=5))


def contents(value):
    """Count the values in a sample or a batch, as exact Python objects, but for filler."""
    if isinstance(value, np.ndarray | np.generic):
        return contents(value.tolist())
    if isinstance(value, Mapping | Box):
        return contents(list((vars(value) if isinstance(value, Box) else value).values()))
    if isinstance(value, list | tuple):
        return sum(map(contents, value), Counter())
    return Counter([value] if value else [])


@given(DATASETS)
def test_the_options_batch_every_subset_and_lose_nothing(samples):
    report = ab.diagnose(samples)
    collate = ab.Batcher(**report.options)
    assert repr(pasted(report)) == repr(collate)
    for subset in subsets(samples):
        assert contents(collate(subset)) == contents(subset)


@given(DATASETS)
@example([{"y": [[], np.ones((1, 1))]}, {"y": [[], [[2]]]}])
@example([{"y": [[]]}, {"y": [[[1, 1]]]}])
@example([{"y": [[], [[]]]}, {"y": [[[1]], [[1]]]}])
def test_options_are_given_only_where_needed_and_with_a_reason(samples):
    def batches(subset):
        try:
            return ab.batch(subset) is not None
        except ab.BatchError:
            return False

    report = ab.diagnose(samples)
    assert (report.options == {}) == all(map(batches, subsets(samples)))
    if report.options:
        assert report.problems or any(field.ragged for field in report.fields.values())
