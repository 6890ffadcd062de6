"""The base of presets, as the author of one uses it."""

import pickle

import numpy as np
import pytest

import anybatch as ab
from anybatch.extend import Preset, error
from tests.support import check, loader


class Tagged(np.ndarray): ...


class WithDefaults(Preset):
    def __init__(self, defaults, **options):
        self.defaults = defaults
        super().__init__(**options)

    def default_rules(self, samples):
        return self.defaults


class Tagging(Preset):
    def __init__(self, tag, **options):
        self.tag = tag
        super().__init__(**options)

    def wrap(self, field, batched):
        if field.margins is None:
            return batched
        tagged = batched.view(Tagged)
        tagged.tag, tagged.margins = self.tag(field), field.margins.tolist()
        return tagged


SAMPLES = [{"g": {"x": [1, 2]}}, {"g": {"x": [3]}}]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, [[1, 2], [7, 3]]),
        ({"g.x": ab.Pad(0)}, [[1, 2], [0, 3]]),
        ({"g": ab.Pad(side="right")}, [[1, 2], [3, 7]]),
        ({"**.x": ab.Pad(size=3)}, [[7, 1, 2], [7, 7, 3]]),
        ({"g.*": ab.Concat()}, [1, 2, 3]),
        ({"g": ab.Concat()}, [1, 2, 3]),
    ],
)
def test_the_users_rule_ranks_above_a_default_argument_by_argument(rules, expected):
    preset = WithDefaults({"g.x": ab.Pad(7, side="left"), "absent": ab.Pad()}, rules=rules)
    check(pickle.loads(pickle.dumps(preset))(SAMPLES)["g"]["x"], expected)


def test_a_default_function_yields_only_to_a_rule_that_matches_its_field():
    assert WithDefaults({"g.x": len}, rules={"**": ab.Pad()})(SAMPLES) == {"g": {"x": 2}}
    check(WithDefaults({"g.x": len}, rules={"g.x": ab.Concat()})(SAMPLES)["g"]["x"], [1, 2, 3])


def test_a_defaults_path_is_no_pattern():
    made = WithDefaults({"T2*": ab.Concat(), "r**2": ab.Concat()})(
        [dict.fromkeys(["T2*", "T2a", "r**2"], (1,))]
    )
    assert [type(value) for value in made.values()] == [np.ndarray, tuple, np.ndarray]


def test_defaults_that_are_equal_but_not_the_same_are_told_apart():
    preset = WithDefaults({})
    for value in (0.0, -0.0, 0.0):
        preset.defaults = {"": ab.Pad(value)}
        assert np.signbit(preset([[1.0], []])[1, 0]) == np.signbit(value)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_what_wrap_returns_arrives_whole(workers):
    rules = {"g": ab.Pad(size=1, truncate="left")}
    (made,) = loader(SAMPLES, Tagging(lambda field: field.path, rules=rules), workers)
    wrapped = made["g"]["x"]
    assert (wrapped.tolist(), wrapped.tag) == ([[2], [3]], "g.x")
    assert wrapped.margins == [[[-1, 0]], [[0, 0]]]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_what_wrap_returns_and_cannot_travel_fails_in_the_worker():
    with pytest.raises(ab.BatchError, match=r"'g\.x' can't leave the worker"):
        list(loader(SAMPLES, Tagging(lambda field: lambda: 0, pad=True)))


def test_an_error_names_its_field():
    made = error(ab.ShapeError, "a.b", "is odd", samples=[3], advice="Even it out.")
    assert (str(made), made.path, made.samples) == ("'a.b' is odd\nEven it out.", "a.b", (3,))
