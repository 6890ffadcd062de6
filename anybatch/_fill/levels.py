"""Padding lists that are ragged inside a sample, by giving each innermost list a row."""

import math

import numpy as np

from anybatch._columns.columns import Column, Holders
from anybatch._plan.placement import Placement
from anybatch._storage.lists import offsets_of
from anybatch._storage.store import as_array


def innermost(column: Column, placement: Placement) -> tuple[Column, Placement]:
    """Return the column of the innermost lists, and their place in the batch's array.

    That array is then taken as flat on all its axes before theirs.
    """
    lengths, lists, _ = column.sources
    rows = np.arange(len(column.shapes)) if placement.rows is None else placement.rows
    indices, kept = np.asarray(as_array(column.holders.indices)), np.ones(len(rows), bool)
    for own, size in zip(lengths, placement.shape[1:], strict=False):
        offsets = offsets_of(own)
        firsts = placement.corner(size - own) - offsets[:-1]
        places = firsts.repeat(own) + np.arange(offsets[-1])  # negative, or too large, if cut
        rows, indices = rows.repeat(own) * size + places, indices.repeat(own)
        kept = kept.repeat(own) & (places >= 0) & (places < size)
    if not kept.all():
        lists, rows, indices = lists.only(kept), rows[kept], indices[kept]

    before, room = placement.shape[: len(lengths) + 1], placement.shape[len(lengths) + 1 :]
    count, axes = math.prod(before), tuple(range(len(room)))
    flat = placement._replace(
        shape=(count, *room), shapes=lists.shapes, row_count=count, rows=rows, axes=axes
    )
    holders, masked = Holders(indices, rows), lists.holes is not None
    changes = {"sources": lists, "shapes": lists.shapes, "nested": False, "masked": masked}
    return column._replace(holders=holders, **changes), flat
