"""The errors of the second stage: dtypes and shapes that don't suit each other or the options."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anybatch._columns.columns import Column
from anybatch._columns.tree import Branch, Node, without_gaps
from anybatch._dtypes.join import WIDER, as_filler, join
from anybatch._dtypes.names import dtype_name, number_kind
from anybatch._errors import (
    BatchError,
    DTypeError,
    Fix,
    ShapeError,
    StructureError,
    as_code,
    fault,
    field_name,
    grouped,
    over_a_limit,
)
from anybatch._frameworks.adapter import Adapter
from anybatch._memory.limit import machine_memory
from anybatch._options.fixes import CHOOSE, keep_fix, null_items_fix
from anybatch._options.rules import SIZE_OPTIONS, Concat, Pad, Stack, as_tuple, changed
from anybatch._options.sites import Site
from anybatch._plan.plan import Cast, FieldPlan, FieldSchema
from anybatch._trees.containers import is_record

# Targets and dtypes


def several_frameworks(paths: Mapping[str, str]) -> BatchError:
    """`paths` has a field for each framework's name."""
    found = [f"{name} in {field_name(path)}" for name, path in sorted(paths.items())]
    targets = ("torch", "jax", "mlx", "cupy")  # those that `to` takes by name
    names = [name for name in sorted(paths) if name in targets] or ["numpy"]
    fixes = [Fix({"to": name}, f"make them all {name} arrays") for name in names]
    problem = f"holds arrays of several frameworks: {', '.join(found)}"
    return fault(BatchError, "", problem, advice="Choose one:", fixes=fixes)


def other_family(column: Column) -> BatchError:
    path, rule = column.site.path, column.rule
    problem = f"is {dtype_name(column.dtype)}, which can't become {dtype_name(rule.dtype)}"
    fix = column.site.fix("leave its dtype alone", rule, dtype=None)
    return fault(DTypeError, path, problem, fixes=[fix])


def unfit_pad_value(column: Column, value: Any, cast: Cast, target: Adapter) -> BatchError:
    path, rule = column.site.path, column.rule
    fix = keep_fix(path)
    for wider in WIDER:
        held = target.dtype_for(wider)
        holds_values = held is not None and join((cast.dtype, wider)) == wider
        if held is not None and holds_values and as_filler(value, held) is not None:
            fix = column.site.fix("use a dtype that holds both", rule, dtype=wider)
            break
    problem = f"is {dtype_name(cast.dtype)}, which can't hold the pad value {as_code(value)}"
    advice = "Pad with another value, or give dtype=:"
    if cast.narrowed:
        advice = f"{target.narrowing_advice}\n{advice}"
    return fault(DTypeError, path, problem, advice=advice, fixes=[fix])


# Axes


def rank_too_high(column: Column) -> BatchError:
    problem = f"has rank {column.rank}, which leaves no room for a batch axis"
    return fault(ShapeError, column.site.path, problem)


def unsuited_axes(column: Column, axes: Any) -> BatchError:
    path = column.site.path
    problem = f"has rank {column.rank}, which doesn't suit axis {axes} in {column.rule!r}"
    advice = "Axes count the sample's own, without the batch axis."
    fixes = [] if column.rank else [column.site.fix("stack the scalars", Stack())]
    return fault(ShapeError, path, problem, advice=advice, fixes=fixes)


def size_needs_axes(site: Site, rank: int) -> BatchError:
    problem = f"has rank {rank}, so {site.rule!r} needs axes="
    advice = "Say which axes the size is for, as in axes=0."
    return fault(ShapeError, site.path, problem, advice=advice)


def positions_need_one_axis(column: Column, count: int) -> BatchError:
    problem = f"is padded on {count} axes, but positions count along one"
    return fault(ShapeError, column.site.path, problem, advice="Say which, as in axes=0.")


# Fields that depend on others


def like_no_array(column: Column, leader: Site) -> BatchError:
    return fault(ShapeError, column.site.path, f"is like {leader.path!r}, which is no array")


def like_other_axes(column: Column, leader: Site, own: int, theirs: int) -> BatchError:
    problem = f"pads {own} axes, but is like {leader.path!r}, with {theirs}"
    return fault(ShapeError, column.site.path, problem, advice="Give both as many axes=.")


def shift_not_concatenated(column: Column, path: str) -> BatchError:
    problem = f"is shifted by {path!r}, which is not concatenated in this batch, nor a count"
    advice = 'Give that field Concat(), and missing="fill" if some samples lack it.'
    return fault(StructureError, column.site.path, problem, advice=advice)


