"""Inner rules, lists of mappings and groups, beside the other features."""

import pickle

import numpy as np
import pytest

import anybatch as ab
from anybatch import Concat, Drop, Keep, Pad, Same, Stack
from tests.support import Point, assert_same, check, host, loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

EVENTS = [
    [{"id": 1, "name": "a", "box": [1.5, 2.5], "at": {"day": 7}, "tags": [{"t": 1}, {"t": 2}]}],
    [],
    [
        {"id": 2, "name": "b", "box": [3.5, 4.5], "at": {"day": 8}, "tags": []},
        {"id": 3, "name": "c", "box": [5.5, 6.5], "at": {"day": 9}, "tags": [{"t": 3}]},
    ],
]


def xs(*values):
    return [{"x": value} for value in values]


# Inner rules


def test_a_worker_makes_nested_values_and_their_layout(collate, to):
    samples = [{"x": x, "events": EVENTS[n]} for n, x in enumerate([[[1, 2], [3]], [], [[4]]])]
    rules = {"x": Concat(index=True, inner=Pad(-1, lengths=True)), "events": Pad()}
    made, layout = collate(samples, rules=rules, return_layout=True)
    check(made["x"], [[1, 2], [3, -1], [4, -1]], to)
    check(made["x_index"], [0, 0, 2], to)
    check(made["x_lengths"], [2, 1, 1], to)
    check(made["events"]["at"]["day"], [[7, 0], [0, 0], [8, 9]], to)
    check(made["events"]["tags"]["t"], [[[1, 2], [0, 0]], [[0, 0]] * 2, [[0, 0], [3, 0]]], to)
    assert made["events"]["name"] == [["a"], [], ["b", "c"]]
    assert ab.unbatch(made, layout) == samples


@pytest.mark.parametrize("leader, follower", [("x", "y"), ("y", "x")])
def test_items_and_samples_may_be_padded_alike(leader, follower):
    pads = {leader: Pad(side="left"), follower: Pad(like=leader)}
    samples = [{"x": [[1, 2], [3]], "y": [4]}, {"x": [[5]], "y": [6, 7, 8]}]
    made = ab.batch(samples, rules={"x": Concat(inner=pads["x"]), "y": pads["y"]})
    check(made["x"], [[0, 1, 2], [0, 0, 3], [0, 0, 5]])
    check(made["y"], [[0, 0, 4], [6, 7, 8]])


def test_an_index_is_shifted_by_items():
    samples = [{"x": [[1, 2], [3]], "best": [1]}, {"x": [[4]], "best": [0]}]
    rules = {"x": Concat(size=4, inner=Pad()), "best": Concat(size=3, shift="x")}
    check(ab.batch(samples, rules=rules)["best"], [1, 2, 3])


def test_the_outer_dtype_and_value_hold_for_the_items():
    rule = Concat(size=3, value=-1, dtype="int8", inner=Stack())
    check(
        ab.batch(xs([[1, 2]], [[3, 4]]), rules={"x": rule})["x"],
        [[1, 2], [3, 4], [-1, -1]],
        dtype="i1",
    )
    rule = Concat(value=-1, inner=Pad(0))
    check(ab.batch(xs([[1, 2]], [[3]]), rules={"x": rule})["x"], [[1, 2], [3, 0]])


def test_a_batch_with_no_item_has_its_keys_and_sizes():
    rule = Concat(size=2, offsets=True, dtype="int32", inner=Pad(size=3, mask=True))
    made = ab.batch(xs([], []), rules={"x": rule})
    check(made["x"], np.zeros((2, 3), "i4"))
    check(made["x_mask"], np.zeros((2, 3), bool))
    check(made["x_offsets"], [0, 0, 0])


def test_crop_takes_outputs_for_each_item_and_for_each_element():
    rules = {"x": Concat(size=4, inner=Pad())}
    made, layout = ab.batch(xs([[1, 2], [3]], [], [[4]]), rules=rules, return_layout=True)
    outputs = {"scores": made["x"].sum(1), "states": made["x"][..., None], "loss": 0.5}
    first, second, third = layout.crop(outputs, "x")
    assert_same(first, {"scores": np.r_[3, 3], "states": [np.c_[1:3], np.c_[3]], "loss": 0.5})
    assert (second["states"], third["scores"].tolist()) == ([], [4])
    whole_rows = layout.crop(made["x"], "x", axes=())
    assert [part.tolist() for part in whole_rows] == [[[1, 2], [3, 0]], [], [[4, 0]]]
    assert layout.offsets("x").tolist() == [0, 2, 2, 3]


