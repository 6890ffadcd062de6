"""Making the arrays that rules add beside a field: masks, lengths, offsets and so on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column
from anybatch._dtypes.casts import first_changed
from anybatch._fill import errors
from anybatch._fill.host import holes_in
from anybatch._fill.pieces import pieces
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel.python import Later
from anybatch._kernel.sources import Ragged
from anybatch._plan.placement import Placement
from anybatch._plan.plan import Cast
from anybatch._workers.allocator import Allocator


def mask_of(
    column: Column, placement: Placement, memory: Allocator, later: Later | None
) -> NDArray[Any]:
    """Return a field's mask, which is false on masked cells too. Marking it may be put off."""
    mask = placement.mask(memory.allocate, later)
    if column.masked and type(column.sources) is Ragged:
        mask &= ~holes_in(column.sources, placement)
    elif column.masked:
        homes = placement.homes()
        for region, piece in pieces(column, placement):
            if isinstance(piece, np.ma.MaskedArray):
                mask[homes[region.place]][region.destination] = ~np.ma.getmaskarray(piece)
    return mask


def cast_table(table: NDArray[Any], cast: Cast, path: str, target: Adapter) -> NDArray[Any]:
    """Return a mask or a table of sizes in its planned dtype, or fail if that can't hold it."""
    if not cast.risky:
        return table
    if wrong := first_changed(table, cast.dtype, rounds=False):
        raise errors.size_would_change(path, wrong[0], cast, target)
    return table.astype(cast.dtype)
