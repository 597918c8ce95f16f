#!/usr/bin/env python3
"""Sends small bodies that would grow to gigabytes, and measures what refusing them costs in memory.

Each kind goes to a new server, whose peak may rise only a little, since they grow on disk.
Linux only.
"""

import argparse
import gzip
import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from harness import Server, require

MIB = 1 << 20
CROWD = 8
# For the body as it was sent, a zstd window of 8 MiB, the first pieces, and code that is paged in.
MOST_FOR_ONE, MOST_FOR_CROWD = 40 * MIB, 160 * MIB


def zstd_spaces(size: int) -> bytes:
    """One frame with the largest window that is allowed, of blocks that each repeat one byte."""

    def block(is_last: bool) -> bytes:
        return (128 << 10 << 3 | 0b010 | is_last).to_bytes(3, "little") + b" "

    return b"\x28\xb5\x2f\xfd\x00\x68" + block(False) * (size // (128 << 10) - 1) + block(True)


def bombs() -> dict[str, bytes]:
    return {
        "gzip of 2 GiB": gzip.compress(b" " * MIB) * 2048,
        "zstd of 32 GiB": zstd_spaces(32 << 30),
        "CSV that is 2 GiB as JSON": b"a" * 8192 + b",b\n" + b"1,2\n" * (256 << 10),
    }


def peak_memory(server: Server) -> int:
    status = Path("/proc", str(server.process.pid), "status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) << 10


def send(server: Server, body: bytes) -> None:
    with closing(server.connect()) as connection:
        connection.request("POST", "/v1/streams/s/events", body)
        answer = json.load(connection.getresponse())
    require(answer.get("code") == "body_too_large", f"a bomb was answered with {answer}")


def cost(binary: Path, body: bytes, clients: int) -> int:
    """How far a server's peak memory rises while so many clients each send the body."""
    with tempfile.TemporaryDirectory(prefix="tidegate-bombs-") as folder:
        server = Server(binary, Path(folder), [])
        try:
            server.wait_until_listening()
            server.call("POST", "/v1/streams/s/events", {})
            before = peak_memory(server)
            with ThreadPoolExecutor(clients) as pool:
                list(pool.map(send, [server] * clients, [body] * clients))
            server.call("POST", "/v1/streams/s/events", {})
            return peak_memory(server) - before
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tidegate to test")
    binary = parser.parse_args().binary
    too_costly = []
    for name, body in bombs().items():
        one, crowd = cost(binary, body, 1), cost(binary, body, CROWD)
        print(f"{name}: {one / MIB:.0f} MiB for one, {crowd / MIB:.0f} MiB for {CROWD} at once")
        if one > MOST_FOR_ONE or crowd > MOST_FOR_CROWD:
            too_costly.append(name)
    require(not too_costly, f"more memory than the limits allow: {', '.join(too_costly)}")


if __name__ == "__main__":
    main()
