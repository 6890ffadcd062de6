"""What rules make of nested lists of integers, in plain loops, and random jobs to try that on."""

import dataclasses

import numpy as np

from anybatch import Concat, Pad, Stack

ADDED = ("offsets", "index", "lengths", "positions", "mask")


def kept(items, most, end):
    """Return the items that truncation leaves."""
    if items is None or most is None or len(items) <= most:
        return items
    return items[len(items) - most :] if end == "left" else items[:most]


def truncated(value, rule):
    """Return what a rule leaves of one value."""
    if type(rule) is Pad:
        return kept(value, rule.size, rule.truncate)
    if type(rule) is Stack or value is None:
        return value
    value = kept(value, rule.max_length, rule.truncate)
    return [truncated(item, rule.inner) for item in value] if rule.inner else value


def by_hand(groups, rule, rows, sizes, filler=0):
    """Return a field as "x", and its added keys, each with an entry for each group of values.

    `sizes` has the size of each axis of a value, or `None` where that varies.
    """
    groups = [[truncated(value, rule) for value in group] for group in groups]
    groups = [group + [None] * (rows - len(group)) for group in groups]
    filler = getattr(rule, "value", None) or filler
    make = _concatenated if type(rule) is Concat else _padded
    arrays, tables = make(groups, rule, rows, sizes, filler)
    names = {what: getattr(rule, what, None) for what in ADDED}
    return arrays | {name: np.array(tables[what]) for what, name in names.items() if name}


def _grown(needed, rule):
    step = getattr(rule, "multiple_of", None) or 1
    return getattr(rule, "size", None) or -(-needed // step) * step


def _concatenated(groups, rule, rows, sizes, filler):
    items = [[item for value in group for item in value or ()] for group in groups]
    total = _grown(max(map(len, items)), rule)
    tables = {what: np.zeros((len(groups), total), int) for what in ("index", "positions")}
    lengths = np.array([[len(value or ()) for value in group] for group in groups], int)
    tables |= {"lengths": lengths, "offsets": np.pad(lengths.cumsum(1), ((0, 0), (1, 0)))}
    tables["index"][...] = rows
    for entry, offsets in enumerate(tables["offsets"]):
        for row in range(rows):
            for position, place in enumerate(range(offsets[row], offsets[row + 1])):
                tables["index"][entry, place], tables["positions"][entry, place] = row, position
    tables["mask"] = tables["index"] < rows
    return by_hand(items, rule.inner or Stack(), total, sizes[1:], filler), tables


def _extent(value, rank):
    if not rank or value is None:
        return [0] * rank
    inside = [_extent(item, rank - 1) for item in value] or [[0] * (rank - 1)]
    return [len(value), *map(max, zip(*inside, strict=True))]


def _padded(groups, rule, rows, sizes, filler):
    rank = len(sizes)
    extents = [[_extent(value, rank) for value in group] for group in groups]
    extents = np.array(extents, int).reshape(len(groups), rows, rank)
    largest = extents.max((0, 1), initial=0)
    for entry, group in enumerate(groups):  # `[]` takes its other axes from the other values
        extents[entry, [value == [] for value in group], 1:] = largest[1:]
    room = [_grown(size, rule) for size in largest] if type(rule) is Pad else sizes
    values = np.full((len(groups), rows, *room), filler)
    mask = np.zeros(values.shape, bool)

    def put(value, place):
        if isinstance(value, list):
            slack = values.shape[len(place)] - len(value)
            for position, item in enumerate(value, slack * (getattr(rule, "side", 0) == "left")):
                put(item, (*place, position))
        elif value is not None:
            values[place], mask[place] = value, True

    put(groups, ())
    return {"x": values}, {"mask": mask, "lengths": extents[..., 0] if rank == 1 else extents}


def random_rule(rng, depth, sized=False, level=0):
    """Return a rule with `depth` inner ones, and the sizes of the values that it takes."""

    def some(*names):
        return {name: f"{name}{level}" for name in names if rng.random() < 0.5}

    value = rng.choice([{}, {"value": -1 - level}])
    kind = Concat if depth else rng.choice([Stack, Pad, Pad, Concat])
    if kind is Stack:
        return Stack(), rng.choice([(), (2,)])
    if kind is Pad:
        options = value | some("mask", "lengths") | rng.choice([{}, {"side": "left"}])
        if rng.random() < 0.3:
            return Pad(**options), (None, None)
        cut = {"size": 2, "truncate": rng.choice(["left", "right"])}
        return Pad(**options, **rng.choice([{}, {}, {"multiple_of": 2}, cut])), (None,)
    size = rng.choice([{"multiple_of": 4}, {"size": 15 * 3**level}, *[{}] * (0 if sized else 2)])
    cut = rng.choice([{}, {}, {"max_length": 2, "truncate": rng.choice(["left", "right"])}])
    rule = Concat(**value, **size, **cut, **some(*ADDED))
    if not depth:
        return rule, rng.choice([(None,), (None, 2)])
    inner, sizes = random_rule(rng, depth - 1, sized, level + 1)
    return dataclasses.replace(rule, inner=inner), (None, *sizes)


def random_value(rng, sizes, empty):
    """Return nested lists, each of which is empty with the chance `empty` if its size may vary."""
    if not sizes:
        return rng.randint(1, 99)
    length = sizes[0] or (0 if rng.random() < empty else rng.randint(1, 3))
    return [random_value(rng, sizes[1:], empty) for _ in range(length)]
