"""Planning `Concat(shift=)`: what is added to each sample's indices, and where filler points."""

from collections.abc import Mapping, Sequence

import numpy as np

from anybatch._columns.columns import Column, Columns
from anybatch._columns.tree import Link
from anybatch._dtypes.names import limits, number_kind
from anybatch._errors import BatchError
from anybatch._frameworks.lookup import to_host
from anybatch._kernel.sources import Dense, Sizes
from anybatch._options.rules import as_tuple, size_options
from anybatch._plan import errors
from anybatch._plan.placement import Placement, Shift
from anybatch._plan.plan import FieldPlan
from anybatch._storage.arrays import Arrays


def shifted(number: int, columns: Columns, plans: Sequence[FieldPlan]) -> Placement:
    """Return the placement of the field with this number, with its `Shift`."""
    column, (_, field, placement, _, _) = columns.fields[number], plans[number]
    rule = field.rule
    if 0 in placement.shape:
        return placement
    if number_kind(field.cast.dtype) not in ("i", "u"):
        raise errors.shift_needs_integers(column, field.cast)
    per_entry = isinstance(rule.shift, tuple)
    if per_entry and (len(placement.shape) != 2 or placement.entries() != len(rule.shift)):
        raise errors.shift_entries(column, placement.shape)

    points_at_filler = placement.sized and rule.value is None
    links = {link.path: link for link in columns.program.links}
    paths = as_tuple(rule.shift)
    counts = np.empty((columns.row_count, len(paths)), np.int64)
    for entry, path in enumerate(paths):
        named = [plans[n] for n in links[path].fields]
        targets = {one.schema.site.path: (*one.outer, one.placement)[0] for one in named}
        counts[:, entry] = _counts(column, links[path], columns, targets, points_at_filler)
    ends = np.add.accumulate(counts)
    rows = slice(len(placement.shapes)) if placement.rows is None else placement.rows
    filler = ends[-1] if points_at_filler else None
    if filler is not None and max(filler.tolist()) > limits(field.cast.dtype).max:
        raise errors.filler_overflows(column, field.cast, int(filler.max()))
    shift = Shift((ends - counts)[rows], per_entry, rule.value, counts[rows], filler)
    return placement._replace(shift=shift)


def is_count(column: Column) -> bool:
    """Tell whether a field that `shift` names is a count, whose values the plan reads."""
    return column.rank == 0 and not column.outer


def _counts(
    column: Column,
    link: Link,
    columns: Columns,
    targets: Mapping[str, Placement],
    points_at_filler: bool,
) -> Sizes | int:
    """Return, for each row, how many elements its indices may point at.

    Args:
        column: The shifted field.
        link: What it is shifted by.
        columns: The batch's columns.
        targets: The placements of the fields at or below the link, by path.
        points_at_filler: Whether the shifted field's filler needs filler there to point at.
    """
    if link.field is not None and is_count(columns.fields[link.field]):
        if points_at_filler:
            raise errors.count_needs_value(column, link.path)
        return targets[link.path].by_row(_read_counts(columns.fields[link.field]))
    lengths = {path: one.lengths() for path, one in targets.items() if one.concat is not None}
    if not lengths:
        if 0 in column.largest and link.open:  # there is no index, and nothing to point at
            return 0
        raise errors.shift_not_concatenated(column, link.path)
    for number in link.fields:
        target = (*columns.fields[number].outer, columns.fields[number])[0]
        if target.site.path not in lengths:
            continue
        if target.rule.truncate == "left":
            raise errors.shift_by_a_cut_start(column, target.site.path)
        if points_at_filler and not size_options(target.rule):
            raise errors.nothing_to_point_at(column, target)
    if len(lengths) == 1:
        return lengths.popitem()[1]
    # A sample that lacks one of a container's fields would put the rest out of line with it.
    table = np.stack(list(lengths.values()))
    if (table != table[0]).any():
        raise errors.lengths_disagree(column, link.path, lengths, columns.indices)
    return table[0]


def _read_counts(column: Column) -> Sizes:
    if number_kind(column.dtype) not in ("i", "u") or column.masked:
        raise errors.bad_counts(column, column.holders.indices)
    sources = column.sources
    try:
        if type(sources) is Dense:
            counts = Arrays(sources.chunks).taken(sources.starts)
        elif hasattr(sources, "shape"):
            counts = to_host(sources)
        else:
            counts = np.array([int(to_host(source)) for source in sources], object)
    except BatchError as error:
        raise errors.unreadable_counts(column, error) from error
    most = limits(np.dtype("int64")).max // max(len(counts), 1)  # so that their sum fits
    if (wrong := (counts < 0) | (counts > most)).any():
        raise errors.bad_counts(column, np.asarray(column.holders.indices)[wrong].tolist())
    return counts.astype(np.int64)
