"""Arrays that are more than host memory: batching them where they are, or bringing them over."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from anybatch._columns.columns import Column, Nest, arrays_in
from anybatch._columns.sparse import densified
from anybatch._fill import errors
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.devices import device_of
from anybatch._frameworks.lookup import owner_of, to_host
from anybatch._options.rules import Concat, Stack, size_options
from anybatch._plan.plan import FieldPlan, FieldSchema


def settled(column: Column, field: FieldPlan, target: Adapter, in_worker: bool) -> Column:
    """Return a column that is resident only if it is to be batched where its arrays are.

    Those are the target's own, unless the batch is to leave a worker. All other sources go to the
    host, and so do those that the target would rather `fetch`.
    """
    schema, sources = field.schema, column.sources
    stays = schema.cast.held and not in_worker
    if type(sources) is not list:  # the rows of a table, gathered into one array
        if not (stays and _is_of(target, sources)):
            whole = column._replace(holders=column.holders.only([0]), sources=[sources])
            return column._replace(sources=_brought_over(whole, None, in_worker)[0], resident=False)
        placement = field.placement
        is_stacked = placement.rows is None and placement.concat is None
        if is_stacked and placement.shape[1:] == column.largest:
            return column
        sources = list(map(column.source, range(len(column.shapes))))
        column = column._replace(sources=sources)
    if not (stays and _are_alike(column, target)):
        _check_one_device(column, target)
        stays = stays and next(residents_of(sources, target), None) is not None
        sources = _brought_over(column, target if stays else None, in_worker)
    if stays and not _is_a_plain_stack(column, schema):
        sources = _fetched(sources, target)
    return column._replace(sources=sources, resident=stays)


def residents_of(values: Iterable[Any], target: Adapter) -> Iterator[Any]:
    """Yield the target's own arrays among values, and in their lists."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from residents_of(value, target)
        elif _is_of(target, value):
            yield value


def _are_alike(column: Column, target: Adapter) -> bool:
    """Tell by a quick look that all sources are the target's dense arrays, on one device."""
    first = column.sources[0]
    if column.sparse or len(set(map(type, column.sources))) > 1 or not _is_of(target, first):
        return False
    device = getattr(first, "device", None)
    return all(getattr(source, "device", None) == device for source in column.sources)


def _brought_over(column: Column, spared: Adapter | None, in_worker: bool) -> list[Any]:
    """Return the sources, dense and on the host, but for the arrays of one framework."""

    def settle(source: Any) -> Any:
        if type(source) is Nest:
            return source.with_items(map(settle, source))
        source = densified(source)
        return source if spared and _is_of(spared, source) else to_host(source)

    sources = []
    for index, source in zip(column.holders.indices, column.sources, strict=True):
        try:
            sources.append(settle(source))
        except Exception as error:
            raise errors.cannot_leave(column.site.path, index, in_worker, error) from error
    return sources


def _fetched(sources: list[Any], target: Adapter) -> list[Any]:
    """Return the sources on the host if the target would rather batch them there."""
    arrays = [array for source in sources for array in arrays_in(source)]
    fetched = target.fetch([array for array in arrays if not isinstance(array, np.ndarray)])
    if fetched is None:
        return sources
    waiting = iter(fetched)

    def replaced(source: Any) -> Any:
        if type(source) is Nest:
            return source.with_items(map(replaced, source))
        return source if isinstance(source, np.ndarray) else next(waiting)

    return list(map(replaced, sources))


def _is_a_plain_stack(column: Column, schema: FieldSchema) -> bool:
    """Tell whether the values have one shape and dtype, as the next batch's are likely to."""
    rule = schema.rule
    differ = column.smallest != column.largest or len(column.dtypes) > 1
    if differ or column.nested or schema.site.alone:
        return False
    if type(rule) is Stack:
        return True
    # `pad=True` gives `Pad` to fields of one size too.
    may_grow = type(rule) is Concat or schema.leader is not None or size_options(rule)
    return len(column.shapes) > 1 and not may_grow


def _check_one_device(column: Column, target: Adapter) -> None:
    """Fail if the target's own arrays lie on several devices, the host among them."""
    devices = []
    for index, value in zip(column.holders.indices, column.values, strict=True):
        for array in residents_of([value], target):
            if (device := device_of(array)) is not None:  # a tracer has none
                devices.append((index, str(device)))
    if len({device for _, device in devices}) > 1:
        raise errors.several_devices(column.site.path, devices)


def _is_of(target: Adapter, array: Any) -> bool:
    owner = owner_of(array)
    return owner is not None and owner.name == target.name
