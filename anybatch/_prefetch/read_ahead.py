"""Calling a function ahead of need, on a thread."""

import atexit
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

_SECONDS_AT_EXIT = 5  # a source that waits for input must not keep the interpreter alive


class ReadAhead(Generic[T]):
    """A thread that keeps `size` results of `read` ready, until that raises or returns `None`."""

    def __init__(self, read: Callable[[], T | None], size: int) -> None:
        self._orders: SimpleQueue[None] = SimpleQueue()
        self._results: SimpleQueue[T | BaseException | None] = SimpleQueue()
        self._next: list[T | BaseException | None] = []  # the result that `at_end` has looked at
        self._stopped = False
        for _ in range(size):
            self._orders.put(None)
        # The interpreter would wait for any other thread before it runs `atexit`. A daemon must be
        # stopped there all the same: cut off inside a framework's C++, it aborts the process.
        self._thread = threading.Thread(
            target=self._run, args=(read,), name="anybatch-prefetch", daemon=True
        )
        self._thread.start()
        atexit.register(self.stop, _SECONDS_AT_EXIT)

    def at_end(self) -> bool:
        """Wait for the next result, and tell whether it is `None`."""
        self._next = self._next or [self._results.get()]
        return self._next[0] is None

    def take(self) -> T | None:
        """Return the next result or raise its error, and order another."""
        result = self._next.pop() if self._next else self._results.get()
        if isinstance(result, BaseException):
            try:
                raise result
            finally:
                del result  # or its traceback would hold it, and with it the source, in a cycle
        self._orders.put(None)
        return result

    def stop(self, timeout: float | None = None) -> None:
        """End the thread. Later calls do nothing, and so are safe while the interpreter ends."""
        if self._stopped:
            return
        self._stopped = True
        self._orders.put(None)
        # Wait for the read in progress, or the next epoch would share the loader with it.
        if threading.current_thread() is not self._thread:  # the garbage collector may run there
            self._thread.join(timeout)
        # An error that nobody took refers to this object, and to the source.
        self._results, self._next = SimpleQueue(), []
        self._results.put(RuntimeError("prefetch has stopped, since the interpreter is exiting"))
        atexit.unregister(self.stop)

    def _run(self, read: Callable[[], T | None]) -> None:
        try:
            self._orders.get()
            while not self._stopped and (result := read()) is not None:
                self._results.put(result)
                del result  # a batch is freed as soon as its taker lets go of it
                self._orders.get()
            self._results.put(None)
        except BaseException as error:
            self._results.put(error)
