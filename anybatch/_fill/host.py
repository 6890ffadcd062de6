"""The host fill: each element is copied once, through a NumPy view, straight to its place."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column
from anybatch._columns.sparse import Sparse
from anybatch._dtypes.casts import assign
from anybatch._fill.pieces import pieces
from anybatch._fill.shifts import checked_offsets
from anybatch._fill.threads import Copies
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel import kernel
from anybatch._kernel.python import Later
from anybatch._kernel.sources import Dense, Ragged
from anybatch._plan.placement import Placement
from anybatch._plan.plan import FieldPlan


def fill_host(
    out: NDArray[Any], column: Column, field: FieldPlan, target: Adapter, copies: Copies
) -> None:
    """Write all of `out`: the column's values, cast and shifted, and the filler around them.

    It is complete once the copies are finished.
    """
    placement, filler, later = field.placement, field.schema.filler, copies.later
    sources = column.sources
    if placement.concat is not None:
        _concatenate(out, column, field, target, copies)
    elif not column.dtypes or (type(sources) is list and _needs_pieces(column)):
        out[...] = _or_zero(filler, out)
        _copy_pieces(out, column, placement, filler, later)
    else:
        corners = placement.corners()
        kernel.stack(out, sources, placement.shapes, corners, filler, later, placement.rows)
        if column.masked:
            copies.finish()
            np.copyto(out, _or_zero(filler, out), where=holes_in(sources, placement))
    if placement.axes and placement.mode != "constant" and out.size:
        copies.finish()
        _extend(out, placement)


def holes_in(source: Ragged, placement: Placement) -> NDArray[np.bool_]:
    """Return where in a padded array the null cells of a ragged source lie."""
    holes, corners = np.empty(placement.shape, bool), placement.corners()
    kernel.stack(holes, source.holes, placement.shapes, corners, None, None, placement.rows)
    return holes


def _needs_pieces(column: Column) -> bool:
    return column.nested or column.sparse or column.masked


def _or_zero(filler: NDArray[Any] | None, out: NDArray[Any]) -> NDArray[Any]:
    return np.zeros((), out.dtype) if filler is None else filler


def _concatenate(
    out: NDArray[Any], column: Column, field: FieldPlan, target: Adapter, copies: Copies
) -> None:
    placement, sources, shift = field.placement, column.sources, field.placement.shift
    axis, real = placement.concat or 0, out
    if placement.sized:
        real_part, filler_part = placement.real_and_filler()
        real = out[real_part]
        if shift and shift.filler is not None:
            out[filler_part] = placement.along_the_joint(shift.filler[None], shift.per_entry)
        else:
            out[filler_part] = _or_zero(field.schema.filler, out)
    if column.nested or column.sparse or not column.dtypes:
        _copy_pieces(out, column, placement, None, copies.later)
    elif isinstance(sources, np.ndarray):
        rows = np.moveaxis(sources, 0, axis)
        assign(real.reshape(rows.shape), rows)  # splitting an axis never copies
    elif real.flags.c_contiguous:
        kernel.concatenate(real, sources, axis, copies.later)
    elif isinstance(sources, Dense | Ragged):  # the kernel writes whole arrays only
        joined = np.empty(real.shape, real.dtype)
        kernel.concatenate(joined, sources, axis)
        real[...] = joined
    else:  # so here the filler goes through it too
        kernel.concatenate(out, [*sources, out[filler_part].copy()], axis, copies.later)
    if shift:
        copies.finish()
        assert shift.counts is not None  # it is `None` only in a stored layout
        if not kernel.shift(real, axis, placement.shapes, shift.offsets, shift.counts):
            real += checked_offsets(real, shift, column, field, target)  # sentinels, or an error


def _copy_pieces(
    out: NDArray[Any],
    column: Column,
    placement: Placement,
    filler: NDArray[Any] | None,
    later: Later,
) -> None:
    """Copy one array at a time, as lists of arrays, sparse arrays and masked arrays need."""
    if not column.dtypes:  # there are only empty lists
        return
    homes = placement.homes()
    for region, piece in pieces(column, placement):
        there = out[homes[region.place]][region.destination]
        if type(piece) is Sparse:
            piece.write(there)
        elif isinstance(piece, np.ma.MaskedArray):
            assign(there, np.asarray(piece))
            np.copyto(there, _or_zero(filler, out), where=np.ma.getmaskarray(piece))
        elif there.flags.c_contiguous:
            kernel.stack(there[None], [piece], np.array([there.shape], np.int64), None, None, later)
        else:
            assign(there, np.asarray(piece))


def _extend(out: NDArray[Any], placement: Placement) -> None:
    """Fill the margins from the data, an axis at a time, so that the corners come out right."""
    for home, shape in zip(placement.homes(), placement.shapes.tolist(), strict=True):
        for axis in placement.axes:
            row = np.moveaxis(out[home], axis, 0)
            _, data = placement.window(axis, shape[axis])
            margins = (data.start, len(row) - data.stop)
            origins = np.pad(np.arange(data.start, data.stop), margins, placement.mode)
            for margin in (slice(data.start), slice(data.stop, None)):
                row[margin] = row[origins[margin]]
