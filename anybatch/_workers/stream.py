"""Sending a worker's memory to its parent over a socket, where the two can't share it.

The bytes go straight from one array into another. Neither kind of socket has a file, so nothing
outlives the worker. Only a process that holds a ticket knows the secret key that a request needs.
"""

import os
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._memory.pool import Block

KEY_SIZE = 16
_REQUEST = struct.Struct(f"<{KEY_SIZE}sQQ")  # the key, the start and the size
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # or each closed connection would hold a port for minutes
_MOST_WAITING = 16  # connections that have not made their request; the parent makes its at once
_BUFFER = 1 << 20
_MOST_AT_ONCE = 1 << 30  # macOS refuses a size that doesn't fit an int

# Given a key, it holds that memory still while it is read. It raises `KeyError` for a wrong key.
Reading = Callable[[bytes], AbstractContextManager[NDArray[np.uint8]]]


class WorkerLostError(ConnectionError, RuntimeError):
    """It is a `RuntimeError` too, as torch's is when the loader sees the worker's death first."""


class SocketAddress(NamedTuple):
    """Where the parent asks for a worker's memory."""

    family: int
    name: Any

    def fetch(self, key: bytes, start: int, size: int) -> NDArray[np.uint8]:
        """Return a copy of some bytes of the memory that has this key."""
        memory = Block(size).memory
        with socket.socket(self.family) as connection:
            connection.settimeout(None)  # whatever the program's default
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            try:
                connection.connect(self.name)
                connection.sendall(_REQUEST.pack(key, start, size))
                _receive_into(memory.data, connection)
            except OSError as error:
                message = f"can't get a batch from the worker that made it: {error}"
                raise WorkerLostError(message) from None
        return memory


def serve(reading: Reading, over_tcp: bool) -> SocketAddress:
    """Answer requests until this process ends: on loopback, or on one of Linux's abstract names."""
    if over_tcp:
        listener = socket.create_server(("127.0.0.1", 0))
    else:
        name: Any = f"\0anybatch-{os.urandom(8).hex()}"
        listener = socket.create_server(name, family=socket.AF_UNIX)
    listener.settimeout(None)
    _start(_accept, listener, reading)
    return SocketAddress(int(listener.family), listener.getsockname())


def _accept(listener: socket.socket, reading: Reading) -> None:
    waiting: deque[socket.socket] = deque()
    while True:
        try:
            connection = listener.accept()[0]
            waiting.append(connection)
            # A thread each, so that a stranger who connects and says nothing holds no one up.
            _start(_answer, connection, reading, waiting)
            if len(waiting) > _MOST_WAITING:  # or strangers could take all of the descriptors
                with suppress(OSError, IndexError):  # it has just ended
                    waiting.popleft().shutdown(socket.SHUT_RDWR)
        except (OSError, RuntimeError):  # out of descriptors or threads, for now
            time.sleep(0.1)


def _answer(connection: socket.socket, reading: Reading, waiting: deque[socket.socket]) -> None:
    with connection, suppress(OSError, KeyError):  # the other end sees the connection close
        connection.settimeout(None)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
        request = bytearray(_REQUEST.size)
        try:
            _receive_into(memoryview(request), connection)
        finally:
            with suppress(ValueError):  # it was turned away
                waiting.remove(connection)
        key, start, size = _REQUEST.unpack(request)
        with reading(key) as memory:
            rest = memory[start : start + size].data
            while rest:
                rest = rest[connection.send(rest[:_MOST_AT_ONCE]) :]


def _receive_into(room: memoryview, connection: socket.socket) -> None:
    while room:
        count = connection.recv_into(room[:_MOST_AT_ONCE])
        if not count:
            raise ConnectionError("it is gone")
        room = room[count:]


def _start(function: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, name="anybatch-stream", daemon=True).start()
