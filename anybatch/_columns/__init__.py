"""The first stage: from samples, or a table, to `Columns`."""

from anybatch._columns.example import Example
from anybatch._columns.reading import read
from anybatch._columns.tables import read_table

__all__ = ["Example", "read", "read_table"]
