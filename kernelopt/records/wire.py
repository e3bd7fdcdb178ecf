"""Length-prefixed messages on a socket."""

import socket
import struct
import time
from typing import IO

_HEADER = struct.Struct("!Q")
_LARGEST = 256 << 20


def framed(message: bytes) -> bytes:
    return _HEADER.pack(len(message)) + message


def send(channel: socket.socket, message: bytes) -> None:
    channel.sendall(framed(message))


def read(file: IO[bytes]) -> bytes:
    """As `receive`, from a pipe."""
    if len(header := file.read(_HEADER.size)) == _HEADER.size:
        (size,) = _HEADER.unpack(header)
        if len(message := file.read(size)) == size:
            return message
    raise EOFError


def receive(channel: socket.socket, timeout: float | None = None) -> bytes:
    """Raises EOFError if the peer is gone, and TimeoutError if the whole message takes too long."""
    deadline = None if timeout is None else time.monotonic() + timeout
    (size,) = _HEADER.unpack(_read(channel, _HEADER.size, deadline))
    if size > _LARGEST:
        raise EOFError("oversized message")
    return _read(channel, size, deadline)


def _read(channel: socket.socket, size: int, deadline: float | None) -> bytes:
    data = bytearray()
    while len(data) < size:
        channel.settimeout(None if deadline is None else max(deadline - time.monotonic(), 1e-3))
        piece = channel.recv(size - len(data))
        if not piece:
            raise EOFError
        data += piece
    return bytes(data)