def shift_by_a_cut_start(column: Column, path: str) -> BatchError:
    problem = f'is shifted by {path!r}, whose elements truncate="left" would renumber'
    return fault(BatchError, column.site.path, problem, advice="Cut such samples in the dataset.")


def shift_entries(column: Column, shape: tuple[int, ...]) -> BatchError:
    count = len(column.rule.shift)
    problem = f"would be {shape}, which doesn't suit shift={column.rule.shift}"
    advice = f"A tuple of {count} paths needs two axes, with {count} entries on the one not joined."
    return fault(ShapeError, column.site.path, problem, advice=advice)


def lengths_disagree(
    column: Column, path: str, lengths: Mapping[str, Any], indices: Sequence[int]
) -> BatchError:
    """`lengths` has each row's length for each concatenated field in the container at `path`."""
    by_row = zip(indices, zip(*lengths.values(), strict=True), strict=False)
    wrong = {index: own for index, own in by_row if len(set(own)) > 1}
    labels = (", ".join(map("{} {}".format, lengths, own)) for own in wrong.values())
    return fault(
        ShapeError,
        column.site.path,
        f"is shifted by {path!r}, whose fields differ in length",
        groups=grouped(labels, wrong),
        samples=wrong,
        advice="Name the one field that it points into.",
    )


def bad_counts(counts: Column, indices: Sequence[int]) -> BatchError:
    problem = "is a count for shift, so it must be an integer from 0 up"
    return fault(DTypeError, counts.site.path, problem, groups={"in": indices})


def unreadable_counts(counts: Column, reason: BatchError) -> BatchError:
    problem = f"is a count for shift, but {reason}"
    return fault(BatchError, counts.site.path, problem, advice="Give it as a Python int.")


def count_needs_value(column: Column, path: str) -> BatchError:
    problem = f"is shifted by the count {path!r}, which has no element for filler to point at"
    fix = column.site.fix("mark its filler with -1", column.rule, value=-1)
    return fault(BatchError, column.site.path, problem, fixes=[fix])


def nothing_to_point_at(column: Column, target: Column) -> BatchError:
    path, other = column.site.path, target.site.path
    problem = f"has a size option, so its filler needs filler in {other!r} to point at"
    fix = column.site.fix("mark its filler with -1", column.rule, value=-1)
    advice = f"Give {other!r} size, multiple_of or buckets too. Otherwise:"
    return fault(BatchError, path, problem, advice=advice, fixes=[fix])


def filler_overflows(column: Column, cast: Cast, index: int) -> BatchError:
    path = column.site.path
    problem = f"is {cast.dtype}, which can't hold {index}, the index that its filler points at"
    fix = column.site.fix("use a wider dtype", column.rule, dtype="int64")
    return fault(DTypeError, path, problem, fixes=[] if cast.narrowed else [fix])


def shift_needs_integers(column: Column, cast: Cast) -> BatchError:
    path = column.site.path
    fix = column.site.fix("if they are whole numbers", column.rule, dtype="int64")
    fixes = [fix] if number_kind(cast.dtype) else []
    return fault(DTypeError, path, f"is {cast.dtype}, but shift needs integers", fixes=fixes)


# Sizes


def sizes_differ(column: Column, field: FieldSchema, ragged: list[int]) -> BatchError:
    """`ragged` has all the axes on which the samples differ."""
    wrong = [axis for axis in ragged if axis not in field.axes]
    needed = sorted({*ragged, *field.axes})
    axes: Any = needed[0] if len(needed) == 1 else tuple(needed)
    if column.ragged_inside():
        axes = None

    def label(shape: list[int]) -> str:
        sizes = ("*" if axis in field.axes else size for axis, size in enumerate(shape))
        return str(tuple(sizes)).replace("'", "")

    fixes = _pad_fix(column, field, axes, "pad to the largest")
    if type(axes) is int and type(field.rule) is Stack and not column.masked:
        joined = Concat(axes, dtype=field.rule.dtype)
        fixes.append(column.site.fix("join them end to end", joined))
    if needed[0] == 0 and len(needed) > 1 and type(field.rule) is not Pad:
        fixes += _item_fixes(column, field)
    return fault(
        ShapeError,
        column.site.path,
        f"differs on {_axes(wrong)}",
        groups=grouped(map(label, column.shapes.tolist()), column.holders.indices),
        advice=CHOOSE,
        fixes=[*fixes, keep_fix(column.site.path)],
    )


