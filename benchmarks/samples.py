"""The samples of the workloads. Each function makes one, in memory of its own."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.random import Generator


def image(rng: Generator, index: int, side: int = 224, dtype: str = "float32") -> Any:
    return rng.integers(0, 256, (3, side, side), np.uint8).astype(dtype)


def image_tensor(rng: Generator, index: int) -> Any:
    return torch.tensor(image(rng, index))


def view(rng: Generator, index: int, side: int = 224, dtype: str = "uint8") -> Any:
    """A crop of a photo, flipped in every other sample, and transposed to channels first."""
    photo = rng.integers(0, 256, (375, 500, 3), np.uint8).astype(dtype, copy=False)
    top, left = rng.integers(0, 375 - side), rng.integers(0, 500 - side)
    crop = photo[top : top + side, left : left + side]
    return (crop[:, ::-1] if index % 2 else crop).transpose(2, 0, 1)


def record(
    rng: Generator, index: int, arrays: int = 8, size: int = 16, dtype: str = "float32"
) -> dict[str, Any]:
    fields = {key: rng.random(size).astype(dtype) for key in _names(arrays)}
    return {**fields, "id": index, "weight": rng.random()}


def tensor_record(rng: Generator, index: int) -> dict[str, Any]:
    return _with_tensors(record(rng, index))


def tuple_record(rng: Generator, index: int) -> tuple[Any, ...]:
    return tuple(record(rng, index).values())


def ragged_record(rng: Generator, index: int) -> dict[str, Any]:
    """A record with one ragged field, for which a `Batcher` plans anew in every call."""
    return {**record(rng, index), "tags": np.arange(rng.integers(1, 8))}


def digit(rng: Generator, index: int) -> tuple[Any, int]:
    return torch.tensor(rng.random((28, 28), np.float32)), index


def tokens(rng: Generator, index: int, longest: int = 512, dtype: str = "int64") -> dict[str, Any]:
    length = rng.integers(16, longest + 1)
    return {
        "input_ids": rng.integers(1, 30000, length).astype(dtype),
        "token_type_ids": rng.integers(0, 2, length).astype(dtype),
    }


def token_tensors(rng: Generator, index: int) -> dict[str, Any]:
    return _with_tensors(tokens(rng, index))


def token_lists(rng: Generator, index: int) -> dict[str, Any]:
    return {key: value.tolist() for key, value in tokens(rng, index).items()}


def volume(rng: Generator, index: int, order: Any = "C") -> dict[str, Any]:
    voxels = rng.integers(-1000, 3000, (1, *rng.integers(96, 129, 3)), np.int16)
    return {"image": voxels.astype("float32" if index % 2 else "int16", order)}


def id_lists(rng: Generator, count: int, fewest: int, most: int, ids: int = 1000) -> Any:
    """An Arrow column of `count` lists of ids. None is 0, which is left for padding."""
    return lists_of(rng, count, fewest, most, lambda total: rng.integers(1, ids, total))


def lists_of(
    rng: Generator, count: int, fewest: int, most: int, items: Callable[[int], Any]
) -> Any:
    """An Arrow column of `count` lists, given what makes so many items."""
    import pyarrow as pa

    offsets = np.concatenate([[0], rng.integers(fewest, most + 1, count).cumsum()])
    return pa.ListArray.from_arrays(offsets.astype(np.int32), items(offsets[-1]))


@cache
def _names(count: int) -> list[str]:
    """Return keys that all records share, as they would share a dataset's literal strings."""
    return [f"field{n}" for n in range(count)]


def _with_tensors(sample: dict[str, Any]) -> dict[str, Any]:
    return {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in sample.items()}
