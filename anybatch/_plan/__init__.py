"""The second stage: from `Columns` to a `Plan`, by way of a `Schema`. Nothing is allocated."""

from anybatch._plan.casts import table_cast
from anybatch._plan.planner import Planner

__all__ = ["Planner", "table_cast"]
