"""Checking values where dtypes alone can't show that a cast or a shift is safe."""

import math
from collections.abc import Iterator
from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column, arrays_in
from anybatch._columns.sparse import Sparse
from anybatch._dtypes.casts import (
    NO_VALUES_YET,
    first_changed,
    first_changed_anywhere,
    may_change,
    safe_range,
)
from anybatch._dtypes.join import WIDER, as_filler
from anybatch._dtypes.names import FLOAT64, DType, dtype_name, dtype_of, family
from anybatch._errors import Fix
from anybatch._fill import errors
from anybatch._fill.pieces import pieces
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.devices import device_of
from anybatch._kernel import kernel
from anybatch._kernel.sources import Dense, Ragged
from anybatch._plan.plan import Cast, FieldPlan
from anybatch._storage.arrays import Arrays

_RUN = 1 << 23  # elements checked on a device at a time, which bounds the temporaries there


def check_values(column: Column, field: FieldPlan, target: Adapter) -> None:
    """Fail if the cast would change a value that goes into the batch."""
    cast = field.schema.cast
    none_changes = _none_changes_in_bulk if column.resident else _all_in_safe_range
    if none_changes(column, cast):
        return
    if wrong := _changed_values(column, field, cast.dtype, cast.rounds):
        fixes = _wider_dtype_fix(column, field, target)
        raise errors.values_would_change(column, field.schema, wrong, target, fixes)


def _all_in_safe_range(column: Column, cast: Cast) -> bool:
    """Tell by passes over all values that none changes. If they can't tell, return false."""
    sources = column.sources
    if type(sources) is list:
        if column.nested or column.sparse or column.masked:
            return False
        if len(cast.risky) < len(column.dtypes) and not column.frameworks:
            sources = [source for source in sources if source.dtype in cast.risky]
    elif isinstance(sources, np.ndarray):
        sources = [sources]
    low, high = kernel.value_range(sources)
    ranges = [safe_range(source, cast.dtype, cast.rounds) for source in cast.risky]
    if all(least < low and high < most for least, most in ranges):
        return True
    together = _together(column)
    return together is not None and not first_changed(together, cast.dtype, cast.rounds)


def _together(column: Column) -> NDArray[Any] | None:
    """Return the elements of a dense or ragged source in one array, to spare a look at each row."""
    sources = column.sources
    if type(sources) is Dense:
        return Arrays(sources.chunks).taken(sources.starts)
    if type(sources) is not Ragged or len(column.dtypes) > 1:
        return sources if isinstance(sources, np.ndarray) else None
    sizes = sources.shapes.prod(axis=1, keepdims=True)
    together = np.empty(sizes.sum(), column.dtypes[0])
    if len(together):
        kernel.concatenate(together, Ragged(sources.chunks, sources.starts, sizes), 0)
    return together


def _none_changes_in_bulk(column: Column, cast: Cast) -> bool:
    """As `_all_in_safe_range`, for residents. It asks seldom, as each answer is a wait."""
    if column.sparse:
        return False
    sources = column.sources if type(column.sources) is list else [column.sources]
    arrays = [array for source in sources for array in arrays_in(source)]
    risky = [array for array in arrays if may_change(dtype_of(array), cast.dtype, cast.rounds)]
    try:
        return not any(first_changed_anywhere(run, cast.dtype, cast.rounds) for run in _runs(risky))
    except NO_VALUES_YET:
        return False


def _runs(arrays: list[Any]) -> Iterator[Any]:
    """Yield all the arrays' elements, in a few flat arrays for each dtype and device."""
    groups: dict[Any, list[Any]] = {}
    for array in arrays:
        groups.setdefault((type(array), dtype_of(array), str(device_of(array))), []).append(array)
    for group in groups.values():
        if isinstance(group[0], np.ma.MaskedArray):
            yield from group
            continue
        xp = array_api_compat.array_namespace(group[0])
        run, size = [], 0
        for array in group:
            run.append(xp.reshape(array, (math.prod(array.shape),)))
            size += run[-1].shape[0]
            if size >= _RUN:
                yield xp.concat(run)
                run, size = [], 0
        if run:
            yield xp.concat(run)


def _changed_values(column: Column, field: FieldPlan, dtype: DType, rounds: bool) -> dict[int, Any]:
    """Return, by the sample's index, a value that a cast to `dtype` would change."""
    wrong: dict[int, Any] = {}
    for region, piece in pieces(column, field.placement):
        values = piece.entries if type(piece) is Sparse else piece
        try:
            found = first_changed_anywhere(values, dtype, rounds)
        except NO_VALUES_YET:
            raise errors.traced(column.site.path, f"become {dtype_name(dtype)}") from None
        if found:
            wrong.setdefault(column.holders.indices[region.place], found[0])
    return wrong


def _wider_dtype_fix(column: Column, field: FieldPlan, target: Adapter) -> list[Fix]:
    """Return the fix that asks for the smallest dtype that takes these values, if any does."""
    site, rule = column.site, field.schema.rule
    if family(field.schema.cast.dtype) != "number":
        return []
    own = field.schema.cast.dtype
    if column.expected and not _changed_values(column, field, own, rounds=True):
        return [site.fix(f"accept rounding to {own}", rule, dtype=own)]
    for wider in WIDER:
        held = target.dtype_for(wider)
        if held is None or as_filler(getattr(rule, "value", None) or 0, held) is None:
            continue
        if not _changed_values(column, field, held, rounds=False):
            return [site.fix("use a dtype that holds them", rule, dtype=wider)]
        if wider == FLOAT64 and not _changed_values(column, field, held, rounds=True):
            return [site.fix(f"accept rounding to {held}", rule, dtype=wider)]
    return []
