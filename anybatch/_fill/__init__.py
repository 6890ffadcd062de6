"""The third stage: from a `Plan` and its columns to filled arrays."""

from anybatch._fill.fields import fill, fill_groups

__all__ = ["fill", "fill_groups"]
