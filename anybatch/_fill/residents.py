"""Arrays that are more than host memory: batching them where they are, or bringing them over."""

from typing import Any

from anybatch._columns.columns import Column, Nest, arrays_in
from anybatch._columns.sparse import densified
from anybatch._fill import errors
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.devices import device_of
from anybatch._frameworks.lookup import owner_of, to_host
from anybatch._plan.plan import FieldSchema


def settled(column: Column, schema: FieldSchema, target: Adapter, in_worker: bool) -> Column:
    """Return a column in which only the arrays that can be batched where they are are resident.

    Those are the target's own, unless the batch is to leave a worker. The rest go to the host.
    """
    _check_one_device(column, target)
    can_stay = schema.cast.held and not in_worker
    stays = can_stay and any(_is_of(target, a) for s in column.sources for a in arrays_in(s))

    def settle(source: Any) -> Any:
        if type(source) is Nest:
            return source.with_items(map(settle, source))
        source = densified(source)
        return source if stays and _is_of(target, source) else to_host(source)

    sources = []
    for index, source in zip(column.holders.indices, column.sources, strict=True):
        try:
            sources.append(settle(source))
        except Exception as error:
            raise errors.cannot_leave(column.site.path, index, in_worker, error) from error
    return column._replace(sources=sources, resident=stays)


def _check_one_device(column: Column, target: Adapter) -> None:
    """Fail if the target's own arrays lie on several devices, the host among them."""
    devices = []
    for index, value in zip(column.holders.indices, column.values, strict=True):
        for array in _leaves(value):
            device = device_of(array) if _is_of(target, array) else None
            if device is not None:  # a tracer has none
                devices.append((index, str(device)))
    if len({device for _, device in devices}) > 1:
        raise errors.several_devices(column.site.path, devices)


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _is_of(target: Adapter, array: Any) -> bool:
    owner = owner_of(array)
    return owner is not None and owner.name == target.name
