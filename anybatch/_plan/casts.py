"""Choosing an array's dtype and pad value, and which casts need their values checked."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from anybatch._columns.columns import Column
from anybatch._dtypes.casts import may_change
from anybatch._dtypes.join import as_filler
from anybatch._dtypes.names import DType, family
from anybatch._frameworks.adapter import Adapter
from anybatch._options.rules import Stack
from anybatch._plan import errors
from anybatch._plan.plan import Cast


def choose_cast(column: Column, dtypes: Mapping[DType, DType], target: Adapter) -> Cast:
    """Return the cast of a field: to its rule's dtype, or as `dtypes` says of its own.

    Its own is the example's, or else the join of its values'.
    """
    own = column.expected.dtype if column.expected else column.dtype
    requested = column.rule.dtype
    if requested is None:
        requested = dtypes.get(own)
    elif column.dtypes and family(requested) != family(column.dtype):
        raise errors.other_family(column)
    wanted = own if requested is None else requested
    held = target.dtype_for(wanted)
    dtype = wanted if held is None else held
    replaced = column.dtype in dtypes and dtypes[column.dtype] == wanted
    rounds = requested is not None or replaced or dtype != wanted
    risky = tuple(source for source in column.dtypes if may_change(source, dtype, rounds))
    return Cast(dtype, wanted, held is not None, rounds, risky)


def table_cast(own: DType, dtypes: Mapping[DType, DType], target: Adapter) -> Cast:
    """Return the cast of a mask or a table of sizes, which is worked out in the dtype `own`."""
    wanted = dtypes.get(own, own)
    dtype = target.dtype_for(wanted)
    if dtype is None:
        return Cast(own, wanted, held=False, rounds=False, risky=())
    return Cast(dtype, wanted, held=True, rounds=False, risky=() if dtype == own else (own,))


def choose_filler(column: Column, cast: Cast, target: Adapter) -> NDArray[Any] | None:
    """Return the pad value in the field's dtype, or `None` for zero. A date's is NaT."""
    rule, outer = column.rule, column.site.outer
    value = getattr(outer.rule if outer and type(rule) is Stack else rule, "value", None)
    if value is None and cast.dtype.kind != "M":
        return None
    filler = as_filler(0 if value is None else value, cast.dtype)
    inherited = rule is not column.site.rule  # by a scalar, which then takes 0
    if filler is None and not inherited:
        raise errors.unfit_pad_value(column, value, cast, target)
    return filler
