"""Planning a field's shape: which axes must agree, and how far the others are padded."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anybatch._casts import number_kind
from anybatch._containers import is_record
from anybatch._errors import BatchError, DTypeError, Fix, ShapeError, StructureError, fault, grouped
from anybatch._kernel.python import MAX_RANK
from anybatch._mismatches import CHOOSE
from anybatch._placement import Placement
from anybatch._read import Nest, keep_fix, outline_of, with_axes
from anybatch._rules import Concat, Pad, Stack, as_tuple
from anybatch._tree import Branch, Leaf
from anybatch._walk import Walk


class Group(NamedTuple):
    """What a field shares with those that `like` joins it to."""

    path: str  # of the field whose rule has the size options
    rule: Pad
    axes: Any  # this field's, as a rule would give them
    needed: list[int]  # the largest size in the group, per padded axis


def place(leaf: Leaf, walk: Walk, group: Group | None) -> Placement:
    column, rule, frame = leaf.column, leaf.rule, walk.frame
    count, rows = (1, None) if leaf.alone else (frame.rows, frame.rows_of(leaf.at))
    placement = Placement((count, *column.largest), column.shapes, count, rows)
    if len(column.largest) > MAX_RANK:
        problem = f"has rank {len(column.largest)}, which leaves no room for a batch axis"
        raise fault(ShapeError, leaf.site.path, problem)
    if type(rule) is Pad:
        free = placement.axes = _resolve(leaf, group.axes if group else rule.axes)
    elif type(rule) is Concat:
        free = _resolve(leaf, rule.axis)
    else:
        free = ()
    if column.smallest != column.largest and len(free) < len(column.largest):
        _check_agreement(leaf, free)
    if column.nested or column.masked:
        _check_irregular(leaf, placement, walk)
    if type(rule) is Pad:
        _pad(leaf, placement, group)
    elif type(rule) is Concat:
        shape, (axis,) = list(column.largest), free
        shape[axis] = sum(column.shapes[:, axis].tolist())
        placement.shape, placement.concat = tuple(shape), axis
    return placement


def join_likes(walk: Walk) -> dict[Leaf, Group]:
    """Return the group of each field that follows another, or that another follows."""
    groups: dict[Leaf, Group] = {}
    needs: dict[str, list[int]] = {}
    for follower in walk.leaves:
        if getattr(follower.rule, "like", None) is None:
            continue
        walk.require(follower.rule.like)
        site = walk.sites.leader(follower.rule.like)
        leader, members, shared = walk.nodes.get(site.path), [follower], site.rule.axes
        if isinstance(leader, Leaf) and leader.column.largest:
            members.insert(0, leader)
            rank = len(leader.column.largest)
            if shared is None and len(follower.column.largest) != rank:
                shared = tuple(range(rank))
        elif leader is not None and site.path not in walk.unexplored:
            raise fault(ShapeError, follower.site.path, f"is like {site.path!r}, which is no array")
        elif shared is None and _is_sized(site.rule):
            shared = 0  # a size without axes is for a field of rank 1
        for leaf in members:
            axes = shared if leaf.rule.axes is None and leaf is not leader else leaf.rule.axes
            if not leaf.column.dtypes and axes is not None:
                leaf.column = with_axes(leaf.column, as_tuple(axes))
            sizes = [leaf.column.largest[axis] for axis in _resolve(leaf, axes)]
            needed = needs.setdefault(site.path, sizes)
            if len(sizes) != len(needed):
                problem = f"pads {len(sizes)} axes, but is like {site.path!r}, with {len(needed)}"
                raise fault(ShapeError, leaf.site.path, problem, advice="Give both as many axes=.")
            needed[:] = map(max, needed, sizes)
            groups[leaf] = Group(site.path, site.rule, axes, needed)
            leaf.axes = axes
    return groups


def shift(leaf: Leaf, walk: Walk) -> None:
    """Plan what `Concat(shift=)` adds to each value."""
    path, placement = leaf.site.path, leaf.placement
    walk.require(leaf.rule.shift)
    other = walk.nodes.get(leaf.rule.shift)
    if 0 in placement.shape:
        return
    if not isinstance(other, Leaf) or other.placement.concat is None:
        problem = f"is shifted by {leaf.rule.shift!r}, which is not concatenated in this batch"
        advice = 'If some samples lack that field, give it missing="fill".'
        raise fault(StructureError, path, problem, advice=advice)
    if number_kind(leaf.cast.dtype) not in ("i", "u"):
        fix = Fix.rule(path, replace(leaf.rule, dtype="int64"), "if they are whole numbers")
        problem = f"is {leaf.cast.dtype}, but shift needs integers"
        raise fault(DTypeError, path, problem, fixes=[fix] * bool(number_kind(leaf.cast.dtype)))
    placement.shifts = other.placement.offsets()[placement.rows or slice(len(leaf.at))].tolist()


def _resolve(leaf: Leaf, axes: Any) -> tuple[int, ...]:
    """Return axes as a rule gives them, counted from the front."""
    rank = len(leaf.column.largest)
    if axes is None:
        return tuple(range(rank))
    resolved = tuple([axis % rank for axis in as_tuple(axes) if -rank <= axis < rank])
    if len(set(resolved)) < len(as_tuple(axes)):
        problem = f"has rank {rank}, which doesn't suit axis {axes} in {leaf.rule!r}"
        advice = "Axes count the sample's own, without the batch axis."
        fixes = [] if rank else [Fix.rule(leaf.site.path, Stack(), "stack the scalars")]
        raise fault(ShapeError, leaf.site.path, problem, advice=advice, fixes=fixes)
    return resolved


def _pad(leaf: Leaf, placement: Placement, group: Group | None) -> None:
    axes, largest = placement.axes, leaf.column.largest
    rule = group.rule if group else leaf.rule
    placement.side, placement.truncate = rule.side, rule.truncate
    sized = _is_sized(rule)
    if sized and len(axes) > 1 and rule.axes is None:
        path = group.path if group else leaf.site.path
        advice = "Say which axes the size is for, as in axes=0."
        raise fault(
            ShapeError, path, f"has rank {len(axes)}, so {rule!r} needs axes=", advice=advice
        )
    if sized or group:
        needed = group.needed if group else [largest[axis] for axis in axes]
        shape = list(placement.shape)
        for index, axis in enumerate(axes):
            size = shape[axis + 1] = _padded_size(rule, index, needed[index])
            if size < largest[axis] and not rule.truncate:
                raise _too_long(leaf, group.path if group else leaf.site.path, rule, axis, size)
        placement.shape = tuple(shape)
    if leaf.rule.mode != "constant" and 0 not in placement.shape:
        _check_extendable(leaf, placement)


def _is_sized(rule: Pad) -> bool:
    return (rule.size, rule.multiple_of, rule.buckets, rule.max_size) != (None,) * 4


def _padded_size(rule: Pad, index: int, needed: int) -> int:
    def option(value: Any) -> Any:
        return value[index] if isinstance(value, tuple) else value

    size = needed
    if rule.size is not None:
        size = option(rule.size)
    elif rule.multiple_of is not None:
        size += -needed % option(rule.multiple_of)
    elif rule.buckets is not None:
        size = next((bucket for bucket in rule.buckets if bucket >= needed), rule.buckets[-1])
    return size if rule.max_size is None else min(size, option(rule.max_size))


def _too_long(leaf: Leaf, path: str, rule: Pad, axis: int, size: int) -> BatchError:
    lengths = leaf.column.shapes[:, axis]
    at = np.asarray(leaf.at)[lengths > size].tolist()
    unlimited = replace(rule, size=None, buckets=None, max_size=None)
    return fault(
        ShapeError,
        leaf.site.path,
        f"is longer than {size} on axis {axis}",
        groups=grouped((f"length {length}" for length in lengths[lengths > size]), at),
        samples=at,
        advice="Raise the limit, or choose one:",
        fixes=[
            Fix.rule(path, replace(rule, truncate="right"), "cut off the end"),
            Fix.rule(path, unlimited, "pad to the largest"),
        ],
    )


def _check_agreement(leaf: Leaf, free: tuple[int, ...]) -> None:
    column, path = leaf.column, leaf.site.path
    ragged = [axis for axis, size in enumerate(column.smallest) if size != column.largest[axis]]
    wrong = [axis for axis in ragged if axis not in free]
    if not wrong:
        return
    axes = sorted({*ragged, *free})
    wider = None if _ragged(leaf) else axes[0] if len(axes) == 1 else tuple(axes)
    shapes = (
        tuple("*" if axis in free else size for axis, size in enumerate(shape))
        for shape in column.shapes.tolist()
    )
    raise fault(
        ShapeError,
        path,
        f"differs on {'axis' if len(wrong) == 1 else 'axes'} {', '.join(map(str, wrong))}",
        groups=grouped((str(shape).replace("'", "") for shape in shapes), leaf.at),
        advice=CHOOSE,
        fixes=[*_pad_fix(leaf, free, wider, "pad to the largest"), keep_fix(path)],
    )


def _check_irregular(leaf: Leaf, placement: Placement, walk: Walk) -> None:
    """Admit lists that are ragged inside a sample, and masked cells, where they can be shown."""
    column, rule, path = leaf.column, leaf.rule, leaf.site.path
    if column.nested:
        nests = [(i, source) for i, source in enumerate(column.sources) if type(source) is Nest]
        placement.outlines = {index: outline_of(nest) for index, nest in nests}
    all_axes = type(rule) is Pad and len(placement.axes) == len(column.largest)
    if (ragged := _ragged(leaf)) and not (all_axes and rule.mode == "constant"):
        fixes = [*_pad_fix(leaf, placement.axes, None, "pad every axis"), keep_fix(path, "list")]
        problem = "is ragged inside a sample"
        raise fault(ShapeError, path, problem, groups={"in": ragged}, advice=CHOOSE, fixes=fixes)
    if column.masked and not (all_axes and any(added.what == "mask" for added in leaf.added)):
        parent, mask = walk.nodes.get(path.rpartition(".")[0]), getattr(rule, "mask", None) or True
        fixed = isinstance(parent, Branch) and is_record(parent.container[0])
        marking = _pad_fix(leaf, placement.axes, None, "give them the value and a false mask", mask)
        fixes = [*([] if fixed else marking), keep_fix(path)]
        problem = "has masked or null cells, which would look like data"
        raise fault(BatchError, path, problem, groups={"in": column.masked}, fixes=fixes)


def _check_extendable(leaf: Leaf, placement: Placement) -> None:
    empty = (placement.shapes == 0).any(axis=1)
    if empty.any():
        path, groups = leaf.site.path, {"in": np.asarray(leaf.at)[empty].tolist()}
        fix = Fix.rule(path, replace(leaf.rule, mode="constant"), "pad with the value")
        problem = f'is empty, so mode="{leaf.rule.mode}" has nothing to repeat'
        raise fault(ShapeError, path, problem, groups=groups, fixes=[fix])


def _ragged(leaf: Leaf) -> list[int]:
    """Return the samples that hold a ragged list."""
    pairs = zip(leaf.at, leaf.column.sources, strict=True) if leaf.column.nested else ()
    return [position for position, source in pairs if type(source) is Nest and source.ragged]


def _pad_fix(
    leaf: Leaf, padded: tuple[int, ...], axes: Any, effect: str, mask: Any = None
) -> list[Fix]:
    """Return the fix that pads `axes`, with all of the field's rule that still applies."""
    rule = leaf.rule if type(leaf.rule) is Pad else Pad(dtype=leaf.rule.dtype)
    if type(leaf.rule) is not Pad or set(_resolve(leaf, axes)) != set(padded):
        if rule.like is not None:
            return []  # without it, the field would silently fall out of line
        limits: Any = dict.fromkeys(("size", "multiple_of", "buckets", "max_size", "truncate"))
        rule = replace(rule, axes=axes, **limits)
    extendable = not _ragged(leaf) and 0 not in leaf.column.smallest
    rule = replace(rule, mask=mask or rule.mask, mode=rule.mode if extendable else "constant")
    return [Fix.rule(leaf.site.path, rule, effect)]
