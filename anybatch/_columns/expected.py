"""Holding a column to what the example has in its field."""

import numpy as np

from anybatch._columns import errors
from anybatch._columns.columns import Column, Expected
from anybatch._columns.labels import BARE, check_labels
from anybatch._dtypes.names import family
from anybatch._errors import BatchError


def as_expected(column: Column, expected: Column) -> Column:
    """Return a column that knows the example's dtype and shape, or fail if it can't have them."""
    if len(column.outer) != len(expected.outer):
        own = column.outer[0] if column.outer else column
        raise errors.rank_unlike_the_example(own, len(expected.outer) + expected.rank)
    only_empty = column.blank or (column.largest == (0,) and expected.rank > 1)
    if only_empty and (expected.rank or not len(column.shapes)):
        column = column.emptied((0,) * expected.rank)
    elif not column.dtypes and column.largest[-1:] == (0,) and column.rank < expected.rank:
        column = _with_more_axes(column, expected)  # empty lists, such as `[[], []]`
        empty = [np.empty(shape, column.dtype) for shape in column.shapes]
        column = column._replace(sources=empty, nested=False)
    elif not column.dtypes and column.masked and column.rank < expected.rank:  # as `[None]` is
        column = _with_more_axes(column, expected)
    if column.rank != expected.rank:
        raise errors.rank_unlike_the_example(column, expected.rank)
    if column.dtypes and expected.dtypes and family(column.dtype) != family(expected.dtype):
        raise errors.dtype_unlike_the_example(column, expected.dtype)
    if column.dtypes and column.labels != expected.labels:
        _check_labels(column, expected)
    fixed = Expected(expected.dtype, expected.largest)
    return column._replace(expected=fixed, frameworks=column.frameworks or expected.frameworks)


def _with_more_axes(column: Column, expected: Column) -> Column:
    """Give lists that hold no number the example's axes that they don't show."""
    sizes = expected.largest[column.rank :]
    shapes = np.hstack([column.shapes, np.tile(sizes, (len(column.shapes), 1))])
    return column._replace(
        smallest=(*column.smallest, *sizes), largest=(*column.largest, *sizes), shapes=shapes
    )


def _check_labels(column: Column, expected: Column) -> None:
    """Fail if the samples' units, or the names of their axes or columns, are not the example's."""
    labels = [*(column.labels or [BARE]), *(expected.labels or [BARE])]
    try:
        check_labels(column.site.path, list(enumerate(labels)))
    except BatchError as error:
        raise errors.labels_unlike_the_example(column, error) from None
