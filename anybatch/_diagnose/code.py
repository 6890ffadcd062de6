"""Writing a report's options as Python, ready to paste."""

from collections.abc import Mapping
from typing import Any

from anybatch._errors import as_code


def batcher_code(options: Mapping[str, Any]) -> list[str]:
    """Return the lines that build a `Batcher` with these options, with their imports."""
    rule_names = sorted({type(rule).__name__ for rule in options.get("rules", {}).values()})
    imports = f"from anybatch import {', '.join(['Batcher', *rule_names])}"
    arguments = [line for name, value in options.items() for line in _argument(name, value)]
    if not arguments:
        return [imports, "collate = Batcher()"]
    return [imports, "collate = Batcher(", *arguments, ")"]


def _argument(name: str, value: Any) -> list[str]:
    """Return the lines of a keyword argument. A dict of several entries gets one for each."""
    if not isinstance(value, dict) or len(value) < 2:
        return [f"    {name}={as_code(value)},"]
    entries = [f"        {as_code(key)}: {as_code(entry)}," for key, entry in value.items()]
    return [f"    {name}={{", *entries, "    },"]
