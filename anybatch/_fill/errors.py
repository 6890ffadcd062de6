"""The errors of the third stage: values that would change, or that can't get to the batch."""

from collections.abc import Mapping
from typing import Any

from anybatch._columns.columns import Column
from anybatch._dtypes.names import INT64, dtype_name, limits
from anybatch._errors import BatchError, DTypeError, Fix, fault, grouped, shorten
from anybatch._frameworks.adapter import Adapter
from anybatch._options.fixes import keep_fix
from anybatch._plan.plan import Cast, FieldSchema


def values_would_change(
    column: Column, field: FieldSchema, wrong: Mapping[int, Any], target: Adapter, fixes: list[Fix]
) -> BatchError:
    """`wrong` has one such value for each sample at fault."""
    advice = "Choose one:"
    if field.cast.narrowed:
        advice = f"{target.narrowing_advice}\nOtherwise choose one:"
    problem = f"has values that would change in {dtype_name(field.cast.dtype)}"
    if column.expected and column.expected.dtype == field.cast.dtype:
        problem += ", which the example has"
    return fault(
        DTypeError,
        field.site.path,
        problem,
        groups=grouped((shorten(str(value)) for value in wrong.values()), wrong),
        samples=wrong,
        advice=advice,
        fixes=[*fixes, keep_fix(field.site.path, "value")],
    )


def shift_overflows(field: FieldSchema, wrong: Mapping[int, int], target: Adapter) -> BatchError:
    """`wrong` has the highest shifted value of each sample at fault."""
    path, widest, fixes = field.site.path, target.dtype_for(INT64), []
    if widest is not None and max(wrong.values()) <= limits(widest).max:
        fixes.append(field.site.fix("use a wider dtype", field.rule, dtype="int64"))
    return fault(
        DTypeError,
        path,
        f"overflows {field.cast.dtype} when shifted by {field.rule.shift!r}",
        groups=grouped(wrong.values(), wrong),
        samples=wrong,
        advice=target.narrowing_advice if field.cast.narrowed else "",
        fixes=fixes,
    )


def negative_indices(field: FieldSchema, wrong: Mapping[int, int]) -> BatchError:
    """`wrong` has a negative index of each sample at fault."""
    path, rule, distinct = field.site.path, field.rule, set(wrong.values())
    fixes = []
    if len(distinct) == 1 and rule.value is None:
        fixes.append(field.site.fix("leave it unshifted", rule, value=distinct.pop()))
    return fault(
        BatchError,
        path,
        "has a negative index, which would point into another sample once shifted",
        groups=grouped(wrong.values(), wrong),
        samples=wrong,
        advice="Count from the front. One negative value may stand for no index, as value=.",
        fixes=fixes,
    )


def indices_beyond(field: FieldSchema, wrong: Mapping[int, int]) -> BatchError:
    """`wrong` has such an index of each sample at fault."""
    return fault(
        BatchError,
        field.site.path,
        f"has an index past the end of its own {field.rule.shift!r}",
        groups=grouped(wrong.values(), wrong),
        samples=wrong,
        advice="Once shifted, it would point into another sample. If these are the ends of ranges, "
        "store each range's last index, or its length.",
    )


def size_would_change(path: str, size: int, cast: Cast, target: Adapter) -> BatchError:
    problem = f"has a size or offset, {size}, that {cast.dtype} can't hold"
    advice = target.narrowing_advice if cast.narrowed else "Change dtypes=."
    return fault(DTypeError, path, problem, advice=advice)


def traced(path: str, change: str) -> BatchError:
    problem = f"is traced, so its values can't be checked to {change}"
    advice = "Cast it first, or batch it outside the traced function."
    return fault(DTypeError, path, problem, advice=advice)


def several_devices(path: str, devices: list[tuple[int, str]]) -> BatchError:
    indices, names = zip(*devices, strict=True)
    return fault(
        BatchError,
        path,
        "is on different devices",
        groups=grouped(names, indices),
        advice="Move them to one device. Otherwise:",
        fixes=[Fix({"to": "numpy"}, "batch them on the host")],
    )


def cannot_leave(path: str, index: int, in_worker: bool, reason: Exception) -> BatchError:
    where = "a loader's worker" if in_worker else "another framework"
    return fault(BatchError, path, f"can't go through {where}: {reason}", groups={"in": [index]})
