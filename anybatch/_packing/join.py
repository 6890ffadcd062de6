"""Joining arrays end to end without changing a value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import assign, first_changed
from anybatch._dtypes.join import join_with_numbers
from anybatch._dtypes.names import canonical
from anybatch._packing import errors

Array = NDArray[Any]


class Numbers(np.ndarray[Any, Any]):
    """An array read from Python numbers, which take the dtype of the arrays beside them."""


def concatenate(parts: Sequence[Array], key: Any, samples: Sequence[int]) -> Array:
    """Return the parts of the field `key` as one fresh array. `samples` has each part's sample."""
    dtypes = tuple({part.dtype: None for part in parts})
    if dtypes == (canonical(dtypes[0]),):
        return np.asarray(np.concatenate(parts))

    typed = tuple({part.dtype: None for part in parts if type(part) is not Numbers})
    numbers = [(part.dtype, np.asarray(part)) for part in parts if type(part) is Numbers]
    dtype = join_with_numbers(typed, numbers)
    if dtype is None:
        raise errors.no_common_dtype(key, samples, dtypes)
    casts = []
    for part, sample in zip(parts, samples, strict=True):
        if changed := first_changed(part, dtype, rounds=False):
            raise errors.value_would_change(key, sample, changed[0], dtype)
        cast = np.empty(part.shape, dtype)
        assign(cast, part)
        casts.append(cast)
    return np.concatenate(casts)
