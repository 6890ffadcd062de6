"""Checking values where dtypes alone can't show that a cast or a shift is safe."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

import array_api_compat
import numpy as np

from anybatch._adapter import Adapter
from anybatch._casts import DType, changed, family, first_changed, limits, may_change, safe_range
from anybatch._choose_dtype import WIDER
from anybatch._dtypes import as_filler, dtype_name
from anybatch._errors import BatchError, DTypeError, Fix, fault, grouped, shorten
from anybatch._frameworks import to_host
from anybatch._kernel import kernel
from anybatch._placement import Region
from anybatch._read import dtype_of, keep_fix
from anybatch._tree import Leaf


def pieces(leaf: Leaf) -> Iterator[tuple[Region, Any]]:
    """Yield each region with the part of an array that goes there."""
    sources = leaf.column.sources
    for region in leaf.placement.regions():
        value = sources[region.value] if type(sources) is list else sources[region.value, ...]
        array = reduce(getitem, region.steps, value)
        if not leaf.column.resident:
            array = to_host(array)
        yield region, (np.asarray(array) if type(array) is np.matrix else array)[region.source]


def check_values(leaf: Leaf, target: Adapter) -> None:
    """Fail if the cast would change a value that goes into the batch."""
    column, cast = leaf.column, leaf.cast
    if not (column.nested or column.masked or column.resident):
        sources = column.sources if type(column.sources) is list else [column.sources]
        if len(cast.risky) < len(column.dtypes) and not column.owners:
            sources = [source for source in sources if source.dtype in cast.risky]
        low, high = kernel.value_range(sources)
        ranges = [safe_range(source, cast.dtype, cast.rounds) for source in cast.risky]
        if all(least < low and high < most for least, most in ranges):
            return
    if wrong := _changes(leaf, cast.dtype, cast.rounds):
        raise _would_change(leaf, target, wrong)


def check_shifts(leaf: Leaf, target: Adapter, highest: list[Any]) -> None:
    """Fail if a value's highest element, `None` if it has none, overflows once shifted."""
    most, shifts = limits(leaf.cast.dtype).max, leaf.placement.shifts or ()
    try:
        sums = [
            -1 if top is None else int(top) + by for top, by in zip(highest, shifts, strict=True)
        ]
    except TypeError:
        raise _traced(leaf, "be shifted") from None
    if wrong := {
        position: total for position, total in zip(leaf.at, sums, strict=True) if total > most
    }:
        path, dtype = leaf.site.path, target.dtype_for(np.dtype("int64"))
        helps = dtype is not None and max(sums) <= limits(dtype).max
        fixes = [Fix.rule(path, replace(leaf.rule, dtype="int64"), "use a wider dtype")] * helps
        problem = f"overflows {leaf.cast.dtype} when shifted by {leaf.rule.shift!r}"
        groups = grouped(wrong.values(), wrong)
        advice = target.narrowing_advice if leaf.cast.narrowed else ""
        raise fault(
            DTypeError, path, problem, groups=groups, samples=wrong, advice=advice, fixes=fixes
        )


def first_changed_anywhere(array: Any, dtype: DType, rounds: bool) -> tuple[Any] | None:
    """As `first_changed`, for any framework's array. A tracer raises `TypeError`."""
    if isinstance(array, np.ndarray):
        masked = isinstance(array, np.ma.MaskedArray)
        return first_changed(np.ma.compressed(array) if masked else array, dtype, rounds)
    if not may_change(source := dtype_of(array), dtype, rounds):
        return None
    xp = array_api_compat.array_namespace(array)
    wrong = xp.reshape(changed(xp, array, source, dtype, rounds), (-1,))
    if not xp.any(wrong):
        return None
    return (xp.reshape(array, (-1,))[int(xp.argmax(xp.astype(wrong, xp.int8)))],)


def _changes(leaf: Leaf, dtype: DType, rounds: bool) -> dict[int, Any]:
    """Return, by sample, a value that would change."""
    wrong: dict[int, Any] = {}
    for region, piece in pieces(leaf):
        try:
            found = first_changed_anywhere(piece, dtype, rounds)
        except TypeError:
            raise _traced(leaf, f"become {dtype_name(dtype)}") from None
        if found:
            wrong.setdefault(leaf.at[region.value], found[0])
    return wrong


def _would_change(leaf: Leaf, target: Adapter, wrong: dict[int, Any]) -> BatchError:
    path, cast, fixes = leaf.site.path, leaf.cast, []
    for wider in WIDER if family(cast.dtype) == "number" else ():
        held = target.dtype_for(wider)
        if held is None or as_filler(getattr(leaf.rule, "value", 0), held) is None:
            continue
        exact = not _changes(leaf, held, False)
        if exact or (wider == np.float64 and not _changes(leaf, held, True)):
            effect = "use a dtype that holds them" if exact else f"accept rounding to {held}"
            fixes.append(Fix.rule(path, replace(leaf.rule, dtype=wider), effect))
            break
    return fault(
        DTypeError,
        path,
        f"has values that would change in {dtype_name(cast.dtype)}",
        groups=grouped((shorten(str(value)) for value in wrong.values()), wrong),
        samples=wrong,
        advice=f"{target.narrowing_advice}\nOtherwise choose one:"
        if cast.narrowed
        else "Choose one:",
        fixes=[*fixes, keep_fix(path, "value")],
    )


def _traced(leaf: Leaf, change: str) -> BatchError:
    problem = f"is traced, so its values can't be checked to {change}"
    advice = "Cast it first, or batch it outside the traced function."
    return fault(DTypeError, leaf.site.path, problem, advice=advice)
