"""A server in a process of its own on loopback, and the requests that the checks make of it."""

import json
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 60


class Broken(Exception):
    """A guarantee did not hold."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


class Server:
    """One life of `tidegate serve`, on a free port. `wrapper` goes before the command."""

    def __init__(
        self, binary: Path, data: Path, flags: Sequence[str] = (), wrapper: Sequence[str] = ()
    ) -> None:
        command = [*wrapper, str(binary.resolve()), "serve", "--data-dir", str(data), *flags]
        command += ["--listen", "127.0.0.1:0", "--log-format", "json"]
        variables = {name: text for name, text in os.environ.items() if "TIDEGATE_" not in name}
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables)
        self.port: int | None = None
        self.log: list[str] = []
        self._settled = threading.Event()
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()

    def _read_log(self) -> None:
        for line in self.process.stderr or ():
            self.log.append(line.rstrip())
            if '"listening"' in line and line.endswith("\n"):
                self.port = int(json.loads(line)["url"].rpartition(":")[2])
                self._settled.set()
        self.port = None
        self._settled.set()

    def wait_until_listening(self) -> None:
        self._settled.wait(PATIENCE_SECONDS)
        require(self.port is not None, f"the server did not start: {self.log}")

    def connect(self) -> HTTPConnection:
        port = self.port
        if port is None:
            raise ConnectionRefusedError("the server is not listening")
        return HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """The answer to a request that must succeed."""
        with closing(self.connect()) as connection:
            status, answer = ask(connection, method, path, body)
        require(status < 300, f"{method} {path} gave {status}: {answer}")
        return answer

    def complaints(self) -> list[str]:
        """All of its log that is more than information, panics too."""
        return [line for line in self.log if '"level":"INFO"' not in line]

    def kill(self) -> None:
        self.port = None
        self.process.kill()
        self.process.wait()
        self._log_reader.join(PATIENCE_SECONDS)
        if self.process.stderr:
            self.process.stderr.close()


def ask(
    connection: HTTPConnection, method: str, path: str, body: object, key: str | None = None
) -> tuple[int, Any]:
    headers = {} if key is None else {"Idempotency-Key": key}
    connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
    response = connection.getresponse()
    return response.status, json.loads(response.read() or "null")


def feed(server: Server, query: str, after: int) -> Iterator[tuple[int, str]]:
    """Each result's `seq` and JSON, until the query ends. A feed that is cut off raises."""
    with closing(server.connect()) as connection:
        headers = {"Last-Event-ID": str(after)}
        connection.request("GET", f"/v1/queries/{query}/results/stream", headers=headers)
        response = connection.getresponse()
        if response.status == 204:
            return
        require(response.status == 200, f"the feed of {query} gave {response.status}")
        fields: dict[str, str] = {}
        rest = b""
        while chunk := response.read1():
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if line:
                    name, _, text = line.decode().partition(":")
                    fields[name] = text.strip()
                    continue
                require(fields.get("event") != "gap", f"the feed of {query} has a gap: {fields}")
                if fields.get("event") == "end":
                    return
                if "data" in fields and "event" not in fields:
                    yield int(fields["id"]), fields["data"]
                fields = {}
    raise ConnectionResetError("the feed ended before its query")
