"""Reducing a sample to what a `Batcher` can tell apart, without its data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from anybatch._columns.limits import LEAST_ROOM, bytes_to_read
from anybatch._columns.sparse import is_sparse
from anybatch._diagnose.sketch_array import sketch_array
from anybatch._diagnose.stand_ins import record_stand_in
from anybatch._diagnose.variant import RecordClass, Sketch, Variant
from anybatch._kernel.python import Shape
from anybatch._trees.containers import container_of, handler_of, split
from anybatch._trees.kept import copied
from anybatch._trees.kinds import (
    ABSENT,
    ARRAY,
    CONTAINERS,
    EMPTY,
    GAP,
    KEPT,
    LIST,
    MAPPING,
    NONE,
    NUMBERS,
    NUMERIC,
    RECORD,
    TUPLE,
    item_kinds,
    kind_of,
    kind_of_sequence,
    leaf_kinds,
)
from anybatch._trees.paths import MAX_CONTAINERS, MAX_DEPTH, OverLimit, TooDeep
from anybatch._trees.pytrees import static_fields

ABSENT_SKETCH = Sketch(Variant(GAP, "absent"), ABSENT)


class _TooManyFields(OverLimit):
    problem = f"holds more than {MAX_CONTAINERS:,} fields"


class _ListsTooLarge(OverLimit):
    problem = f"holds lists that would take more than {LEAST_ROOM >> 20} MiB to read"


class _Done(NamedTuple):
    """A container that was sketched, and what it counted for. To hold it keeps its id its own."""

    container: Any
    sketch: Sketch
    field_count: int
    list_bytes: int


def sketch(sample: Any, sparse_as_dense: bool) -> Sketch:
    """Sketch a sample and all in it.

    Args:
        sample: Any sample.
        sparse_as_dense: Read sparse arrays as under a rule that names them.

    Raises:
        OverLimit: It is too deep or too large.
    """
    return _Sketcher(sparse_as_dense).visit(sample, depth=0)


class _Sketcher:
    """Sketches one sample. A container that it holds twice is read once, but counts twice."""

    def __init__(self, sparse_as_dense: bool) -> None:
        self._sparse_as_dense = sparse_as_dense
        self._field_count = 0
        self._list_bytes = 0
        self._done: dict[tuple[int, int], _Done] = {}  # by id and depth

    def visit(self, value: Any, depth: int) -> Sketch:
        kind = kind_of(value)
        if kind not in CONTAINERS:
            return self._sketch(value, kind, depth)
        if done := self._done.get((id(value), depth)):
            self._count(done.field_count, done.list_bytes)
            return done.sketch
        fields_before, bytes_before = self._field_count, self._list_bytes
        result = self._sketch(value, kind, depth)
        counted = self._field_count - fields_before, self._list_bytes - bytes_before
        self._done[id(value), depth] = _Done(value, result, *counted)
        return result

    def _sketch(self, value: Any, kind: str, depth: int) -> Sketch:
        if kind is NONE:
            return Sketch(Variant(kind, "None"), None)
        if kind is LIST:
            kind = kind_of_sequence(value, min(depth, 1))  # only the whole sample is read otherwise
            if kind in (ARRAY, KEPT):
                self._count(list_bytes=_bytes_to_read(value))
        variant = Variant(kind, type(value).__name__)
        if self._sparse_as_dense and is_sparse(value):
            return sketch_array(value, variant._replace(kind=ARRAY, sparse=True))
        if kind is KEPT:
            return _sketch_kept(value, variant, depth)
        if kind in NUMERIC:
            return sketch_array(value, variant)

        if depth >= MAX_DEPTH:
            raise TooDeep
        parts = split(value)
        self._count(field_count=len(parts))
        children = {key: self.visit(part, depth + 1) for key, part in parts.items()}
        if kind is MAPPING:
            return Sketch(variant, {}, children=children)
        if kind is RECORD:
            return _sketch_record(value, variant, parts, children)
        return _sketch_sequence(value, variant, children, depth)

    def _count(self, field_count: int = 0, list_bytes: int = 0) -> None:
        """Count what is about to be read, and raise `OverLimit` if that is too much."""
        self._field_count += field_count
        self._list_bytes += list_bytes
        if self._field_count > MAX_CONTAINERS:
            raise _TooManyFields
        if self._list_bytes > LEAST_ROOM:
            raise _ListsTooLarge


def _bytes_to_read(items: list[Any]) -> int:
    try:
        return bytes_to_read(items)
    except RecursionError:  # a list that is kept has not been searched to its end
        raise TooDeep from None


def _sketch_record(
    value: Any, variant: Variant, parts: dict[Any, Any], children: dict[Any, Sketch]
) -> Sketch:
    record = RecordClass(*container_of(value))
    static_keys = () if handler_of(record.cls) else static_fields(value)
    return Sketch(
        variant._replace(record=record),
        record_stand_in(record),
        children=children,
        static_values={key: part for key, part in parts.items() if key in static_keys},
    )


def _sketch_kept(value: Any, variant: Variant, depth: int) -> Sketch:
    copied(value, depth)  # as a batch would, which finds cycles
    if isinstance(value, list):
        variant = variant._replace(non_number=next(_non_numbers(value), None))
    return Sketch(variant, stand_in="")


def _non_numbers(items: Any) -> Iterator[str]:
    """Name the items that keep a list from being one of numbers."""
    if item_kinds(items) <= NUMBERS:
        return
    for item in items:
        kind = kind_of(item)
        if kind in (LIST, TUPLE):
            yield from _non_numbers(item)
        elif kind is NONE:
            yield "None"
        elif kind not in NUMBERS:
            yield type(item).__name__


def _sketch_sequence(
    value: Any, variant: Variant, children: dict[Any, Sketch], depth: int
) -> Sketch:
    """Sketch a list or tuple both as a container, and as the array that a rule may make of it."""
    items = list(children.values())
    is_list = isinstance(value, list)
    stand_ins = [item.stand_in for item in items]
    shape: Shape = (len(items),)
    variant = variant._replace(rank=1)
    if is_list or (depth > 0 and leaf_kinds(value, depth) <= NUMBERS):
        item_variants = frozenset(item.variant for item in items)
        labels = frozenset().union(*(item.labels for item in item_variants))
        variant = variant._replace(items=item_variants, labels=labels)
        if _are_arrays_of_one_rank(item_variants):
            item_shapes = {item.shape for item in items}
            shape += tuple(map(max, zip(*item_shapes, strict=True)))
            dtypes = sorted({item.dtype for item in item_variants if item.dtype})
            number_ranks = [i.number_rank for i in item_variants if i.number_rank is not None]
            variant = variant._replace(
                dtype="+".join(dtypes) or None,
                rank=len(shape),
                number_rank=max(number_ranks, default=None),
                python=all(item.python for item in item_variants),
                ragged_inside=len(item_shapes) > 1,
            )
    element_count = sum(item.element_count for item in items)
    stand_in = stand_ins if is_list else tuple(stand_ins)
    return Sketch(variant, stand_in, shape, element_count, children)


def _are_arrays_of_one_rank(variants: frozenset[Variant]) -> bool:
    all_arrays = all(variant.kind in NUMERIC or variant.kind is EMPTY for variant in variants)
    ranks = {variant.rank for variant in variants}
    return all_arrays and len(ranks) == 1 and None not in ranks
