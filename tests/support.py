"""What many tests share. Expected values here come from plain NumPy, never from anybatch."""

import dataclasses
import os
import subprocess
import sys
from collections import namedtuple
from collections.abc import Mapping
from pathlib import Path

import attrs
import ml_dtypes
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
Point = namedtuple("Point", "x y")

_iterators = []  # over the loaders with workers of the running test


@dataclasses.dataclass(frozen=True)
class Example:
    x: object
    y: object


@attrs.define
class Attributed:
    x: object
    y: object


def library_of(array):
    return type(array).__module__.partition(".")[0].replace("jaxlib", "jax")


def is_array(value):
    return hasattr(value, "shape") and not isinstance(value, np.generic | Mapping)


def host(array):
    """Any framework's array as NumPy."""
    if library_of(array) == "array_api_strict":
        return np.from_dlpack(array)
    if not hasattr(array, "detach"):
        return np.asarray(array)
    import torch

    name = str(array.dtype).removeprefix("torch.")
    if "float8" in name or name == "bfloat16":
        bits = array.detach().view(torch.int16 if name == "bfloat16" else torch.int8)
        return bits.numpy(force=True).view(getattr(ml_dtypes, name))
    return array.numpy(force=True)


def convert(array, to):
    """A NumPy array as a fresh array of a framework."""
    name = np.asarray(array).dtype.name
    array = np.array(array, name, order="C").view(name)  # the view turns ulonglong into uint64
    if to == "numpy":
        return array
    if to == "jax":
        import jax

        return jax.numpy.array(array)
    import torch

    if array.dtype.type.__module__ == "ml_dtypes":
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(
            getattr(torch, array.dtype.name)
        )
    return torch.from_numpy(array)


def held(dtype, to):
    """The dtype in which a target holds this one."""
    narrower = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "c8"}
    dtype = np.dtype(dtype)
    if to == "jax" and not sys.modules["jax"].config.jax_enable_x64:
        return np.dtype(narrower.get(dtype.name, dtype))
    return dtype


def check(array, expected, to="numpy", dtype=None):
    """Assert an array's framework, shape, dtype and values."""
    expected = np.asarray(expected, dtype)
    assert library_of(array) == to
    assert_same(host(array), expected.astype(held(expected.dtype, to)))


def assert_same(actual, expected):
    """Assert that two trees have the same containers, keys, types, dtypes and values."""
    if is_array(expected):
        assert is_array(actual)
        actual, expected = host(actual), host(expected)
        assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
        same = (actual == expected) | ((actual != actual) & (expected != expected))
        assert np.all(same), f"{actual} != {expected}"
        return
    if isinstance(expected, np.generic):  # one dtype may have two scalar types
        assert isinstance(actual, np.generic)
        return assert_same(np.asarray(actual), np.asarray(expected))
    assert type(actual) is type(expected)
    if isinstance(expected, Example | Attributed):
        assert_same((actual.x, actual.y), (expected.x, expected.y))
    elif isinstance(expected, Mapping):
        assert set(actual) == set(expected)
        for key in expected:
            assert_same(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert actual == expected or (actual != actual and expected != expected)


def loader(dataset, collate, workers=1, **options):
    """A real DataLoader that fails rather than hangs."""
    data = pytest.importorskip("torch.utils.data")
    options.setdefault("batch_size", len(dataset))
    timeout = 120 if workers else 0

    class Loader(data.DataLoader):
        def __iter__(self):
            iterator = super().__iter__()
            if workers:
                _iterators.append(iterator)
            return iterator

    return Loader(dataset, collate_fn=collate, num_workers=workers, timeout=timeout, **options)


def stop_workers():
    """End the workers of each `loader`.

    After an error a loader's iterator is in a cycle. The garbage collector would close its queues
    first, and then wait five seconds for each worker that it can no longer tell to stop.
    """
    while _iterators:
        _iterators.pop()._shutdown_workers()


def run_python(code, *arguments, **environment):
    """Run code in a fresh interpreter and return the finished process."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={**os.environ, **environment},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return done
