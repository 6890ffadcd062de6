"""The fastest loops that we could write for each workload, with no checks.

Those for large arrays use all of torch's threads, and write every batch into the same buffer.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from benchmarks.ring import Call, Ring, in_turn, prepared


def stack_into_buffer(ring: Ring) -> Call:
    tensors = prepared(ring, torch.as_tensor)
    return in_turn(partial(torch.stack, out=torch.stack(tensors[0])), tensors)


def copy_each_tensor(ring: Ring) -> Call:
    tensors = prepared(ring, torch.as_tensor)
    buffer = torch.stack(tensors[0])
    rows = buffer.unbind()

    def collate(samples: list[Any]) -> Any:
        for row, sample in zip(rows, samples, strict=True):
            row.copy_(sample)
        return buffer

    return in_turn(collate, tensors)


def copy_in_threads(ring: Ring) -> Call:
    arrays = prepared(ring, np.asarray)
    buffer = np.array(arrays[0], order="C")
    for_each_row = _in_threads()

    def collate(samples: list[Any]) -> Any:
        for_each_row(np.copyto, buffer, samples)
        return torch.from_numpy(buffer)

    return in_turn(collate, arrays)


def pad_volumes_in_threads(ring: Ring) -> Call:
    largest = np.max([sample["image"].shape for samples in ring for sample in samples], axis=0)
    buffer = np.zeros(len(ring[0]) * largest.prod(), np.float32)
    for_each_row = _in_threads()

    def place(row: Any, volume: Any) -> None:
        _, x, y, z = volume.shape
        row[:, :x, :y, :z] = volume
        row[:, :x, :y, z:] = row[:, :x, y:] = row[:, x:] = 0

    def collate(samples: list[Any]) -> Any:
        volumes = [sample["image"] for sample in samples]
        shape = len(volumes), *np.max([volume.shape for volume in volumes], axis=0)
        batch = buffer[: np.prod(shape)].reshape(shape)
        for_each_row(place, batch, volumes)
        return {"image": torch.from_numpy(batch)}

    return in_turn(collate, ring)


def records(ring: Ring) -> Call:
    return in_turn(lambda samples: _by_field(samples, _stacked_tensor), ring)


def ragged_records(ring: Ring) -> Call:
    def collate(samples: list[Any]) -> Any:
        joins = dict.fromkeys(samples[0], _stacked_tensor) | {"tags": _padded_by_mask}
        return {key: join([sample[key] for sample in samples]) for key, join in joins.items()}

    return in_turn(collate, ring)


def records_to_jax(ring: Ring) -> Call:
    import jax

    return in_turn(lambda samples: jax.device_put(_by_field(samples, _stacked_array)), ring)


def digits(ring: Ring) -> Call:
    def collate(samples: list[Any]) -> Any:
        images, labels = zip(*samples, strict=True)
        return torch.stack(images), torch.from_numpy(np.array(labels))

    return in_turn(collate, ring)


def tokens_by_row(ring: Ring) -> Call:
    return in_turn(lambda samples: _by_field(samples, _padded_by_row), ring)


def tokens_by_mask(ring: Ring) -> Call:
    return in_turn(lambda samples: _by_field(samples, _padded_by_mask), ring)


def token_lists(ring: Ring) -> Call:
    return in_turn(lambda samples: _by_field(samples, _padded_lists), ring)


def _in_threads() -> Callable[[Callable[[Any, Any], None], Any, list[Any]], None]:
    """Return a function that calls `write(row, sample)` for each sample, on lasting threads."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)

    def for_each_row(write: Callable[[Any, Any], None], batch: Any, samples: list[Any]) -> None:
        def work(share: int) -> None:
            start, stop = (len(samples) * n // threads for n in (share, share + 1))
            for index in range(start, stop):
                write(batch[index], samples[index])

        others = [pool.submit(work, share) for share in range(1, threads)]
        work(0)
        for other in others:
            other.result()

    return for_each_row


def _by_field(samples: list[Any], join: Callable[[list[Any]], Any]) -> dict[str, Any]:
    return {key: join([sample[key] for sample in samples]) for key in samples[0]}


def _stacked_array(column: list[Any]) -> Any:
    first = column[0]
    if isinstance(first, np.ndarray):  # faster than np.stack and np.array
        return np.concatenate(column).reshape(len(column), *first.shape)
    return np.fromiter(column, type(first), len(column))


def _stacked_tensor(column: list[Any]) -> Any:
    first = column[0]
    if isinstance(first, torch.Tensor):  # faster than torch.stack
        return torch.cat(column).view(len(column), *first.shape)
    return torch.from_numpy(_stacked_array(column))


def _padded_by_row(column: list[Any]) -> Any:
    array = np.zeros((len(column), max(map(len, column))), column[0].dtype)
    for row, values in enumerate(column):
        array[row, : len(values)] = values
    return torch.from_numpy(array)


def _padded_by_mask(column: list[Any]) -> Any:
    return _scattered(np.concatenate(column), column)


def _padded_lists(column: list[Any]) -> Any:
    # Faster than assigning each list to its row.
    values = np.fromiter(chain.from_iterable(column), np.int64, sum(map(len, column)))
    return _scattered(values, column)


def _scattered(values: Any, column: list[Any]) -> Any:
    """Return `values`, which are those of `column` end to end, as padded rows."""
    lengths = np.fromiter(map(len, column), np.int16, len(column))
    real = np.arange(lengths.max(), dtype=np.int16) < lengths[:, None]
    array = np.zeros(real.shape, values.dtype)
    array[real] = values
    return torch.from_numpy(array)
