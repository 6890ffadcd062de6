"""Putting the arrays that `Keep(convert=)` made into the kept values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anybatch._columns.tree import Kept, Slot
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._trees.kept import copied


def with_converted_arrays(
    kept: Kept, values: list[Any], arrays: Mapping[Slot, Any], target: Adapter
) -> list[Any]:
    """Return kept values in which each array is the target's copy of it."""
    slots, everything = iter(kept.converted), kept.site.rule.convert == "all"

    def convert(path: str, original: Any) -> Any:
        made = arrays[next(slots)]
        return _in_the_class_of(original, made, target) if everything else made

    return [copied(value, kept.site.depth, convert, everything) for value in values]


def _in_the_class_of(original: Any, made: Any, target: Adapter) -> Any:
    """Return a copy with its original's class and attributes, if that subclasses the target's."""
    cls, owner = type(original), owner_of(original)
    if isinstance(original, np.ndarray):
        # A memmap's attributes describe its file, which the copy doesn't lie in.
        if target.name != "numpy" or cls is np.ndarray or isinstance(original, np.memmap):
            return made
        dressed = made.view(cls)
    elif owner and owner.name == target.name == "torch" and not isinstance(made, cls):
        dressed = made.as_subclass(cls)
    else:
        return made
    vars(dressed).update(vars(original))
    return dressed
