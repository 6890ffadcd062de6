"""Putting the batch together: arrays, per-sample lists and functions' results, in containers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anybatch._columns.columns import Columns
from anybatch._columns.tree import Branch, Kept, Made, Shared, Slot
from anybatch._emit.converted import with_converted_arrays
from anybatch._emit.target import to_target
from anybatch._errors import BatchError, fault, field_name
from anybatch._kernel import kernel
from anybatch._plan.plan import Plan, Schema
from anybatch._trees.containers import rebuild
from anybatch._workers.allocator import Allocator
from anybatch._workers.boundary import (
    check_error,
    check_target,
    fit_container,
    fit_result,
    fit_to_travel,
    same_value,
)

# A hook for presets: given a node and what was made of it, it returns what the batch holds.
Wrap = Callable[[Any, Any], Any]


def emit(
    columns: Columns,
    plan: Plan,
    arrays: dict[Slot, Any],
    memory: Allocator,
    wrap: Wrap | None = None,
    groups: Sequence[range] | None = None,
) -> Any:
    """Return the batch, by the program's steps of building.

    With `groups`, the rows of each, a list has a list for each group, and a function runs on each.
    """
    schema, in_worker = plan.schema, memory.in_worker
    filled = list(arrays.values())
    made: dict[Any, Any]  # all that is finished, by slot or by place
    if schema.all_batched and not in_worker and kernel.types(filled) == (np.ndarray,):
        made = dict(zip(arrays, schema.target.emit_all(filled), strict=True))
    else:
        made = _each_to_target(arrays, schema, memory)
    if wrap:
        for slot, (site, _) in schema.arrays.items():
            made[slot] = _wrapped(slot, site.path, made[slot], wrap, memory)

    for node, keys, parts in columns.program.builds:
        if type(node) is Branch:
            value = rebuild(node.container, dict(zip(keys, map(made.get, parts), strict=True)))
            if in_worker:
                value = fit_container(node.site.path, node.container, list(keys), value, memory)
        else:
            value = _whole(node, columns, made, plan, memory, groups)
        made[node.place] = _wrapped(node, node.site.path, value, wrap, memory) if wrap else value
    batch = made.get(columns.program.result)
    # A preset may have put something into containers in place.
    return fit_result("", batch, memory) if wrap and in_worker else batch


def _each_to_target(arrays: dict[Slot, Any], schema: Schema, memory: Allocator) -> dict[Any, Any]:
    """Return the target's arrays by slot. Those that it can't hold stay NumPy."""
    target, in_worker = schema.target, memory.in_worker
    if in_worker:
        check_target(target)
    emitted, together = dict(arrays), {}
    for slot, (site, cast) in schema.arrays.items():
        array = arrays[slot]
        if in_worker and cast.dtype.hasobject:
            emitted[slot] = array = fit_result(site.path, array, memory)
        if not cast.held:
            continue
        if in_worker or site.alone or not isinstance(array, np.ndarray):
            own = target.unsharded() if site.alone else target
            emitted[slot] = to_target(array, own, in_worker)
        else:
            together[slot] = array
    if together:
        emitted.update(zip(together, target.emit_all(list(together.values())), strict=True))
    return emitted


def _whole(
    node: Any,
    columns: Columns,
    made: dict[Any, Any],
    plan: Plan,
    memory: Allocator,
    groups: Sequence[range] | None,
) -> Any:
    """Return what the batch holds for a field that is kept, shared or given to a function."""
    path, (holders, values) = node.site.path, columns.found[node.place]
    if type(node) is Kept and node.converted:
        values = with_converted_arrays(node, values, made, plan.schema.target)
    if type(node) is Shared:
        return same_value(path, values, memory)

    by_sample = holders.spread(values, len(columns.indices))
    results = []
    for own in [by_sample[rows.start : rows.stop] for rows in groups] if groups else [by_sample]:
        if type(node) is Made:
            results.append(_function_result(node, own, memory))
        else:
            own += [None] * (plan.row_count - len(own))
            results.append(fit_to_travel(path, own, memory) if memory.in_worker else own)
    return results if groups else results[0]


def _wrapped(node: Any, path: str, made: Any, wrap: Wrap, memory: Allocator) -> Any:
    wrapped = wrap(node, made)
    return (
        fit_result(path, wrapped, memory) if memory.in_worker and wrapped is not made else wrapped
    )


def _function_result(node: Made, values: list[Any], memory: Allocator) -> Any:
    try:
        result = node.site.rule(values)
    except StopIteration as error:  # a loader would take it for the end of the epoch
        raise fault(BatchError, node.site.path, "has a rule that raised StopIteration") from error
    except Exception as error:
        error.add_note(f"Raised by the rule for {field_name(node.site.path)}.")
        if memory.in_worker:
            check_error(node.site.path, error)
        raise
    return fit_result(node.site.path, result, memory) if memory.in_worker else result
