"""tensordict's `tensorclass`: a dataclass that knows how many batch axes its fields have."""

import dataclasses
import sys
from typing import Any


def is_tensorclass(cls: type) -> bool:
    return "tensordict" in sys.modules and bool(sys.modules["tensordict"].is_tensorclass(cls))


class _ByRow(list[Any]):
    """A value for each row along a batch axis, unlike a list that is itself one value."""


class Tensorclass:
    """Takes the instances of one tensorclass apart, and builds them again."""

    def __init__(self, cls: type) -> None:
        self._cls = cls

    def split(self, value: Any) -> dict[Any, Any]:
        """Return an instance's fields. One that is no tensor is a plain value, or a list by row."""
        stored = dict(value.items())  # without those that are None
        return {field.name: _plain(stored.get(field.name)) for field in dataclasses.fields(value)}

    def context(self, value: Any) -> int:
        """Return the number of batch axes."""
        return int(value.batch_dims)

    def rebuild(self, batch_axes: int, children: dict[Any, Any]) -> Any:
        per_row = {k: v for k, v in children.items() if batch_axes and type(v) in (list, _ByRow)}
        others = {name: None if name in per_row else child for name, child in children.items()}
        made = self._cls(**others, batch_size=[])
        made.auto_batch_size_(batch_axes)
        for name, values in per_row.items():
            if made.batch_dims == 0 and not any(hasattr(c, "shape") for c in others.values()):
                made.batch_size = [len(values)]
            made.set(name, _stored(_ByRow(values), made.batch_size))
        return made


def _stored(value: Any, batch_size: tuple[int, ...]) -> Any:
    """Return what `_plain` took apart. Rows that don't fit, as after `Concat`, are one list."""
    tensordict = sys.modules["tensordict"]
    if type(value) is not _ByRow:
        return tensordict.NonTensorData(value, batch_size=batch_size)
    if batch_size[:1] != (len(value),):
        return tensordict.NonTensorData(list(value), batch_size=batch_size)
    return tensordict.NonTensorStack(*[_stored(row, batch_size[1:]) for row in value])


def _plain(field: Any) -> Any:
    tensordict = sys.modules["tensordict"]
    if isinstance(field, tensordict.NonTensorStack):
        return _ByRow(_plain(_as_one(row)) for row in field.unbind(0))
    return field.data if isinstance(field, tensordict.NonTensorData) else field


def _as_one(row: Any) -> Any:
    """Undo the repeats of one value over a row's own batch axes."""
    while isinstance(row, sys.modules["tensordict"].NonTensorStack) and len(row):
        first, *others = row.unbind(0)
        if any(_plain(other) != _plain(first) for other in others):
            break
        row = first
    return row
