"""Cutting the columns of a call into groups of samples, each of which is laid out by itself."""

from typing import Any

from anybatch._columns.columns import Column, Columns, Holders, Levels
from anybatch._kernel.sources import Dense, Ragged, Sizes


def group_of(columns: Columns, rows: range, row_count: int) -> Columns:
    """Return the columns of some samples, as if those were all."""
    fields = [column if column.site.alone else part_of(column, rows) for column in columns.fields]
    found = []
    for holders, values in columns.found:
        places, own = _among(holders, rows)
        found.append((own, values[places]))
    return Columns(
        columns.program, fields, found, columns.indices[rows.start : rows.stop], row_count
    )


def part_of(column: Column, rows: range) -> Column:
    """Return the part of a column in some rows. Its least and greatest sizes stay the whole's."""
    outer = []
    for level in column.outer:
        places, holders = _among(level.holders, rows)
        outer.append(_cut(level, places, holders, None, ()))
        rows = _items_of(level.shapes[:, 0], places)
    places, holders = _among(column.holders, rows)
    part = _cut(column, places, holders, _sources_at(column.sources, places), tuple(outer))
    return part if len(part.shapes) else part.emptied(part.largest)


def _cut(
    column: Column, places: slice, holders: Holders, sources: Any, outer: tuple[Column, ...]
) -> Column:
    values, shapes = column.values[places], column.shapes[places]
    return column._replace(
        holders=holders, values=values, sources=sources, shapes=shapes, outer=outer
    )


def _among(holders: Holders, rows: range) -> tuple[slice, Holders]:
    """Return the places of the samples in some rows, and those samples, with the rows from 0."""
    if holders.rows is None:
        places = slice(rows.start, rows.stop)
        return places, Holders(holders.indices[places])
    places = slice(*holders.rows.searchsorted([rows.start, rows.stop]).tolist())
    return places, Holders(holders.indices[places], holders.rows[places] - rows.start)


def _items_of(lengths: Sizes, places: slice) -> range:
    return range(int(lengths[: places.start].sum()), int(lengths[: places.stop].sum()))


def _sources_at(sources: Any, places: slice) -> Any:
    if type(sources) is Levels:
        ragged, lengths = sources.ragged[places], []
        for own in sources.lengths:
            lengths.append(own[places])
            items = _items_of(own, places)
            places = slice(items.start, items.stop)
        return Levels(tuple(lengths), sources.innermost[places], ragged)
    if hasattr(sources, "shape"):
        return sources[places, ...]
    if type(sources) in (list, Dense, Ragged):
        return sources[places]
    return [sources[place] for place in range(places.start, places.stop)]  # exported tensors