@pytest.mark.parametrize(
    "arguments",
    [
        {"inner": Keep()},
        {"axis": 1, "inner": Pad()},
        {"shift": "n", "inner": Pad()},
        {"mask": True, "inner": Pad(mask=True)},
        {"truncate": "left"},
        {"max_length": -1},
    ],
    ids=str,
)
def test_arguments_that_make_no_sense_are_refused(arguments):
    with pytest.raises(ab.BatchError):
        Concat(**arguments)


def test_a_rule_prints_and_pickles_with_the_rules_inside():
    rule = Concat(offsets=True, max_length=2, truncate="left", inner=Concat(inner=Pad(0)))
    assert pickle.loads(pickle.dumps(rule)) == rule == eval(repr(rule), vars(ab).copy())


# Lists of mappings


@pytest.mark.parametrize("options", [{}, {"pad": True}, {"rules": {"*": Pad()}}], ids=str)
def test_a_list_of_mappings_that_no_rule_names_is_kept(options):
    assert ab.batch(xs(*EVENTS), **options) == {"x": EVENTS}


def test_each_key_of_a_list_of_mappings_may_have_its_own_rule():
    rules = {
        "x": Concat(index=True),
        "x.name": Drop(),
        "x.box": Keep(),
        "x.at.day": lambda days: days,
        "x.tags": Concat(inner=Concat(offsets=True)),
    }
    expected = {
        "id": np.r_[1, 2, 3],
        "id_index": np.r_[0, 2, 2],
        "box": [[[1.5, 2.5]], [], [[3.5, 4.5], [5.5, 6.5]]],
        "at": {"day": [[7], [], [8, 9]]},
        "tags": {"t": np.r_[1, 2, 3], "t_offsets": np.r_[0, 2, 2, 3]},
    }
    assert_same(ab.batch(xs(*EVENTS), rules=rules)["x"], expected)


@pytest.mark.parametrize("end, place", [("left", 1), ("right", 0)])
@pytest.mark.parametrize(
    "rule", [(Concat, "max_length", 1), (Pad, "max_size", 1), (Pad, "buckets", [1])], ids=str
)
def test_truncation_cuts_the_kept_keys_with_the_arrays(rule, end, place):
    kind, option, limit = rule
    samples = xs([{"id": 1, "name": "a"}, {"id": 2, "name": "b"}])
    rules = {"x": kind(**{option: limit}, truncate=end)}
    made, layout = ab.batch(samples, rules=rules, return_layout=True)
    assert (made["x"]["id"].item(), made["x"]["name"]) == (place + 1, [["ab"[place]]])
    assert ab.unbatch(made, layout) == xs([samples[0]["x"][place]])


@pytest.mark.parametrize("rule", [Pad(), Concat(inner=Concat())], ids=repr)
def test_the_example_gives_the_keys_and_ranks_of_lists_that_are_all_empty(rule):
    example = {"x": [{"id": 1, "tags": [{"box": np.ones(4, "f4")}]}]}
    options = {"rules": {"x": Pad(), "x.tags": rule}, "example": example, "return_layout": True}
    collate = ab.Batcher(**options)
    full = collate([example])[0]["x"]["tags"]["box"]
    for samples in (xs([], []), xs([{"id": 1, "tags": []}] * 2, [])):
        made, layout = collate(samples)
        box = made["x"]["tags"]["box"]
        assert (box.size, box.ndim, box.dtype) == (0, full.ndim, full.dtype)
        assert ab.unbatch(made, layout) == samples


def test_a_warm_batcher_follows_the_lists_of_each_batch():
    collate = ab.Batcher(rules={"x": Pad()})
    for values in (
        ([{"a": 1}], [{"a": 2}]),
        ([{"b": 0.5}], [{"b": 1.5}, {"b": 2.5}]),
        ([{"b": np.ones(2, "i1")}], [{"b": np.ones(2, "f4")}]),
        ([[{"b": 1}]], [[]]),
        ({"b": [1]}, {"b": [2, 3]}),
        ([1], [2, 3]),
        ([{"a": "text"}], []),
    ):
        assert_same(collate(xs(*values)), ab.batch(xs(*values), rules={"x": Pad()}))


