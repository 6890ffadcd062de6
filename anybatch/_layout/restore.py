"""Giving the values of one batched array back their own shapes, dtypes and Python types."""

from itertools import pairwise
from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import NO_VALUES_YET, assign, first_changed_anywhere
from anybatch._dtypes.names import DType, canonical, dtype_of, family, in_namespace, number_kind
from anybatch._errors import ShapeError, fault
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.devices import beside
from anybatch._frameworks.lookup import owner_of, to_host
from anybatch._layout.record import Record, expand, placement_in
from anybatch._plan.placement import Placement, Shift


def restore(array: Any, record: Record, target: Adapter) -> list[Any]:
    """Return one value for each sample that had the field."""
    placement = placement_in(record)
    owner = owner_of(array)
    whole = owner.to_host(array) if owner and owner.on_host(array) else array
    shape = getattr(whole, "shape", None)
    if shape is None or tuple(shape) != placement.shape:
        found = type(array).__name__ if shape is None else tuple(shape)
        advice = "To cut a model's output to the samples' sizes, use layout.crop."
        problem = f"is {found}, but the layout has {placement.shape}"
        raise fault(ShapeError, record["path"], problem, advice=advice)
    if owner and owner.name == target.name:
        owner = target.unsharded()
    if placement.shift:
        whole = _unshifted(whole, placement, placement.shift, record["dtype"])
    restorer = _Restorer(placement, owner)
    each = zip(placement.homes(), expand(record["forms"]), placement.shapes.tolist(), strict=True)
    values = [restorer.value(whole[home], form, shape, 0) for home, form, shape in each]
    for outer in reversed(record.get("outer", ())):
        items = dict(zip(placement.each_row(), values, strict=True))  # the others were `None`
        placement = placement_in(outer)
        ends = pairwise([0, *placement.shapes[:, 0].cumsum().tolist()])
        parts = zip(ends, expand(outer["forms"]), strict=True)
        values = [
            restorer.holding(list(map(items.get, range(*span))), form) for span, form in parts
        ]
    return values


def restore_list(array: Any, form: tuple[Any, ...]) -> Any:
    """Return an array as the list of numbers that it was, or as a plain one if it was resized."""
    values, (kind, detail) = _values(array), form[:2]
    if kind == "scalar" and not values.ndim:
        return _cast_back(values, detail)[()]
    if kind == "number" and not values.ndim:
        return _number(values.item(), detail)
    forms = list(expand(detail)) if kind in ("list", "tuple") else None
    if forms is None or values.shape[:1] != (len(forms),):
        return values.tolist()
    items = [restore_list(values[at, ...], item) for at, item in enumerate(forms)]
    return tuple(items) if kind == "tuple" else items


def _unshifted(array: Any, placement: Placement, shift: Shift, dtype: DType) -> Any:
    """Return the real part of a shifted array, with each sample's own indices."""
    xp = array_api_compat.array_namespace(array)
    real = array[placement.real_and_filler()[0]]
    offsets = placement.per_element(shift.offsets, shift.per_entry).astype(dtype, order="C")
    own = real - beside(array, offsets)
    return own if shift.sentinel is None else xp.where(real == shift.sentinel, real, own)


class _Restorer:
    """Restores the values of one field. Arrays go to `owner`, or stay NumPy if it is `None`."""

    def __init__(self, placement: Placement, owner: Adapter | None) -> None:
        self.placement, self.owner = placement, owner

    def value(self, room: Any, form: tuple[Any, ...], shape: Any, axis: int) -> Any:
        """Take a value of this form out of the room that it was padded to."""
        kind, detail = form[:2]
        if kind == "array":
            part = room[self.placement.windows(form[2] or shape, axis)[1]]
            return self._array(part, detail)
        if kind == "none":
            return None
        if kind == "empty":
            return self._array(np.empty(0, detail), detail)
        if kind == "scalar":
            return _cast_back(_values(room), detail)[()]
        if kind == "number":
            return _number(_values(room).item(), detail)
        forms = list(expand(detail))
        kept, there = self.placement.window(axis, len(forms))
        items: list[Any]
        if len(detail) == 1 and forms[0][0] == "number":
            items = _values(room)[there].tolist()
            if items and type(items[0]) is not forms[0][1]:
                items = [_number(item, forms[0][1]) for item in items]
        else:
            placed = enumerate(forms[kept], there.start)
            items = [self.value(room[at, ...], item, (), axis + 1) for at, item in placed]
        return tuple(items) if kind == "tuple" else items

    def holding(self, items: list[Any], form: tuple[Any, ...]) -> Any:
        """Return items in the list, tuple or array that they came in."""
        if form[0] != "array" or any(item is None for item in items):
            return tuple(items) if form[0] == "tuple" else items
        owner = owner_of(items[0]) if items else None
        if owner and not owner.on_host(items[0]):
            return array_api_compat.array_namespace(items[0]).stack(items)
        _, dtype, item_shape = form
        stacked = (
            np.stack(list(map(to_host, items))) if items else np.empty((0, *item_shape), dtype)
        )
        return self._array(stacked, dtype)

    def _array(self, part: Any, own: DType) -> Any:
        dtype = self.owner.dtype_for(canonical(own)) if self.owner else own
        if isinstance(part, np.ndarray):
            array = _cast_back(part, part.dtype if dtype is None else dtype)
            return self.owner.emit(array) if self.owner else array
        xp = array_api_compat.array_namespace(part)
        try:
            if dtype is None or first_changed_anywhere(part, dtype, False):
                return part
        except NO_VALUES_YET:
            pass  # a tracer's values can't be seen, and they came from this dtype
        if number_kind(dtype_of(part)) == "c" and number_kind(own) != "c":
            part = xp.real(part)
        return xp.astype(part, in_namespace(xp, dtype))  # type: ignore[arg-type]


def _cast_back(part: Any, dtype: DType) -> Any:
    """Return a copy in `dtype`, unless the batch was edited so that values would change."""
    comparable = family(part.dtype) == family(dtype)
    fits = comparable and not first_changed_anywhere(part, canonical(dtype), False)
    array = np.empty(part.shape, dtype if fits else part.dtype)
    assign(array, part)
    return array


def _number(number: Any, kind: type) -> Any:
    """Return a number as its own Python type, unless that would change it."""
    try:
        own = kind(number if kind is complex else number.real)
    except (OverflowError, ValueError):
        return number
    return own if own == number or own != own else number


def _values(array: Any) -> NDArray[Any]:
    """Return an array as NumPy, for a sample that was never part of its graph."""
    return np.asarray(to_host(array.detach() if getattr(array, "requires_grad", False) else array))
