"""Empty arrays, people's own classes and foreign values are judged as a Batcher judges them."""

import dataclasses

import numpy as np
import pytest

import anybatch as ab
from tests.diagnose.support import blamed, pasted, subsets, with_odd


def assert_all_subsets_batch(samples):
    collate = pasted(ab.diagnose(samples))
    for subset in subsets(samples):
        assert collate(subset)["y"].tolist() == [sample["y"] for sample in subset]


@pytest.mark.parametrize("empty_share", [0.3, 0.8])
def test_an_empty_array_beside_a_higher_rank_is_an_empty_sample(empty_share):
    counts = [0 if i < 40 * empty_share else 1 + i % 3 for i in range(40)]
    boxes = [np.ones((count, 4), "float32") if count else np.array([]) for count in counts]
    report = ab.diagnose({"boxes": one} for one in boxes)
    field = report.fields["boxes"]
    assert (report.problems, report.options) == ([], {"rules": {"boxes": ab.Pad(axes=0)}})
    assert (field.min_shape, field.max_shape, field.ragged) == ((0, 4), (3, 4), True)


def test_empty_arrays_batch_alone_where_several_axes_are_padded():
    values = [np.ones((1, 2)), np.ones((2, 3)), np.array([]), np.array([], "uint8"), []]
    samples = [{"x": value, "y": index} for index, value in enumerate(values)]
    assert type(ab.diagnose(samples).options["rules"]["x"]) is ab.Pad
    assert_all_subsets_batch(samples)


def test_an_empty_array_does_not_hide_a_rank_that_is_off():
    report = ab.diagnose(with_odd(np.ones((0, 4)), {2: np.array([]), 5: np.ones(4)}))
    assert blamed(report) == [("x", (5,))]


def test_units_that_differ():
    units = pytest.importorskip("pint").UnitRegistry()
    metres, centimetres = np.ones(2) * units.m, np.ones(2) * units.cm
    assert ab.diagnose(with_odd(metres, {})).options == {}
    report = ab.diagnose(with_odd(metres, {3: centimetres}))
    assert list(map(str, report.problems)) == [
        "'x' differs in its unit: centimeter beside meter (sample 3)"
    ]
    assert blamed(ab.diagnose(with_odd(metres, {4: np.ones(2)}))) == [("x", (4,))]
    assert_all_subsets_batch(with_odd(metres, {1: centimetres, 2: np.ones(0)}, count=4))
    assert_all_subsets_batch(with_odd([metres], {1: [metres, centimetres]}, count=3))


def test_columns_in_another_order():
    table = pytest.importorskip("pandas").DataFrame({"a": [1.0], "b": [2.0]})
    samples = with_odd(table, {2: table[["b", "a"]]}, count=5)
    assert list(map(str, ab.diagnose(samples).problems)) == [
        "'x' differs in the order of its columns (sample 2)"
    ]
    assert_all_subsets_batch(samples)


def test_arrow_lists_of_ragged_lists():
    arrow = pytest.importorskip("pyarrow")
    samples = [{"x": arrow.array([[1], [2] * (2 + i)]), "y": i} for i in range(4)]
    report = ab.diagnose(samples)
    assert (report.problems, report.fields["x"].max_shape) == ([], (2, 5))
    assert pasted(report)(samples)["x"][0].tolist() == [[1, 0, 0, 0, 0], [2, 2, 0, 0, 0]]


def test_sparse_arrays_and_other_objects_are_kept():
    sparse = pytest.importorskip("scipy.sparse")
    for value in sparse.csr_array(np.eye(2)), sparse.dok_array(np.eye(2)), object():
        report = ab.diagnose(with_odd(value, {}))
        assert (report.problems, report.options) == ([], {})
        assert blamed(ab.diagnose(with_odd(np.eye(2), {1: value}))) == [("x", (1,))]
        assert_all_subsets_batch(with_odd(np.eye(2), {1: value}, count=3))


def test_a_static_field_that_differs_among_jax_arrays():
    jax = pytest.importorskip("jax")

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Clip:
        wave: object
        rate: int = dataclasses.field(metadata={"static": True})

    def clips(wave, count):
        return with_odd(Clip(wave, 16), {2: Clip(wave, 8)}, count)

    assert ab.diagnose(clips(np.ones(2), 9)).problems == []
    assert blamed(ab.diagnose(clips(jax.numpy.ones(2), 9))) == [("x.rate", (2,))]
    assert_all_subsets_batch(clips(jax.numpy.ones(2), 3))


def test_a_registered_class_that_differs_beside_its_children():
    jax = pytest.importorskip("jax")

    class Signal:
        def __init__(self, wave, rate):
            self.wave, self.rate = wave, rate

    jax.tree_util.register_pytree_node(
        Signal, lambda one: ((one.wave,), one.rate), lambda rate, parts: Signal(*parts, rate)
    )
    ab.register(Signal)
    samples = with_odd(Signal(np.ones(2), 16), {1: Signal(np.ones(2), 8)}, count=4)
    assert list(map(str, ab.diagnose(samples).problems)) == [
        "'x' differs in what its class holds beside its children (sample 1)"
    ]
    assert_all_subsets_batch(samples)
