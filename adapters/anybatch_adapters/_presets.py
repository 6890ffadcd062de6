"""What the presets for other libraries share."""

import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from inspect import signature
from typing import Any

from anybatch import Batcher, BatchError

_MAX_DEPTH = 64  # the core refuses deeper samples


def check_options(options: dict[str, Any], advice: str = "") -> None:
    """Refuse the options that `Batcher` doesn't have or doesn't accept."""
    for name in options.keys() - signature(Batcher).parameters:
        raise BatchError(f"{name} is not an option of Batcher{advice}")
    Batcher(**options)


def torch_options(library: str, options: dict[str, Any]) -> dict[str, Any]:
    """Check the options for a library that takes every row of a tensor for a sample."""
    import torch

    from anybatch_adapters.torch import TorchAdapter

    check_options(options)
    to = options.get("to") or "torch"
    if not (to in ("torch", torch) or isinstance(to, TorchAdapter)):
        raise BatchError(f'to={to!r}: {library} needs tensors. Give "torch" or a TorchAdapter')
    if options.get("rows") is not None:
        raise BatchError(f"rows: {library}'s tools would take the filler rows for samples")
    return {**options, "to": to, "rules": dict(options.get("rules") or {})}


def rule_at(path: str, rules: Mapping[str, Any]) -> Any:
    """Return the rule whose pattern matches this very path, as `Batcher` chooses it."""
    if path in rules:
        return rules[path]
    text = f".{path}" if path else ""
    return next((rule for pattern, rule in rules.items() if _regex(pattern).fullmatch(text)), None)


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    steps = re.escape(re.sub(r"(\.\*\*)+$", "", f".{pattern}" if pattern else ""))
    return re.compile(steps.replace(r"\.\*\*", r"(\..*)?").replace(r"\*", "[^.]*"), re.DOTALL)


def joined(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def parts_of(value: Any, lists: bool) -> Mapping[Any, Any]:
    """Return the fields of a container. `lists` says whether a list is one."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) or (lists and isinstance(value, list)):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return {}


def endless(value: Any, above: tuple[Any, ...]) -> bool:
    """Tell whether a walk that came through `above` must stop, and leave the error to the core."""
    return len(above) > _MAX_DEPTH or id(value) in map(id, above)
