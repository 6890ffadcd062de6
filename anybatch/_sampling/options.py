"""The budget sampler's arguments, checked."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from anybatch._errors import BatchError, ShapeError, spans
from anybatch._options.arguments import one_of, whole_number
from anybatch._sampling.schedule import Integers, round_up

Cost = Literal["padded", "sum"]
LARGEST = 2**63 - 1


@dataclass
class SamplerOptions:
    """All that decides the batches, beside the lengths. Building it checks and converts them."""

    max_elements: Any  # an int, or a list with one for each column of the lengths
    max_samples: int | None
    buckets: Any  # a sorted list of ints, or None
    shuffle: bool
    seed: int
    world_size: int
    cost: Cost
    multiple_of: int
    aligned: bool

    def __post_init__(self) -> None:
        one_of("cost", self.cost, get_args(Cost))
        one_of("shuffle", self.shuffle, (True, False))
        one_of("aligned", self.aligned, (True, False))
        self.seed = whole_number("seed", self.seed, least=0)
        self.world_size = whole_number("world_size", self.world_size, least=1)
        self.multiple_of = whole_number("multiple_of", self.multiple_of, least=1)
        self.max_elements = _budgets(self.max_elements, self.cost)
        if self.max_samples is not None:
            self.max_samples = whole_number("max_samples", self.max_samples, least=1)
            if self.max_samples < self.multiple_of:
                raise BatchError(
                    f"max_samples must be at least multiple_of={self.multiple_of}, "
                    f"not {self.max_samples}"
                )
        if self.buckets is not None:
            self.buckets = _buckets(self.buckets, self.cost)
        elif self.aligned:
            raise BatchError(
                'aligned=True needs cost="padded" and buckets: the sizes given to Pad(buckets=...)'
            )

    @property
    def budgets(self) -> list[int]:
        """The budget of each column of the lengths."""
        return self.max_elements if isinstance(self.max_elements, list) else [self.max_elements]

    def most_rows(self, samples: int) -> int:
        """Return the most rows that any batch of so many samples may have, as a multiple."""
        most = round_up(samples, self.multiple_of)
        if self.max_samples is None:
            return most
        return min(most, self.max_samples - self.max_samples % self.multiple_of)


def checked_lengths(values: Any, options: SamplerOptions) -> Integers:
    """Return the lengths as an array: flat for one budget, or with a column for each of several."""
    if isinstance(options.max_elements, list):
        return _whole_numbers("lengths", values, least=0, columns=len(options.budgets))
    hint = '\nSeveral lengths per sample need cost="sum", and as many budgets in max_elements.'
    return _whole_numbers("lengths", values, least=0, hint_for_columns=hint)


def fingerprint(lengths: Integers) -> str:
    """Return a short text that differs for other lengths."""
    digest = hashlib.sha256(np.ascontiguousarray(lengths, "<i8").ravel().data).hexdigest()
    return f"{len(lengths)} lengths, sha256 {digest[:16]}"


def refuse_longer(lengths: Integers, most: int, limit: str, fix: str) -> None:
    """Raise a `ShapeError` that names the samples longer than `most`, if there are any."""
    if too_long := np.flatnonzero(lengths > most).tolist():
        raise ShapeError(
            f"too long for {limit}: {spans(too_long)}, of length up to {lengths.max()}\n"
            f"{fix}, or shorten or leave out such samples.",
            samples=too_long,
        )


def _budgets(value: Any, cost: Cost) -> int | list[int]:
    several = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    if not several:
        return whole_number("max_elements", value, least=1)
    if cost != "sum":
        raise BatchError(f'max_elements must be one integer unless cost="sum", not {value!r}')
    budgets: list[int] = _whole_numbers("max_elements", value, least=1).tolist()
    if not budgets:
        raise BatchError("max_elements must hold at least one budget")
    return budgets


def _buckets(values: Any, cost: Cost) -> list[int]:
    if cost == "sum":
        raise BatchError('buckets must be None with cost="sum", which pads no sample')
    buckets = sorted(set(_whole_numbers("buckets", values, least=1).tolist()))
    if not buckets:
        raise BatchError("buckets must hold at least one size, or be None")
    return buckets


def _whole_numbers(
    name: str, values: Any, *, least: int, columns: int | None = None, hint_for_columns: str = ""
) -> Integers:
    """Return any iterable of ints as an array: a flat one, or one with so many columns."""
    row_shape: tuple[int, ...]
    if columns is None:
        row_shape, wanted = (), f"{name} must be a flat sequence of ints"
    else:
        row_shape, wanted = (columns,), f"{name} must be rows of {columns} ints, one per budget"
    if isinstance(values, Mapping):
        raise BatchError(f"{wanted}, not a mapping")
    try:
        array = np.asarray(values if hasattr(values, "__array__") else list(values))
    except (TypeError, ValueError) as error:
        raise BatchError(f"{wanted}: {error}") from None
    if array.shape == (0,):
        return np.zeros((0, *row_shape), np.int64)
    if array.ndim == 0 or array.shape[1:] != row_shape or array.dtype.kind not in "iu":
        hint = hint_for_columns if array.ndim == 2 else ""
        raise BatchError(f"{wanted}, not {array.dtype} of shape {array.shape}{hint}")
    if array.size and not least <= int(array.min()) <= int(array.max()) <= LARGEST:
        first = np.argwhere((array < least) | (array > LARGEST))[0, 0]
        raise BatchError(f"{wanted} from {least} up, but {name}[{first}] is {array[first]}")
    return array.astype(np.int64, copy=False)
