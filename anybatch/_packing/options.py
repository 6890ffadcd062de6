"""The options of `pack`, checked."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from anybatch._errors import BatchError
from anybatch._options.arguments import one_of, whole_number
from anybatch._options.rules import Pad

TooLong = Literal["error", "truncate", "split"]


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
        too_long: TooLong,
        max_segments: int | None,
    ) -> None:
        self.size = whole_number("size", size, 1)
        self.window = whole_number("window", window, 1)
        one_of("too_long", too_long, get_args(TooLong))
        self.too_long = too_long
        if max_segments is not None:
            max_segments = whole_number("max_segments", max_segments, 1)
        self.max_segments = max_segments

        self.pad_values = dict(value) if isinstance(value, Mapping) else {}
        self.default_pad_value = 0 if isinstance(value, Mapping) else value
        for pad_value in (self.default_pad_value, *self.pad_values.values()):
            Pad(pad_value)  # refuses what is no pad value

        self.segments = _key_name("segments", segments)
        self.positions = _key_name("positions", positions)
        if segments is not None and segments == positions:
            raise BatchError(f"segments and positions are both named {segments!r}")

    def as_json(self) -> dict[str, Any]:
        """Return the options as a state holds them."""
        # A pad value or a key may be anything, so they go as text.
        by_key = sorted(f"{key}: {value}" for key, value in self.pad_values.items())
        return {
            "size": self.size,
            "value": ", ".join(by_key) or str(self.default_pad_value),
            "segments": self.segments,
            "positions": self.positions,
            "window": self.window,
            "too_long": self.too_long,
            "max_segments": self.max_segments,
        }


def _key_name(option: str, name: Any) -> str | None:
    if name is not None and not (isinstance(name, str) and name):
        raise BatchError(f"{option} must be the name of a key or None, not {name!r}")
    return name
