"""The host fill: each element is copied once, through a NumPy view, straight to its place."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._adapter import Adapter
from anybatch._casts import assign, limits
from anybatch._checks import check_shifts, pieces
from anybatch._kernel import kernel
from anybatch._placement import Placement
from anybatch._tree import Leaf


def fill_host(out: NDArray[Any], leaf: Leaf, target: Adapter) -> None:
    column, placement = leaf.column, leaf.placement
    sources, axis = column.sources, placement.concat
    if column.nested or column.masked:
        _copy_pieces(out, leaf)
    elif axis is None:
        shapes, corners = placement.shapes, placement.corners()
        if placement.rows is not None:
            values = (
                sources if type(sources) is list else [sources[i, ...] for i in range(len(sources))]
            )
            by_row = dict(zip(placement.rows, values, strict=True))
            sources = [by_row.get(row) for row in range(placement.count)]
            shapes = placement.by_row(shapes)
            corners = None if corners is None else placement.by_row(corners)
        kernel.stack(out, sources, shapes, corners, leaf.filler)
    elif type(sources) is list:
        kernel.concatenate(out, sources, axis)
    else:
        rows = np.moveaxis(sources, 0, axis)
        assign(out.reshape(rows.shape), rows)
    if placement.axes and leaf.rule.mode != "constant" and out.size:
        _extend(out, placement, leaf.rule.mode)
    if placement.shifts:
        _shift(out, leaf, target)


def _copy_pieces(out: NDArray[Any], leaf: Leaf) -> None:
    filler = np.zeros((), out.dtype) if leaf.filler is None else leaf.filler
    placement, homes = leaf.placement, leaf.placement.homes()
    if placement.concat is None:
        out[...] = filler
    for region, piece in pieces(leaf):
        place = out[homes[region.value]][region.destination]
        masked = isinstance(piece, np.ma.MaskedArray)
        if place.flags.c_contiguous and not masked:
            shapes = np.array([place.shape], np.int64)
            kernel.stack(place[None], [piece], shapes, None, None)
        else:
            assign(place, np.asarray(piece))
        if masked:
            np.copyto(place, filler, where=np.ma.getmaskarray(piece))


def _extend(out: NDArray[Any], placement: Placement, mode: Any) -> None:
    """Fill the margins from the data, an axis at a time, so that the corners come out right."""
    for home, shape in zip(placement.homes(), placement.shapes.tolist(), strict=True):
        for axis in placement.axes:
            row, (_, data) = np.moveaxis(out[home], axis, 0), placement.window(axis, shape[axis])
            origins = np.pad(
                np.arange(data.start, data.stop), (data.start, len(row) - data.stop), mode
            )
            for margin in (slice(data.start), slice(data.stop, None)):
                row[margin] = row[origins[margin]]


def _shift(out: NDArray[Any], leaf: Leaf, target: Adapter) -> None:
    shifts = leaf.placement.shifts or []
    stretches = [out[home] for home in leaf.placement.homes()]
    if int(out.max()) + shifts[-1] > limits(out.dtype).max:
        check_shifts(leaf, target, [part.max() if part.size else None for part in stretches])
    # A shift may wrap in this dtype where the sums, which were checked, don't.
    for stretch, by in zip(stretches, np.array(shifts).astype(out.dtype), strict=True):
        stretch += by
