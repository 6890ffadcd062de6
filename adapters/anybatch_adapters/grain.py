"""Packing as a step of a Grain pipeline."""

from typing import Any

import grain

import anybatch

__all__ = ["pack"]


def pack(dataset: Any, size: int, **options: Any) -> grain.IterDataset:
    """Pack a Grain dataset's samples into rows, as a dataset that checkpoints with its pipeline.

    Under `mp_prefetch`, each worker packs its own share of the samples.

    Args:
        dataset: An `IterDataset`, or a `MapDataset`, which is read by `to_iter_dataset()`.
        size: The length of each row.
        **options: Those of `anybatch.pack`. The result is always resumable.

    Raises:
        BatchError: An option is invalid, or `dataset` is not Grain's.
    """
    if isinstance(dataset, grain.MapDataset):
        dataset = dataset.to_iter_dataset()
    if not isinstance(dataset, grain.IterDataset):
        raise anybatch.BatchError(
            f"dataset must be a Grain MapDataset or IterDataset, not a {type(dataset).__name__}. "
            "For any other iterable, call anybatch.pack"
        )
    anybatch.pack([], size, **options)  # refuses a bad option here, and not in a worker
    options.pop("resumable", None)
    return _PackDataset(dataset, size, options)


class _PackDataset(grain.IterDataset):  # type: ignore[misc]
    def __init__(self, parent: grain.IterDataset, size: int, options: dict[str, Any]) -> None:
        super().__init__(parent)
        self._size, self._options = size, options

    def __iter__(self) -> grain.DatasetIterator:
        (parent,) = self.parents
        return _PackIterator(iter(parent), self._size, self._options)

    def __str__(self) -> str:
        return f"anybatch.pack(size={self._size})"


class _PackIterator(grain.DatasetIterator):  # type: ignore[misc]
    def __init__(self, parent: grain.DatasetIterator, size: int, options: dict[str, Any]) -> None:
        super().__init__(parent)
        self._rows = anybatch.pack(parent, size, resumable=True, **options)
        self._failed = False

    def __next__(self) -> dict[Any, Any]:
        # Grain's iterators may be asked again after an error. Ours would seem to have ended.
        if self._failed:
            raise anybatch.BatchError("pack can't go on after an error. Call set_state first")
        try:
            return next(self._rows)
        except BaseException as error:
            self._failed = not isinstance(error, StopIteration)
            raise

    def get_state(self) -> dict[str, Any]:
        return self._rows.state_dict()

    def set_state(self, state: dict[str, Any]) -> None:
        self._rows.load_state_dict(state)
        self._failed = False
