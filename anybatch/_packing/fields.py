"""Reading a field of one sample as a NumPy array, and joining such arrays.

A call to a `Batcher` for each would take longer than all the rest of `pack`. So the usual forms are
taken as they are, and every other form, every mix of dtypes and their errors are left to one.
"""

import reprlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._batcher import Batcher
from anybatch._columns.foreign import read_foreign
from anybatch._columns.labels import BARE, Labels
from anybatch._dtypes.names import canonical
from anybatch._errors import (
    BatchError,
    DTypeError,
    ShapeError,
    StructureError,
    error,
    shorten,
    spans,
)
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._options.rules import Concat
from anybatch._trees.kinds import ARRAY, kind_of

Array = NDArray[Any]

_FEW_NUMBERS = 1 << 24  # more are measured before they are read


class Numbers(np.ndarray[Any, Any]):
    """An array read from Python numbers, which take the dtype of the arrays beside them."""


def read_field(value: Any, key: Any, sample: int) -> tuple[Array, Labels]:
    """Return a field as an array with an axis, and its unit and names.

    The array is a copy: the source may reuse its memory.
    """
    if type(value) is np.ndarray and value.ndim:
        return np.array(value), BARE
    if type(value) in (list, tuple) and kernel.count_numbers([value]) < _FEW_NUMBERS:
        (numbers,) = kernel.read_numbers([value])
        if numbers is not None:
            return numbers.view(Numbers), BARE
        if _is_one_numpy_array(value):
            return np.array(value), BARE
    array, labels = _read_other(value, key, sample)
    if array is None or not array.ndim:
        problem = f"is {shown(value)}, not an array with an axis or a list of numbers"
        advice = "Remove it from the samples, or make it an array with one entry per element."
        raise fault(StructureError, key, [sample], problem, advice)
    return array, labels.joined_along(-array.ndim) if labels.entries else labels


def join(parts: Sequence[Array], key: Any, samples: Sequence[int]) -> Array:
    """Return the parts of the field `key` end to end. `samples` has each part's sample."""
    dtype = parts[0].dtype
    if dtype == canonical(dtype) and all(part.dtype == dtype for part in parts):
        return np.concatenate(parts)
    values = [part.tolist() if type(part) is Numbers else part for part in parts]
    try:
        return np.array(_concatenated(values))
    except BatchError as refusal:
        dtypes = shorten(" and ".join(sorted({str(part.dtype) for part in parts})))
        advice = f"Its row, of {spans(samples)}, has {dtypes}. Cast it to one dtype in all samples."
        at_fault = [samples[place] for place in refusal.samples]
        kind, problem = type(refusal), refusal.problem
        raise error(kind, str(key), problem, samples=at_fault, advice=advice) from refusal


def fault(
    kind: type[BatchError], key: Any, samples: Sequence[int], problem: str, advice: str
) -> BatchError:
    """Return the error for a field. Samples are named by their place in the stream."""
    return error(kind, str(key), f"of {spans(samples)} {problem}", samples=samples, advice=advice)


def shown(value: Any) -> str:
    return shorten(reprlib.repr(value))  # repr itself fails on a deep nest


def _is_one_numpy_array(items: Any) -> bool:
    """Tell whether a list holds only NumPy's numbers, or its arrays, of one dtype and shape."""
    first, *others = kernel.types(list(items)) or (object,)
    if others or first is not np.ndarray:
        return not others and issubclass(first, np.number) and items[0].dtype.kind != "m"
    is_small = len(items) * items[0].size < _FEW_NUMBERS
    return is_small and len({(item.dtype, item.shape) for item in items}) == 1


def _read_other(value: Any, key: Any, sample: int) -> tuple[Array | None, Labels]:
    if owner := owner_of(value):
        try:
            return np.array(owner.to_host(value)), BARE
        except BatchError as refusal:
            raise fault(type(refusal), key, [sample], "can't be read", str(refusal)) from refusal
    if kind_of(value) is ARRAY:
        with suppress(ValueError, TypeError):  # the `Batcher` words the error
            array, labels = read_foreign(value)
            if type(array) is np.ndarray:
                return array.copy(), labels
    elif not isinstance(value, list | tuple):
        return None, BARE
    joined = _read_nest(value, key, sample)
    if not isinstance(joined, np.ndarray):
        return None, BARE
    joined = np.array(joined)  # a plain array, also in a worker
    while isinstance(value, list | tuple) and value:  # all its arrays agree with the first
        value = value[0]
    if isinstance(value, int | float | complex) and not isinstance(value, np.generic):
        return joined.view(Numbers), BARE
    has_labels = kind_of(value) is ARRAY and not owner_of(value)
    return joined, read_foreign(value)[1] if has_labels else BARE


def _read_nest(value: Any, key: Any, sample: int) -> Any:
    try:
        return _concatenated([list(value) if type(value) is tuple else value])
    except ShapeError as refusal:
        advice = "Only the first axis is packed: pad the others first."
        raise fault(ShapeError, key, [sample], "has items of different shapes", advice) from refusal
    except DTypeError as refusal:
        problem, advice = f"{refusal.problem}, in sample {sample}", "Make it one array."
        raise error(DTypeError, str(key), problem, samples=[sample], advice=advice) from refusal
    except BatchError as refusal:
        advice = "Make it an array with no gaps, or remove it from the samples."
        problem = refusal.problem or f"can't be read: {refusal}"
        if "Concat()" in problem:  # a rule that the user never wrote
            problem = f"is {reprlib.repr(value)}, not an array with an axis or a list of numbers"
        raise fault(type(refusal), key, [sample], problem, advice) from refusal


def _concatenated(values: list[Any]) -> Any:
    return _concatenator()([{"field": value} for value in values])["field"]


@cache
def _concatenator() -> Batcher:
    return Batcher(to="numpy", rules={"field": Concat()}, threads=1)
