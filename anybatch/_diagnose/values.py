"""What is noted of one value, and the light specimens that a `Batcher` gets in its place."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.labels import Labels
from anybatch._dtypes.casts import first_changed, may_change
from anybatch._dtypes.names import DType
from anybatch._errors import BatchError
from anybatch._frameworks.adapter import Adapter
from anybatch._trees.kinds import ARRAY, EMPTY, GAP, NONE, NUMBER, NUMERIC

_HARMLESS = 2**31  # smaller numbers survive every cast that a `Batcher` makes unasked
_TIME_UNITS = ("D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")


@dataclass(frozen=True)
class RecordClass:
    """The class of a record, and what a registry holds beside its children."""

    cls: type
    context: Any = field(hash=False)  # it can be compared, but not always hashed


class Form(NamedTuple):
    """All that decides how a value is batched, except its sizes. A field has few forms."""

    kind: str  # as in `_trees.kinds`
    type_name: str
    dtype: str | None = None  # for a list of arrays, their dtypes joined by "+"
    rank: int | None = None
    number_rank: int | None = None  # rises from bool to complex
    python: bool = False  # Python's numbers join by value, not by dtype
    negative: bool = False  # so it matters whether an unsigned dtype holds them
    ragged_inside: bool = False
    items: frozenset["Form"] = frozenset()  # of a list of arrays, or a tuple of numbers
    may_be_array: bool = False  # a list or tuple that a rule may make one array of
    needs_a_rule: bool = False  # a list with arrays in it that only a rule makes one array of
    listed: int = 0  # of mappings in lists, which are noted as one of lists: how deep they lie
    record: RecordClass | None = None
    holding: str | None = None  # the class that keeps a list from being one of numbers
    unfit: frozenset[Hashable] = frozenset()  # the keys of its `unfit_values`
    labels: Labels | None = None
    framework: Adapter | None = None
    empty_array: bool = False  # of shape (0,)
    masked: bool = False
    sparse: bool = False
    requires_grad: bool = False
    unreadable: str = ""  # what keeps it from being read, if anything does

    @property
    def category(self) -> tuple[Hashable, ...]:
        """What it is, from coarse to fine: its kind, rank, family of dtypes and dtype."""
        kind = ARRAY if self.kind in NUMERIC else GAP if self.kind is NONE else self.kind
        family = self.dtype if self.number_rank is None else NUMBER
        return self.record or kind, self.rank, family, self.dtype

    def with_items(self) -> Iterator["Form"]:
        """Yield this form and those of its items, at any depth."""
        yield self
        for item in self.items:
            yield from item.with_items()

    def items_unlike(self, usual: "Form") -> list["Form"]:
        """Return its items of a kind or rank that those of the usual list never have."""
        known = {item.category[:2] for item in usual.items}
        others = [one for one in self.items if one.category[:2] not in known]
        return [one for one in others if one.kind is not EMPTY] if known else []

    def without_entries(self) -> "Form":
        """Return the form that it would have if its arrays had no names for their entries."""
        labels = self.labels and self.labels._replace(entries=())
        return self._replace(labels=labels, items=frozenset(map(Form.without_entries, self.items)))


class Value(NamedTuple):
    """What is noted of one value. It lives no longer than its sample."""

    form: Form
    source: Any = None  # the container itself, the dtype of an array, or a ready specimen
    shape: tuple[int, ...] = ()  # its outer bounds, if it is ragged inside
    elements: int = 0
    numbers: tuple[Any, ...] = ()  # a few scalars that fail in a cast if any of its numbers does
    children: Mapping[Any, "Value"] = MappingProxyType({})
    static: Mapping[Any, Any] = MappingProxyType({})  # the fields that JAX takes for static
    field_count: int = 0  # of all that is in it, for the limits on a sample
    list_bytes: int = 0


class Unreadable:
    """The specimen of a value that can't be read."""

    def __init__(self, message: str) -> None:
        self.message = " ".join(message.split())

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        raise BatchError(self.message)


def zeros(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Return an array of zeros that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def unfit_values(array: NDArray[Any]) -> dict[Hashable, Any]:
    """Return, for each cast that a `Batcher` may make unasked, a value that it would change."""
    found: dict[Hashable, Any] = {}
    for name in array.dtype.names or ():
        for cast, value in unfit_values(array[name]).items():
            record = found[name, cast] = np.zeros((), array.dtype)
            record[name] = value
    casts = _risky_casts(array.dtype)
    if casts and array.size and array.dtype.kind in "iuf":
        low, high = np.fmin.reduce(array, None), np.fmax.reduce(array, None)  # which skip NaN
        if not (low <= -_HARMLESS or high >= _HARMLESS):
            return found
    for cast in casts:
        if changed := first_changed(array, cast, rounds=cast.kind == "c"):
            found[cast] = np.asarray(changed[0])
    return found


@lru_cache(maxsize=256)
def _risky_casts(dtype: DType) -> list[DType]:
    """Return the dtypes that a join or JAX may cast one to, and that don't hold all its values."""
    casts: list[DType] = []
    if dtype.kind in "iu" and dtype.itemsize >= 4:
        casts = [np.dtype(name) for name in ("int32", "uint32", "int64", "float64")]
    elif dtype.kind in "fc":
        casts = [np.dtype("complex64")]  # it may round, but not overflow
    elif dtype.kind in "mM":
        for unit in _TIME_UNITS:
            with suppress(TypeError, OverflowError):  # the units have nothing in common
                casts.append(np.promote_types(dtype, f"{dtype.kind}8[{unit}]"))
    return [cast for cast in casts if may_change(dtype, cast, cast.kind == "c")]
