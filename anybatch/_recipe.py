"""Remembering a plan. For a small batch, walking and planning cost more than the copy.

A recipe decides nothing. It is taken from a plan in which every array is stacked as it is, and it
applies only to samples with the same types, keys, dtypes and shapes, which have the same plan.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from anybatch._adapter import Adapter
from anybatch._casts import DType
from anybatch._kernel import kernel
from anybatch._output import Output
from anybatch._tree import Branch, Kept, Leaf, Node
from anybatch._walk import Walk

_MOST_BYTES = 4 << 20  # beyond this there is little to win, and more to lose on a late mismatch
_PYTHON = (bool, int, float)


class _Split(NamedTuple):
    column: int
    types: tuple[type, ...]
    keys: tuple[Any, ...]
    children: slice  # of the columns


class _Stack(NamedTuple):
    column: int
    types: tuple[type, ...]
    shape: tuple[int, ...]
    dtype: DType
    scalars: bool
    owner: Adapter | None  # of arrays that the kernel reads directly


class Recipe:
    """Steps over numbered columns. Column 0 holds the samples."""

    def __init__(self, target: Adapter) -> None:
        self.target = target
        self.splits: list[_Split] = []
        self.stacks: list[_Stack] = []
        self.texts: list[int] = []

    def follow(self, samples: list[Any], output: Output) -> Any:
        """Return the batch, or `None` if these samples need a plan of their own."""
        types_of, columns = kernel.types, [samples]
        for index, types, keys, _ in self.splits:
            values = columns[index]
            if types_of(values) != types or (types[0] is dict and tuple(values[0]) != keys):
                return None
            if (children := kernel.gather(values, keys)) is None:
                return None
            columns += children
        for index in self.texts:
            if types_of(columns[index]) != (str,):
                return None
        if output.pool:
            output.pool.begin()
        for index, types, shape, dtype, scalars, owner in self.stacks:
            values = columns[index]
            if types_of(values) != types or self.target.dtype_for(dtype) is not dtype:
                return None
            if scalars:
                (out,) = (
                    kernel.read_numbers([values]) if types[0] in _PYTHON else [np.array(values)]
                )
                if out is None or out.shape != shape or out.dtype != dtype:
                    return None
            else:
                out = output.allocate(shape, dtype)
                if (owner and not owner.exports(values)) or not kernel.stack_alike(out, values):
                    return None
            columns[index] = output.emit(out)
        made: list[Any] = columns
        for index, types, keys, children_at in reversed(self.splits):
            parts = made[children_at]
            made[index] = dict(zip(keys, parts, strict=True)) if types[0] is dict else tuple(parts)
        return made[0]


def recipe_of(walk: Walk, target: Adapter) -> Recipe | None:
    """Return the recipe of a planned call, if it is simple enough to have one."""
    size = sum(math.prod(leaf.placement.shape) * leaf.cast.dtype.itemsize for leaf in walk.leaves)
    if not walk.leaves or size > _MOST_BYTES or walk.frame.rows != len(walk.frame.positions):
        return None
    recipe, nodes = Recipe(target), [walk.root]
    for index, node in enumerate(nodes):  # grows as it goes
        if node.gaps or node.added:
            return None
        if isinstance(node, Branch) and (split := _split(node, index, len(nodes))):
            recipe.splits.append(split)
            nodes += node.children.values()
        elif isinstance(node, Leaf) and (stack := _stack(node, index)):
            recipe.stacks.append(stack)
        elif _is_text(node):
            recipe.texts.append(index)
        else:
            return None
    return recipe


def _split(branch: Branch, index: int, first_child: int) -> _Split | None:
    if not branch.values or (types := kernel.types(branch.values)) not in ((dict,), (tuple,)):
        return None
    first, keys = branch.values[0], tuple(branch.children)
    # Keys that are equal may differ in type, and so in path: 1 and True.
    own = (
        tuple(range(len(first))) if types == (tuple,) else tuple(k for k in first if type(k) is str)
    )
    same = keys == own and all(len(value) == len(keys) for value in branch.values)
    return _Split(index, types, keys, slice(first_child, first_child + len(keys))) if same else None


def _stack(leaf: Leaf, index: int) -> _Stack | None:
    column, shape, dtype = leaf.column, leaf.placement.shape, leaf.cast.dtype
    as_it_is = column.dtypes == (dtype,) and column.smallest == column.largest == shape[1:]
    if type(leaf.values) is not list or leaf.placement.concat is not None or not as_it_is:
        return None
    cls, *others = types = kernel.types(leaf.values)
    scalars = cls in _PYTHON or (cls is dtype.type and dtype.char not in "qQ")
    direct = column.sources is leaf.values
    if others or not (scalars or direct) or dtype.kind not in "biufc":
        return None
    if leaf.cast.narrowed or not leaf.cast.held:
        return None
    return _Stack(index, types, shape, dtype, scalars, next(iter(column.owners), None))


def _is_text(node: Node) -> bool:
    return isinstance(node, Kept) and kernel.types(node.value) == (str,)
