"""Values that are taken as they are: kept per sample, or shared by all."""

from collections import defaultdict
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from anybatch._columns import errors
from anybatch._columns.columns import Column, Holders
from anybatch._columns.equality import same
from anybatch._columns.field import read_array, read_field
from anybatch._columns.items import cut
from anybatch._columns.kinds import kinds_of
from anybatch._columns.labels import BARE, Labels, check_labels
from anybatch._columns.limits import Room
from anybatch._dtypes.join import join
from anybatch._kernel import kernel
from anybatch._options.fixes import keep_fix
from anybatch._options.rules import Keep, Same
from anybatch._options.sites import Site
from anybatch._trees.kept import all_immutable, copied, snapshot
from anybatch._trees.kinds import ABSENT, EMPTY, KEPT, kind_of, sole_kind
from anybatch._trees.paths import OverLimit, child_path

_NOTHING_INSIDE = (str, bytes, PurePath, Enum, type, UUID)


def are_kept(site: Site, holders: Holders, values: list[Any]) -> bool:
    """Tell whether values are objects that no rule for arrays applies to."""
    if sole_kind(kernel.types(values)) is KEPT:
        return True
    return set(kinds_of(site, holders, values)) - {EMPTY} == {KEPT}


def taken_whole(
    site: Site, holders: Holders, values: list[Any], room: Room
) -> tuple[list[Any], list[Column]]:
    """Return what the batch needs of values that are kept, shared or given to a function.

    With it come the columns of the arrays in them that are to be converted.
    """
    if type(site.rule) is Same:
        return [_shared(site, values, holders)], []
    if type(ABSENT) in kernel.types(values):
        values = [None if value is ABSENT else value for value in values]
    if callable(site.rule):
        return values, []
    if site.named and not site.whole and (cls := closed_class(values)):
        raise errors.closed_class(site.path, cls, f"{site.rule!r} can't batch it", holders.indices)
    if site.listed:  # its entries must stay beside those of the arrays
        for number, axis in enumerate(site.item_axes(site.listed)):
            values = [cut(value, number, *axis.cut) for value in values] if axis.cut else values
    return _kept_copies(site, values, holders, room)


def _kept_copies(
    site: Site, values: list[Any], holders: Holders, room: Room
) -> tuple[list[Any], list[Column]]:
    """Return a copy of each value, and a column for each array in them that is to be converted."""
    if all_immutable(values):
        return values, []
    convert = type(site.rule) is Keep and site.rule.convert
    copies, paths = [], []
    columns: list[Column] = []

    def take_in(path: str, array: Any) -> Any:
        paths.append(path)
        alone = site.inside_kept, Holders([index]), [array], room
        columns.append(read_array(*alone) or read_field(*alone))
        return array

    for index, value in zip(holders.indices, values, strict=True):
        try:
            copies.append(copied(value, site.depth, take_in if convert else None, convert == "all"))
        except OverLimit as limit:
            raise limit.error(site.path, [index]) from None
    _check_units(site, columns, paths)
    return copies, _with_empty_lists_like_the_rest(columns, paths)


def _check_units(site: Site, columns: list[Column], paths: list[str]) -> None:
    """Fail if the arrays at one path differ in their unit, which converting them takes away."""
    if not any(column.labels for column in columns):
        return
    units: dict[str, list[tuple[int, Labels]]] = defaultdict(list)
    for path, column in zip(paths, columns, strict=True):
        if 0 not in column.largest:  # what is empty needs no unit
            (index,) = column.holders.indices
            units[path] += [(index, Labels(unit=one.unit)) for one in column.labels or [BARE]]
    for path, found in units.items():
        whole_path = child_path(site.path, path) if path else site.path
        check_labels(whole_path, found, [keep_fix(site.path, "value")])


def _with_empty_lists_like_the_rest(columns: list[Column], paths: list[str]) -> list[Column]:
    """Give each `[]` the dtype and the other axes that the other samples have at its path."""
    others: dict[str, list[Column]] = {
        path: [] for path, c in zip(paths, columns, strict=True) if c.blank
    }
    for path, column in zip(paths, columns, strict=True):
        if path in others and not column.blank:
            others[path].append(column)

    def like_the_rest(path: str, column: Column) -> Column:
        if not (column.blank and others[path]):
            return column
        dtype = join(tuple({other.dtype for other in others[path]}))
        item_shapes = {other.largest[1:] for other in others[path]}
        item_shape = item_shapes.pop() if len(item_shapes) == 1 else ()
        typed = column if dtype is None else column._replace(dtype=dtype)
        return typed.emptied((0, *item_shape))

    return list(map(like_the_rest, paths, columns))


def _shared(site: Site, values: list[Any], holders: Holders) -> Any:
    """Return the one value that all the samples with this field have, or fail."""
    sorts: list[tuple[Any, list[int]]] = []  # each distinct value, with its samples
    for index, value in zip(holders.indices, values, strict=True):
        if value is ABSENT:
            continue
        try:
            alike = next((indices for known, indices in sorts if same(known, value)), None)
            if alike is None:
                sorts.append((snapshot(value, site.depth), alike := []))
        except OverLimit as limit:
            raise limit.error(site.path, [index]) from None
        except Exception as error:
            raise errors.incomparable(site.path, index, error) from error
        alike.append(index)
        if len(sorts) > errors.MOST_SORTS:
            break
    if len(sorts) > 1:
        raise errors.not_the_same(site, sorts)
    return sorts[0][0] if sorts else None


def closed_class(values: list[Any]) -> type | None:
    """Return the class of objects among the values that only `register` could open, if any."""
    examples = dict(zip(map(type, values), values, strict=True))
    for cls in kernel.types(values):
        has_attributes = hasattr(examples[cls], "__dict__") or hasattr(cls, "__slots__")
        if (
            has_attributes
            and kind_of(examples[cls]) is KEPT
            and not issubclass(cls, _NOTHING_INSIDE)
        ):
            return cls
    return None
