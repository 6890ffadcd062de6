"""The parts of a column's arrays that go into the batch, one at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from anybatch._columns.columns import Column
from anybatch._frameworks.lookup import to_host
from anybatch._plan.placement import Placement, Region


def pieces(column: Column, placement: Placement) -> Iterator[tuple[Region, Any]]:
    """Yield each region with the part of an array that goes there: NumPy, unless it is resident."""
    for region in placement.regions():
        array = column.source(region.place)
        for step in region.steps:
            array = array[step]
        if not column.resident:
            array = to_host(array)
        if type(array) is np.matrix:  # whose rows would keep two axes
            array = np.asarray(array)
        yield region, array[region.source]
