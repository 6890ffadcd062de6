"""The first stage: from samples, or a table, to `Columns`."""

from anybatch._columns.structure import read
from anybatch._columns.tables import read_table

__all__ = ["read", "read_table"]
