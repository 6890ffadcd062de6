"""Checking arguments, so that a bad one fails at once and by name."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from anybatch._dtypes.names import as_dtype, canonical
from anybatch._errors import BatchError, as_code


def whole_number(name: str, value: Any, least: int | None = None) -> int:
    """Check an option that must be an integer."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise BatchError(f"{name} must be an integer, not {value!r}")
    if least is not None and int(value) < least:
        raise BatchError(f"{name} must be at least {least}, not {value}")
    return int(value)


def whole_numbers(name: str, value: Any, least: int | None) -> int | tuple[int, ...]:
    """Check an option that must be an integer or several."""
    if isinstance(value, list | tuple | range) or np.ndim(value) == 1:
        if not len(value):
            raise BatchError(f"{name} is empty")
        return tuple(whole_number(name, item, least) for item in value)
    return whole_number(name, value, least)


def one_of(name: str, value: Any, choices: Sequence[Any]) -> None:
    """Check an option that must be one of a few values."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise BatchError(f"{name} must be one of {', '.join(map(as_code, choices))}, not {value!r}")


def dtype_option(name: str, value: Any) -> np.dtype[Any]:
    """Check an option that must be a dtype."""
    try:
        dtype = canonical(as_dtype(value))
    except BatchError as error:
        raise BatchError(f"{name}: {error}") from None
    if not dtype.itemsize or dtype.shape or dtype.name in ("datetime64", "timedelta64"):
        raise BatchError(f"{name} must be the dtype of one element, with its size or unit: {dtype}")
    return dtype
