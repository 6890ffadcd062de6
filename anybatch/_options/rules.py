"""The rules: what to do with one field. Each checks its arguments when it is built."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, Field, dataclass, fields
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np

from anybatch._dtypes.join import as_filler
from anybatch._dtypes.names import dtype_name
from anybatch._errors import BatchError, DTypeError, as_code
from anybatch._options.arguments import dtype_option, one_of, whole_number, whole_numbers

# The arguments that fix the size of a padded or concatenated axis.
SIZE_OPTIONS = ("size", "multiple_of", "buckets", "max_size")
# The arguments with which each rule adds a key, in the order of those keys in a batch.
_ADDED_KEYS = {
    "Pad": ("mask", "lengths", "positions"),
    "Concat": ("offsets", "index", "lengths", "positions", "mask"),
}


class _Rule:
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    _passed: tuple[str, ...]  # the names of the arguments that the caller wrote

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        rule = super().__new__(cls)
        names = [field.name for field in fields(cls)]
        passed = (*names[: len(args)], *kwargs)
        # `dataclasses.replace` passes them all, which says nothing about what the user meant.
        rule._set("_passed", passed if len(passed) < len(names) else ())
        return rule

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Rule) or type(other) is not type(self):
            return NotImplemented
        return self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, so that arguments added since a pickle was made get defaults.
        return partial(type(self), **given(self)), ()

    def __repr__(self) -> str:
        arguments = []
        for name, value in given(self).items():
            text = as_code(dtype_name(value) if isinstance(value, np.dtype) else value)
            if name == "value" and type(self) is Pad:
                arguments.append(text)
            elif not _is_default(self, name):
                arguments.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        values = tuple(getattr(self, name) for name in self.__dataclass_fields__)
        return getattr(self, "dtype", None) is None, values  # to NumPy, None equals float64

    @cached_property
    def _spelling(self) -> str:
        """Tells apart even equal rules, such as `Pad(0.0)`, `Pad(-0.0)` and `Pad()`."""
        return repr((type(self).__name__, given(self)))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _check_dtype(self) -> None:
        dtype = getattr(self, "dtype", None)
        if dtype is not None:
            self._set("dtype", dtype_option("dtype", dtype))

    def _check_added_keys(self) -> None:
        owners: dict[str, str] = {}  # the argument that asks for each name
        for what in _ADDED_KEYS[type(self).__name__]:
            name = getattr(self, what)
            if name is False:
                self._set(what, None)
            elif isinstance(name, str) and name:
                if owners.setdefault(name, what) != what:
                    raise BatchError(f"{owners[name]} and {what} are both named {name!r}")
            elif name is not None and name is not True:
                raise BatchError(f"{what} must be True or the name of a key, not {name!r}")

    def _check_value(self: Any) -> None:
        if not isinstance(self.value, int | float | complex | str | bytes | np.generic):
            raise BatchError(f"value must be one number, string or date, not {self.value!r}")
        if self.dtype is not None and as_filler(self.value, self.dtype) is None:
            raise DTypeError(f"value {self.value!r} doesn't fit dtype={dtype_name(self.dtype)!r}")

    def _check_size_options(self: Any) -> None:
        names = size_options(self)
        for name in names:
            least = 1 if name == "multiple_of" else 0
            self._set(name, whole_numbers(name, getattr(self, name), least))
        if self.buckets is not None:
            if not isinstance(self.buckets, tuple):
                raise BatchError(f"buckets must be a list of sizes, not {self.buckets!r}")
            self._set("buckets", tuple(sorted(set(self.buckets))))
        rivals = [name for name in names if name != "max_size"]
        if len(rivals) > 1:
            raise BatchError(f"give only one of {' and '.join(rivals)}")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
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


@dataclass(frozen=True, repr=False, eq=False)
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
        positions: Add a key that counts from 0 within each sample and is 0 on padding, named
            likewise. It needs one padded axis.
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
    positions: bool | str | None = None
    dtype: Any = None

    def __post_init__(self) -> None:
        one_of("side", self.side, ("right", "left", "center"))
        one_of("mode", self.mode, ("constant", "edge", "reflect", "wrap"))
        one_of("truncate", self.truncate, (None, "right", "left"))
        if self.like is not None:
            _check_path("like", self.like)
        self._check_added_keys()
        self._check_dtype()
        self._check_value()
        self._check_axes()
        self._check_sizes()
        self._check_like()

    def _check_axes(self) -> None:
        if self.axes is not None:
            self._set("axes", whole_numbers("axes", self.axes, least=None))
        if isinstance(self.axes, tuple) and len(set(self.axes)) < len(self.axes):
            raise BatchError(f"axes names an axis twice: {self.axes}")

    def _check_sizes(self) -> None:
        self._check_size_options()
        for name in ("size", "multiple_of", "max_size"):
            value = getattr(self, name)
            if isinstance(value, tuple) and len(value) != len(as_tuple(self.axes)):
                raise BatchError(f"{name}={value} needs axes= to name {len(value)} axes")
        has_limit = any(name != "multiple_of" for name in size_options(self))
        if self.truncate and not has_limit and self.like is None:
            raise BatchError("truncate needs a limit to cut at: give size, buckets or max_size")

    def _check_like(self) -> None:
        shared = (*SIZE_OPTIONS, "truncate", "side")
        own = [name for name in shared if not _is_default(self, name)]
        if self.like is not None and own:
            raise BatchError(f"like takes {own[0]} from {self.like!r}; set it there")


@dataclass(frozen=True, repr=False, eq=False)
class Concat(_Rule):
    """Join the samples end to end along one of their axes, with no batch axis.

    Args:
        axis: The sample's own axis to join along. The others must agree.
        offsets: Add a key with where each sample starts, and where the last ends: its name, or
            `True` for `<key>_offsets`.
        index: Add a key with the sample of each element, named likewise.
        lengths: Add a key with each sample's number of elements, named likewise.
        positions: Add a key that counts from 0 within each sample, named likewise.
        mask: Add a boolean key that is true on real elements, named likewise.
        shift: What the integers here point into: the path of a concatenated field, of a container
            of such fields or of a count per sample. Each sample's offset there is added to them,
            as a graph's edge list needs. A tuple has a path for each entry of the other axis.
        size: Grow the total to this size, with filler at the end.
        multiple_of: Grow it to a multiple of this.
        buckets: Grow it to the smallest of these sizes that fits.
        value: What the filler holds. By default that is 0, and under `shift` the index of the
            first filler element that it can point at. Under `shift` it must be negative, and
            entries that equal it are not shifted.
        dtype: The dtype of the result, as for `Stack`.
        inner: A `Stack`, `Pad` or `Concat` for the items along each sample's first axis. It batches
            the items of all samples as if they were the samples. The keys above then count items.
        max_length: The most elements, or items, that one sample may have.
        truncate: The end to cut from a sample that has more. Without it, that is an error.
    """

    __module__ = "anybatch"
    axis: int = 0
    _: KW_ONLY
    offsets: bool | str | None = None
    index: bool | str | None = None
    lengths: bool | str | None = None
    positions: bool | str | None = None
    mask: bool | str | None = None
    shift: str | Sequence[str] | None = None
    size: int | None = None
    multiple_of: int | None = None
    buckets: Sequence[int] | None = None
    value: Any = None
    dtype: Any = None
    inner: "Stack | Pad | Concat | None" = None
    max_length: int | None = None
    truncate: Literal["right", "left"] | None = None

    def __post_init__(self) -> None:
        self._set("axis", whole_number("axis", self.axis))
        self._check_added_keys()
        self._check_dtype()
        for name in ("size", "multiple_of"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name))
        self._check_size_options()
        if self.value is not None:
            self._check_value()
        if self.shift is not None:
            self._check_shift()
        one_of("truncate", self.truncate, (None, "right", "left"))
        if self.max_length is not None:
            self._set("max_length", whole_number("max_length", self.max_length, least=0))
        elif self.truncate:
            raise BatchError("truncate needs a limit to cut at: give max_length")
        if self.inner is not None:
            self._check_inner()

    def _check_inner(self) -> None:
        if type(self.inner) not in (Stack, Pad, Concat):
            raise BatchError(f"inner must be a Stack, Pad or Concat, not {self.inner!r}")
        if self.axis != 0:
            raise BatchError("inner takes the items along a sample's first axis, so axis must be 0")
        if self.shift is not None or getattr(self.inner, "shift", None) is not None:
            raise BatchError(
                "shift can't be used with inner. Put the indices in a field of their own"
            )
        names = [
            f"<key>_{what}" if name is True else name
            for rule in levels(self)
            for what, name in added_keys(rule)
        ]
        if len(set(names)) < len(names):
            repeated = max(names, key=names.count)
            raise BatchError(f"a rule and its inner rule both add {repeated!r}. Name one of them")

    def _check_shift(self) -> None:
        if isinstance(self.shift, list | tuple) and self.shift:
            self._set("shift", tuple(self.shift))
        for path in linked_to(self) or [self.shift]:
            _check_path("shift", path)
        if self.value is not None and whole_number("value", self.value) >= 0:
            raise BatchError(f"value must be negative under shift: {self.value} may be an index")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Keep(_Rule):
    """Keep a field as a list with one entry per sample.

    Args:
        convert: Turn the arrays inside into fresh arrays of the target framework. With `"all"`,
            lists of numbers become arrays too, and a subclass of the target's array keeps its
            class and attributes.
    """

    __module__ = "anybatch"
    convert: bool | Literal["all"] = False

    def __post_init__(self) -> None:
        one_of("convert", self.convert, (False, True, "all"))


@dataclass(frozen=True, repr=False, eq=False)
class Same(_Rule):
    """Check that a field is equal in all samples, and keep one copy of it."""

    __module__ = "anybatch"


@dataclass(frozen=True, repr=False, eq=False)
class Drop(_Rule):
    """Leave a field out of the batch."""

    __module__ = "anybatch"


ArrayRule = Stack | Pad | Concat
Rule = ArrayRule | Keep | Same | Drop | Callable[[list[Any]], Any]
RULE_CLASSES = (Stack, Pad, Concat, Keep, Same, Drop)
R = TypeVar("R", bound=_Rule)


def given(rule: Any) -> dict[str, Any]:
    """Return the arguments that a rule was built with, by name.

    So `Pad(0)` gives `{"value": 0}` and `Pad()` gives `{}`, although the two are equal. A function
    has none.
    """
    if not isinstance(rule, _Rule):
        return {}
    names = [field.name for field in fields(rule)]
    return {n: getattr(rule, n) for n in names if n in rule._passed or not _is_default(rule, n)}


def changed(rule: R, **arguments: Any) -> R:
    """Return a rule with other values for some arguments. `None` takes one away."""
    kept = {name: value for name, value in (given(rule) | arguments).items() if value is not None}
    return type(rule)(**kept)


def levels(rule: Rule) -> list[Any]:
    """Return a rule and the `inner` rules below it, each with the dtype and value from above."""
    if type(rule) is not Concat or rule.inner is None:
        return [rule]
    inner, own = rule.inner, given(rule.inner)
    above = {name: getattr(rule, name) for name in ("dtype", "value") if hasattr(inner, name)}
    inherited = {k: v for k, v in above.items() if v is not None and own.get(k) is None}
    return [rule, *levels(changed(inner, **inherited) if inherited else inner)]


def added_keys(rule: Rule) -> tuple[tuple[str, bool | str], ...]:
    """Return what a rule adds beside its field, each with the name asked for."""
    whats = _ADDED_KEYS[type(rule).__name__] if isinstance(rule, Pad | Concat) else ()
    return tuple((what, getattr(rule, what)) for what in whats if getattr(rule, what))


def linked_to(rule: Rule) -> tuple[str, ...]:
    """Return the paths of the fields that a rule depends on, by `like` or `shift`."""
    if isinstance(rule, Concat) and rule.inner is not None:
        return linked_to(rule.inner)
    if isinstance(rule, Pad) and rule.like is not None:
        return (rule.like,)
    if isinstance(rule, Concat) and rule.shift is not None:
        return as_tuple(rule.shift)
    return ()


def size_options(rule: Rule) -> list[str]:
    """Return the names of the arguments with which a rule fixes its field's size."""
    return [name for name in SIZE_OPTIONS if getattr(rule, name, None) is not None]


def for_axis(option: Any, number: int) -> Any:
    """Return what a size option says about one of the padded axes, by its number among them."""
    return option[number] if isinstance(option, tuple) else option


def free_axes(rule: Rule) -> Any:
    """Return the axes on which a rule lets samples differ, as it gives them. `None` is all."""
    if isinstance(rule, Pad):
        return rule.axes
    return rule.axis if isinstance(rule, Concat) else ()


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Return an option that is one value or several as a tuple."""
    return value if isinstance(value, tuple) else (value,)


def _is_default(rule: _Rule, name: str) -> bool:
    value, default = getattr(rule, name), rule.__dataclass_fields__[name].default
    return type(value) is type(default) and value == default


def _check_path(name: str, value: Any) -> None:
    if not isinstance(value, str):
        raise BatchError(f"{name} must be the path of a field, as text, not {value!r}")
