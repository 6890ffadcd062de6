"""The words of `pack`'s errors. A sample is named by its place in the stream."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anybatch._columns.sources import Refusal
from anybatch._dtypes.names import DType, dtype_name
from anybatch._errors import (
    BatchError,
    DTypeError,
    ShapeError,
    StructureError,
    as_code,
    fault,
    field_name,
    shorten,
    spans,
)
from anybatch._kernel.python import Shape

_PAD_FIRST = "Only the first axis is packed: pad the others first."
_ONE_DTYPE = "Cast the field to one dtype in all samples."


def not_a_mapping(value: Any, sample: int) -> BatchError:
    return StructureError(
        f"sample {sample} must be a mapping with at least one field, not {_shown(value)}\n"
        'Pack samples such as {"tokens": [5, 8, 2]}.',
        samples=[sample],
    )


def too_long(sample: int, length: int, size: int) -> BatchError:
    return ShapeError(
        f"sample {sample} has length {length}, more than size={size}\n"
        'Raise size, give too_long="split" or "truncate", or leave out such samples.',
        samples=[sample],
    )


def not_a_sequence(key: Any, sample: int, value: Any) -> BatchError:
    problem = f"is {_shown(value)}, not an array with an axis or a list of numbers"
    advice = "Remove it from the samples, or make it an array with one entry per element."
    return _fault(StructureError, key, [sample], problem, advice)


def refused(key: Any, sample: int, refusal: Refusal) -> BatchError:
    """Return the error for a value that the reader of sources refused."""
    if refusal.__cause__ is not None:
        return unreadable(refusal.kind, key, sample, refusal.__cause__)
    if refusal.kind is ShapeError:
        return ragged(key, sample)
    if refusal.kind is DTypeError:
        return no_numeric_dtype(key, sample)
    return _fault(refusal.kind, key, [sample], refusal.problem, "")


def unreadable(kind: type[BatchError], key: Any, sample: int, cause: BaseException) -> BatchError:
    return _fault(kind, key, [sample], "can't be read", str(cause))


def ragged(key: Any, sample: int) -> BatchError:
    return _fault(ShapeError, key, [sample], "has items of different shapes", _PAD_FIRST)


def masked(key: Any, sample: int) -> BatchError:
    return _fault(BatchError, key, [sample], "has masked or null cells", "Fill them first.")


def no_numeric_dtype(key: Any, sample: int) -> BatchError:
    advice = "Make it an array of a dtype that does."
    return _fault(DTypeError, key, [sample], "has an item that no numeric dtype holds", advice)


def lengths_differ(key: Any, sample: int, length: int, other_key: Any, other: int) -> BatchError:
    problem = f"has length {length}, but {field_name(str(other_key))} has {other}"
    advice = "Fields are packed side by side: make them equally long, or remove one."
    return _fault(ShapeError, key, [sample], problem, advice)


def shapes_differ(key: Any, sample: int, shape: Shape, first: int, other: Shape) -> BatchError:
    problem = f"has shape {shape}, but {other} in sample {first}"
    return _fault(ShapeError, key, [sample], problem, _PAD_FIRST)


def absent(key: Any, lacking: int, having: int) -> BatchError:
    problem = f"is absent, but sample {having} has it"
    return _fault(StructureError, key, [lacking], problem, "Give all samples the same keys.")


def added_key_exists(key: str, sample: int, option: str) -> BatchError:
    advice = f"Give {option}= another name, or {option}=None to pack the samples' own."
    return _fault(StructureError, key, [sample], "is a key that pack adds", advice)


def pad_value_for_no_field(key: Any, sample: int, keys: Iterable[Any]) -> BatchError:
    advice = f"value= names it, but the keys are {shorten(str(list(keys)))}."
    return _fault(StructureError, key, [sample], "is absent", advice)


def unfit_pad_value(key: Any, samples: Sequence[int], dtype: DType, value: Any) -> BatchError:
    problem = f"is {dtype_name(dtype)}, which can't hold the pad value {value!r}"
    advice = f"Cast it to a wider dtype, or give its own value={{{as_code(key)}: ...}}."
    return _fault(DTypeError, key, samples, problem, advice)


def no_common_dtype(key: Any, samples: Sequence[int], dtypes: Iterable[DType]) -> BatchError:
    names = " and ".join(sorted(map(dtype_name, dtypes)))
    return _fault(DTypeError, key, samples, f"has no common dtype: {shorten(names)}", _ONE_DTYPE)


def value_would_change(key: Any, sample: int, value: Any, dtype: DType) -> BatchError:
    problem = f"has the value {value}, which would change in {dtype_name(dtype)}"
    return _fault(DTypeError, key, [sample], problem, _ONE_DTYPE)


def other_options(saved: Mapping[str, Any], options: Mapping[str, Any]) -> BatchError:
    changes = [
        f"  {name} was {_shown(saved.get(name))} and is now {_shown(options.get(name))}\n"
        for name in {**saved, **options}
        if saved.get(name) != options.get(name)
    ]
    return BatchError(
        f"state is from a pack with other options\n{''.join(changes)}"
        "Pack as before, or leave the state and start anew."
    )


def other_samples() -> BatchError:
    return BatchError(
        "state is from other samples: read again, they differ in their number or lengths\n"
        "Build the samples as before, with the same seeds. If their own state loses some, as that "
        "of a shuffle buffer may, hide it, and they are read from their start: "
        "pack((s for s in samples), ...)."
    )


def _fault(
    kind: type[BatchError], key: Any, samples: Sequence[int], problem: str, advice: str
) -> BatchError:
    return fault(kind, str(key), f"of {spans(samples)} {problem}", samples=samples, advice=advice)


def _shown(value: Any) -> str:
    return shorten(reprlib.repr(value))  # repr itself fails on a deep nest
