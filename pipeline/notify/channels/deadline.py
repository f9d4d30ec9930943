"""Ends an attempt on time, by cutting its connections.

A socket's timeout bounds only each read, so a server that drips bytes could keep an attempt alive for ever.
Its message could then arrive after a newer one, and reopen a page that was resolved.
"""

import contextlib
import socket
import struct
import threading
import time
from typing import Self

from pipeline.notify.channels import errors

SECONDS: float = 30  # for a whole attempt

_DISCARD_UNSENT = struct.pack("ii", 1, 0)  # SO_LINGER on, for no time


def overrun_reason() -> str:
    return f"the attempt did not end within {SECONDS:g} s"


class Deadline:
    """A context manager. Sockets from `connect` are shut down when the time is up, and none opens later."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._first_timeout = min(self._end, time.monotonic() + errors.TIMEOUT)
        self._lock = threading.Lock()
        self._sockets: list[socket.socket] = []
        self._timer = threading.Timer(seconds, self._cut)
        self._timer.name, self._timer.daemon = "hostwatch-deadline", True

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        with self._lock:
            while self._sockets:
                with self._sockets.pop() as connection, contextlib.suppress(OSError):
                    # After a timeout, the kernel would go on delivering a request that we have given up on.
                    if time.monotonic() >= self._first_timeout:
                        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _DISCARD_UNSENT)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def connect(self, address: tuple[str, int], *_: object) -> socket.socket:
        """Stands in for `socket.create_connection`, which would give each of a host's addresses full time."""
        *others, last = (found[4] for found in socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
        for other in others:
            with contextlib.suppress(OSError):
                return self._connect(str(other[0]), address[1])
        return self._connect(str(last[0]), address[1])

    def _connect(self, ip: str, port: int) -> socket.socket:
        if not (left := self.seconds_left):
            raise TimeoutError
        connection = socket.create_connection((ip, port), min(errors.TIMEOUT, left))
        with self._lock:
            if not self.seconds_left:
                connection.close()
                raise TimeoutError
            # A duplicate, because starting TLS leaves the original object without its descriptor.
            self._sockets.append(connection.dup())
        return connection

    def _cut(self) -> None:
        with self._lock:
            for connection in self._sockets:
                with contextlib.suppress(OSError):  # the server may have closed it already
                    connection.shutdown(socket.SHUT_RDWR)
