"""Ways to spoil a batch. Each changes a draft's columns or options in place.

Whether the result is an error depends on the rules: a missing key may well be allowed.
"""

import dataclasses

import numpy as np
import torch

import anybatch as ab
from differential import arrays, trees


def put(rng, draft, value):
    """Give one field of one sample another value."""
    column = draft.columns[rng.choice(draft.fields).path]
    column[rng.randrange(len(column))] = value


def change_array(rng, draft, change):
    """Replace one NumPy array or list of numbers, or else any value, by a changed array."""
    cells = [
        (column, row)
        for column in draft.columns.values()
        for row, value in enumerate(column)
        if type(value) is np.ndarray and value.ndim and value.size and value.dtype.kind in "iuf"
    ]
    if not cells:
        put(rng, draft, change(np.ones(2, "f4")))
        return
    column, row = rng.choice(cells)
    column[row] = change(column[row])


def change_rule(rng, draft, **arguments):
    """Give one `Pad`, or else any field's rule, other arguments."""
    rules = draft.options["rules"]
    pads = [pattern for pattern, rule in rules.items() if type(rule) is ab.Pad]
    if pads:
        pattern = rng.choice(pads)
        rules[pattern] = dataclasses.replace(rules[pattern], **{"dtype": None, **arguments})
    else:
        rules[rng.choice(draft.fields).path] = ab.Pad(**arguments)


def longer_axis(rng, draft):
    change_array(rng, draft, lambda array: array.repeat(9, rng.randrange(array.ndim)))


def other_rank(rng, draft):
    change_array(rng, draft, rng.choice([lambda array: array[None], lambda array: array[0, ...]]))


def extreme_values(rng, draft):
    value = rng.choice([2**40, 2**63 - 1, np.uint64(2**64 - 1), -(2**40), 1e300, 0.5, np.nan, 1j])
    change_array(rng, draft, lambda array: np.full(array.shape, value))


def overflow_when_shifted(rng, draft):
    shifted = [field for field in draft.fields if getattr(field.rule, "shift", None)]
    if not shifted:
        extreme_values(rng, draft)
        return
    field, dtype = rng.choice(shifted), rng.choice(["uint8", "int32", "int64"])
    draft.columns[field.path] = [np.full(field.shape, np.iinfo(dtype).max, dtype)] * draft.count


def extreme_number(rng, draft):
    put(rng, draft, rng.choice([2**70, [2**63], [1, 2**70], [0.5, 2**53 + 1], 2**53 + 1]))


def no_common_dtype(rng, draft):
    dtype = rng.choice(["U4", "M8[s]", "O"])
    change_array(rng, draft, lambda array: np.ones(array.shape, "i8").astype(dtype))


def masked_cells(rng, draft):
    change_array(rng, draft, lambda array: np.ma.masked_array(array, True))


def other_framework(rng, draft):
    form = rng.choice(
        [arrays.tensor, arrays.tensor_in_graph, arrays.jax_array, arrays.strict_array]
    )
    change_array(rng, draft, lambda array: form(np.ones(array.shape, "f4")))


def other_kind(rng, draft):
    odd = ["text", 3, {"k": 1}, (1, 2), [], [[1], [2, 3]], [1, "a"], [1, None], [1, [2]]]
    put(rng, draft, rng.choice([*odd, torch.eye(2).to_sparse()]))


def gap(rng, draft):
    put(rng, draft, rng.choice([None, trees.ABSENT]))


def other_container(rng, draft):
    branches = list(trees.branches(draft.root))
    if branches:
        branch = rng.choice(branches)
        column = draft.columns.setdefault(branch.path, [branch.container] * draft.count)
        column[rng.randrange(draft.count)] = rng.choice([dict, tuple, list, None])


def unfit_pad_value(rng, draft):
    change_rule(rng, draft, value=rng.choice([0.5, -1, 300, 2**40, 1e300, "a", float("nan")]))


def narrow_dtype(rng, draft):
    change_rule(rng, draft, value=0, dtype=rng.choice(["uint8", "bool", "int8"]))


def added_key_in_use(rng, draft):
    change_rule(rng, draft, mask=rng.choice(["x", "y", "a", "real"]))


def unsuitable_rule(rng, draft):
    choices = [ab.Stack(), ab.Pad(axes=3), ab.Pad(size=1), ab.Concat(2), ab.Concat(), ab.Pad()]
    draft.options["rules"][rng.choice(draft.fields).path] = rng.choice(choices)


def misspelled_pattern(rng, draft):
    draft.options["rules"][rng.choice(draft.fields).path + "z"] = ab.Pad()


def too_many_samples(rng, draft):
    draft.options["rows"] = max(draft.count - 1, 1)


def too_many_bytes(rng, draft):
    draft.options["max_bytes"] = rng.choice([0, 16, 64, 256])


IN_SAMPLES = [
    *[longer_axis, other_rank, extreme_values, other_kind, gap] * 2,
    overflow_when_shifted,
    extreme_number,
    no_common_dtype,
    masked_cells,
    other_framework,
    other_container,
]
IN_OPTIONS = [
    unfit_pad_value,
    narrow_dtype,
    added_key_in_use,
    unsuitable_rule,
    misspelled_pattern,
    too_many_samples,
    too_many_bytes,
]
