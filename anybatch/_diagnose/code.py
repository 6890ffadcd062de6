"""Writing a report's options as Python, ready to paste."""

from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from anybatch._dtypes.names import dtype_name
from anybatch._errors import as_code
from anybatch._frameworks.adapter import Adapter
from anybatch._options.rules import RULE_CLASSES, given
from anybatch._trees.containers import is_record, split

_PLAIN_TYPES = (str, bytes, bool, int, float, type(None))
_SOME_BATCH_SIZE = 32
UNWRITABLE = object()  # stands for a part of an example that no code builds


class _Unwritable(Exception):
    """No code is known that builds a value."""


def batcher_code(options: Mapping[str, Any]) -> list[str]:
    """Return the lines that build a `Batcher` with these options, with their imports."""
    writer = _Writer()
    arguments = [line for name, value in options.items() for line in writer.argument(name, value)]
    rules = [one for rule in options.get("rules", {}).values() for one in nested(rule)]
    rule_names = sorted({type(rule).__name__ for rule in rules})
    lines = [f"from anybatch import {', '.join(['Batcher', *rule_names])}", *sorted(writer.imports)]
    if "row_mask" in options:  # a dataset doesn't know its batch size, so no option has `rows`
        lines.append(f"batch_size = {_SOME_BATCH_SIZE}  # set this to the loader's")
        arguments.append("    rows=batch_size,")
    if not arguments:
        return [*lines, "collate = Batcher()"]
    return [*lines, "collate = Batcher(", *arguments, ")"]


def nested(rule: Any) -> Iterator[Any]:
    """Yield a rule, and the rules that it has as arguments."""
    yield rule
    for argument in given(rule).values():
        if isinstance(argument, RULE_CLASSES):
            yield from nested(argument)


def value_code(value: Any) -> str:
    """Return the code for a rule or an example, without its imports."""
    return _Writer().value(value)


def is_writable(example: Any) -> bool:
    """Tell whether there is code for an example."""
    try:
        value_code(example)
    except _Unwritable:
        return False
    return True


class _Writer:
    """Writes values as code, and collects the imports that the code needs."""

    def __init__(self) -> None:
        self.imports: set[str] = set()

    def argument(self, name: str, value: Any) -> list[str]:
        """Return the lines of a keyword argument. A dict of several entries gets one for each."""
        if isinstance(value, Adapter):
            return [f"    {name}={self._class(type(value))}(),  # with your arguments"]
        if type(value) is not dict or len(value) < 2:
            return [f"    {name}={self.value(value)},"]
        entries = [f"        {entry}," for entry in self._entries(value)]
        return [f"    {name}={{", *entries, "    },"]

    def value(self, value: Any) -> str:
        cls: type = type(value)
        if cls in _PLAIN_TYPES or cls in RULE_CLASSES:
            return as_code(value)
        if cls is ModuleType:
            self.imports.add(f"import {value.__name__}")
            return value.__name__
        if cls is np.ndarray and not value.any():
            self.imports.add("import numpy as np")
            return f"np.zeros({value.shape}, {as_code(dtype_name(value.dtype))})"
        if cls is dict:
            return f"{{{', '.join(self._entries(value))}}}"
        if isinstance(value, dict) and not is_record(cls):
            return f"{self._class(cls)}({self.value(dict(value))})"
        if cls is list or cls is tuple:
            return self._sequence(value)
        if is_record(cls):
            fields = [f"{name}={self.value(child)}" for name, child in split(value).items()]
            return f"{self._class(cls)}({', '.join(fields)})"
        raise _Unwritable

    def _entries(self, mapping: dict[Any, Any]) -> list[str]:
        return [f"{self.value(key)}: {self.value(child)}" for key, child in mapping.items()]

    def _sequence(self, items: list[Any] | tuple[Any, ...]) -> str:
        inside = ", ".join(map(self.value, items))
        if isinstance(items, list):
            return f"[{inside}]"
        return f"({inside},)" if len(items) == 1 else f"({inside})"

    def _class(self, cls: type) -> str:
        """Return the name of a class. One that can't be imported is the reader's own."""
        name = cls.__qualname__
        if "<locals>" in name:
            return cls.__name__
        if cls.__module__ != "__main__":
            self.imports.add(f"from {cls.__module__} import {name.partition('.')[0]}")
        return name