# Groups

GRAPHS = [{"n": np.arange(size), "e": [size - 1, 0], "name": str(size)} for size in (1, 2, 3, 2)]
GRAPH_RULES = {"n": Concat(size=6, offsets=True), "e": Concat(size=5, shift="n")}
GROUPS = [GRAPHS[:2], [], GRAPHS[2:], GRAPHS[2:3]]


def check_graphs(made, to):
    check(made["n_offsets"], [[0, 1, 3], [0, 0, 0], [0, 3, 5], [0, 3, 3]], to)
    check(made["e"], [[0, 0, 2, 1, 3], [0] * 5, [2, 0, 4, 3, 5], [2, 0, 3, 3, 3]], to)
    check(made["real"], [[1, 1], [0, 0], [1, 1], [1, 0]], to, bool)
    assert made["name"] == [["1", "2"], [None, None], ["3", "2"], ["3", None]]


@pytest.mark.parametrize("workers", [0, 1])
def test_each_group_has_its_own_offsets_and_shifts(to, workers):
    collate = ab.Batcher(to=to, rules=GRAPH_RULES, rows=2, row_mask="real", return_layout=True)
    ((made, layout),) = loader(GROUPS, collate.groups, workers)
    check_graphs(made, to)
    check(layout.row_mask(), host(made["real"]), to)
    check(layout.offsets("n"), host(made["n_offsets"]), to)
    back = ab.unbatch(made, layout)
    assert [[one["e"] for one in own] for own in back] == [[g["e"] for g in own] for own in GROUPS]


def test_entry_g_is_the_batch_of_group_g():
    rules = {"x": Pad(size=3, mode="edge"), "same": Same(), "made": sum, "kept": Keep(convert=True)}
    samples = [
        {"x": [n] * n, "same": "a", "made": n, "kept": np.ones(n), "point": Point(n, [n, 0])}
        for n in (1, 2, 3)
    ]
    collate, groups = ab.Batcher(rules=rules, rows=2), [samples[:1], samples[1:]]
    made = collate.groups(groups)
    for number, group in enumerate(groups):
        entry = {key: made[key][number] for key in ("x", "made", "kept")}
        point = Point(*(field[number] for field in made["point"]))
        assert_same(entry | {"same": made["same"], "point": point}, collate(group))


def test_an_error_counts_the_samples_through_all_groups():
    with pytest.raises(ab.ShapeError) as caught:
        ab.Batcher(skip_none=True).groups([[None, [1], [2]], [[3], [4, 5]]])
    assert caught.value.samples == (4,)


@pytest.mark.parametrize("groups", [xs(1, 2), [1, 2], ab.Table({"x": [1, 2]})], ids=repr)
def test_samples_are_no_groups(groups):
    with pytest.raises(ab.BatchError, match="each group must be a list of samples"):
        ab.Batcher().groups(groups)


def test_groups_with_no_sample_are_like_a_batch_with_none():
    assert ab.Batcher(skip_none=True).groups([[None], [None]]) is None
    with pytest.raises(ab.BatchError, match="no samples"):
        ab.Batcher(rows=1).groups([[], []])


