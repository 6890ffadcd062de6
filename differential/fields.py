"""The kinds of field. Each function here makes up one, with a rule that suits it."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from random import Random
from typing import Any

import anybatch as ab
from differential import arrays, rules


@dataclass
class Place:
    """Where a field goes, and what is around it."""

    path: str
    key: Any
    has_room: bool  # for added keys
    framework: str  # whose arrays may be among the samples
    pad: bool  # whether Pad is the default rule
    plain: bool  # whether the dataset is of the commonest kind, which has the fastest paths
    earlier: list["Field"]


@dataclass
class Dice:
    """Chance in separate streams, so that two batches can differ in just one respect."""

    sizes: Random
    types: Random
    values: Random


@dataclass
class Field:
    path: str
    draw: Callable[[Dice], Any]  # makes one sample's value
    rule: Any = None
    below: str = ""  # what the rule's pattern has after the path
    shape: tuple[int, ...] | None = None
    axes: tuple[int, ...] | None = None  # the ragged ones
    leader: str | None = None  # the path in its `like` or `shift`


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def some_dtypes(rng, choices=arrays.DTYPES):
    """Return one dtype, or two, of which the first has the values that rules must suit."""
    first = rng.choice(choices)
    if rng.random() > 0.2:
        return [first]
    if first in arrays.FLOATS:
        return [first, rng.choice([*arrays.FLOATS, *arrays.INTEGERS, "bool"])]
    return [first, rng.choice([*arrays.INTEGERS, "bool"])]


def some_forms(rng, place, lists=True):
    forms = arrays.HOST_FORMS + arrays.FRAMEWORK_FORMS[place.framework] * 2
    if lists:
        forms += [arrays.listed] * 6
    return rng.choices(forms, k=rng.choice([1, 1, 1, 2]))


def some_shape(rng, least_rank=1):
    rank = rng.choice([least_rank, 1, 1, 2, 2, 3])
    return tuple(rng.choice([1, 2, 2, 3, 4]) for _ in range(rank))


def drawing_arrays(shape, ragged, dtypes, forms, shortest=0, signed=True):
    """Return a function that draws an array of this shape, but for its ragged axes."""
    lengths = [shortest, 1, 2, 2, 3, 3, 4, rules.LONGEST]

    def draw(dice):
        own = [
            dice.sizes.choice(lengths) if axis in ragged else size
            for axis, size in enumerate(shape)
        ]
        form = dice.types.choice(forms)
        if form is arrays.listed and 0 in own[1:]:
            form = arrays.plain  # as a list, it would not show its other axes
        values = arrays.numbers(dice.values, own, dice.types.choice(dtypes))
        return form(values if signed else abs(values))

    return draw


def stacked(rng, place, lists=True):
    shape, dtypes = some_shape(rng, least_rank=0), some_dtypes(rng)
    draw = drawing_arrays(shape, (), dtypes, some_forms(rng, place, lists))
    rule = rng.choice([None, None, None, rules.stack(rng, dtypes[0]), rules.whole(rng)])
    return Field(place.path, draw, rule)


def plain(rng, place):
    """Arrays of one shape, dtype and form, numbers or strings, under no rule."""
    form = arrays.tensor if place.framework == "torch" else arrays.plain
    dtypes = [rng.choice(arrays.DTYPES)]
    array = drawing_arrays(some_shape(rng), (), dtypes, [form])
    number = drawing_arrays((), (), dtypes, [rng.choice([arrays.listed, arrays.numpy_scalar])])
    choices = [array, array, array, number, number, lambda dice: str(dice.values.random())]
    return Field(place.path, rng.choice(choices))


def large(rng, place):
    """Large enough for the paths that only large batches take, such as reused memory."""
    shape, ragged = (2, rng.choice([9_000, 70_000])), rng.choice([(), (0,)])
    dtypes, forms = some_dtypes(rng), some_forms(rng, place, lists=False)
    rule = rules.pad(rng, place, dtypes[0], 2, ragged, mode="constant") if ragged else None
    return Field(place.path, drawing_arrays(shape, ragged, dtypes, forms), rule)


def scalar(rng, place):
    dtypes = some_dtypes(rng)
    forms = rng.choices([arrays.listed, arrays.listed, arrays.numpy_scalar, arrays.plain], k=2)
    rule = rng.choice([None, None, None, rules.stack(rng, dtypes[0]), rules.whole(rng)])
    return Field(place.path, drawing_arrays((), (), dtypes, forms), rule)


def padded(rng, place):
    shape, dtypes = some_shape(rng), some_dtypes(rng)
    axes, fixed = None, {}
    if rng.random() < 0.6:
        axes = tuple(rng.sample(range(len(shape)), rng.randint(1, len(shape))))
    leaders = [field for field in place.earlier if field.shape and type(field.rule) is ab.Pad]
    if leaders and rng.random() < 0.6:
        leader = rng.choice(leaders)
        shape, axes, fixed = leader.shape, leader.axes, {"like": leader.path}
    own_axes = None if fixed and rng.random() < 0.5 else axes
    rule = rules.pad(rng, place, dtypes[0], len(shape), own_axes, **fixed)
    shortest = 0 if rule.mode == "constant" else 1
    ragged = axes or range(len(shape))
    draw = drawing_arrays(shape, ragged, dtypes, some_forms(rng, place), shortest)
    if place.pad and not fixed and rng.random() < 0.7:
        return Field(place.path, draw)
    return Field(place.path, draw, rule, shape=shape, axes=axes, leader=fixed.get("like"))


def concatenated(rng, place):
    shape, dtypes, shift = some_shape(rng), some_dtypes(rng), None
    axis = rng.randrange(len(shape))
    leaders = [field for field in place.earlier if field.shape and type(field.rule) is ab.Concat]
    if leaders and rng.random() < 0.7:
        shift, dtypes = rng.choice(leaders).path, some_dtypes(rng, ["uint8", "uint16", "int64"])
    rule = rules.concat(rng, place, dtypes[0], len(shape), axis, shift)
    signed = shift is None or rng.random() < 0.2  # a negative index is a fault
    draw = drawing_arrays(shape, (axis,), dtypes, some_forms(rng, place), signed=signed)
    return Field(place.path, draw, rule, shape=shape, leader=shift)


def ragged_lists(rng, place):
    """Lists whose inner lists differ in length within one sample."""
    dtype, depth = rng.choice(["int64", "float64", "bool"]), rng.choice([1, 1, 2])
    form = rng.choice([arrays.listed, arrays.listed, *some_forms(rng, place)])
    innermost = drawing_arrays((1,), (0,), [dtype], [form])

    def draw(dice, depth=depth):
        if not depth:
            return innermost(dice)
        return [draw(dice, depth - 1) for _ in range(dice.sizes.randint(1, 3))]

    axes = rng.choice([None, tuple(range(depth + 1))])
    return Field(place.path, draw, rules.pad(rng, place, dtype, depth + 1, axes, mode="constant"))


def masked(rng, place):
    shape, dtypes = some_shape(rng), some_dtypes(rng)
    if not place.has_room:
        return Field(place.path, drawing_arrays(shape, (), dtypes, [arrays.masked]), ab.Keep())
    draw = drawing_arrays(shape, range(len(shape)), dtypes, [arrays.masked, arrays.plain])
    rule = rules.pad(rng, place, dtypes[0], len(shape), None, mask=True, mode="constant")
    return Field(place.path, draw, rule)


def sequence(rng, place):
    """A list of arrays or a tuple of numbers: one array under a rule, else one by position."""
    dtypes, count = some_dtypes(rng), rng.randint(1, 3)
    if rng.random() < 0.6:
        kind, item = list, drawing_arrays((2,), (), dtypes, some_forms(rng, place, lists=False))
    else:
        kind, item = tuple, drawing_arrays((), (), dtypes, [arrays.listed])
    below = rng.choice(["", ".*"]) if place.path else ""
    rule = rng.choice([None, rules.stack(rng, dtypes[0]), ab.Pad(1), ab.Concat(), rules.whole(rng)])
    return Field(place.path, lambda dice: kind(item(dice) for _ in range(count)), rule, below)


def empty_lists(rng, place):
    choices = [None, ab.Pad(), ab.Pad(size=2, dtype="int16"), ab.Concat(), ab.Stack(), ab.Keep()]
    return Field(place.path, lambda dice: [], rng.choice(choices))


def not_numeric(rng, place):
    """NumPy arrays of strings, dates or records."""
    dtypes = rng.choice([["U1", "U3"], ["S2"], ["M8[D]", "M8[s]"], ["m8[s]"], ["i2,f4"], ["O"]])
    rule = rng.choice([None, ab.Concat(), ab.Keep(convert=True)])

    def draw(dice):
        return arrays.numbers(dice.values, (2,), "uint8").astype(dice.types.choice(dtypes))

    return Field(place.path, draw, rule)


def kept(rng, place):
    """Values that are kept per sample."""
    array = drawing_arrays((2,), (0,), some_dtypes(rng), some_forms(rng, place))
    choices = [
        lambda dice: "word" * dice.values.randrange(3),
        lambda dice: dice.values.randbytes(2),
        lambda dice: PurePosixPath("scans", str(dice.values.randrange(9))),
        lambda dice: dice.values.choice(list(Colour)),
        lambda dice: None,
        lambda dice: range(dice.values.randrange(9)),
    ]
    if place.path:
        choices += [
            lambda dice: ["a"] * dice.sizes.randrange(3),
            lambda dice: [{"step": "flip", "by": array(dice)}] * dice.sizes.randint(1, 2),
        ]
    return Field(place.path, rng.choice(choices), rng.choice([None, None, rules.whole(rng)]))


WEIGHTS = {
    stacked: 20,
    scalar: 12,
    padded: 26,
    concatenated: 16,
    ragged_lists: 5,
    masked: 3,
    sequence: 5,
    empty_lists: 2,
    not_numeric: 2,
    kept: 9,
    large: 0.3,
}


def any_field(rng, place):
    if place.plain:
        return plain(rng, place)
    (make,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
    return make(rng, place)
