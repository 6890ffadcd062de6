"""Choosing the fields that a report lists, and summing up each."""

import math
from collections.abc import Iterator, Mapping

from anybatch._diagnose.axis import Axis
from anybatch._diagnose.census import FieldCensus
from anybatch._diagnose.report import Field
from anybatch._diagnose.samples import Samples, few_off
from anybatch._trees.kinds import ARRAY, EMPTY, LIST, TUPLE


def listed_fields(field: FieldCensus) -> Iterator[FieldCensus]:
    """Yield a field, and those below it that a report lists."""
    if field.variants:
        yield field
    if lists_children(field):
        for child in field.children.values():
            yield from listed_fields(child)


def lists_children(field: FieldCensus) -> bool:
    """Tell whether a field has fields of its own, which a list of ragged length has not."""
    axes = field.axes()
    length_is_ragged = bool(axes) and axes[0].is_ragged()
    return bool(field.children) and not length_is_ragged


def listed_axes(field: FieldCensus) -> list[Axis]:
    """Return a field's axes, but only the length of a list whose items are listed as fields."""
    axes = field.axes()
    return axes[:1] if lists_children(field) else axes


def summary(field: FieldCensus) -> Field:
    """Return what a report says of a field."""
    axes = listed_axes(field)
    dtypes = field.samples_by(lambda variant: variant.dtype, field.variants)
    has_shape = bool(field.axes_by_rank)
    is_leaf = not lists_children(field)
    ragged_inside = is_leaf and _is_ragged_inside_by_nature(field)
    return Field(
        kinds=_counts(field.samples_by(lambda variant: variant.type_name, field.variants)),
        dtypes=_counts(dtypes),
        min_shape=tuple(axis.smallest for axis in axes) if has_shape else None,
        max_shape=tuple(axis.largest for axis in axes) if has_shape else None,
        ragged=ragged_inside or any(axis.is_ragged() for axis in axes),
        padding=_padding_share(field, axes) if dtypes and is_leaf else 0.0,
    )


def _is_ragged_inside_by_nature(field: FieldCensus) -> bool:
    groups = field.samples_by(lambda variant: variant.ragged_inside, field.variants)
    return True in groups and True not in few_off(groups)


def _padding_share(field: FieldCensus, axes: list[Axis]) -> float:
    """Return the share of padding, were all of a field's arrays padded to the largest."""
    of_this_rank = [one for one in field.of_kind(ARRAY, LIST, TUPLE) if one.rank == len(axes)]
    padded = of_this_rank + field.of_kind(EMPTY)
    cell_count = field.samples_of(padded).count * math.prod(axis.largest for axis in axes)
    element_count = sum(field.variants[variant].element_count for variant in padded)
    return 1 - element_count / cell_count if cell_count else 0.0


def _counts(groups: Mapping[str, Samples]) -> dict[str, int]:
    """Return the size of each group, the largest first."""
    names = sorted(groups, key=lambda name: -groups[name].count)
    return {name: groups[name].count for name in names}
