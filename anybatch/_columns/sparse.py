"""Sparse arrays of SciPy and torch, as sources that become dense only in the batch itself."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.libraries import is_instance
from anybatch._dtypes.casts import assign
from anybatch._dtypes.names import DType
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel.python import Shape
from anybatch._options.sites import Site
from anybatch._trees.kinds import LIST, NUMERIC, TUPLE, is_scipy_sparse, kind_of
from anybatch._trees.paths import MAX_DEPTH


@dataclass(frozen=True, slots=True)
class Sparse:
    """An array that is zero but for some entries, no two of which are in one place.

    Attributes:
        shape: Of the whole array.
        places: For each of the leading axes, where on it each entry is.
        entries: The entries. Each is a number, or an array over the remaining axes.
    """

    shape: Shape
    places: tuple[NDArray[Any], ...]
    entries: NDArray[Any]

    @property
    def dtype(self) -> DType:
        return self.entries.dtype

    def __getitem__(self, window: tuple[Any, ...]) -> "Sparse":
        """Return a part of it, given as a slice for each axis."""
        spans = [range(size)[window[axis]] for axis, size in enumerate(self.shape)]
        shape = tuple(map(len, spans))
        if shape == self.shape:
            return self
        leading = list(zip(self.places, spans, strict=False))
        inside = np.all([(span.start <= at) & (at < span.stop) for at, span in leading], axis=0)
        places = tuple(at[inside] - span.start for at, span in leading)
        return Sparse(shape, places, self.entries[(inside, *window[len(places) :])])

    def write(self, out: NDArray[Any]) -> None:
        """Fill an array of this shape with the values, cast to its dtype."""
        entries = np.empty(self.entries.shape, out.dtype)
        assign(entries, self.entries)
        out[...] = 0
        out[self.places] = entries


def takes_sparse(site: Site) -> bool:
    """Tell whether sparse arrays become dense at a site: a rule for arrays must name it."""
    return site.named and not site.whole


def is_sparse(value: Any) -> bool:
    """Tell whether a value is a sparse array of SciPy or torch."""
    return is_scipy_sparse(type(value)) or is_sparse_tensor(value)


def is_sparse_tensor(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor") and str(value.layout).startswith("torch.sparse")


def is_sparse_field(value: Any, depth: int) -> bool:
    """Tell whether a value is sparse, or a list of arrays and numbers in which some are."""
    if depth == 0 or kind_of(value) is not LIST:  # a sample that is a list is a container
        return is_sparse(value)
    found = False
    for leaf in _leaves(value, depth, set()):
        if is_sparse(leaf):
            found = True
        elif kind_of(leaf) not in NUMERIC:
            return False
    return found


def from_scipy(array: Any) -> Sparse:
    """Read any of SciPy's sparse arrays and matrices."""
    distinct = getattr(array, "has_canonical_format", False)
    table = array.tocoo(copy=not distinct)
    if not distinct:
        table.sum_duplicates()
    return Sparse(tuple(table.shape), tuple(table.coords), table.data)


def from_torch(tensor: Any, owner: Adapter) -> Sparse | NDArray[Any] | None:
    """Read a sparse tensor, or return `None` if it is more than host memory."""
    table = tensor.to_sparse_coo().coalesce()
    if not owner.on_host(table.values()):
        return None
    if not table.sparse_dim():
        return owner.to_host(table.to_dense())
    places = tuple(owner.to_host(table.indices()))
    return Sparse(tuple(table.shape), places, owner.to_host(table.values()))


def densified(source: Any) -> Any:
    """Return a sparse source as a dense array where it is, and any other source as it is."""
    if type(source) is Sparse:
        array = np.empty(source.shape, source.dtype)
        source.write(array)
        return array
    return source.to_dense() if is_sparse_tensor(source) else source


def sparse_rows(column: Any) -> Any:
    """Return a sparse array's rows, to be indexed. They lack its first axis, also in a matrix."""
    if is_sparse_tensor(column):
        return column.to_sparse_coo()
    scipy = sys.modules["scipy.sparse"]
    return scipy.csr_array(column) if column.ndim == 2 else column.tocoo()


def _leaves(value: Any, depth: int, done: set[int]) -> Iterator[Any]:
    """Yield what is in nested lists. `done` has the ids of those that need no second look."""
    if kind_of(value) not in (LIST, TUPLE) or depth >= MAX_DEPTH:
        yield value
    elif id(value) not in done:
        for item in value:
            yield from _leaves(item, depth + 1, done)
        done.add(id(value))
