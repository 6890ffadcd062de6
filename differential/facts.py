"""What a case's samples hold, worked out in plain NumPy, to tell whether a difference is meant."""

import numpy as np

import anybatch as ab
from anybatch.extend import Preset
from differential import arrays, trees
from differential.describe import children_of, to_numpy


def rule_at(case, path):
    """Return the rule that holds at a path, or `None` if no pattern reaches it."""
    return Preset(rules=case.options["rules"]).rule_at(path)


def is_named_for_arrays(case, path):
    """Tell whether a `Stack`, `Pad` or `Concat` has a path for its pattern, with no wildcard."""
    return isinstance(case.options["rules"].get(path), ab.Stack | ab.Pad | ab.Concat)


def values_at(case, path):
    """Return the value at a path in each sample that has one, by the sample's index."""
    found = {index: _value_at(sample, path) for index, sample in enumerate(case.samples)}
    return {index: value for index, value in found.items() if value is not None}


def shift_of(case, path):
    """Return the path that a field is shifted by, or `None`."""
    return getattr(rule_at(case, path), "shift", None)


def with_negative_indices(case, path):
    """Return the samples in which a field has a negative number."""
    values = values_at(case, path)
    return tuple(index for index, value in values.items() if (as_array(value) < 0).any())


def with_indices_past_the_end(case, path):
    """Return the samples in which a shifted field points past the field that it is shifted by."""
    leader = shift_of(case, path)
    axis = getattr(rule_at(case, leader), "axis", 0)
    targets = {index: as_array(value) for index, value in values_at(case, leader).items()}
    lengths = {index: array.shape[axis] for index, array in targets.items() if array.size}
    indices = {index: as_array(value) for index, value in values_at(case, path).items()}
    return tuple(index for index, own in indices.items() if (own >= lengths.get(index, 0)).any())


def declares_its_added_keys(case, path):
    """Tell whether each key that a field adds is a field of its record, and always `None`."""
    above, rule = path.rpartition(".")[0], rule_at(case, path)
    names = [getattr(rule, what, None) for what in ("mask", "lengths", "offsets", "index")]
    records = [one for one in values_at(case, above).values() if type(one) in trees.RECORDS]
    declared = [children_of(record) for record in records]
    asked = [name for name in names if name]
    is_free = all(any(name in own for own in declared) for name in asked)
    return is_free and all(own.get(name) is None for own in declared for name in asked)


def holds(dtype, value):
    """Tell whether a numeric dtype holds a pad value as it is."""
    if isinstance(value, str):
        return False
    with np.errstate(all="ignore"):
        return np.array_equal(np.array(value).astype(dtype), value, equal_nan=True)


def as_array(value):
    """Return a number, a list or any of `arrays`' forms as NumPy."""
    if isinstance(value, list | tuple):
        return np.array([as_array(item) for item in value])
    if isinstance(value, bool | int | float | complex | arrays.Foreign):
        return np.asarray(value)
    return to_numpy(value)


def _value_at(value, path):
    if not path:
        return value
    for key, child in (children_of(value) or {}).items():
        if path == str(key):
            return child
        if path.startswith(f"{key}."):  # a key may have a dot in it
            return _value_at(child, path.removeprefix(f"{key}."))
    return None
