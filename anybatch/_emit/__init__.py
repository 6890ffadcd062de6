"""The last stage: from filled arrays to the target's, in the containers of the batch."""

from anybatch._emit.assemble import Wrap, emit
from anybatch._emit.target import to_target
from anybatch._workers.boundary import check_error

__all__ = ["Wrap", "check_error", "emit", "to_target"]
