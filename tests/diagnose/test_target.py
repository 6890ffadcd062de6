"""With `to`, the printed code gives all batches one structure, dtype and shape."""

import dataclasses
import json
import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from hypothesis import example, given

import anybatch as ab
from anybatch._diagnose.report import as_json
from tests.diagnose.support import blamed, pasted, subsets, with_odd
from tests.diagnose.test_diagnose import DATASETS

jax = pytest.importorskip("jax")

COUNT = 70  # two whole batches of the printed size, and a short one
Step = namedtuple("Step", "state action")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Clip:
    wave: object
    rate: int = dataclasses.field(metadata={"static": True})
    video: object = None
    video_mask: object = None
    real: object = None


def traces(collate, samples):
    """Run shuffled epochs under jit, and count the traces. Some batches have only one sample."""
    count = 0

    @jax.jit
    def step(batch):
        nonlocal count
        count += 1

    for seed in range(2):
        order = np.random.default_rng(seed).permutation(len(samples))
        for start in range(0, len(samples), 32):
            step.trace(collate([samples[index] for index in order[start : start + 32]]))
    for sample in samples[:12]:
        step.trace(collate([sample]))
    return count


def noted(report, says):
    return [note.path for note in report.notes if says in note.description]


def ones(*shape):
    return np.ones(shape, "float32")


CURABLE = {
    "the last batch": lambda i: {"x": ones(3)},
    "ragged": lambda i: {"x": list(range(i % 7)), "image": ones(3, 1 + i % 4, 1 + i % 5)},
    "lists of arrays": lambda i: {"x": [ones(2, 2)] * (i % 4)},
    "ragged inside": lambda i: {"x": [[1] * (1 + i % 3), [2]]},
    "tuples": lambda i: {"x": tuple(range(1 + i % 3))},
    "dtypes": lambda i: {"x": 0.5 if i == 3 else i, "y": np.ones(2, "i1" if i % 9 else "u1")},
    "absent": lambda i: {"x": 1} | ({"depth": ones(2, 2), "count": 3} if i == 5 else {}),
    "None": lambda i: {"x": 1, "depth": ones(1 + i % 3) if i % 2 else None, "never": None},
    "ragged and absent": lambda i: {"x": 1} | ({"ids": [1] * (1 + i % 5)} if i % 2 else {}),
    "a container": lambda i: {"x": 1, "arm": {"joints": ones(4), "grip": i} if i % 2 else None},
    "empty": lambda i: {"boxes": [ones(2, 4), np.array([]), []][i % 3]},
    "mappings": lambda i: (dict if i % 2 else OrderedDict)(x=1),
    "a tuple": lambda i: (ones(1 + i % 3), None if i % 2 else i),
    "a bare array": lambda i: ones(1 + i % 3),
    "a namedtuple": lambda i: {"step": Step(ones(1 + i % 2), i), "goal": i if i % 2 else None},
    "a dataclass": lambda i: Clip(ones(1 + i % 3), 16, ones(2, 2) if i == 4 else None),
}


@pytest.mark.parametrize("name", CURABLE)
def test_the_pasted_code_compiles_once_and_loses_nothing(name):
    samples = list(map(CURABLE[name], range(COUNT)))
    report = ab.diagnose(samples, to="jax")
    assert "Drop" not in str(report)
    assert traces(pasted(report), samples) == 1
    assert traces(ab.Batcher(**report.options, rows=32), samples) == 1

    def total(tree):
        leaves = map(np.asarray, jax.tree.leaves(tree))
        return sum(leaf.sum() for leaf in leaves if leaf.dtype != bool)

    assert total(pasted(report)(samples[:32])) == total(samples[:32])


def test_the_same_samples_compile_again_without_the_cure():
    samples = list(map(CURABLE["dtypes"], range(COUNT)))
    assert traces(ab.Batcher(to="jax", rows=32, **ab.diagnose(samples).options), samples) > 1


def test_each_cause_is_noted_and_filler_is_masked():
    samples = [
        {"ids": [1] * (1 + i % 5), "score": np.float32(1) if i % 2 else np.int8(1), "weight": 0.1}
        | ({"depth": ones(2)} if i % 2 else {})
        for i in range(COUNT)
    ]
    report = ab.diagnose(samples, to="jax")
    assert noted(report, "varies in size") == ["ids"]
    assert noted(report, "varies in dtype") == ["score"]
    assert noted(report, "rounds to float32") == ["weight"]
    assert noted(report, "missing from a whole batch") == ["depth"]
    assert noted(report, "last batch") == [""]
    batch = pasted(report)(samples[:3])
    assert batch["depth_mask"][:4, 0].tolist() == [False, True, False, False]
    assert batch["ids_mask"].sum(1)[:4].tolist() == [1, 2, 3, 0]
    assert batch["real"].tolist() == [True] * 3 + [False] * 29
    assert "np.zeros" in json.loads(json.dumps(as_json(report)))["options"]["example"]
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


