"""Samples as the columns that `Batcher.columns` takes."""

import numpy as np
import pyarrow as pa
import torch


def table_of(rng, samples):
    """Return dicts as `{key: column}` or as an Arrow table."""
    keys = {key: None for sample in samples for key in sample}
    table = {key: column_of(rng, [sample.get(key) for sample in samples]) for key in keys}
    if len(table) > 1 and rng.random() < 0.02:
        return table | {rng.choice(list(table)): [0] * (len(samples) + 1)}  # a fault
    arrow = all(type(key) is str and isinstance(table[key], pa.Array) for key in table)
    return pa.table(table) if arrow else table


def column_of(rng, values):
    """Return the values in one of the forms that can hold them."""
    forms = [list, object_array]
    if all(type(value) is dict and value for value in values):
        forms += [lambda rows: table_of(rng, rows)] * 2
    if all(type(value) is np.ndarray for value in values) and are_alike(values):
        forms += [np.stack] * 4
    if all(type(value) is torch.Tensor for value in values) and are_alike(values):
        forms += [torch.stack] * 4
    if fit_arrow(values):
        forms += [pa.array] * 4
    return rng.choice(forms)(values)


def object_array(values):
    return np.fromiter(values, object, len(values))


def are_alike(values):
    dense = not any(getattr(value, "is_sparse", False) for value in values)
    return dense and len({(value.shape, value.dtype) for value in values}) == 1


def fit_arrow(values):
    if not all(value is None or type(value) in (int, float, bool, str, list) for value in values):
        return False
    try:
        pa.array(values)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return False
    return True
