"""The array API fill, for arrays on a device, in a graph or under a trace.

Each operation may be a launch on a device, so most fields are built by one stack or concat. The
others are fitted one array at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column
from anybatch._errors import BatchError
from anybatch._fill import errors
from anybatch._fill.api_each import fitted_each
from anybatch._fill.api_joined import can_join, joined
from anybatch._fill.api_workshop import Workshop
from anybatch._fill.host import fill_host
from anybatch._fill.residents import residents_of
from anybatch._fill.shifts import checked_offsets
from anybatch._fill.threads import Copies
from anybatch._frameworks.adapter import Adapter
from anybatch._plan.plan import FieldPlan


class ApiFill:
    """Builds one field without writing to any array, in its residents' library, on their device."""

    def __init__(self, column: Column, field: FieldPlan, target: Adapter) -> None:
        self.column, self.field, self.target = column, field, target
        self.gathered = type(column.sources) is not list  # from a table, into one array
        resident = (
            column.sources if self.gathered else next(residents_of(column.sources, target), None)
        )
        self.fetched = resident is None  # the library asked for its values to be batched here
        if self.fetched:
            resident = next(residents_of(column.values, target))
        self.shop = Workshop(resident, field.schema)

    def array(self) -> Any:
        """Return the batched field."""
        if self.fetched:
            return self.shop.upload(self.field.result_in(self._filled_on_host()))
        values = self.field.result_in(self._values())
        if self.field.placement.shift:
            values = self._shifted(values)
        return self._with_filler_at_the_end(values) if self.field.placement.sized else values

    def upload(self, array: NDArray[Any]) -> Any:
        """Return a copy of a host array beside the residents."""
        return self.shop.upload(array.copy())

    def _filled_on_host(self) -> NDArray[Any]:
        array, copies = np.empty(self.field.placement.shape, self.shop.dtype), Copies(threads=1)
        fill_host(array, self.column._replace(resident=False), self.field, self.target, copies)
        copies.finish()
        return array

    def _values(self) -> Any:
        """Return the padded field, or under `Concat` just the samples' own elements."""
        if self.gathered:
            rows, (count, *room) = self.shop.cast(self.column.sources), self.field.placement.shape
            if count == rows.shape[0]:
                return rows
            return self.shop.xp.concat([rows, self.shop.blank((count - rows.shape[0], *room))])
        if can_join(self.shop, self.column, self.field):
            return joined(self.shop, self.column, self.field.placement)
        return fitted_each(self.shop, self.column, self.field)

    def _shifted(self, values: Any) -> Any:
        try:
            indices = self.shop.owner.to_host(values)
        except BatchError:
            raise errors.traced(self.column.site.path, "be shifted") from None
        shift = self.field.placement.shift
        assert shift is not None
        offsets = checked_offsets(indices, shift, self.column, self.field, self.target)
        return values + self.upload(offsets)

    def _with_filler_at_the_end(self, values: Any) -> Any:
        placement, shop = self.field.placement, self.shop
        shift, axis = placement.shift, placement.concat or 0
        room = list(placement.shape)
        room[axis] -= values.shape[axis]
        if shift and shift.filler is not None:
            pointers = placement.along_the_joint(shift.filler[None], shift.per_entry)
            filler = shop.xp.broadcast_to(self.upload(pointers.astype(shop.dtype)), tuple(room))
        else:
            filler = shop.blank(tuple(room))
        return shop.xp.concat([values, filler], axis=axis)
