"""The third stage: from a `Plan` and its columns to filled arrays."""

from anybatch._fill.fields import fill

__all__ = ["fill"]
