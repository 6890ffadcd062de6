"""Recycled shared memory, from a loader's worker to its parent, on Linux.

A segment is a file in /dev/shm that never has a name, so it vanishes with the last process that
has it open or mapped, however that process ends. The parent opens it through /proc, takes a shared
lock, counts its claim in the header, maps it and closes the descriptor: the mapping alone holds
the lock. The worker reuses a segment when all that it sent was claimed and no lock is left.
"""

import ctypes
import mmap
import os
import weakref
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.names import DType
from anybatch._memory.pool import Pool

with suppress(ImportError):
    import fcntl

DIRECTORY = "/dev/shm"
_HEADER = mmap.PAGESIZE  # its first 8 bytes count the claims
_MOST_SEGMENTS = 256  # each is a descriptor in the worker
_COPIED = 1 << 20  # the parent copies out less than this, so that holding it costs no shared memory
_PATIENCE = 32  # calls for which a worker waits for a segment that the parent holds


class Ticket(NamedTuple):
    """How the parent finds an array."""

    path: str
    inode: int
    offset: int
    shape: tuple[int, ...]
    dtype: DType

    def claim(self) -> NDArray[Any]:
        try:
            descriptor = os.open(self.path, os.O_RDWR)
        except OSError as error:
            raise ConnectionError(
                f"can't get a batch from the worker that made it: {error}"
            ) from None
        try:
            if os.fstat(descriptor).st_ino != self.inode:
                raise ConnectionError("the worker that made this batch is gone")
            size = int(np.prod(self.shape)) * self.dtype.itemsize
            if size < _COPIED:
                memory = np.empty(size, np.uint8)
                os.preadv(descriptor, [memory.data], self.offset)
            else:
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                # Private, so that an edit reaches neither another claim nor another process.
                mapping = _Mapping(descriptor, self.offset + size, mmap.MAP_PRIVATE)
                memory = np.asarray(mapping)[self.offset :]
            os.pwrite(descriptor, (_claims(descriptor) + 1).to_bytes(8), 0)
        finally:
            os.close(descriptor)
        return memory.view(self.dtype).reshape(self.shape)


class _Mapping:
    """Unlike `mmap.mmap`, this keeps no descriptor."""

    def __init__(self, descriptor: int, size: int, sharing: int) -> None:
        libc, access = _libc(), mmap.PROT_READ | mmap.PROT_WRITE
        self.address = libc.mmap(None, size, access, sharing, descriptor, 0)
        if self.address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        data = (self.address, False)
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}
        weakref.finalize(self, libc.munmap, self.address, size).atexit = False


class _Segment:
    def __init__(self, size: int) -> None:
        self.descriptor = os.open(DIRECTORY, os.O_TMPFILE | os.O_RDWR, 0o600)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        # Reserving the pages now gives an error here, rather than a bus error on first touch.
        os.posix_fallocate(self.descriptor, 0, _HEADER + size)
        self.mapping = _Mapping(self.descriptor, _HEADER + size, mmap.MAP_SHARED)
        self.address, self.size = self.mapping.address + _HEADER, size
        self.sent = self.last_used = 0

    def claimed(self) -> bool:
        return _claims(self.descriptor) == self.sent

    def unlocked(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        return True


class SharedPool(Pool):
    """The segments of one worker."""

    def __init__(self) -> None:
        super().__init__()
        self.shortage = ""  # why a segment could not be made
        self._segments: dict[int, weakref.ref[_Segment]] = {}  # by address
        self._away: deque[_Segment] = deque()  # let go of here, but maybe not by the parent
        self._folder = f"/proc/{os.readlink('/proc/self')}/fd"

    def begin(self) -> None:
        super().begin()
        with suppress(IndexError):
            for _ in range(len(self._away)):
                segment = self._away.popleft()
                claimed = segment.claimed()  # first, since the lock is taken before the claim
                if claimed and segment.unlocked():
                    super().release(segment)
                elif not claimed or self.calls - segment.last_used <= _PATIENCE:
                    self._away.append(segment)

    def make(self, size: int) -> _Segment | None:
        if len(self._segments) >= _MOST_SEGMENTS:
            return None
        try:
            segment = _Segment(size)
        except OSError as error:
            self.idle.clear()
            self.shortage = f"{size:,} bytes in {DIRECTORY}: {error.strerror}"
            return None
        segments, address = self._segments, segment.address
        segments[address] = weakref.ref(segment, lambda _: segments.pop(address, None))
        return segment

    def release(self, block: _Segment) -> None:
        block.last_used = self.calls
        self._away.append(block)

    def ticket(self, array: NDArray[Any]) -> Ticket | None:
        """Promise an array to the parent, if it lies in a segment."""
        if array.nbytes < self.SMALLEST or not array.flags.c_contiguous:
            return None
        for reference in list(self._segments.values()):
            segment = reference()
            if segment is None:
                continue
            start = array.ctypes.data - segment.address
            if 0 <= start < segment.size:
                segment.sent += 1
                path = f"{self._folder}/{segment.descriptor}"
                inode = os.fstat(segment.descriptor).st_ino
                return Ticket(path, inode, _HEADER + start, array.shape, array.dtype)
        return None


@cache
def shared_pool(pid: int) -> SharedPool | None:
    """Return this process's pool, or `None` where a parent couldn't open its segments."""
    try:
        reachable = hasattr(os, "O_TMPFILE") and os.stat("/proc/self/fd").st_uid == os.getuid()
        return SharedPool() if reachable else None
    except OSError:
        return None


def _claims(descriptor: int) -> int:
    return int.from_bytes(os.pread(descriptor, 8, 0))


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = (pointer, size, number, number, number, ctypes.c_long)
    libc.mmap.restype = pointer
    libc.munmap.argtypes = (pointer, size)
    return libc