def sharded(*axes):
    jax = pytest.importorskip("jax")
    from anybatch_adapters.jax import JaxAdapter

    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (4 // len(axes), -1)), ("a", "b"))
    return JaxAdapter(jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sharding_gives_each_device_a_group(workers):
    collate = ab.Batcher(to=sharded("a"), rules=GRAPH_RULES, rows=2, row_mask="real")
    (made,) = loader(GROUPS, collate.groups, workers)
    check_graphs(made, "jax")
    for key in ("n", "n_offsets", "e", "real"):
        shards = made[key].addressable_shards
        assert [shard.index[0] for shard in shards] == [slice(n, n + 1) for n in range(4)]


def test_what_a_sharding_cannot_split_is_refused_with_the_way_out():
    collate = ab.Batcher(to=sharded("a"), rules=GRAPH_RULES, rows=4)
    with pytest.raises(ab.ShapeError, match=r"collate\.groups"):
        collate(GRAPHS[:2])
    with pytest.raises(ab.ShapeError, match="3 groups, which 4 shards don't divide"):
        collate.groups(GROUPS[:3])
    with pytest.raises(ab.ShapeError, match=r"Concat\(multiple_of"):
        ab.Batcher(to=sharded("a"), rules={"": Concat()}).groups([[[1]]] * 4)
    with pytest.raises(ab.ShapeError, match="only the leading axis"):
        ab.Batcher(to=sharded("a", "b"), rules=GRAPH_RULES, rows=2).groups(GROUPS)


# Tensors in a graph


@pytest.mark.parametrize("grouped", [False, True], ids=["batch", "groups"])
@pytest.mark.parametrize("form", ["array", "items", "mappings", "table"])
@pytest.mark.parametrize("inner", [Stack(), Pad(size=3), Concat(size=9)], ids=repr)
def test_gradients_reach_the_items_that_are_kept(inner, form, grouped):
    torch = pytest.importorskip("torch")
    leaf = torch.arange(1.0, 13).reshape(2, 3, 2).requires_grad_()
    samples = {
        "array": xs(*leaf),
        "items": xs(*map(list, leaf)),
        "mappings": xs(*[[{"a": item} for item in value] for value in leaf]),
        "table": ab.Table({"x": leaf}),
    }[form]
    rule = Concat(size=4, max_length=2, truncate="left", inner=inner)
    collate = ab.Batcher(rules={"x": rule}, rows=2)
    made = (collate.groups([samples[:1], [], samples[1:]]) if grouped else collate(samples))["x"]
    made = made["a"] if form == "mappings" else made
    assert made[made != 0].tolist() == leaf[:, 1:].flatten().tolist()
    (made**2 / 2).sum().backward()
    assert leaf.grad.tolist() == (leaf * torch.tensor([[0], [1], [1]])).tolist()


# The keys of one list stay together

THREE = xs(
    [{"id": 1, "t": 1, "k": "a"}, {"id": 2, "t": 2, "k": "b"}, {"id": 3, "t": 3, "k": "c"}],
    [{"id": 4, "t": 4, "k": "d"}],
)
LAST_TWO = Pad(size=2, truncate="left")


@pytest.mark.parametrize(
    "rules",
    [
        {"x": LAST_TWO, "x.t": Pad(-100)},
        {"x": LAST_TWO, "x.t": Pad(size=2, truncate="right")},
        {"x": Pad(side="left"), "x.t": Pad(-100)},
        {"x": Concat(max_length=2, truncate="left"), "x.t": Concat(dtype="float32")},
        {"x.id": LAST_TWO, "x.t": LAST_TWO},
    ],
)
def test_keys_that_would_fall_out_of_step_are_refused(rules):
    with pytest.raises(ab.StructureError, match=r"'x' .* cut or padded in different places"):
        ab.batch(THREE, rules=rules)


def test_text_is_cut_like_the_leader_of_its_list():
    samples = [sample | {"i": [0] * len(sample["x"])} for sample in THREE]
    batch = ab.batch(samples, rules={"i": LAST_TWO, "x": Pad(like="i")})["x"]
    assert batch["id"].tolist() == [[2, 3], [4, 0]]
    assert batch["k"] == [["b", "c"], ["d"]]


def test_a_fix_that_cuts_one_key_is_offered_for_the_whole_list():
    with pytest.raises(ab.ShapeError, match=r'"x": Pad\(size=2, truncate="right"\)'):
        ab.batch(THREE, rules={"x": Pad(size=2)})


def test_joining_one_key_is_refused_at_once_and_not_when_counts_differ():
    samples = xs([{"b": [1.0, 2.0], "c": 1}] * 2)
    with pytest.raises(ab.StructureError, match=r'"x": Concat\(\)[^$]*"x\.\*": Drop\(\)'):
        ab.batch(samples, rules={"x.b": Concat()})
    assert list(ab.batch(samples, rules={"x.b": Concat(), "x.*": Drop()})["x"]) == ["b"]


@pytest.mark.parametrize("as_table", [False, True])
def test_a_key_that_no_mapping_has_gets_filler_for_each_item(as_table):
    samples = xs([{"id": 1}, {"id": 2}], [{"id": 3}])
    samples = ab.Table.from_samples(samples) if as_table else samples
    options = {"missing": "fill", "example": {"x": [{"id": 1, "t": 2, "k": "a", "b": [1, 2]}]}}
    joined = ab.batch(samples, rules={"x": Concat(inner=Stack())}, **options)["x"]
    assert joined["t"].tolist() == [0, 0, 0]
    assert joined["b"].tolist() == [[0, 0]] * 3
    padded = ab.batch(samples, rules={"x": Pad(-1, mask=True)}, **options)["x"]
    assert padded["t"].tolist() == [[-1, -1], [-1, -1]]
    assert padded["b"].shape[:2] == (2, 2)
    assert not padded["t_mask"].any() and not padded["b_mask"].any()
    assert (padded["b"] == -1).all()
    assert padded["k"] == [[None, None], [None]]


@pytest.mark.parametrize("pattern", ["x.id", "x.*.id", "x.*"])
@pytest.mark.parametrize("missing", ["error", "fill"])
def test_a_rule_inside_a_kept_list_is_never_ignored(pattern, missing):
    with pytest.raises(ab.StructureError, match="kept per sample, so nothing reaches"):
        ab.batch(THREE, rules={pattern: Drop()}, missing=missing)


def test_a_named_index_is_added_once_for_a_list():
    batch, layout = ab.batch(THREE, rules={"x": Concat(index="of")}, return_layout=True)
    assert sorted(batch["x"]) == ["id", "k", "of", "t"]
    assert batch["x"]["of"].tolist() == [0, 0, 0, 1]
    assert ab.unbatch(batch, layout) == THREE


def test_a_key_put_into_a_list_is_not_split_by_row():
    batch, layout = ab.batch(THREE, rules={"x": Pad(side="left")}, return_layout=True)
    batch["x"]["score"] = batch["x"]["id"] * 10
    with pytest.raises(ab.StructureError, match=r"'x.score' was put into[^$]*layout.crop"):
        ab.unbatch(batch, layout)


def test_arrays_of_mappings_are_opened_like_lists():
    pa = pytest.importorskip("pyarrow")
    lists = [[], [{"i": 1, "in": [{"j": 5}]}, {"i": 2, "in": []}], [{"i": 3, "in": [{"j": 6}]}]]
    frame = pa.table({"x": lists}).to_pandas()
    rules = {"x": Pad(), "x.in": Pad()}
    for samples in (frame.to_dict("records"), xs(*[one.values for one in pa.array(lists)])):
        batch = ab.batch(samples, rules=rules)["x"]
        assert batch["i"].tolist() == [[0, 0], [1, 2], [3, 0]]
        assert batch["in"]["j"].tolist() == [[[0], [0]], [[5], [0]], [[6], [0]]]


def test_a_ragged_foreign_array_comes_back_as_a_list_of_its_items():
    pa = pytest.importorskip("pyarrow")
    for value in (pa.array([[1, 2], [3]]), np.array([np.array([1, 2]), np.array([3])], object)):
        rules = {"x": Concat(inner=Pad())}
        (sample,) = ab.unbatch(*ab.batch(xs(value), rules=rules, return_layout=True))
        assert [item.tolist() for item in sample["x"]] == [[1, 2], [3]]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.ones((n % 7, 1 + n % 5, 2 + n % 9), bool),
        lambda n: [[1] * (1 + (n + k) % 9) for k in range(n % 7)],
        lambda n: [{"id": k} for k in range(n % 7)],
    ],
    ids=["instance masks", "histories", "events"],
)
def test_diagnose_writes_the_rule_for_items(make):
    samples = xs(*map(make, range(60)))
    (note,) = ab.diagnose(samples).notes
    options = eval(f"dict({note.description.partition('give ')[2]})", vars(ab).copy())
    batch = ab.batch(samples, **options)
    index = batch["x_index"] if "x_index" in batch else batch["x"]["id_index"]
    assert index.tolist() == [n for n in range(60) for _ in range(n % 7)]


def test_a_list_with_an_array_beside_a_mapping_goes_by_position():
    batch = ab.batch(xs([{"i": 1}, np.ones(2)]), rules={"x.1": Stack(dtype="int8")})["x"]
    assert (batch[0]["i"].tolist(), batch[1].dtype) == ([1], "int8")


@pytest.mark.parametrize("value", [{"i": 1, "j": 2}, [{"i": 1, "j": 2}]])
def test_rules_inside_a_field_let_missing_keep_it(value):
    rules = {"x.i": Stack(), "x.j": Drop()}
    assert ab.batch(xs(value, None), rules=rules, missing="keep")["x"] == [value, None]
