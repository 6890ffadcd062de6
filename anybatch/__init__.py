"""Turn samples into batches for any array framework."""

from anybatch import _stored as _stored  # lets released pickles load
from anybatch._adapter import Adapter
from anybatch._batcher import Batcher, batch
from anybatch._containers import register
from anybatch._data.sampler import BudgetSampler
from anybatch._diagnose import Report, diagnose
from anybatch._errors import BatchError, DTypeError, ShapeError, StructureError
from anybatch._kernel import accelerated
from anybatch._layout import Layout
from anybatch._pack import pack
from anybatch._rules import Concat, Drop, Keep, Pad, Stack
from anybatch._unbatch import unbatch

__all__ = [
    "Adapter",
    "BatchError",
    "Batcher",
    "BudgetSampler",
    "Concat",
    "DTypeError",
    "Drop",
    "Keep",
    "Layout",
    "Pad",
    "Report",
    "ShapeError",
    "Stack",
    "StructureError",
    "accelerated",
    "batch",
    "diagnose",
    "pack",
    "register",
    "unbatch",
]
