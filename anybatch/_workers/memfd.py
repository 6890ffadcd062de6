"""Memory that a worker shares with its parent, on Linux.

It is a file that never has a name, so it vanishes with the last process that has it open or
mapped, however that process ends. The parent opens it through /proc, takes a shared lock, counts
its claim in the header, maps it and closes the descriptor: the mapping alone holds the lock.
"""

import ctypes
import mmap
import os
import sys
import weakref
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

with suppress(ImportError):
    import fcntl

_HEADER = mmap.PAGESIZE  # its first 8 bytes count the claims
_COPIED = 1 << 20  # the parent copies out less than this, so that holding it costs no shared memory
_MOST_FILES = 256
_MAP_FIXED = 0x10
_MFD_CLOEXEC = 1


def available() -> bool:
    """Tell whether this process can make such files, and has a /proc to offer them in."""
    has_proc = sys.platform == "linux" and os.path.isdir("/proc/self/fd")
    return has_proc and hasattr(_libc(), "memfd_create")


def most_files() -> int:
    """Return how many files a worker may have. Each takes a descriptor, which its dataset needs."""
    return min(_MOST_FILES, os.sysconf("SC_OPEN_MAX") // 4)


class FileAddress(NamedTuple):
    """Where the parent finds a worker's file."""

    path: str
    inode: int

    def claim(self, start: int, size: int) -> NDArray[np.uint8] | None:
        """Return some of the file's bytes, or `None` if this process can't open the file."""
        try:
            if os.stat(self.path).st_ino != self.inode:  # the worker is gone, and its pid reused
                return None
            descriptor = os.open(self.path, os.O_RDWR)
        except OSError:
            return None
        try:
            offset = _HEADER + start
            if size < _COPIED:
                memory = np.empty(size, np.uint8)
                os.preadv(descriptor, [memory.data], offset)
            else:
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                # Private, so that an edit reaches neither another claim nor another process.
                memory = _mapped(descriptor, offset + size, mmap.MAP_PRIVATE)[offset:]
            os.pwrite(descriptor, (_claims(descriptor) + 1).to_bytes(8), 0)
        finally:
            os.close(descriptor)
        return memory


class SharedFile:
    """One such file, in the worker that makes it. Raises `OSError` if there is no room."""

    def __init__(self, size: int) -> None:
        # The builds of Python that conda ships have no `os.memfd_create`.
        self._descriptor = _libc().memfd_create(b"anybatch", _MFD_CLOEXEC)
        if self._descriptor < 0:
            raise _last_error()
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        # Reserving the pages now gives an error here, rather than a bus error on first touch.
        os.posix_fallocate(self._descriptor, 0, _HEADER + size)
        self.memory = _mapped(self._descriptor, _HEADER + size, mmap.MAP_SHARED)[_HEADER:]
        path = f"/proc/{os.readlink('/proc/self')}/fd/{self._descriptor}"
        self.address = FileAddress(path, os.fstat(self._descriptor).st_ino)

    def claims(self) -> int:
        return _claims(self._descriptor)

    def is_mapped_elsewhere(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return False


def _mapped(descriptor: int, size: int, sharing: int) -> NDArray[np.uint8]:
    """Map a file without keeping a descriptor, as `mmap.mmap` would.

    The file goes on top of an anonymous `mmap.mmap`, which unmaps it without running Python code.
    """
    memory = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    address, access = memory.ctypes.data, mmap.PROT_READ | mmap.PROT_WRITE
    if _libc().mmap(address, size, access, sharing | _MAP_FIXED, descriptor, 0) != address:
        raise _last_error()
    return memory


def _claims(descriptor: int) -> int:
    return int.from_bytes(os.pread(descriptor, 8, 0))


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = (pointer, size, number, number, number, ctypes.c_long)
    libc.mmap.restype = pointer
    return libc
