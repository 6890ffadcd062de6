"""Packing short samples end to end into rows of one length.

`segments` checks the samples and reads their `fields`, the `window` chooses the segments of each
row, and `rows` builds it. `resumable` saves and loads the place.
"""

from anybatch._packing.pack import pack

__all__ = ["pack"]
