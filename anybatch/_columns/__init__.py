"""The first stage: from samples, or the rows of a table, to `Columns`."""

from anybatch._columns.example import Example
from anybatch._columns.reading import read

__all__ = ["Example", "read"]
