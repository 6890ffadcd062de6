"""Getting one array of a batch ready to move to a target."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.foreign import to_numpy
from anybatch._dtypes.casts import assign, first_changed, safe_range
from anybatch._dtypes.names import DType, canonical, dtype_name
from anybatch._errors import BatchError, DTypeError, ShapeError, error
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel


class Ready(NamedTuple):
    """An array that the target is to move with the rest of its batch: its own, or NumPy's."""

    array: Any


def is_array(value: Any) -> bool:
    """Tell whether a value is a framework's array. An image or a table in a batch is none."""
    if isinstance(value, np.generic | type):
        return False
    return (hasattr(value, "__dlpack__") and hasattr(value, "shape")) or bool(owner_of(value))


def prepared(target: Adapter, path: str, array: Any, per_sample: bool) -> Any:
    """Return an array as `Ready`, or else as the batch is to hold it.

    That is NumPy's if the target has no dtype for it. In a per-sample list, only the target's own
    arrays move, as `Keep(convert=True)` makes them.
    """
    if target.owns(type(array)):
        if not per_sample:
            _check_shards(path, array, target)
        with_the_rest = not per_sample or target.unsharded() is target
        if with_the_rest and _is_ordinary(array, target):
            return Ready(array)
        return _placed(target, path, array, per_sample)
    if per_sample:
        return array

    host = _on_host(path, array)
    dtype = target.dtype_for(canonical(host.dtype))
    if dtype is None:
        return host
    _check_shards(path, host, target)
    if dtype != host.dtype:
        return Ready(_cast(path, host, dtype, target))
    # Frameworks refuse, or warn of, memory that is strided or read-only.
    return Ready(np.require(host, requirements=["C_CONTIGUOUS", "WRITEABLE", "ALIGNED"]))


def moved_alone(target: Adapter, path: str, array: Any, per_sample: bool) -> Any:
    """Return an array as the batch is to hold it, moved at once."""
    outcome = prepared(target, path, array, per_sample)
    if type(outcome) is not Ready:
        return outcome
    if target.owns(type(array)):
        return _placed(target, path, array, per_sample)
    return target.emit(outcome.array)


def in_class_of(array: Any, moved: Any, target: Adapter) -> Any:
    """Return a moved array with the class that it had, if that is one of the target's."""
    # torch's adapter gives a plain tensor. A subclass such as MONAI's has its data in attributes.
    cls = type(array)
    if type(moved) is not cls and hasattr(moved, "as_subclass") and target.owns(cls):
        moved = moved.as_subclass(cls)
        vars(moved).update(vars(array))
    return moved


def _is_ordinary(array: Any, target: Adapter) -> bool:
    """Tell whether the target could batch one of its arrays. It may refuse to move any other."""
    try:
        target.on_host(array)
    except BatchError:
        return False
    return True


def _placed(target: Adapter, path: str, array: Any, per_sample: bool) -> Any:
    """Return one of the target's own arrays on its device."""
    try:
        moved = (target.unsharded() if per_sample else target).place(array)
    except BatchError as refusal:
        if per_sample:  # such as a sparse tensor, which was kept for that reason
            return array
        raise error(type(refusal), path, f"can't be moved: {refusal}") from refusal
    return in_class_of(array, moved, target)


def _on_host(path: str, array: Any) -> NDArray[Any]:
    owner = owner_of(array)
    try:
        host = owner.to_host(array) if owner else to_numpy(array)
    except BatchError as refusal:
        raise error(type(refusal), path, f"can't be moved: {refusal}") from refusal
    if np.ma.is_masked(host):
        raise error(BatchError, path, "has masked or null cells", advice="Fill them first.")
    return np.asarray(host)


def _cast(path: str, array: NDArray[Any], dtype: DType, target: Adapter) -> NDArray[Any]:
    """Return the values in the target's dtype. Floats may round, and nothing else may change."""
    low, high = kernel.value_range([array])
    least, most = safe_range(array.dtype, dtype, rounds=True)
    surely_safe = least < low and high < most
    if not surely_safe and (changed := first_changed(array, dtype, rounds=True)):
        problem = f"has the value {changed[0]}, which would change in {dtype_name(dtype)}"
        raise error(DTypeError, path, problem, advice=target.narrowing_advice)
    cast = np.empty(array.shape, dtype)
    assign(cast, array)
    return cast


def _check_shards(path: str, array: Any, target: Adapter) -> None:
    for axis, (size, shards) in enumerate(zip(array.shape, target.shards, strict=False)):
        if size % shards:
            problem = f"has size {size} on axis {axis}, which {shards} shards don't divide"
            pad = f"Pad it with multiple_of={shards}."
            advice = pad if axis else "Batch with rows= and row_mask=."
            raise error(ShapeError, path, problem, advice=advice)
