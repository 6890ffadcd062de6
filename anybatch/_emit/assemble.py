"""Putting the batch together: arrays, per-sample lists and functions' results, in containers."""

from collections.abc import Callable, Mapping
from typing import Any

from anybatch._columns.columns import Branch, Gapped, Kept, Made, Node, Slot
from anybatch._emit.boundary import check_travels, fit_to_travel
from anybatch._emit.target import to_target
from anybatch._errors import field_name
from anybatch._memory.allocator import Allocator
from anybatch._plan.plan import Plan
from anybatch._trees.containers import rebuild
from anybatch._trees.kept import copied

# A preset's last word: given a node and what was made of it, it returns what the batch holds.
Wrap = Callable[[Node, Any], Any]


def emit(
    tree: Node, plan: Plan, arrays: Mapping[Slot, Any], memory: Allocator, wrap: Wrap | None = None
) -> Any:
    """Return the batch: the tree's containers, with the target's arrays in their slots."""
    target, in_worker = plan.schema.target, memory.in_worker
    emitted = {}
    for slot, (site, _, cast) in plan.arrays.items():
        array = arrays[slot]
        if in_worker and cast.dtype.hasobject:
            check_travels(site.path, array)
        if cast.held:
            array = to_target(array, target.unsharded() if site.alone else target, in_worker)
        emitted[slot] = array
    return _assemble(tree, emitted, memory, wrap)


def _assemble(node: Node, arrays: Mapping[Slot, Any], memory: Allocator, wrap: Wrap | None) -> Any:
    made: Any = None
    if type(node) is Slot:
        made = arrays.get(node)
    elif type(node) is Branch:
        if memory.in_worker:
            check_travels(node.site.path, (node.container, list(node.children)))
        children = {}
        for key, child in node.children.items():
            children[key] = _assemble(child, arrays, memory, wrap)
        made = rebuild(node.container, children)
    elif type(node) is Gapped:
        return _assemble(node.node, arrays, memory, wrap)
    elif type(node) is Kept:
        made = _per_sample_list(node, arrays, memory)
    elif type(node) is Made:
        made = _function_result(node, memory)
    return wrap(node, made) if wrap else made


def _per_sample_list(node: Kept, arrays: Mapping[Slot, Any], memory: Allocator) -> list[Any]:
    values = node.values
    if node.converted:
        slots = iter(node.converted)
        values = copied(values, node.site.depth - 1, lambda _: arrays[next(slots)])
    return fit_to_travel(node.site.path, values, memory) if memory.in_worker else values


def _function_result(node: Made, memory: Allocator) -> Any:
    try:
        result = node.site.rule(node.values)
    except Exception as error:
        error.add_note(f"Raised by the rule for {field_name(node.site.path)}.")
        raise
    if memory.in_worker:
        check_travels(node.site.path, result)
    return result
