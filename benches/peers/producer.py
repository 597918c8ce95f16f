"""Appends over a plain socket. `http.client` would take much of the cores that the server needs."""

import socket
import time
from contextlib import suppress

from harness import require

PATIENCE_SECONDS = 600


def append(stream: str, partition: str, lines: bytes) -> bytes:
    """A whole request, made before the clock starts."""
    head = (
        f"POST /v1/streams/{stream}/events?partition={partition} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Content-Length: {len(lines)}\r\nContent-Type: application/x-ndjson\r\n\r\n"
    )
    return head.encode() + lines


class Producer:
    """A keep-alive connection with at most one request in flight."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._pending: bytes | None = None
        self._connect()

    def _connect(self) -> None:
        self._socket = socket.create_connection(("127.0.0.1", self._port), PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def send(self, request: bytes) -> None:
        self._pending = request
        # A refusal may come before the body is read.
        with suppress(BrokenPipeError, ConnectionResetError):
            self._socket.sendall(request)

    def finish(self) -> None:
        """Waits until the request in flight is stored. On 429 or 503 it is sent again."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._pending:
            status, headers, body = self._receive()
            if status < 300:
                self._pending = None
                return
            is_worth_retrying = status in (429, 503) and time.monotonic() < deadline
            require(is_worth_retrying, f"an append gave {status}: {body!r}")
            self.close()
            time.sleep(float(headers.get(b"retry-after", 1)))
            self._connect()
            self.send(self._pending)

    def _receive(self) -> tuple[int, dict[bytes, bytes], bytes]:
        line, headers = self._reader.readline(), {}
        require(bool(line), "the server closed a connection without answering")
        while header := self._reader.readline().strip().lower():
            name, _, value = header.partition(b":")
            headers[name] = value.strip()
        return int(line.split()[1]), headers, self._reader.read(int(headers[b"content-length"]))
