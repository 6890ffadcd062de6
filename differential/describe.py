"""Writing a result down as plain data, which two processes can compare."""

import hashlib
import re
from collections.abc import Mapping

import attrs
import jax
import ml_dtypes
import numpy as np
import torch

import anybatch as ab
from differential import trees

MOST_VALUES = 200  # a larger array is written as a digest


def describe(value):
    """Return a tree's containers, keys and leaves. Each dict key names a kind of difference."""
    if isinstance(value, np.ndarray | np.generic | torch.Tensor | jax.Array):
        return describe_array(value)
    if hasattr(value, "__array_namespace__"):
        return describe_array(value)
    children = children_of(value)
    if children is None:
        return {"type": type(value).__name__, "values": text_of(value)}
    return {
        "type": type(value).__name__,
        "factory": text_of(getattr(value, "default_factory", None)),
        "keys": sorted(map(repr, children)),
        "key order": list(map(repr, children)),
        "children": {repr(key): describe(child) for key, child in children.items()},
    }


def children_of(value):
    if isinstance(value, Mapping):
        return value
    if isinstance(value, trees.Named):
        return value._asdict()
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, trees.Attributed):
        return attrs.asdict(value, recurse=False)
    if isinstance(value, trees.Frozen | trees.Registered):
        return vars(value)
    return None


def describe_array(array):
    host = to_numpy(array)
    if host.size <= MOST_VALUES or host.dtype.hasobject:
        values = text_of(host.tolist())
    else:
        values = hashlib.sha1(host.tobytes()).hexdigest()
    return {
        "type": f"{type(array).__module__}.{type(array).__name__}",
        "dtype": str(host.dtype)
        if host.dtype.names
        else (host.dtype.str, host.dtype.type.__name__),
        "shape": host.shape,
        "values": values,
        "requires_grad": getattr(array, "requires_grad", False),
        "sharding": str(getattr(array, "sharding", None)),
        "contiguity": host.flags.c_contiguous,
    }


def to_numpy(array):
    if isinstance(array, torch.Tensor):
        dense = array.detach().to_dense()
        if dense.dtype is torch.bfloat16:
            return dense.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return dense.numpy(force=True)
    if isinstance(array, np.ndarray | np.generic | jax.Array):
        return np.asanyarray(array)
    return np.from_dlpack(array)


def describe_state(value):
    """Return what a layout pickles, in which the order of a dict's keys has no meaning."""
    if isinstance(value, dict):
        return {"children": {repr(key): describe_state(child) for key, child in value.items()}}
    if isinstance(value, ab.Adapter):
        return {"values": value.name}
    return {"values": text_of(value)}


def describe_error(error):
    return {
        "class": type(error).__name__,
        "path": getattr(error, "path", None),
        "samples": getattr(error, "samples", None),
    }


def text_of(value):
    return without_addresses(repr(value))


def without_addresses(text):
    return re.sub(r" at 0x[0-9a-f]+", "", text) if " at 0x" in text else text
