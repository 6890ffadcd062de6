"""Reading one field of one sample as a NumPy array."""

from collections.abc import Set
from typing import Any

import numpy as np

from anybatch._columns.columns import Nest, arrays_in
from anybatch._columns.labels import BARE, Labels
from anybatch._columns.limits import bytes_to_read
from anybatch._columns.sources import Reading, Refusal
from anybatch._errors import BatchError
from anybatch._frameworks.lookup import to_host
from anybatch._kernel import kernel
from anybatch._memory.limit import machine_memory
from anybatch._packing import errors
from anybatch._packing.join import Array, Numbers, concatenate
from anybatch._trees.kinds import ARRAY, LIST, NUMERIC, TUPLE, kind_of, leaf_kinds
from anybatch._trees.paths import TooDeep

_FEW_NUMBERS = 1 << 24  # more are measured before they are read

_ONLY_BARE = frozenset({BARE})


def read_field(value: Any, key: Any, sample: int) -> tuple[Array, Set[Labels]]:
    """Return a field as an array with an axis, and its labels.

    The array is a copy: the source may reuse its memory.
    """
    # The two usual forms need no `Reading`, which would take longer than all the rest of `pack`.
    if type(value) is np.ndarray and value.ndim:
        return np.array(value), _ONLY_BARE
    if type(value) is list and kernel.count_numbers([value]) < _FEW_NUMBERS:
        (numbers,) = kernel.read_numbers([value])
        if numbers is not None:
            return numbers.view(Numbers), _ONLY_BARE

    if not _is_numeric(value):
        raise errors.not_a_sequence(key, sample, value)
    if (size := bytes_to_read(value)) > machine_memory():
        raise errors.refused(key, sample, Refusal(BatchError, f"would take {size:,} bytes to read"))
    try:
        reading = Reading(value)
    except Refusal as refusal:
        raise errors.refused(key, sample, refusal) from refusal.__cause__
    if reading.masked:
        raise errors.masked(key, sample)
    array = _as_one_array(reading, key, sample)
    if not array.ndim:
        raise errors.not_a_sequence(key, sample, value)
    return array, reading.labels


def _is_numeric(value: Any) -> bool:
    """Tell whether a value is an array, or a nest of lists and tuples of arrays and numbers."""
    kind = kind_of(value)
    if kind not in (LIST, TUPLE):
        return kind is ARRAY
    try:
        return leaf_kinds(value, depth=0) <= NUMERIC
    except TooDeep:
        return False


def _as_one_array(reading: Reading, key: Any, sample: int) -> Array:
    """Return a copy of all that was read."""
    source = reading.source
    parts = _parts(reading, key, sample)
    if type(source) is not Nest:
        return parts[0].copy()
    if source.ragged:
        raise errors.ragged(key, sample)
    if source.empty:
        return Numbers(source.shape, bool)  # joins with every number
    if any(part.dtype == object for part in parts):
        raise errors.no_numeric_dtype(key, sample)
    flat = concatenate([part.reshape(-1) for part in parts], key, [sample] * len(parts))
    array = flat.reshape(source.shape)
    return array if reading.dtypes else array.view(Numbers)


def _parts(reading: Reading, key: Any, sample: int) -> list[Array]:
    """Return the arrays that were read, in order and on the host."""
    if any(kind.kind == "i" and array.dtype.kind == "f" for kind, array in reading.numbers):
        raise errors.no_numeric_dtype(key, sample)  # an int beyond 64 bits
    from_numbers = {id(array) for _, array in reading.numbers}
    try:
        return [
            array.view(Numbers) if id(array) in from_numbers else np.asarray(to_host(array))
            for array in arrays_in(reading.source)
        ]
    except BatchError as error:
        raise errors.unreadable(type(error), key, sample, error) from error
