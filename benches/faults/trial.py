"""A load whose outcome is known, for a check to disturb.

Producers retry each request under its `Idempotency-Key`, and readers resume their feeds with
`Last-Event-ID`. What the results must be is worked out here, from the acknowledgements alone.
"""

import json
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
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
QUERY_NAMES = [f"{stream}_{name}" for stream in STREAMS for name in QUERIES]

Event = dict[str, int]


class Trial:
    def __init__(self, binary: Path, data: Path, flags: Sequence[str] = ()) -> None:
        self.binary, self.data, self.flags = binary, data, flags
        self.server = Server(binary, data, flags)
        self.stop_producing = threading.Event()
        self.is_catching_up = False
        self.is_over = False
        self.acknowledged: dict[str, list[tuple[int, Event]]] = {name: [] for name in STREAMS}
        self.retried: list[str] = []
        self.resumed: list[str] = []
        # The requests that got 507, which only a check that fills the disk allows.
        self.no_room: list[str] | None = None
        self.workers: list[Future[Any]] = []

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
                if status == 507 and self.no_room is not None:
                    self.no_room.append(key)
                    time.sleep(PAUSE_SECONDS)
                    continue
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
            if self.is_catching_up:
                continue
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

    def catch_up(self) -> None:
        """Holds the producers meanwhile, since with no memory they can outrun a query."""
        self.is_catching_up, deadline = True, time.monotonic() + PATIENCE_SECONDS
        for query in QUERY_NAMES:
            while not self.server.call("GET", f"/v1/queries/{query}/results?limit=1")["caught_up"]:
                require(time.monotonic() < deadline, f"{query} does not catch up")
        self.is_catching_up = False

    def restart(self, meanwhile: Callable[[], object] = lambda: None) -> Server:
        """Kills the server and starts another. Gives the one that was killed."""
        killed = self.server
        killed.kill()
        require(killed.process.returncode == -9, f"the server had ended: {killed.log}")
        meanwhile()
        self.server = Server(self.binary, self.data, self.flags)
        return killed

    def check_workers(self) -> None:
        for worker in filter(Future.done, self.workers):
            worker.result()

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

    @contextmanager
    def under_load(self) -> Iterator[None]:
        """Runs the load during the block, then drains the queries and checks everything."""
        with ThreadPoolExecutor(len(STREAMS) * len(PRODUCERS) + len(QUERY_NAMES)) as pool:
            try:
                self.register()
                readers = {query: pool.submit(self.follow, query) for query in QUERY_NAMES}
                producers = [pool.submit(self.produce, s, p) for s in STREAMS for p in PRODUCERS]
                self.workers = [*readers.values(), *producers]
                yield
                self.finish(producers, readers)
            finally:
                self.is_over = True
                self.server.kill()

    def finish(self, producers: list[Future[None]], readers: dict[str, Future[list[str]]]) -> None:
        self.server.wait_until_listening()
        self.stop_producing.set()
        for producer in producers:
            producer.result(PATIENCE_SECONDS)
        for query in QUERY_NAMES:
            status = self.server.call("POST", f"/v1/queries/{query}/drain")
            require(status["error"] is None, f"{query} failed: {status['error']}")
        seen = {query: reader.result(PATIENCE_SECONDS) for query, reader in readers.items()}
        for stream in STREAMS:
            self.check(stream, seen)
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
