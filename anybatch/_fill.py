"""Carrying out the plan of one field: choose the fill, check, copy, and add the keys."""

from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._adapter import Adapter
from anybatch._checks import check_values, pieces
from anybatch._errors import BatchError, Fix, fault, grouped
from anybatch._fill_api import ApiFill
from anybatch._fill_host import fill_host
from anybatch._frameworks import owner_of, resolve, to_host
from anybatch._output import Output
from anybatch._read import Nest
from anybatch._tree import Leaf


def settle_residents(leaf: Leaf, output: Output) -> None:
    """Bring arrays to the host, unless they can be batched where they are."""
    column, name = leaf.column, output.target.name
    own = [(position, array) for position, array in column.resident if _library(array) == name]
    devices = [(position, array_api_compat.device(array)) for position, array in own]
    devices = [(position, device) for position, device in devices if device is not None]  # tracers
    if len({str(device) for _, device in devices}) > 1:
        positions, names = zip(*devices, strict=True)
        advice = "Move them to one device. Otherwise:"
        fixes = [Fix({"to": "numpy"}, "batch them on the host")]
        groups, problem = grouped(names, positions), "is on different devices"
        raise fault(BatchError, leaf.site.path, problem, groups=groups, advice=advice, fixes=fixes)
    stays = output.local and leaf.cast.held
    column.resident = [pair for pair in own if stays and not _owner(pair[1]).on_host(pair[1])]

    def settled(source: Any) -> Any:
        if type(source) is Nest:
            source[:] = map(settled, source)
            return source
        return source if column.resident and _library(source) == name else to_host(source)

    for index, position in enumerate(leaf.at):
        try:
            column.sources[index] = settled(column.sources[index])
        except Exception as error:
            where = "another framework" if output.local else "a loader's worker"
            problem = f"can't go through {where}: {error}"
            raise fault(BatchError, leaf.site.path, problem, groups={"in": [position]}) from error


def fill(leaf: Leaf, output: Output) -> None:
    """Set the value of a leaf and of the keys that it adds."""
    if leaf.cast.risky:
        check_values(leaf, output.target)
    output, upload = output.unsharded() if leaf.alone else output, None
    finish: Callable[[Any], Any]
    if leaf.column.resident:
        _, like = leaf.column.resident[0]
        api = ApiFill(leaf, _owner(like), like)
        array, finish, upload = api.array(output.target), output.target.place, api.upload
    else:
        array, finish = output.allocate(leaf.placement.shape, leaf.cast.dtype), output.emit
        fill_host(array, leaf, output.target)
    if leaf.alone:
        array = array[0, ...]
    if leaf.cast.dtype.hasobject:
        output.check_travels(leaf.site.path, array)
    leaf.value = finish(array) if leaf.cast.held else array
    for added in leaf.added:
        added.value = output.derived(leaf.site.path, _table(leaf, added.what, output), upload)
    del leaf.column, leaf.values, leaf.placement  # for small fields they rival the batch in size


def _table(leaf: Leaf, what: str, output: Output) -> NDArray[Any]:
    """Return the mask, lengths, offsets or index of a field."""
    if what != "mask":
        return getattr(leaf.placement, what)()
    mask = leaf.placement.mask(output.allocate)
    if leaf.column.masked:
        homes = leaf.placement.homes()
        for region, piece in pieces(leaf):
            if isinstance(piece, np.ma.MaskedArray):
                mask[homes[region.value]][region.destination] = ~np.ma.getmaskarray(piece)
    return mask


def _owner(array: Any) -> Adapter:
    return owner_of(array) or resolve("numpy")


def _library(array: Any) -> str:
    return _owner(array).name
