"""Giving a field of arrays one dtype and one shape in all batches."""

from typing import Any, NamedTuple

from anybatch._diagnose.census import FieldCensus
from anybatch._diagnose.variant import Variant
from anybatch._dtypes.join import join
from anybatch._dtypes.names import DType
from anybatch._kernel.python import Shape
from anybatch._options.arguments import dtype_option
from anybatch._options.rules import Pad, Stack
from anybatch._trees.kinds import EMPTY


class Extent(NamedTuple):
    """What a field's arrays range over.

    Attributes:
        dtypes: Their distinct dtypes.
        dtype: The one that holds them all.
        shape: The one that holds them all.
        ragged_axes: The axes that need padding to reach that shape.
    """

    dtypes: tuple[DType, ...]
    dtype: DType
    shape: Shape
    ragged_axes: tuple[int, ...]


def extent_of(field: FieldCensus, variants: list[Variant]) -> Extent | None:
    """Return the extent of some variants, or `None` unless they are numbers of one known rank."""
    filled = [variant for variant in variants if variant.kind is not EMPTY]
    if any(variant.number_rank is None for variant in filled):
        return None
    names = {name for variant in filled for name in str(variant.dtype).split("+")}
    dtypes = tuple(dtype_option("dtype", name) for name in sorted(names))
    dtype = join(dtypes)
    # `[]` takes the rank of the others, but a list such as `[[], []]` has one of its own.
    ranked = [one for one in variants if one in filled or field.variants[one].largest != [0]]
    ranks = {variant.rank or 0 for variant in ranked}
    if dtype is None or len(ranks) != 1:
        return None

    counted = [field.variants[variant] for variant in variants]
    bounds = [shape for one in counted for shape in (one.smallest, one.largest)]
    ragged_inside = any(variant.ragged_inside for variant in variants)
    shape, ragged_axes = [], []
    for axis in range(ranks.pop()):
        sizes = {bound[axis] for bound in bounds if axis < len(bound)}  # `[]` shows only the first
        shape.append(max(sizes))
        if len(sizes) > 1 or ragged_inside:
            ragged_axes.append(axis)
    return Extent(dtypes, dtype, tuple(shape), tuple(ragged_axes))


def fixing_rule(extent: Extent, fix_dtype: bool, mask: bool) -> Pad | Stack:
    """Return the rule that gives all batches the extent's shape, and its dtype if asked."""
    arguments: dict[str, Any] = {"dtype": extent.dtype} if fix_dtype else {}
    axes = extent.ragged_axes
    if not (axes or mask):
        return Stack(**arguments)
    if mask:
        arguments["mask"] = True
    if not extent.shape:
        return Pad(**arguments)
    axes = axes or (0,)  # a mask needs a padded axis
    sizes = tuple(extent.shape[axis] for axis in axes)
    if len(axes) == 1:
        return Pad(axes=axes[0], size=sizes[0], **arguments)
    return Pad(axes=axes, size=sizes, **arguments)
