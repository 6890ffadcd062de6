"""The options of `pack`, checked."""

from collections.abc import Mapping
from typing import Any

from anybatch._errors import BatchError
from anybatch._options.arguments import whole_number
from anybatch._options.rules import Pad


class PackOptions:
    """The options of `pack`. An invalid one raises `BatchError`.

    Attributes:
        pad_values: Those that `value` gives by key.
        default_pad_value: That of the other keys.
    """

    def __init__(
        self,
        size: int,
        value: Any,
        segments: str | None,
        positions: str | None,
        window: int,
    ) -> None:
        self.size = whole_number("size", size, 1)
        self.window = whole_number("window", window, 1)

        self.pad_values = dict(value) if isinstance(value, Mapping) else {}
        self.default_pad_value = 0 if isinstance(value, Mapping) else value
        for pad_value in (self.default_pad_value, *self.pad_values.values()):
            Pad(pad_value)  # refuses what is no pad value

        self.segments = _key_name("segments", segments)
        self.positions = _key_name("positions", positions)
        if segments is not None and segments == positions:
            raise BatchError(f"segments and positions are both named {segments!r}")


def _key_name(option: str, name: Any) -> str | None:
    if name is not None and not (isinstance(name, str) and name):
        raise BatchError(f"{option} must be the name of a key or None, not {name!r}")
    return name
