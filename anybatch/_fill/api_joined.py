"""One stack or concat for a whole field: the route of most fields."""

import math
from typing import Any

import numpy as np

from anybatch._columns.columns import Column
from anybatch._dtypes.casts import first_changed
from anybatch._dtypes.names import DType, dtype_of
from anybatch._fill.api_workshop import Workshop
from anybatch._plan.placement import Placement
from anybatch._plan.plan import FieldPlan


def can_join(shop: Workshop, column: Column, field: FieldPlan) -> bool:
    """Tell whether the values are residents of one dtype, to be fitted on one axis at most."""
    if column.nested or 0 in field.placement.shape:
        return False
    first, *others = _present(column).values()
    if any(isinstance(source, np.ndarray) for source in (first, *others)):
        return False
    if any(source.dtype != first.dtype for source in others):
        return False
    if field.placement.concat is not None:
        return True
    axes = _axes_to_fit(field.placement)
    if len(axes) > 1 or (axes and field.placement.mode != "constant"):
        return False
    # The cast comes last, so the filler must fit the samples' own dtype too.
    has_filler = axes or len(others) + 1 < field.placement.row_count
    return not (has_filler and first_changed(shop.filler, dtype_of(first), rounds=False))


def joined(shop: Workshop, column: Column, placement: Placement) -> Any:
    """Return the values of a field that `can_join`, in its dtype."""
    present = _present(column)
    sources = list(present.values())
    if placement.concat is not None:
        return shop.cast(shop.xp.concat(sources, axis=placement.concat))
    rows, dtype = placement.each_row(), dtype_of(sources[0])
    by_row = {rows[place]: source for place, source in present.items()}
    if axes := _axes_to_fit(placement):
        return shop.cast(_padded(shop, by_row, placement, axes[0], dtype))
    room = placement.shape[1:]
    parts = [
        by_row[r] if r in by_row else shop.blank(room, dtype) for r in range(placement.row_count)
    ]
    return shop.cast(shop.xp.stack(parts))


def _present(column: Column) -> dict[int, Any]:
    """Return the sources by place, but for empty ones on the host, such as `[]` gives."""
    sources = enumerate(column.sources)
    return {place: s for place, s in sources if not isinstance(s, np.ndarray) or s.size}


def _axes_to_fit(placement: Placement) -> list[int]:
    """Return the samples' axes on which any is smaller or larger than its row."""
    return np.flatnonzero((placement.shapes != placement.shape[1:]).any(axis=0)).tolist()


def _padded(
    shop: Workshop, by_row: dict[int, Any], placement: Placement, axis: int, dtype: DType
) -> Any:
    """Lay all rows end to end on the padded axis, with filler between them, and fold that axis."""
    xp, row_count, room = shop.xp, placement.row_count, placement.shape[1:]
    before, size, after = room[:axis], room[axis], room[axis + 1 :]
    parts, end = [], 0
    for row, source in by_row.items():
        length = source.shape[axis]
        kept, there = placement.window(axis, length)
        if gap := row * size + there.start - end:
            parts.append(shop.blank((*before, gap, *after), dtype))
        parts.append(source[(*[slice(None)] * axis, kept, ...)] if length > size else source)
        end = row * size + there.stop
    if gap := row_count * size - end:
        parts.append(shop.blank((*before, gap, *after), dtype))
    folded = xp.reshape(xp.concat(parts, axis=axis), (*before, row_count, size, *after))
    others = [other for other in range(folded.ndim) if other != axis]
    # Flattening puts the elements in C order, if moving the rows to the front has not left them so.
    flat = xp.reshape(xp.permute_dims(folded, (axis, *others)), (math.prod(placement.shape),))
    return xp.concat([xp.reshape(flat, placement.shape)])  # torch limits what a view may do
