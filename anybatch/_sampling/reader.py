"""How many of the batches that a sampler has yielded have reached the training loop."""

import math
import threading

from anybatch._errors import BatchError
from anybatch._frameworks import trainers
from anybatch._resuming.source import reader_is_asking


class Reader:
    """Whatever draws the batches of one pass.

    A loader with workers first requests some batches ahead. Then it requests one for each that the
    loop takes, also once there are none left.
    """

    def __init__(self) -> None:
        self._start = self._requests = 0
        self._ahead = 0.0
        self._thread: threading.Thread | None = None  # that made the last request

    def begin(self, start: int, ahead: float) -> None:
        """Note where the pass starts, and how many batches ahead the reader stays."""
        self._start, self._ahead = start, ahead

    def count_request(self) -> None:
        self._requests += 1
        self._thread = threading.current_thread()

    def taken(self, yielded: int) -> int:
        """Return how many of the epoch's `yielded` batches the caller is to count as taken."""
        if self._thread not in (None, threading.current_thread()) and not reader_is_asking.get():
            raise _unknown("on another thread", "Under prefetch, save the state of prefetch")
        if not self._ahead or trainers.is_stateful_loader_calling():
            return yielded
        if self._ahead == math.inf:
            raise _unknown("by its loader", "Use torchdata's StatefulDataLoader and save its state")
        return min(self._start + max(self._requests - int(self._ahead), 0), yielded)


def _unknown(how: str, advice: str) -> BatchError:
    return BatchError(
        f"the sampler's batches are drawn ahead {how}, so resuming from its state would lose "
        f"some.\n{advice}. Between epochs, call set_epoch with the next one before state_dict."
    )
