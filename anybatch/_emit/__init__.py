"""The last stage: from filled arrays to the target's, in the containers of the batch."""

from anybatch._emit.assemble import Wrap, emit
from anybatch._emit.boundary import check_error
from anybatch._emit.target import to_target

__all__ = ["Wrap", "check_error", "emit", "to_target"]
