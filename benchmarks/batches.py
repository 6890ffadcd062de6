"""What the benchmarks do with a finished batch: compare it, read it, or wait for it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def assert_equal(ours: Any, theirs: Any) -> None:
    """Assert that a peer's batch has our fields, less the masks, and that each equals ours."""
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    elif hasattr(theirs, "keys"):
        keys = set(theirs.keys())
        assert keys == {key for key in ours if key in keys or not key.endswith("_mask")}
        for key in keys:
            assert_equal(ours[key], theirs[key])
    else:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.dtype == theirs.dtype, f"ours is {ours.dtype}, and theirs {theirs.dtype}"
        assert np.array_equal(ours, theirs), "the shapes or values differ"


def fields(batch: Any) -> list[Any]:
    """Return the arrays of a batch that is one array or a flat dict."""
    return list(batch.values()) if isinstance(batch, dict) else [batch]


def map_fields(function: Callable[[Any], Any], batch: Any) -> Any:
    """Return what `function` makes of each array of a flat dict, or else of the whole batch."""
    if isinstance(batch, dict):
        return {key: function(array) for key, array in batch.items()}
    return function(batch)


def read(batch: Any) -> Any:
    """Read every element once, as a model's first layer would, and return the batch."""
    for tensor in fields(batch):
        torch.sum(tensor)
    return batch


def wait_for_jax(batch: Any) -> Any:
    """Return the batch once JAX's transfers have ended."""
    for array in fields(batch):
        array.block_until_ready()
    return batch
