"""Splitting a batch along its first axis, where no layout says how it was made."""

from typing import Any

from anybatch._errors import BatchError, ShapeError, StructureError, fault
from anybatch._frameworks.lookup import sliceable
from anybatch._trees.containers import container_of, rebuild, with_batch_axes
from anybatch._trees.kinds import ARRAY, CONTAINERS, LIST, kind_of
from anybatch._trees.paths import OverLimit
from anybatch._trees.walk import fold

_AMBIGUOUS = "Such a list may be per sample or by position. Pass the layout, from return_layout."


def batch_size(batch: Any) -> int:
    """Return the number of rows that a batch's fields agree on."""

    def is_leaf(path: str, container: Any) -> bool:
        if kind_of(container) is LIST:
            return bool(path) or _is_per_sample(container)
        return kind_of(container) not in CONTAINERS

    def possible_sizes(path: str, field: Any) -> list[set[int]]:
        if kind_of(field) is LIST:
            return [{len(field), *_shared_first_axis(field)}]
        first_axis = _first_axis(field) if kind_of(field) is ARRAY else ()
        return [set(first_axis)] if first_axis else []

    def of_all_fields(path: str, container: Any, children: dict[Any, Any]) -> list[set[int]]:
        return [possible for child in children.values() for possible in child]

    try:
        by_field = fold(batch, is_leaf, possible_sizes, of_all_fields)
    except OverLimit as limit:
        raise limit.error("") from None
    if not by_field:
        raise BatchError("unbatch needs a layout for a batch with no arrays or lists")
    sizes = by_field[0]
    for possible in by_field:
        sizes = (sizes & possible) or sizes  # a field that disagrees fails when it is split
    if len(sizes) > 1:
        raise fault(StructureError, "", "has only lists of arrays", advice=_AMBIGUOUS)
    return min(sizes)


def split_rows(value: Any, path: str, row_count: int, sample_count: int | None = None) -> list[Any]:
    """Return one value for each row of a field. Only a layout can give `sample_count`."""
    per_sample_lengths = (row_count, sample_count)

    def is_leaf(path: str, container: Any) -> bool:
        if kind_of(container) is not LIST:
            return kind_of(container) not in CONTAINERS
        if not path:
            return _is_per_sample(container)
        by_position = _shared_first_axis(container) == (row_count,)
        return len(container) in per_sample_lengths or not by_position

    def split_field(path: str, field: Any) -> list[Any]:
        kind = kind_of(field)
        if kind is ARRAY and _first_axis(field) == (row_count,):
            array = sliceable(field)
            return [array[row, ...] for row in range(row_count)]
        if kind is LIST and len(field) in per_sample_lengths:
            if path and sample_count is None and _shared_first_axis(field) == (row_count,):
                problem = f"is a list of {row_count} arrays with {row_count} rows each"
                raise fault(StructureError, path, problem, advice=_AMBIGUOUS)
            return field + [None] * (row_count - len(field))
        if kind in (ARRAY, LIST):
            raise _other_size(path, field, row_count, has_layout=sample_count is not None)
        return [field] * row_count

    def join_fields(path: str, container: Any, children: dict[Any, list[Any]]) -> list[Any]:
        if _may_be_per_sample_texts(container, per_sample_lengths):
            problem = f"is a tuple of {len(container)} texts, as many as there are rows"
            advice = "If each is one sample's, as default_collate gives them, make it a list."
            raise fault(StructureError, path, problem, advice=advice)
        own = with_batch_axes(container_of(container), -1)
        rows = range(row_count)
        return [rebuild(own, {key: child[row] for key, child in children.items()}) for row in rows]

    try:
        return fold(value, is_leaf, split_field, join_fields, path)
    except OverLimit as limit:
        raise limit.error(path) from None


def _is_per_sample(whole_batch: list[Any]) -> bool:
    """Tell whether a batch that is a list has an entry per sample, rather than per position."""
    kinds = set(map(kind_of, whole_batch))
    return not _shared_first_axis(whole_batch) if ARRAY in kinds else kinds.isdisjoint(CONTAINERS)


def _may_be_per_sample_texts(container: Any, lengths: tuple[int | None, ...]) -> bool:
    """Tell whether a container may be torch's way to list strings, as well as a value of `Same`."""
    as_many = type(container) is tuple and len(container) in lengths
    return as_many and all(isinstance(item, str | bytes) for item in container)


def _first_axis(array: Any) -> tuple[int, ...]:
    """Return the size of an array's first axis in a tuple, which is empty if it has none."""
    return tuple(getattr(array, "shape", ()))[:1]


def _shared_first_axis(items: list[Any]) -> tuple[int, ...]:
    """Return `_first_axis` if it is the same for all the arrays in a list."""
    sizes = {_first_axis(item) for item in items if kind_of(item) is ARRAY}
    return sizes.pop() if len(sizes) == 1 else ()


def _other_size(path: str, field: Any, row_count: int, has_layout: bool) -> BatchError:
    is_list = kind_of(field) is LIST
    size = f"length {len(field)}" if is_list else f"shape {getattr(field, 'shape', '?')}"
    advice = "To undo Concat or a function, batch with return_layout=True and pass the layout."
    problem = f"has {size}, in a batch of {row_count}"
    return fault(ShapeError, path, problem, advice="" if has_layout else advice)
