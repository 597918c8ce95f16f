#!/usr/bin/env python3
"""Kills a loaded server with SIGKILL again and again, and checks that nothing is lost or doubled.

Producers retry each request under its `Idempotency-Key`, and readers resume their feeds with
`Last-Event-ID`. What the results must be is worked out here, from the acknowledgements alone.
"""

import argparse
import json
import random
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException
from pathlib import Path
from typing import Any

from harness import PATIENCE_SECONDS, Server, ask, feed, require

# `trimmed` keeps so little that its queries checkpoint all the time and cannot recover without.
STREAMS: dict[str, dict[str, Any]] = {"kept": {}, "trimmed": {"retention": {"max_bytes": 8192}}}
PRODUCERS = ["0", "1"]
EVENTS_PER_REQUEST = 10
WINDOW_MILLISECONDS = 2000
QUERIES: dict[str, dict[str, Any]] = {
    "echo": {"select": {"id": "id", "at": "_offset"}},
    "totals": {
        "window": {"type": "tumbling", "size": f"{WINDOW_MILLISECONDS}ms"},
        "group_by": ["k"],
        "select": {"first": "min(ts)", "n": "count(*)", "total": "sum(id)"},
    },
}
PAUSE_SECONDS = 0.01
MOMENTS = ["under load", "at a checkpoint's write", "under load", "in start-up"]

Event = dict[str, int]


