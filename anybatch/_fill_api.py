"""The array API fill: the reference, for arrays on a device, in a graph or under a trace."""

from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._adapter import Adapter
from anybatch._casts import assign, in_namespace, number_kind
from anybatch._checks import check_shifts
from anybatch._read import Nest, dtype_of
from anybatch._tree import Leaf


class ApiFill:
    """Builds one field without writing to any array, in the library and on the device of `like`."""

    def __init__(self, leaf: Leaf, owner: Adapter, like: Any) -> None:
        self.leaf, self.owner, self.placement = leaf, owner, leaf.placement
        self.xp = array_api_compat.array_namespace(like)
        self.device = array_api_compat.device(like)
        self.filler = np.zeros((), leaf.cast.dtype) if leaf.filler is None else leaf.filler
        self.filler_there = self.upload(self.filler)

    def array(self, target: Adapter) -> Any:
        xp, placement, sources = self.xp, self.placement, self.leaf.column.sources
        if placement.concat is None:
            rows = [self._blank(placement.shape[1:])] * placement.count
            for row, source in zip(placement.rows or range(len(sources)), sources, strict=True):
                rows[row] = self._fit(source, placement.shape[1:], 0)
            return xp.stack(rows)
        shapes = map(tuple, placement.shapes.tolist())
        parts = [self._fit(source, shape, 0) for source, shape in zip(sources, shapes, strict=True)]
        if placement.shifts:
            highest = [None if 0 in part.shape else xp.max(part) for part in parts]
            check_shifts(self.leaf, target, highest)
            shifts = self.upload(np.array(placement.shifts).astype(self.filler.dtype))
            parts = [part + shifts[index] for index, part in enumerate(parts)]
        return xp.concat(parts, axis=placement.concat)

    def upload(self, array: NDArray[Any]) -> Any:
        made = self.owner.emit(array.copy())
        return made if self.device is None else array_api_compat.to_device(made, self.device)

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
        xp, dtype = self.xp, self.leaf.cast.dtype
        if isinstance(source, np.ndarray):
            array = np.empty(source.shape, dtype)
            assign(array, np.asarray(source))
            np.copyto(array, self.filler, where=np.ma.getmask(source))
            return self.upload(array)
        if number_kind(dtype_of(source)) == "c" and number_kind(dtype) != "c":
            source = xp.real(source)
        return xp.astype(source, in_namespace(xp, dtype), copy=False)

    def _fit_axis(self, array: Any, axis: int, sample_axis: int, size: int) -> Any:
        if array.shape[axis] == size:
            return array
        kept, data = self.placement.window(sample_axis, array.shape[axis])
        if array.shape[axis] > size:
            return array[(*[slice(None)] * axis, kept, ...)]
        margins = (data.start, size - data.stop)
        if self.leaf.rule.mode != "constant" and array.shape[axis]:
            origins = np.pad(np.arange(kept.stop), margins, self.leaf.rule.mode)
            return self.xp.take(
                array, self.xp.asarray(origins.tolist(), device=self.device), axis=axis
            )
        before, after = (
            self._blank((*array.shape[:axis], width, *array.shape[axis + 1 :])) for width in margins
        )
        return self.xp.concat([before, array, after], axis=axis)

    def _blank(self, shape: tuple[int, ...]) -> Any:
        return self.xp.broadcast_to(self.filler_there, shape)
