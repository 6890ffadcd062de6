"""Casting and fitting each array alone: the route that serves any field."""

from typing import Any

import numpy as np

from anybatch._columns.columns import Column, Nest
from anybatch._dtypes.names import DType, is_extension, number_kind
from anybatch._fill.api_workshop import Workshop
from anybatch._kernel.python import Shape
from anybatch._plan.plan import FieldPlan


def fitted_each(shop: Workshop, column: Column, field: FieldPlan) -> Any:
    """Return the values of a field, in its dtype."""
    placement = field.placement
    if placement.concat is not None:
        pairs = zip(column.sources, placement.shapes.tolist(), strict=True)
        parts = [_fit(shop, field, source, tuple(shape), 0) for source, shape in pairs]
        return shop.xp.concat(parts, axis=placement.concat)
    room = placement.shape[1:]
    rows = [shop.blank(room)] * placement.row_count
    for row, source in zip(placement.each_row(), column.sources, strict=True):
        rows[row] = _fit(shop, field, source, room, 0)
    return shop.xp.stack(rows)


def _fit(shop: Workshop, field: FieldPlan, source: Any, room: Shape, first_axis: int) -> Any:
    """Return a value, or an item of one, cast and grown or cut to the shape `room`."""
    if type(source) is not Nest:
        array = shop.cast(source)
        for axis in range(len(room)):
            array = _fit_axis(shop, field, array, axis, first_axis + axis, room[axis])
        return array
    if not source:
        return shop.blank(room)
    items = shop.xp.stack([_fit(shop, field, item, room[1:], first_axis + 1) for item in source])
    return _fit_axis(shop, field, items, 0, first_axis, room[0])


def _fit_axis(
    shop: Workshop, field: FieldPlan, array: Any, axis: int, sample_axis: int, size: int
) -> Any:
    """Grow or cut one axis of an array, which is `sample_axis` of the whole value."""
    length = array.shape[axis]
    if length == size:
        return array
    kept, data = field.placement.window(sample_axis, length)
    if length > size:
        return _part(array, axis, kept)
    margins = (data.start, size - data.stop)
    mode = field.placement.mode
    if mode != "constant" and length:
        origins = np.pad(np.arange(length, dtype=np.int32), margins, mode)
        if _can_be_indexed(shop.dtype):
            return shop.xp.take(array, shop.upload(origins), axis=axis)
        ends = (origins[: data.start].tolist(), origins[data.stop :].tolist())
        first, last = ([_part(array, axis, slice(at, at + 1)) for at in end] for end in ends)
        return shop.xp.concat([*first, array, *last], axis=axis)
    before, after = (
        shop.blank((*array.shape[:axis], width, *array.shape[axis + 1 :])) for width in margins
    )
    return shop.xp.concat([before, array, after], axis=axis)


def _part(array: Any, axis: int, span: slice) -> Any:
    return array[(*[slice(None)] * axis, span, ...)]


def _can_be_indexed(dtype: DType) -> bool:
    """Tell whether every library has `take` for a dtype. torch lacks it for a few."""
    if number_kind(dtype) == "u":
        return dtype.itemsize == 1
    return not is_extension(dtype) or dtype.name == "bfloat16"