def unlike_the_example(
    column: Column, field: FieldSchema, shape: tuple[int, ...], axes: list[int]
) -> BatchError:
    """`shape` is the example's, and `axes` are those on which a sample differs from it."""
    path = column.site.path
    shapes = zip(column.holders.indices, column.shapes.tolist(), strict=True)
    wrong = {index: tuple(own) for index, own in shapes if any(own[a] != shape[a] for a in axes)}
    needed = tuple(sorted({*axes, *field.axes}))
    padding = _pad_fix(
        column, field, needed[0] if len(needed) == 1 else needed, "pad to the largest"
    )
    return fault(
        ShapeError,
        path,
        f"differs on {_axes(axes)} from the example, which has {shape}",
        groups=grouped(wrong.values(), wrong),
        samples=wrong,
        advice=CHOOSE,
        fixes=[*padding, keep_fix(path)],
    )


def too_long(column: Column, sizing: Site, axis: int, size: int) -> BatchError:
    """`sizing` is the field whose rule sets the size."""
    fixes = [
        sizing.fix("cut off the end", truncate="right"),
        sizing.fix("pad to the largest", size=None, buckets=None, max_size=None, truncate=None),
    ]
    indices, lengths = column.holders.indices, column.shapes[:, axis].tolist()
    return over_a_limit(column.site.path, f"{size} on axis {axis}", size, indices, lengths, fixes)


def total_too_large(field: FieldSchema, total: int, size: int) -> BatchError:
    path = field.site.path
    spare = " and one of filler for others to point at" if field.spare else ""
    problem = f"has {total} elements in this batch{spare}, more than {size}"
    advice = (
        f'BudgetSampler(cost="sum") with a budget of {size - field.spare} keeps batches within '
        "that. Otherwise:"
    )
    fix = field.site.fix("let it grow in steps", size=None, buckets=None, multiple_of=max(size, 1))
    return fault(ShapeError, path, problem, advice=advice, fixes=[fix])


def groups_need_a_size(field: FieldSchema) -> BatchError:
    problem = "is concatenated, so it needs a size option to have one shape in all groups"
    fix = field.site.fix("grow each group's total with filler")  # `fit_fixes` adds the sizes
    advice = "Give it size=, for one shape in all batches. Otherwise:"
    return fault(ShapeError, field.site.path, problem, advice=advice, fixes=[fix])


def nothing_to_repeat(column: Column) -> BatchError:
    path, rule = column.site.path, column.rule
    shapes = zip(column.holders.indices, column.shapes.tolist(), strict=True)
    empty = [index for index, shape in shapes if 0 in shape]
    problem = f'is empty, so mode="{rule.mode}" has nothing to repeat'
    fix = column.site.fix("pad with the value", rule, mode="constant")
    return fault(ShapeError, path, problem, groups={"in": empty}, fixes=[fix])


def ragged_inside(column: Column, field: FieldSchema) -> BatchError:
    path, groups = column.site.path, {"in": column.ragged_inside()}
    padding = _pad_fix(column, field, None, "pad every axis")
    fixes = [*padding, *_item_fixes(column, field), keep_fix(path, "list")]
    problem = "is ragged inside a sample"
    return fault(ShapeError, path, problem, groups=groups, advice=CHOOSE, fixes=fixes)


def masked_cells(column: Column, field: FieldSchema, tree: Node) -> BatchError:
    path, fixes = column.site.path, [keep_fix(column.site.path)]
    if _has_room_for_keys(tree, path.rpartition(".")[0]):
        mask = getattr(field.rule, "mask", None) or True
        fixes[:0] = _pad_fix(column, field, None, "give them the value and a false mask", mask)
    if type(field.rule) is Concat and column.rank == 1:
        fixes.insert(-1, null_items_fix(column.site))
    problem = "has masked or null cells, which would look like data"
    return fault(BatchError, path, problem, groups={"in": _masked_samples(column)}, fixes=fixes)


# Limits


def too_large(column: Column, field: FieldPlan, total: int, limit: float) -> BatchError:
    shapes = column.shapes
    # At fault are the samples that set the size of an axis on which the samples differ.
    largest = np.array(column.largest, np.int64)
    ragged = np.array(column.smallest, np.int64) < largest
    at_fault = (shapes == largest)[:, ragged].any(axis=1) | (not ragged.any())
    indices = np.asarray(column.holders.indices)[at_fault].tolist()
    return fault(
        BatchError,
        column.site.path,
        f"would be {field.placement.shape} {field.schema.cast.dtype}, "
        f"and the batch {total:,} bytes: more than max_bytes, {limit:,}",
        groups=grouped(map(tuple, shapes[at_fault].tolist()), indices),
        samples=indices,
        advice="Use smaller batches, or Pad's max_size with truncate.",
        fixes=[Fix({"max_bytes": total}, "allow it")] if total <= machine_memory() else [],
    )


