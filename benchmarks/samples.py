"""The samples of the workloads."""

from typing import Any

import numpy as np
import torch


def images(count: int = 64, side: int = 224, dtype: str = "float32") -> list[Any]:
    rng = np.random.default_rng(0)
    return [(rng.random((3, side, side)) * 255).astype(dtype) for _ in range(count)]


def views(count: int = 64, side: int = 224, dtype: str = "uint8") -> list[Any]:
    """Crops of photos, half of them flipped, transposed to channels first."""
    rng, crops = np.random.default_rng(0), []
    for index in range(count):
        photo = rng.integers(0, 256, (375, 500, 3)).astype(dtype)
        top, left = rng.integers(0, 375 - side), rng.integers(0, 500 - side)
        crop = photo[top : top + side, left : left + side]
        crops.append((crop[:, ::-1] if index % 2 else crop).transpose(2, 0, 1))
    return crops


def records(count: int = 256, fields: int = 8, size: int = 16, dtype: str = "float32") -> list[Any]:
    rng = np.random.default_rng(0)
    keys = [f"field{n}" for n in range(fields)]
    return [
        {**{key: rng.random(size).astype(dtype) for key in keys}, "id": n, "weight": rng.random()}
        for n in range(count)
    ]


def as_tensors(samples: list[Any]) -> list[Any]:
    return [
        {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in sample.items()}
        for sample in samples
    ]


def ragged_records() -> list[Any]:
    """Records with one ragged field, which a `Batcher` plans anew in every call."""
    return [{**record, "tags": np.arange(1 + n % 7)} for n, record in enumerate(records())]


def digits(count: int = 8) -> list[Any]:
    return [(torch.rand(28, 28), n) for n in range(count)]


def tokens(count: int = 128, longest: int = 512, dtype: str = "int64") -> list[Any]:
    rng = np.random.default_rng(0)
    return [
        {
            "input_ids": rng.integers(1, 30000, length).astype(dtype),
            "token_type_ids": rng.integers(0, 2, length).astype(dtype),
        }
        for length in rng.integers(16, longest + 1, count)
    ]


def token_lists() -> list[Any]:
    return [{key: value.tolist() for key, value in sample.items()} for sample in tokens()]


def volumes(count: int = 8, order: Any = "C") -> list[Any]:
    rng = np.random.default_rng(0)
    made = (rng.integers(-1000, 3000, (1, *rng.integers(96, 129, 3))) for _ in range(count))
    return [{"image": v.astype(("int16", "float32")[n % 2], order)} for n, v in enumerate(made)]
