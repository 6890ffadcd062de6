"""Packing short samples end to end into rows of one length.

`segments` checks the samples and reads their `fields`, the `window` chooses the segments of each
row, and `rows` builds it. For `resumable`, `starts` keeps the places to read again from.
"""

from anybatch._packing.pack import pack

__all__ = ["pack"]
