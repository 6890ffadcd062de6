"""Planning a field's dtype, its pad value, and which casts need their values checked."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._adapter import Adapter
from anybatch._casts import DType, family, may_change
from anybatch._dtypes import as_filler, dtype_name, join
from anybatch._errors import DTypeError, Fix, as_code, fault
from anybatch._read import keep_fix
from anybatch._tree import Cast, Leaf

# What an error may propose, smallest first.
WIDER = tuple(
    map(np.dtype, ("int16", "int32", "int64", "uint64", "float32", "float64", "complex128"))
)


def choose_cast(leaf: Leaf, dtypes: Mapping[DType, DType], target: Adapter) -> Cast:
    column, wanted = leaf.column, leaf.rule.dtype
    if wanted is None:
        wanted = dtypes.get(column.dtype) if dtypes else None
    elif column.dtypes and family(wanted) != family(column.dtype):
        problem = f"is {dtype_name(column.dtype)}, which can't become {dtype_name(wanted)}"
        fix = Fix.rule(leaf.site.path, replace(leaf.rule, dtype=None), "leave its dtype alone")
        raise fault(DTypeError, leaf.site.path, problem, fixes=[fix])
    requested = wanted is not None
    wanted = wanted if requested else column.dtype
    held = target.dtype_for(wanted)
    return _cast(
        column.dtypes, wanted, wanted if held is None else held, held is not None, requested
    )


def choose_filler(leaf: Leaf, target: Adapter) -> NDArray[Any] | None:
    """Return the pad value in the field's dtype, or `None` for zero."""
    rule, dtype = leaf.rule, leaf.cast.dtype
    fillers = leaf.site.fillers
    if dtype not in fillers:
        fillers[dtype] = as_filler(rule.value, dtype)
    # A scalar that only inherits a value which it can't hold takes 0.
    if fillers[dtype] is None and rule is leaf.site.rule:
        path, fixes = leaf.site.path, []
        for wider in WIDER:
            held = target.dtype_for(wider)
            if held is None or join((dtype, wider)) != wider:
                continue
            if as_filler(rule.value, held) is not None:
                fixes = [Fix.rule(path, replace(rule, dtype=wider), "use a dtype that holds both")]
                break
        problem = f"is {dtype_name(dtype)}, which can't hold the pad value {as_code(rule.value)}"
        narrowed = f"{target.narrowing_advice}\n" if leaf.cast.narrowed else ""
        advice = f"{narrowed}Pad with another value, or give dtype=:"
        raise fault(DTypeError, path, problem, advice=advice, fixes=fixes or [keep_fix(path)])
    return fillers[dtype]


@lru_cache(maxsize=4096)
def _cast(sources: tuple[DType, ...], wanted: DType, dtype: DType, held: bool, asked: bool) -> Cast:
    narrowed = dtype != wanted
    rounds = asked or narrowed
    risky = tuple(source for source in sources if may_change(source, dtype, rounds))
    return Cast(dtype, held, narrowed, rounds, risky)
