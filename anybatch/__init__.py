"""Turn samples into batches for any array framework."""

from anybatch._errors import BatchError, DTypeError, ShapeError, StructureError

__all__ = ["BatchError", "DTypeError", "ShapeError", "StructureError"]