@pytest.mark.parametrize(
    ("usual", "odd", "named", "says"),
    [
        (1, 2**40, (3,), "jax_enable_x64"),
        (np.ones(2, "int64"), np.array([1, -(2**40)]), (3,), "would change in int32"),
        (0.5, 1e300, (3,), "would change in float32"),
        (1, "unknown", (3,), "str beside int"),
        ("a.png", "b.png", None, "no array that jit can take, so it is dropped"),
        (np.array(["a"]), np.array(["b"]), None, "is str, which jax can't hold"),
        (np.zeros(1, "M8[s]"), np.ones(1, "M8[s]"), None, "which jax can't hold"),
    ],
)
def test_what_jax_or_jit_refuses_is_a_problem_and_is_dropped(usual, odd, named, says):
    samples = with_odd(usual, {3: odd}, COUNT)
    report = ab.diagnose(samples, to="jax")
    assert blamed(report) == [("x", named)] * bool(named) + [("x", ())]
    assert says in str(report)
    assert report.options["rules"] == {"x": ab.Drop()}
    assert traces(pasted(report), samples) == 1


def test_64_bit_mode_refuses_and_rounds_nothing():
    samples = [{"id": 2**40, "weight": 0.1}]
    with jax.enable_x64(True):
        report = ab.diagnose(samples, to="jax")
        assert (report.problems, noted(report, "rounds")) == ([], [])
        assert pasted(report)(samples)["id"][0] == 2**40


def test_a_static_field_that_differs():
    samples = [Clip(ones(2), 8 if i == 6 else 16) for i in range(COUNT)]
    report = ab.diagnose(samples, to="jax")
    assert blamed(report) == [("rate", (6,)), ("rate", ())]
    assert traces(pasted(report), samples) == 1
    assert ab.diagnose(samples, to="numpy").problems == []


def test_filler_is_never_added_where_no_mask_can_show_it():
    samples = [Step(ones(2), None if i % 2 else ones(2)) for i in range(9)]
    report = ab.diagnose(samples, to="jax")
    assert "make room for action_mask" in str(report)
    assert noted(report, "have the loader drop it") == [""]
    batch = pasted(report)(samples)
    assert (batch.state.shape, batch.action) == ((9, 2), None)


def test_an_example_that_no_code_builds_is_asked_for():
    samples = [{"clip": Clip(ones(2), len), "x": i if i % 2 else None} for i in range(COUNT)]
    report = ab.diagnose(samples, to="jax")
    assert "Give Batcher an example" in str(report)
    assert traces(pasted(report), samples) == 1


def test_the_example_keeps_the_class_of_a_dict():
    samples = [OrderedDict(x=1, y=i if i % 2 else None) for i in range(4)]
    assert type(pasted(ab.diagnose(samples, to="numpy"))(samples)) is OrderedDict


def test_sparse_arrays_are_written_densely():
    sparse = pytest.importorskip("scipy.sparse")
    samples = [{"x": sparse.csr_array(np.eye(2, dtype="float32") * i)} for i in range(3)]
    report = ab.diagnose(samples, to="jax")
    assert (report.problems, noted(report, "sparse")) == ([], ["x"])
    assert pasted(report)(samples)["x"][2].tolist() == [[2, 0], [0, 2]]


def test_torch_as_a_source_and_a_target():
    torch = pytest.importorskip("torch")
    samples = [
        {"x": torch.ones(2, requires_grad=i == 3), "name": "a", "day": np.zeros(1, "M8[D]")}
        for i in range(COUNT)
    ]
    report = ab.diagnose(samples, to="jax")
    assert ("x", (3,)) in blamed(report)
    assert "Call .detach()" in str(report)
    assert traces(pasted(report), samples) == 1
    report = ab.diagnose(samples, to="torch")
    assert report.problems == []
    assert (noted(report, "requires grad"), noted(report, "can't hold")) == (["x"], ["day"])
    batch = pasted(report)(samples[:4])
    assert batch["x"].requires_grad
    assert batch["name"][:4] == ["a"] * 4


def test_any_target_is_printed_as_code():
    from anybatch_adapters.jax import JaxAdapter

    for to in JaxAdapter(), jax.numpy:
        assert isinstance(pasted(ab.diagnose([{"x": 1}], to=to))([{"x": 1}])["x"], jax.Array)
    with pytest.raises(ab.BatchError, match="not a known target"):
        ab.diagnose([1], to="jacks")
    assert "empty" in str(ab.diagnose([], to="jax"))


def outline(batch):
    """The structure, dtypes and shapes of a batch, but for what is in per-sample lists."""
    if isinstance(batch, np.ndarray | jax.Array):
        return (batch.dtype, batch.shape) if batch.dtype.kind != "U" else "text"
    if isinstance(batch, dict):
        return {key: outline(child) for key, child in batch.items()}
    if dataclasses.is_dataclass(batch):
        return outline(vars(batch))
    return type(batch)


@given(DATASETS)
@example([{"x": None}, {"x": []}])
@example([{"x": [[], []]}, {"x": [[[2]], [[2]]]}])
@example([{"x": [[[2, 2]], []]}, {"x": [[[], []], []]}])
@example([{"x": None}, {"x": "text"}])
@example([{}, {"x": []}])
@example([{"a": 1, "": 1}, {"": 1}])
@example([{}, {"x": "text"}])
@example([{"x": None, "y": 1}, {"x": [np.array([2**63], "uint64")], "y": None}])
@example([[[{}], []], [[], []]])
def test_the_options_give_every_subset_one_outline(samples):
    present = [sample for sample in samples if sample is not None]
    for to in "jax", "numpy":
        report = ab.diagnose(samples, to=to)
        collate = pasted(report)
        outlines = [outline(collate(subset)) for subset in subsets(present)]
        if "row_mask" in report.options:  # else the number of rows varies
            assert all(one == outlines[0] for one in outlines)
