"""Choosing how the samples of a call are read."""

from collections.abc import Sequence
from typing import Any

from anybatch._columns.columns import Columns
from anybatch._columns.example import Example, ExampleReader
from anybatch._columns.limits import Room
from anybatch._columns.program import follow
from anybatch._columns.structure import Reader, read_freely
from anybatch._columns.tree import Program
from anybatch._options.options import Options
from anybatch._storage.store import Selection


def read(
    samples: list[Any] | Selection,
    indices: Sequence[int],
    row_count: int,
    options: Options,
    example: Example | None = None,
    program: Program | None = None,
) -> Columns:
    """Sort the samples' values into columns. No array is copied.

    Args:
        samples: The samples, or the rows of a table.
        indices: The place of each in the caller's input, by which errors name it.
        row_count: The rows of the batch.
        options: The options of the call.
        example: What was read from `options.example`, if there is one.
        program: That of an earlier call, to try first.
    """
    if program:
        columns = follow(program, samples, indices, row_count, Room(options.max_bytes))
        if columns:
            return columns
    if example:
        return ExampleReader(example, options, indices, row_count).read(samples)
    return read_freely(samples, indices, options, row_count, Reader)[0]
