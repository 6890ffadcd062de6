"""Turn samples into batches for any array framework."""

from anybatch import _stored as _stored  # lets released pickles load
from anybatch import extend
from anybatch._batcher import Batcher, batch
from anybatch._diagnose import Report, diagnose
from anybatch._errors import BatchError, DTypeError, ShapeError, StructureError
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel import accelerated
from anybatch._layout.layout import Layout
from anybatch._layout.unbatch import unbatch
from anybatch._options.rules import Concat, Drop, Keep, Pad, Same, Stack
from anybatch._packing import pack
from anybatch._prefetch.prefetch import prefetch
from anybatch._sampling.sampler import BudgetSampler
from anybatch._tables.table import Table
from anybatch._trees.containers import register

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
    "Same",
    "ShapeError",
    "Stack",
    "StructureError",
    "Table",
    "accelerated",
    "batch",
    "diagnose",
    "extend",
    "pack",
    "prefetch",
    "register",
    "unbatch",
]
