"""The options of a `Batcher` as types, for those who pass them on."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Literal, TypedDict

from anybatch._frameworks.adapter import Adapter

Target = str | Adapter | ModuleType
Mode = Literal["error", "keep", "fill"]
# A type checker takes a dict with both rules and functions for one of objects.
Rules = Mapping[str, object]


class Options(TypedDict, total=False):
    """The keyword arguments of `Batcher`. A preset shows them as `**options: Unpack[Options]`."""

    to: Target | None
    pad: bool
    rules: Rules | None
    dtypes: Mapping[Any, Any] | None
    missing: Mode | Mapping[str, Mode]
    skip_none: bool
    rows: int | Sequence[int] | None
    row_mask: str | None
    max_bytes: int | None
    return_layout: bool
    example: Any
    threads: int | None
