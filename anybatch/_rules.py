"""The rules: what to do with one field. Each checks its arguments when it is built."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

import numpy as np

from anybatch._arguments import dtype_option, one_of, whole_number
from anybatch._dtypes import as_filler, dtype_name
from anybatch._errors import BatchError, DTypeError, as_code


class _Rule:
    def __repr__(self) -> str:
        arguments = []
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if type(value) is not type(field.default) or value != field.default:
                text = as_code(dtype_name(value) if isinstance(value, np.dtype) else value)
                arguments.append(text if field.name == "value" else f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _check_dtype(self) -> None:
        if (dtype := getattr(self, "dtype", None)) is not None:
            self._set("dtype", dtype_option("dtype", dtype))

    def _check_added_keys(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is False:
                self._set(name, None)
            elif not (value is None or value is True or (isinstance(value, str) and value)):
                raise BatchError(f"{name} must be True or the name of a key, not {value!r}")

    def _check_path(self, name: str) -> None:
        value = getattr(self, name)
        if value is not None and not isinstance(value, str):
            raise BatchError(f"{name} must be the path of a field, as text, not {value!r}")


@dataclass(frozen=True, repr=False, kw_only=True)
class Stack(_Rule):
    """Stack arrays whose shapes agree. This is the default rule.

    Args:
        dtype: The dtype of the result. It may round to a float, but never overflow, wrap or
            drop a fraction.
    """

    __module__ = "anybatch"
    dtype: Any = None

    def __post_init__(self) -> None:
        self._check_dtype()


@dataclass(frozen=True, repr=False)
class Pad(_Rule):
    """Pad arrays to one size, by default the largest sample's.

    Args:
        value: What the padding holds.
        axes: The sample's own axes to pad, by default all. The others must agree.
        size: Pad to this size: an int, or one per axis.
        multiple_of: Round the largest sample's size up to a multiple of this.
        buckets: Pad to the smallest of these sizes that fits.
        max_size: Never pad beyond this size.
        truncate: The end to cut from a sample that is too long. Without it, that is an error.
        side: Where the padding goes. With `"center"`, the odd element goes right.
        mode: As in `numpy.pad`. Outside `"constant"`, `value` serves only filler rows.
        like: The path of another padded field whose size, side and truncation to share.
        mask: Add a boolean key that is true on real data: its name, or `True` for `<key>_mask`.
        lengths: Add a key with each sample's size on the padded axes, named likewise.
        dtype: The dtype of the result, as for `Stack`.
    """

    __module__ = "anybatch"
    value: Any = 0
    _: KW_ONLY
    axes: int | Sequence[int] | None = None
    size: int | Sequence[int] | None = None
    multiple_of: int | Sequence[int] | None = None
    buckets: Sequence[int] | None = None
    max_size: int | Sequence[int] | None = None
    truncate: Literal["right", "left"] | None = None
    side: Literal["right", "left", "center"] = "right"
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant"
    like: str | None = None
    mask: bool | str | None = None
    lengths: bool | str | None = None
    dtype: Any = None

    def __post_init__(self) -> None:
        one_of("side", self.side, ("right", "left", "center"))
        one_of("mode", self.mode, ("constant", "edge", "reflect", "wrap"))
        one_of("truncate", self.truncate, (None, "right", "left"))
        self._check_path("like")
        self._check_added_keys("mask", "lengths")
        if isinstance(self.mask, str) and self.mask == self.lengths:
            raise BatchError(f"mask and lengths are both named {self.mask!r}")
        self._check_dtype()
        self._check_value()
        self._check_sizes()

    def _check_value(self) -> None:
        if not isinstance(self.value, int | float | complex | str | bytes | np.generic):
            raise BatchError(f"value must be one number, string or date, not {self.value!r}")
        if self.dtype is not None and as_filler(self.value, self.dtype) is None:
            raise DTypeError(f"value {self.value!r} doesn't fit dtype={dtype_name(self.dtype)!r}")

    def _check_sizes(self) -> None:
        least = {"axes": None, "size": 0, "multiple_of": 1, "buckets": 0, "max_size": 0}
        given = [name for name in least if getattr(self, name) is not None]
        for name in given:
            self._set(name, _integers(name, getattr(self, name), least[name]))
        if isinstance(self.axes, tuple) and len(set(self.axes)) < len(self.axes):
            raise BatchError(f"axes names an axis twice: {self.axes}")
        if self.buckets is not None:
            if not isinstance(self.buckets, tuple):
                raise BatchError(f"buckets must be a list of sizes, not {self.buckets!r}")
            self._set("buckets", tuple(sorted(set(self.buckets))))
        count = len(self.axes) if isinstance(self.axes, tuple) else 1
        for name in ("size", "multiple_of", "max_size"):
            if isinstance(value := getattr(self, name), tuple) and len(value) != count:
                raise BatchError(f"{name}={value} needs axes= to name {len(value)} axes")
        if len(rivals := [n for n in given if n in ("size", "multiple_of", "buckets")]) > 1:
            raise BatchError(f"give only one of {' and '.join(rivals)}")
        if self.like is not None:
            taken = [name for name in given if name != "axes"]
            taken += ["truncate"] * bool(self.truncate) + ["side"] * (self.side != "right")
            if taken:
                raise BatchError(f"like takes {taken[0]} from {self.like!r}; set it there")
        elif self.truncate and not {"size", "buckets", "max_size"}.intersection(given):
            raise BatchError("truncate needs a limit to cut at: give size, buckets or max_size")


@dataclass(frozen=True, repr=False)
class Concat(_Rule):
    """Join the samples end to end along one of their axes, with no batch axis.

    Args:
        axis: The sample's own axis to join along. The others must agree.
        offsets: Add a key with where each sample starts, and where the last ends: its name, or
            `True` for `<key>_offsets`.
        index: Add a key with the sample of each element, named likewise.
        shift: The path of another concatenated field. Each sample's offset there is added to
            its values here, as a graph's edge list needs.
        dtype: The dtype of the result, as for `Stack`.
    """

    __module__ = "anybatch"
    axis: int = 0
    _: KW_ONLY
    offsets: bool | str | None = None
    index: bool | str | None = None
    shift: str | None = None
    dtype: Any = None

    def __post_init__(self) -> None:
        self._set("axis", whole_number("axis", self.axis))
        self._check_added_keys("offsets", "index")
        if isinstance(self.index, str) and self.index == self.offsets:
            raise BatchError(f"offsets and index are both named {self.index!r}")
        self._check_path("shift")
        self._check_dtype()


@dataclass(frozen=True, repr=False, kw_only=True)
class Keep(_Rule):
    """Keep a field as a list with one entry per sample.

    Args:
        convert: Turn the arrays inside into fresh arrays of the target framework.
    """

    __module__ = "anybatch"
    convert: bool = False

    def __post_init__(self) -> None:
        one_of("convert", self.convert, (False, True))


@dataclass(frozen=True, repr=False)
class Drop(_Rule):
    """Leave a field out of the batch."""

    __module__ = "anybatch"


ArrayRule = Stack | Pad | Concat
Rule = ArrayRule | Keep | Drop | Callable[[list[Any]], Any]


def added_keys(rule: Rule) -> tuple[tuple[str, bool | str], ...]:
    """Return what a rule adds beside its field, each with the name asked for."""
    names = {Pad: ("mask", "lengths"), Concat: ("offsets", "index")}.get(type(rule), ())
    return tuple((name, getattr(rule, name)) for name in names if getattr(rule, name))


def as_tuple(value: Any, count: int = 1) -> tuple[int, ...]:
    """Return an option that is one int, or one per axis, as one per axis."""
    return value if isinstance(value, tuple) else (value,) * count


def _integers(name: str, value: Any, least: int | None) -> int | tuple[int, ...]:
    if isinstance(value, list | tuple | range) or np.ndim(value) == 1:
        if not len(value):
            raise BatchError(f"{name} is empty")
        return tuple(whole_number(name, item, least) for item in value)
    return whole_number(name, value, least)
