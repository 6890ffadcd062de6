"""Asking the adapters of trainer libraries. An adapter is loaded only once its library is."""

import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

# The name by which a library is imported, and its module in `anybatch_adapters`.
_ADAPTERS = {"accelerate": "accelerate"}


def check_prefetch(source: object) -> None:
    """Raise a `BatchError` if a trainer would go wrong when `source` is read ahead."""
    for check in _hooks("check_prefetch"):
        check(source)


def _hooks(name: str) -> Iterator[Callable[..., Any]]:
    """Yield the function of this name from each adapter that has one."""
    for library, module in _ADAPTERS.items():
        if sys.modules.get(library):
            adapter = import_module(f"anybatch_adapters.{module}")
            if hasattr(adapter, name):
                yield getattr(adapter, name)