class Trial:
    def __init__(self, binary: Path, data: Path) -> None:
        self.binary, self.data = binary, data
        self.server = Server(binary, data)
        self.stop_producing = threading.Event()
        self.is_over = False
        self.acknowledged: dict[str, list[tuple[int, Event]]] = {name: [] for name in STREAMS}
        self.retried: list[str] = []
        self.resumed: list[str] = []
        self.kills: Counter[str] = Counter()
        self.start_up_seconds = 0.02

    def register(self) -> None:
        self.server.wait_until_listening()
        for stream, retention in STREAMS.items():
            timing = {"time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"delay": "1s"}}
            settings = {"partitions": PRODUCERS, **timing, **retention}
            self.server.call("PUT", f"/v1/streams/{stream}", settings)
            for name, spec in QUERIES.items():
                self.server.call("PUT", f"/v1/queries/{stream}_{name}", {"from": stream, **spec})

    def append(self, stream: str, producer: str, number: int) -> tuple[int, list[Event]]:
        """Sends a request until it is acknowledged, and gives its first offset and its events."""
        ids = range(number * EVENTS_PER_REQUEST, (number + 1) * EVENTS_PER_REQUEST)
        events = [{"id": n * len(PRODUCERS) + int(producer), "k": n % 7, "ts": n * 10} for n in ids]
        path, key = f"/v1/streams/{stream}/events?partition={producer}", f"{producer}-{number}"
        while not self.is_over:
            try:
                with closing(self.server.connect()) as connection:
                    status, answer = ask(connection, "POST", path, events, key)
                require(status == 200, f"request {key} to {stream} gave {status}: {answer}")
                return answer["first_offset"], events
            except ConnectionRefusedError:
                time.sleep(PAUSE_SECONDS)
            except (OSError, HTTPException):
                self.retried.append(key)
        raise TimeoutError(f"request {key} to {stream} was never acknowledged")

    def produce(self, stream: str, producer: str) -> None:
        offsets: list[int] = []
        while not self.stop_producing.wait(random.uniform(0, PAUSE_SECONDS)):
            offset, events = self.append(stream, producer, len(offsets))
            offsets.append(offset)
            self.acknowledged[stream].extend(list(enumerate(events, offset)))
            if len(offsets) % 10 == 0:
                earlier = random.randrange(len(offsets))
                again, _ = self.append(stream, producer, earlier)
                require(again == offsets[earlier], f"{stream} forgot key {producer}-{earlier}")

    def follow(self, query: str) -> list[str]:
        seen: list[str] = []
        while not self.is_over:
            try:
                for seq, result in feed(self.server, query, len(seen)):
                    require(seq == len(seen) + 1, f"{query} sent seq {seq} after {len(seen)}")
                    seen.append(result)
                break
            except ConnectionRefusedError:
                time.sleep(PAUSE_SECONDS)
            except (OSError, HTTPException):
                self.resumed.append(query)
        return seen

    def wait_for_checkpoint_write(self) -> bool:
        def written() -> int:
            file = self.data / "checkpoints" / "db"
            return file.stat().st_mtime_ns if file.exists() else 0

        before, deadline = written(), time.monotonic() + 0.5
        while written() == before and time.monotonic() < deadline:
            time.sleep(0.0002)
        return written() != before

    def kill_and_restart(self, moment: str) -> None:
        """Counts the kill under the moment that it hit, which may not be the one it aimed at."""
        if moment == "in start-up":
            time.sleep(random.uniform(0, self.start_up_seconds))
            is_hit = self.server.port is None
        else:
            begun = time.monotonic()
            self.server.wait_until_listening()
            self.start_up_seconds = time.monotonic() - begun
            time.sleep(random.uniform(0.01, 0.2))
            is_hit = moment == "under load" or self.wait_for_checkpoint_write()
        self.server.kill()
        require(self.server.process.returncode == -9, f"the server had ended: {self.server.log}")
        require(not self.server.complaints(), f"the server logged {self.server.complaints()}")
        self.kills[moment if is_hit else "under load"] += 1
        self.server = Server(self.binary, self.data)

    def pages(self, path: str, cursor: str, member: str) -> Iterator[Any]:
        page = {"next": 0}
        while True:
            answer = self.server.call("GET", f"{path}?limit=20000&{cursor}={page['next']}")
            if not answer[member]:
                return
            yield from answer[member]
            page = answer

    def check(self, stream: str, seen: dict[str, list[str]]) -> None:
        sent = sorted(self.acknowledged[stream], key=lambda pair: pair[0])
        status = self.server.call("GET", f"/v1/streams/{stream}")
        require(status["next_offset"] == len(sent) > 0, f"{len(sent)} were acknowledged: {status}")
        if not STREAMS[stream]:
            records = self.pages(f"/v1/streams/{stream}/records", "from", "records")
            stored = [(record["offset"], record["value"]) for record in records]
            require(stored == sent, f"the log of {stream} is not what was acknowledged")
        rows = {}
        for name in QUERIES:
            query = f"{stream}_{name}"
            results = list(self.pages(f"/v1/queries/{query}/results", "after", "results"))
            is_same = results == [json.loads(result) for result in seen[query]]
            require(is_same, f"a seq of {query} no longer means what its reader was sent")
            rows[name] = [result["row"] for result in results]
        echoes = [{"id": event["id"], "at": offset} for offset, event in sent]
        require(rows["echo"] == echoes, f"{stream}_echo lost or doubled an event")
        found = sorted(rows["totals"], key=lambda row: row["first"])
        require(found == totals([event for _, event in sent]), f"{stream}_totals is wrong")

    def run(self, kills: int, pool: ThreadPoolExecutor) -> None:
        self.register()
        queries = [f"{stream}_{name}" for stream in STREAMS for name in QUERIES]
        readers = {query: pool.submit(self.follow, query) for query in queries}
        producers = [pool.submit(self.produce, s, p) for s in STREAMS for p in PRODUCERS]
        workers: list[Future[Any]] = [*readers.values(), *producers]
        for number in range(kills):
            self.kill_and_restart(MOMENTS[number % len(MOMENTS)])
            for worker in filter(Future.done, workers):
                worker.result()
        self.server.wait_until_listening()
        self.stop_producing.set()
        for producer in producers:
            producer.result(PATIENCE_SECONDS)
        for query in queries:
            status = self.server.call("POST", f"/v1/queries/{query}/drain")
            require(status["error"] is None, f"{query} failed: {status['error']}")
        seen = {query: reader.result(PATIENCE_SECONDS) for query, reader in readers.items()}
        for stream in STREAMS:
            self.check(stream, seen)
        print("kills:", ", ".join(f"{count} {moment}" for moment, count in self.kills.items()))
        print(f"requests cut off: {len(self.retried)}, feeds resumed: {len(self.resumed)}")
        events, results = (sum(map(len, lists.values())) for lists in (self.acknowledged, seen))
        print(f"{events} events and {results} results: none lost, none doubled")


def totals(events: list[Event]) -> list[dict[str, int]]:
    rows: dict[tuple[int, int], dict[str, int]] = {}
    for event in sorted(events, key=lambda event: event["ts"]):
        empty = {"k": event["k"], "first": event["ts"], "n": 0, "total": 0}
        row = rows.setdefault((event["ts"] // WINDOW_MILLISECONDS, event["k"]), empty)
        row["n"] += 1
        row["total"] += event["id"]
    return list(rows.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tidegate to test")
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    data = Path(tempfile.mkdtemp(prefix="tidegate-kills-"))
    print(f"data folder, kept if the check fails: {data}", flush=True)
    trial = Trial(arguments.binary, data)
    with ThreadPoolExecutor(len(STREAMS) * (len(PRODUCERS) + len(QUERIES))) as pool:
        try:
            trial.run(arguments.kills, pool)
        finally:
            trial.is_over = True
            trial.server.kill()
    shutil.rmtree(data)


if __name__ == "__main__":
    main()
