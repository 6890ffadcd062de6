"""Writing a report's options as Python, ready to paste."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from anybatch._dtypes.names import dtype_name
from anybatch._errors import as_code
from anybatch._frameworks.adapter import Adapter
from anybatch._options.rules import RULE_CLASSES, levels
from anybatch._trees.containers import is_record, split

_PLAIN_TYPES = (str, bytes, bool, int, float, type(None), *RULE_CLASSES)


class Unwritable(Exception):
    """No code is known that builds a value."""


def batcher_code(options: Mapping[str, Any]) -> list[str]:
    """Return the lines that build a `Batcher` with these options, with their imports."""
    imports: set[str] = set()
    arguments = []
    for name, value in options.items():
        if isinstance(value, Adapter):
            arguments += [f"{name}={_class_code(type(value), imports)}(),  # with your arguments"]
        elif type(value) is dict and len(value) > 1:
            arguments += [f"{name}={{", *(f"    {one}," for one in _entries(value, imports)), "},"]
        else:
            arguments += [f"{name}={value_code(value, imports)},"]
    rules = {
        type(one).__name__ for rule in options.get("rules", {}).values() for one in levels(rule)
    }
    lines = [f"from anybatch import {', '.join(['Batcher', *sorted(rules)])}", *sorted(imports)]
    if "row_mask" in options:  # a dataset doesn't know its batch size, so no option has `rows`
        lines.append("batch_size = 32  # set this to the loader's")
        arguments.append("rows=batch_size,")
    if not arguments:
        return [*lines, "collate = Batcher()"]
    return [*lines, "collate = Batcher(", *(f"    {line}" for line in arguments), ")"]


def value_code(value: Any, imports: set[str]) -> str:
    """Return the code for a value, and add the imports that it needs. Raises `Unwritable`."""
    cls: type = type(value)
    if cls in _PLAIN_TYPES:
        return as_code(value)
    if cls is ModuleType:
        imports.add(f"import {value.__name__}")
        return value.__name__
    if cls is np.ndarray and not value.any():
        imports.add("import numpy as np")
        return f"np.zeros({value.shape}, {as_code(dtype_name(value.dtype))})"
    if is_record(cls):
        fields = [f"{name}={value_code(child, imports)}" for name, child in split(value).items()]
        return f"{_class_code(cls, imports)}({', '.join(fields)})"
    if isinstance(value, dict):
        code = f"{{{', '.join(_entries(value, imports))}}}"
        return code if cls is dict else f"{_class_code(cls, imports)}({code})"
    if cls is list or cls is tuple:
        inside = ", ".join(value_code(item, imports) for item in value)
        return f"[{inside}]" if cls is list else f"({inside}{',' if len(value) == 1 else ''})"
    raise Unwritable


def _entries(mapping: dict[Any, Any], imports: set[str]) -> list[str]:
    return [f"{value_code(k, imports)}: {value_code(v, imports)}" for k, v in mapping.items()]


def _class_code(cls: type, imports: set[str]) -> str:
    """Return the name of a class. One that can't be imported is the reader's own."""
    if "<locals>" in cls.__qualname__:
        return cls.__name__
    if cls.__module__ != "__main__":
        imports.add(f"from {cls.__module__} import {cls.__qualname__.partition('.')[0]}")
    return cls.__qualname__