def concatenated_shards(field: FieldSchema, in_groups: bool) -> BatchError:
    rule, problem = field.rule, "is concatenated, so it has no batch axis to split over devices"
    advice = (
        "Give each device a batch of its own, with a size option and "
        "collate.groups([samples, samples, ...])."
    )
    if in_groups:
        advice = "Shard only the leading axis, which runs over the groups."
    padded = Pad(axes=None if rule.inner else rule.axis, dtype=rule.dtype)
    fixes = [] if rule.shift else [field.site.fix("give each sample a row instead", padded)]
    return fault(ShapeError, field.site.path, problem, advice=advice, fixes=fixes)


def undivided_groups(groups: int, shards: int) -> BatchError:
    problem = f"is in one of {groups} groups, which {shards} shards don't divide"
    advice = "Add empty groups. With rows=, they become filler."
    return fault(ShapeError, "", problem, advice=advice)


def unfixed_across_processes(path: str, what: str, cure: str) -> BatchError:
    # The calls of a `Batcher` come in any order, so those of several processes can't be compared.
    problem = f"may have {what} in each process that the sharding spans"
    advice = (
        f'{cure} For shapes that vary, batch with to="numpy" and give the sharding to '
        "anybatch.prefetch, which compares them. BudgetSampler(aligned=True) makes them agree."
    )
    return fault(ShapeError, path, problem, advice=advice)


def undivided_rows(path: str, rows: int, shards: int, row_mask: str | None) -> BatchError:
    grown = {"rows": rows + -rows % shards, "row_mask": row_mask or "row_mask"}
    fix = Fix(grown, "add filler rows, and mark the real ones")
    problem = f"comes in a batch of {rows}, which {shards} shards don't divide"
    advice = "Give rows= your batch size, or at least:"
    return fault(ShapeError, path, problem, advice=advice, fixes=[fix])


def undivided_axis(path: str, axis: int, size: int, shards: int) -> BatchError:
    problem = f"has size {size} on axis {axis}, which {shards} shards don't divide"
    return fault(ShapeError, path, problem, advice=f"Pad that axis with multiple_of={shards}.")


def _axes(axes: list[int]) -> str:
    return f"{'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"


def _pad_fix(
    column: Column, field: FieldSchema, axes: Any, effect: str, mask: Any = None
) -> list[Fix]:
    """Return the fix that pads `axes`, with all of the field's rule that still applies."""
    pads = type(field.rule) is Pad
    rule: Pad = field.rule if pads else Pad(dtype=field.rule.dtype)
    counted = range(column.rank) if axes is None else as_tuple(axes)
    if not pads or set(counted) != set(field.axes):
        if rule.like is not None:
            return []  # without it, the field would silently fall out of line
        rule = changed(
            rule, axes=axes, truncate=None, positions=None, **dict.fromkeys(SIZE_OPTIONS)
        )
    if column.ragged_inside() or 0 in column.smallest:
        rule = changed(rule, mode="constant")  # no other mode takes such samples
    return [column.site.fix(effect, rule, mask=mask or rule.mask)]


def _item_fixes(column: Column, field: FieldSchema) -> list[Fix]:
    """Return the fixes that batch the items along each sample's first axis."""
    rule = field.rule if type(field.rule) is Concat else Concat(dtype=field.rule.dtype)
    if rule.axis not in (0, -column.rank) or rule.shift is not None or column.masked:
        return []
    key = column.site.path.rpartition(".")[2] or "sample"
    inside = f"{key}_{'item_' * (column.site.level + 1)}"
    counted = {} if rule is field.rule else {"offsets": inside.removesuffix("item_") + "offsets"}
    outer = changed(rule, axis=None, **counted)
    fixes = [column.site.fix("give each item a row, padded", outer, inner=Pad())]
    if column.rank == 2:
        joined = Concat(offsets=f"{inside}offsets")
        fixes.append(column.site.fix("join the items too", outer, inner=joined))
    return fixes


def _masked_samples(column: Column) -> list[int]:
    """Return the indices of the samples that have a masked cell or a null."""

    def has_any(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(has_any, value))
        return value is None or bool(np.ma.is_masked(value))

    sources = column.sources if type(column.sources) is list else [()] * len(column.shapes)
    each = zip(column.holders.indices, column.values, sources, strict=True)
    return [index for index, value, source in each if has_any(value) or has_any(source)]


def _has_room_for_keys(node: Node | None, path: str) -> bool:
    """Tell whether the container at a path, if the tree has one there, can take an added key."""
    node = without_gaps(node)
    if type(node) is not Branch:
        return True
    if node.site.path == path:
        return not is_record(node.container[0])
    return all(_has_room_for_keys(child, path) for child in node.children.values())
