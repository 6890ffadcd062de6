"""Deciding each field's dtype, shape and placement, before anything is allocated."""

import math

import numpy as np

from anybatch._adapter import Adapter
from anybatch._choose_dtype import choose_cast, choose_filler
from anybatch._errors import BatchError, Fix, ShapeError, fault, field_name, grouped
from anybatch._frameworks import resolve
from anybatch._options import Options, machine_memory
from anybatch._rules import Pad
from anybatch._shapes import join_likes, place, shift
from anybatch._tree import Leaf
from anybatch._walk import Walk


def choose_target(leaves: list[Leaf]) -> Adapter:
    """Return the framework of the samples' arrays."""
    votes = {owner.name: (owner, leaf) for leaf in leaves for owner in leaf.column.owners}
    if len(votes) < 2:
        return votes.popitem()[1][0] if votes else resolve("numpy")
    found = [f"{name} in {field_name(leaf.site.path)}" for name, (_, leaf) in sorted(votes.items())]
    names = [name for name in sorted(votes) if name in ("torch", "jax")] or ["numpy"]
    fixes = [Fix({"to": name}, f"make them all {name} arrays") for name in names]
    problem = f"holds arrays of several frameworks: {', '.join(found)}"
    raise fault(BatchError, "", problem, advice="Choose one:", fixes=fixes)


def plan(walk: Walk, options: Options, target: Adapter) -> None:
    """Give each leaf its cast, filler and placement."""
    frame, leaves = walk.frame, walk.leaves
    groups = join_likes(walk) if options.rules else {}
    total = 0
    for leaf in leaves:
        cast = leaf.cast = choose_cast(leaf, options.dtypes, target)
        placement = leaf.placement = place(leaf, walk, groups.get(leaf))
        if type(leaf.rule) is Pad:
            leaf.filler = choose_filler(leaf, target)
        total += _bytes(leaf) if leaf.added else math.prod(placement.shape) * cast.dtype.itemsize
    if options.rules:
        for leaf in leaves:
            if getattr(leaf.rule, "shift", None) is not None:
                shift(leaf, walk)
    if target.shards:
        _check_shards(leaves, target.shards, frame.rows, options.row_mask)
    limit = machine_memory() if options.max_bytes is None else options.max_bytes
    if total > limit:
        raise _too_large(max(leaves, key=_bytes), total, limit)


def _bytes(leaf: Leaf) -> int:
    placement = leaf.placement
    shape, count = placement.shape, placement.count
    added = {
        "mask": count * math.prod(shape[axis + 1] for axis in placement.axes),
        "lengths": 8 * count * len(placement.axes),
        "offsets": 8 * (count + 1),
        "index": 8 * shape[placement.concat or 0],
    }
    return math.prod(shape) * leaf.cast.dtype.itemsize + sum(added[a.what] for a in leaf.added)


def _too_large(leaf: Leaf, total: int, limit: float) -> BatchError:
    shapes = leaf.placement.shapes
    axes = [axis for axis in range(shapes.shape[1]) if np.ptp(shapes[:, axis])]
    # The samples that set the size of an axis on which the samples differ.
    causes = (shapes == shapes.max(axis=0))[:, axes].any(axis=1) if axes else [True] * len(shapes)
    at = [position for position, cause in zip(leaf.at, causes, strict=True) if cause]
    groups = grouped(map(tuple, shapes[causes].tolist()), at)
    problem = (
        f"would be {leaf.placement.shape} {leaf.cast.dtype}, "
        f"and the batch {total:,} bytes: more than max_bytes, {limit:,}"
    )
    advice = "Use smaller batches, or Pad's max_size with truncate."
    fixes = [Fix({"max_bytes": total}, "allow it")] if total <= machine_memory() else []
    return fault(
        BatchError, leaf.site.path, problem, groups=groups, samples=at, advice=advice, fixes=fixes
    )


def _check_shards(
    leaves: list[Leaf], shards: tuple[int, ...], rows: int, row_mask: str | None
) -> None:
    sharded = [leaf for leaf in leaves if leaf.cast.held and not leaf.alone]
    for leaf in sharded:
        if leaf.placement.concat is not None and math.prod(shards) > 1:
            problem = "is concatenated, so it has no batch axis to split over devices"
            rule = Pad(axes=leaf.rule.axis, dtype=leaf.rule.dtype)
            fix = Fix.rule(leaf.site.path, rule, "give each sample a row")
            raise fault(ShapeError, leaf.site.path, problem, fixes=[fix])
    if rows % shards[0] and (sharded or row_mask):
        grown = {"rows": rows + -rows % shards[0], "row_mask": row_mask or "row_mask"}
        fix = Fix(grown, "add filler rows, and mark the real ones")
        problem = f"comes in a batch of {rows}, which {shards[0]} shards don't divide"
        advice = "Give rows= your batch size, or at least:"
        raise fault(
            ShapeError, sharded[0].site.path if sharded else "", problem, advice=advice, fixes=[fix]
        )
    for leaf in sharded:
        for axis, (size, parts) in enumerate(zip(leaf.placement.shape, shards, strict=False)):
            if size % parts:
                problem = f"has size {size} on axis {axis - 1}, which {parts} shards don't divide"
                advice = f"Pad that axis with multiple_of={parts}."
                raise fault(ShapeError, leaf.site.path, problem, advice=advice)
