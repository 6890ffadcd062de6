"""What diagnose writes for lists of mappings, and for lists inside lists."""

import numpy as np
import pytest

import anybatch as ab
from tests.diagnose.support import blamed, pasted, subsets
from tests.support import check

ONES = np.ones(2, "f4")


def event(number, **more):
    return {"id": number, "name": "a", **more}


def tagged(*counts):
    return [event(1, tags=[{"box": [1.0, 2.0]}] * count) for count in counts]


MASKS = [np.ones(shape, bool) for shape in [(1, 2, 3), (2, 3, 2), (0, 1, 1)]]
# Each dataset, with the shape of each of its arrays in one sample.
DATASETS = {
    "lists of lists": ([[[1], [2, 3]], [], [[]], [[4]]], {"x": (2, 2)}),
    "three levels": ([[[[1, 2]]], [[], []], [[[3], []]]], {"x": (2, 2, 2)}),
    "masks": (MASKS, {"x": (2, 3, 3)}),
    "lists of arrays": ([[ONES], [ONES, ONES[:1]], []], {"x": (2, 2)}),
    "lists of lists of arrays": ([[[ONES], [ONES] * 3], [[ONES]], []], {"x": (2, 3, 2)}),
    "as many lists of arrays": ([[[ONES]], [[ONES]]], {"x": (1, 1, 2)}),
    "mappings": ([[event(1)], [event(2), event(3)]], {"x.id": (2,)}),
    "as many mappings": ([[event(1)], [event(2)]], {"x.id": (1,)}),
    "empty lists": ([[], [event(1)], [event(2), event(3)], []], {"x.id": (2,)}),
    "absent lists": ([None, [event(1)], [event(2), event(3)]], {"x.id": (2,)}),
    "arrays in mappings": ([[{"box": ONES}], [{"box": ONES}] * 2, []], {"x.box": (2, 2)}),
    "as many arrays in mappings": ([[{"box": ONES}], [{"box": ONES}]], {"x.box": (1, 2)}),
    "lists in mappings": ([[{"ids": [1]}, {"ids": []}], [{"ids": [1, 2, 3]}]], {"x.ids": (2, 3)}),
    "mappings in mappings": ([[{"at": {"y": 1}}], [{"at": {"y": 2}}] * 3, []], {"x.at.y": (3,)}),
    "lists of mappings in mappings": (
        [tagged(0, 0, 0), tagged(1, 2), [], tagged(1)],
        {"x.id": (3,), "x.tags.box": (3, 2, 2)},
    ),
    "as many inner mappings": ([[], tagged(2)], {"x.tags.box": (1, 2, 2)}),
    "keys that come and go": ([[event(1, y=2), event(2)], [event(3)]], {"x.id": (2,)}),
}


@pytest.mark.parametrize("values, shapes", DATASETS.values(), ids=DATASETS)
def test_under_jax_nested_values_get_sizes_that_suit_every_batch(values, shapes):
    jax = pytest.importorskip("jax")
    samples = [{"x": value} for value in values]
    collate, seen = pasted(ab.diagnose(samples, to="jax")), set()
    for some in subsets(samples):
        leaves = jax.tree.leaves_with_path(collate(some))
        found = {".".join(step.key for step in path): leaf for path, leaf in leaves}
        assert {path: found[path].shape[1:] for path in shapes} == shapes
        seen.add(tuple((path, leaf.shape, leaf.dtype) for path, leaf in sorted(found.items())))
    assert len(seen) == 1


def test_under_jax_only_the_keys_that_make_no_array_are_dropped():
    pytest.importorskip("jax")
    samples = [{"x": [event(1)]}, {"x": []}, {"x": [event(2), event(3)]}]
    report = ab.diagnose(samples, to="jax")
    assert blamed(report) == [("x.name", ())]
    made = ab.Batcher(**report.options)(samples)["x"]
    assert list(made) == ["id", "id_mask"]
    check(made["id"], [[1, 0], [0, 0], [2, 3]], "jax")
    check(made["id_mask"], [[1, 0], [0, 0], [1, 1]], "jax", bool)


@pytest.mark.parametrize(
    "values",
    [[[{"name": "a"}], []], *([[event(1)], odd] for odd in ([[event(1)]], event(1), [{}, 2], "a"))],
    ids=["no numbers", "two depths", "a mapping", "a number", "a text"],
)
def test_under_jax_a_list_that_makes_no_arrays_is_dropped(values):
    pytest.importorskip("jax")
    report = ab.diagnose([{"x": value, "y": 1} for value in values], to="jax")
    assert report.options["rules"] == {"x": ab.Drop()}


@pytest.mark.parametrize("values", [values for values, _ in DATASETS.values()], ids=DATASETS)
def test_without_a_target_nothing_is_lost(values):
    samples = [{"x": value} for value in values]
    options = ab.diagnose(samples).options
    for some in subsets(samples):
        assert repr(ab.unbatch(*ab.batch(some, return_layout=True, **options))) == repr(some)
