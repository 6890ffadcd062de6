"""Choosing how the samples of a call are read."""

from collections.abc import Sequence
from typing import Any

from anybatch._columns import errors
from anybatch._columns.columns import Columns
from anybatch._columns.example import Example, ExampleReader
from anybatch._columns.structure import Reader, read_freely
from anybatch._columns.tables import Table
from anybatch._options.options import Options


def read(
    samples: list[Any] | Table,
    indices: Sequence[int],
    options: Options,
    example: Example | None = None,
) -> Columns:
    """Sort the samples' values into columns. No array is copied.

    Args:
        samples: The samples, or a table of them.
        indices: The place of each in the caller's input, by which errors name it.
        options: The options of the call.
        example: What was read from `options.example`, if there is one.
    """
    if not indices:
        raise errors.no_samples()
    row_count = options.row_count(len(indices))
    if row_count < len(indices):
        raise errors.too_many_samples(indices, options.rows, row_count)
    if example:
        return ExampleReader(example, options, indices, row_count).read(samples)
    return read_freely(samples, indices, options, row_count, Reader)[0]
