#!/usr/bin/env python3
"""Traces a server's system calls, and checks that each write is synced before it is answered.

SIGKILL cannot show this, because the page cache outlives a process. strace also slows each sync
down, so an answer that does not wait for its sync is sure to overtake it.
"""

import argparse
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Server, require

SYNCS = ("fsync", "fdatasync")
WRITES = ("pwrite64", "write", "writev", "sendto", "sendmsg")
STREAMS, APPENDS, CLIENTS = 4, 200, 8


@dataclass(frozen=True)
class Call:
    name: str
    file: str
    text: str
    # The lines of the trace on which it began and returned.
    begun: int
    ended: int


@dataclass(frozen=True)
class Write:
    """Text that tells one request's bytes in a log, and its answer, from all others."""

    stored: str
    answered: str


def read_trace(trace: str) -> list[Call]:
    """The calls that succeeded."""
    calls, unfinished = [], {}
    for number, line in enumerate(trace.splitlines()):
        thread, text = line.split(maxsplit=1)
        if begin := re.match(r"(\w+)\(\d+<([^>]*)>", text):
            unfinished[thread] = Call(begin[1], begin[2], text.replace("\\", ""), number, number)
        if thread in unfinished and re.search(r"\) += \d+( \(DELAYED\))?$", text):
            calls.append(replace(unfinished.pop(thread), ended=number))
    return calls


def is_synced_first(write: Write, calls: list[Call]) -> bool:
    stored = [call for call in calls if call.file.endswith(".log") and write.stored in call.text]
    answers = [call for call in calls if "socket" in call.file and write.answered in call.text]
    require(len(stored) == len(answers) == 1, f"the trace does not show {write} exactly once")
    return any(
        call.name in SYNCS
        and call.file == stored[0].file
        and stored[0].ended < call.begun
        and call.ended < answers[0].begun
        for call in calls
    )


def load(server: Server) -> list[Write]:
    def create(number: int) -> Write:
        name = f"stream_{number}_"
        server.call("PUT", f"/v1/streams/{name}", {})
        return Write(name, name)

    def append(number: int) -> Write:
        # So small that the log does not compress it.
        mark = f"mark_{number}_"
        answer = server.call("POST", "/v1/streams/stream_0_/events", {"mark": mark})
        return Write(mark, f'"last_offset":{answer["last_offset"]}}}')

    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(create, range(STREAMS))) + list(pool.map(append, range(APPENDS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tidegate to test")
    binary = parser.parse_args().binary
    with tempfile.TemporaryDirectory(prefix="tidegate-sync-") as folder:
        trace = Path(folder, "trace")
        strace = ["strace", "-D", "-f", "-y", "-s", "65536", "-o", str(trace)]
        strace += ["-e", f"trace={','.join(SYNCS + WRITES)}"]
        strace += ["-e", f"inject={','.join(SYNCS)}:delay_enter=20000"]
        server = Server(binary, Path(folder, "data"), wrapper=strace)
        try:
            server.wait_until_listening()
            writes = load(server)
            # One more round trip, so that the last answer's call has returned in the trace.
            server.call("PUT", "/v1/streams/last", {})
        finally:
            server.kill()
        calls = read_trace(trace.read_text())

    early = [write for write in writes if not is_synced_first(write, calls)]
    require(not early, f"{len(early)} answers came before their sync, such as {early[:3]}")
    syncs = [call for call in calls if call.name in SYNCS]
    others = [call for call in calls if call.name not in SYNCS]
    doctored = {
        "no": others,
        "late": others + [replace(call, ended=calls[-1].ended) for call in syncs],
        "another file's": others + [replace(call, file="other") for call in syncs],
    }
    for fault, wrong in doctored.items():
        is_caught = not any(is_synced_first(write, wrong) for write in writes)
        require(is_caught, f"the check passes a trace with {fault} syncs")
    print(f"each of {len(writes)} writes was synced before its answer, in {len(syncs)} syncs")


if __name__ == "__main__":
    main()
