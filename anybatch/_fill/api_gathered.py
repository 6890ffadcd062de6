"""One gather for a whole field, by an index made on the host: for small arrays in any layout."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column, arrays_in
from anybatch._dtypes.names import DType, dtype_of
from anybatch._fill.api_workshop import Workshop, can_be_indexed, filled_on_host
from anybatch._fill.residents import with_arrays
from anybatch._frameworks.adapter import Adapter
from anybatch._plan.placement import Placement
from anybatch._plan.plan import FieldPlan

_INDEX = np.dtype("int32")
_MOST_PER_ARRAY = 1 << 14  # elements. For more, the index takes longer to make than a few launches


def can_gather(column: Column, field: FieldPlan) -> bool:
    """Tell whether the arrays are small enough for an index entry per element."""
    sizes = [math.prod(array.shape) for source in column.sources for array in arrays_in(source)]
    entries = max(sum(sizes), math.prod(field.placement.shape))
    most = min(_MOST_PER_ARRAY * len(sizes), np.iinfo(_INDEX).max - 1)
    return 0 < entries <= most and can_be_indexed(field.schema.cast.dtype)


def gathered(shop: Workshop, column: Column, field: FieldPlan, target: Adapter) -> Any:
    """Return the values of a field that `can_gather`, in its dtype."""
    arrays = [array for source in column.sources for array in arrays_in(source)]
    on_host: list[int] = []
    by_dtype: dict[DType, list[int]] = {}
    for place, array in enumerate(arrays):
        is_host = isinstance(array, np.ndarray)
        group = on_host if is_host else by_dtype.setdefault(dtype_of(array), [])
        group.append(place)

    # The filler comes first, so that an index of 0 stands for it.
    xp, from_host = shop.xp, [shop.filler, *(shop.cast_on_host(arrays[i]) for i in on_host)]
    runs = [shop.upload(np.concatenate(from_host, axis=None))]
    for group in by_dtype.values():
        runs.append(shop.cast(xp.concat([_flat(xp, arrays[i]) for i in group])))
    order = on_host + [place for group in by_dtype.values() for place in group]

    index = _index(column, field, target, _numbered(arrays, order))
    flat = xp.take(xp.concat(runs), shop.upload(index.ravel()), axis=0)
    return shop.own_copy(xp.reshape(flat, index.shape))


def _flat(xp: Any, array: Any) -> Any:
    return xp.reshape(array, (math.prod(array.shape),))


def _numbered(arrays: list[Any], order: list[int]) -> list[NDArray[Any]]:
    """Return, in each array's shape, numbers that count from 1 through the arrays in `order`."""
    numbers, start = {}, 1
    for place in order:
        shape = tuple(arrays[place].shape)
        stop = start + math.prod(shape)
        numbers[place] = np.arange(start, stop, dtype=_INDEX).reshape(shape)
        start = stop
    return [numbers[place] for place in range(len(arrays))]


def _index(
    column: Column, field: FieldPlan, target: Adapter, numbers: list[NDArray[Any]]
) -> NDArray[Any]:
    """Batch the elements' numbers just as their values are to be batched."""
    column = column._replace(
        sources=with_arrays(column.sources, numbers), dtype=_INDEX, dtypes=(_INDEX,), masked=False
    )
    schema = field.schema._replace(cast=field.schema.cast._replace(dtype=_INDEX), filler=None)
    field = field._replace(schema=schema, placement=_of_the_values(field.placement))
    return filled_on_host(column, field, target)


def _of_the_values(placement: Placement) -> Placement:
    """Return a placement without what follows a concatenation: the shift, and filler at the end."""
    if placement.concat is None:
        return placement
    shape = list(placement.shape)
    shape[placement.concat] = placement.total()
    return placement._replace(shape=tuple(shape), filler_from=None, shift=None)
