"""The private names that released pickles hold, and what each of them loads as today.

A pickle names a class by its module and its name, so those must resolve for good. Importing this
file registers a stand-in for each module that is gone.
"""

import sys
from types import ModuleType

from anybatch._data.schedule import Epoch, Schedule

_FORMER_MODULES: dict[str, dict[str, object]] = {
    "anybatch._schedule": {"Epoch": Epoch, "Schedule": Schedule},
}

for _name, _contents in _FORMER_MODULES.items():
    _module = ModuleType(_name)
    vars(_module).update(_contents)
    sys.modules[_name] = _module
