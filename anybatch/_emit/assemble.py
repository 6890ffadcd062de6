"""Putting the batch together: arrays, per-sample lists and functions' results, in containers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from anybatch._columns.columns import Branch, Gapped, Kept, Made, Node, Shared, Slot
from anybatch._emit.converted import with_converted_arrays
from anybatch._emit.target import to_target
from anybatch._errors import BatchError, fault, field_name
from anybatch._kernel import kernel
from anybatch._plan.plan import Plan
from anybatch._trees.containers import rebuild
from anybatch._workers.allocator import Allocator
from anybatch._workers.boundary import (
    check_error,
    check_target,
    fit_container,
    fit_result,
    fit_to_travel,
)

# A preset's last word: given a node and what was made of it, it returns what the batch holds.
Wrap = Callable[[Node, Any], Any]


def emit(
    tree: Node, plan: Plan, arrays: Mapping[Slot, Any], memory: Allocator, wrap: Wrap | None = None
) -> Any:
    """Return the batch: the tree's containers, with the target's arrays in their slots."""
    emitted = _to_target(arrays, plan, memory)
    made = _Assembly(emitted, plan, memory, wrap).assemble(tree)
    if wrap and memory.in_worker:
        made = fit_result("", made, memory)  # for what a preset put into containers in place
    return made


def _to_target(arrays: Mapping[Slot, Any], plan: Plan, memory: Allocator) -> dict[Slot, Any]:
    """Return the target's arrays by slot. Those that it can't hold stay NumPy."""
    target, filled, in_worker = plan.schema.target, list(arrays.values()), memory.in_worker
    if plan.schema.all_batched and not in_worker and kernel.types(filled) == (np.ndarray,):
        return dict(zip(arrays, target.emit_all(filled), strict=True))
    if in_worker:
        check_target(target)
    emitted, together = dict(arrays), {}
    for slot, (site, _, cast) in plan.arrays.items():
        array = arrays[slot]
        if in_worker and cast.dtype.hasobject:
            emitted[slot] = array = fit_result(site.path, array, memory)
        if not cast.held:
            continue
        if in_worker or site.alone or not isinstance(array, np.ndarray):
            emitted[slot] = to_target(
                array, target.unsharded() if site.alone else target, in_worker
            )
        else:
            together[slot] = array
    if together:
        emitted.update(zip(together, target.emit_all(list(together.values())), strict=True))
    return emitted


class _Assembly:
    """Builds the nodes of one batch around its emitted arrays."""

    __slots__ = ("arrays", "memory", "plan", "wrap")

    def __init__(
        self, arrays: Mapping[Slot, Any], plan: Plan, memory: Allocator, wrap: Wrap | None
    ) -> None:
        self.arrays, self.plan, self.memory, self.wrap = arrays, plan, memory, wrap

    def assemble(self, node: Node) -> Any:
        made: Any = None
        if type(node) is Slot:
            made = self.arrays.get(node)
        elif type(node) is Branch:
            made = rebuild(node.container, self._children(node))
            if self.memory.in_worker:
                keys = list(node.children)
                made = fit_container(node.site.path, node.container, keys, made, self.memory)
        elif type(node) is Gapped:
            return self.assemble(node.node)
        elif type(node) is Kept:
            values = node.values
            if node.converted:
                values = with_converted_arrays(node, self.arrays, self.plan.schema.target)
            made = self._passed_on(node.site.path, values)
        elif type(node) is Shared:
            (made,) = self._passed_on(node.site.path, node.values)
            if self.memory.in_worker:
                made = fit_result(node.site.path, made, self.memory)
        elif type(node) is Made:
            made = _function_result(node, self.memory)
        return self._wrapped(node, made, self.wrap) if self.wrap else made

    def _children(self, branch: Branch) -> dict[Any, Any]:
        nodes: list[Any] = list(branch.children.values())
        only_arrays = self.wrap is None and kernel.types(nodes) == (Slot,)
        made = map(self.arrays.get if only_arrays else self.assemble, nodes)
        return dict(zip(branch.children, made, strict=True))

    def _wrapped(self, node: Any, made: Any, wrap: Wrap) -> Any:
        wrapped = wrap(node, made)
        if self.memory.in_worker and wrapped is not made:
            site = self.plan.arrays[node].site if type(node) is Slot else node.site
            return fit_result(site.path, wrapped, self.memory)
        return wrapped

    def _passed_on(self, path: str, values: list[Any]) -> list[Any]:
        return fit_to_travel(path, values, self.memory) if self.memory.in_worker else values


def _function_result(node: Made, memory: Allocator) -> Any:
    try:
        result = node.site.rule(node.values)
    except StopIteration as error:  # a loader would take it for the end of the epoch
        raise fault(BatchError, node.site.path, "has a rule that raised StopIteration") from error
    except Exception as error:
        error.add_note(f"Raised by the rule for {field_name(node.site.path)}.")
        if memory.in_worker:
            check_error(node.site.path, error)
        raise
    return fit_result(node.site.path, result, memory) if memory.in_worker else result
