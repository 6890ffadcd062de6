"""The array API fill: the reference, for arrays on a device, in a graph or under a trace."""

from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column, Nest, arrays_in
from anybatch._dtypes.casts import assign
from anybatch._dtypes.names import dtype_of, in_namespace, number_kind
from anybatch._errors import BatchError
from anybatch._fill import errors
from anybatch._fill.shifts import checked_offsets
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.devices import beside, device_of
from anybatch._frameworks.lookup import owner_of
from anybatch._plan.plan import FieldPlan


class ApiFill:
    """Builds one field without writing to any array, in its residents' library, on their device."""

    def __init__(self, column: Column, field: FieldPlan, target: Adapter) -> None:
        self.column, self.field, self.target = column, field, target
        self.placement, self.dtype = field.placement, field.schema.cast.dtype
        arrays = (array for source in column.sources for array in arrays_in(source))
        resident, self.owner = next((a, owner) for a in arrays if (owner := owner_of(a)))
        self.xp = array_api_compat.array_namespace(resident)
        self.device = device_of(resident)
        filler = field.schema.filler
        self.filler = np.zeros((), self.dtype) if filler is None else filler
        self.filler_there = self.upload(self.filler)

    def array(self) -> Any:
        """Return the batched field."""
        return self._stacked() if self.placement.concat is None else self._concatenated()

    def upload(self, array: NDArray[Any]) -> Any:
        """Return a copy of a host array beside the residents."""
        made = self.owner.emit(array.copy())
        return made if self.device is None else array_api_compat.to_device(made, self.device)

    def _stacked(self) -> Any:
        room = self.placement.shape[1:]
        rows = [self._blank(room)] * self.placement.row_count
        for row, source in zip(self.placement.each_row(), self.column.sources, strict=True):
            rows[row] = self._fit(source, room, 0)
        return self.xp.stack(rows)

    def _concatenated(self) -> Any:
        pairs = zip(self.column.sources, self.placement.shapes.tolist(), strict=True)
        parts = [self._fit(source, tuple(shape), 0) for source, shape in pairs]
        placement, shift = self.placement, self.placement.shift
        real = self.xp.concat(parts, axis=placement.concat)
        if shift:
            try:
                indices = self.owner.to_host(real)
            except BatchError:
                raise errors.traced(self.column.site.path, "be shifted") from None
            offsets = checked_offsets(indices, shift, self.column, self.field, self.target)
            real = real + self.upload(offsets)
        if not placement.sized:
            return real
        room = list(placement.shape)
        room[placement.concat or 0] -= real.shape[placement.concat]
        filler = self.filler_there
        if shift and shift.filler is not None:
            pointers = placement.along_the_joint(shift.filler[None], shift.per_entry)
            filler = self.upload(pointers.astype(self.dtype))
        return self.xp.concat(
            [real, self.xp.broadcast_to(filler, tuple(room))], axis=placement.concat
        )

    def _fit(self, source: Any, room: tuple[int, ...], first_axis: int) -> Any:
        """Return a value, or an item of one, cast and grown or cut to the shape `room`."""
        if type(source) is not Nest:
            array = self._cast(source)
            for axis in range(len(room)):
                array = self._fit_axis(array, axis, first_axis + axis, room[axis])
            return array
        if not source:
            return self._blank(room)
        items = self.xp.stack([self._fit(item, room[1:], first_axis + 1) for item in source])
        return self._fit_axis(items, 0, first_axis, room[0])

    def _cast(self, source: Any) -> Any:
        xp, dtype = self.xp, self.dtype
        if isinstance(source, np.ndarray):
            array = np.empty(source.shape, dtype)
            assign(array, np.asarray(source))
            np.copyto(array, self.filler, where=np.ma.getmask(source))
            return self.upload(array)
        if number_kind(dtype_of(source)) == "c" and number_kind(dtype) != "c":
            source = xp.real(source)
        wanted = in_namespace(xp, dtype)
        return source if source.dtype == wanted else xp.astype(source, wanted)

    def _fit_axis(self, array: Any, axis: int, sample_axis: int, size: int) -> Any:
        """Grow or cut one axis of an array, which is `sample_axis` of the whole value."""
        length = array.shape[axis]
        if length == size:
            return array
        kept, data = self.placement.window(sample_axis, length)
        if length > size:
            return array[(*[slice(None)] * axis, kept, ...)]
        margins = (data.start, size - data.stop)
        mode = self.field.schema.rule.mode
        if mode != "constant" and length:
            origins = np.pad(np.arange(length), margins, mode).tolist()
            return self.xp.take(array, beside(array, origins), axis=axis)
        before, after = (
            self._blank((*array.shape[:axis], width, *array.shape[axis + 1 :])) for width in margins
        )
        return self.xp.concat([before, array, after], axis=axis)

    def _blank(self, shape: tuple[int, ...]) -> Any:
        return self.xp.broadcast_to(self.filler_there, shape)
