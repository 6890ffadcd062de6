"""The private names that released pickles hold, and what each of them loads as today.

A pickle names a class by its module and its name, so those must resolve for good. Importing this
file registers a stand-in for each module that is gone.

Older states are read in `_resuming/older.py`. A class that gained attributes gives them defaults in
its own `__setstate__`, and the adapters keep the former names of their own.
"""

import sys
from types import ModuleType

from anybatch._layout.unbatch import unbatch
from anybatch._packing import pack
from anybatch._prefetch.prefetch import prefetch
from anybatch._trees.containers import register


class _Attributes:
    """Holds the attributes of a class that is gone, for its owner's `__setstate__` to read."""


_FORMER_MODULES: dict[str, dict[str, object]] = {
    "anybatch._schedule": {"Epoch": _Attributes, "Schedule": _Attributes},
    # A `functools.partial` of a public function names the module that defined it.
    "anybatch._containers": {"register": register},
    "anybatch._data": {},
    "anybatch._data.packing": {},
    "anybatch._data.packing.pack": {"pack": pack},
    "anybatch._data.prefetch": {"prefetch": prefetch},
    "anybatch._pack": {"pack": pack},
    "anybatch._unbatch": {"unbatch": unbatch},
}

for _name, _contents in _FORMER_MODULES.items():
    _module = ModuleType(_name)
    vars(_module).update(_contents)
    sys.modules[_name] = _module
