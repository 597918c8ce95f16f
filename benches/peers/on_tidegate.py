"""A workload on tidegate, with default settings and through HTTP."""

import json
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path

from cache import scratch_folder
from figures import Figures, measured, of_script
from harness import Server, require
from producer import PATIENCE_SECONDS, Producer, append
from workloads import Workload


def spec(workload: Workload) -> dict[str, object]:
    length = "gap" if workload.window == "session" else "size"
    window = {"type": workload.window, length: f"{workload.seconds}s"}
    if workload.window == "sliding":
        window["slide"] = f"{workload.slide}s"
    return {
        "from": "events",
        "time": {"field": "ts", "format": "epoch_ms"},
        "watermark": {"delay": "5s"},
        "window": window,
        "group_by": [workload.key],
        "select": {"n": "count(*)", "total": "sum(amount)", "peak": "max(amount)"},
    }


def run(binary: Path, workload: Workload, bodies: Sequence[bytes], connections: int) -> Figures:
    """Each connection is a partition."""
    partitions = [f"p{number}" for number in range(connections)]
    posts = [append("events", name, body) for name, body in zip(cycle(partitions), bodies)]
    with scratch_folder() as scratch, ExitStack() as stack:
        server = Server(binary, scratch / "data")
        stack.callback(server.kill)
        server.wait_until_listening()
        server.call("PUT", "/v1/streams/events", {"partitions": partitions})
        server.call("PUT", "/v1/queries/q", spec(workload))
        pool = [stack.enter_context(closing(Producer(server.port or 0))) for _ in partitions]
        with measured(server.process.pid) as figures:
            for producer, post in zip(cycle(pool), posts):
                producer.finish()
                producer.send(post)
            for producer in pool:
                producer.finish()
            drain(server)
        save_pages(server, scratch / "pages")
        figures.answer = of_script("duckdb", "on_duckdb.py", "pages", scratch / "pages").answer
        return figures


def drain(server: Server) -> None:
    server.call("POST", "/v1/queries/q/drain")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (state := server.call("GET", "/v1/queries/q")["state"]) != "finished":
        is_under_way = state != "failed" and time.monotonic() < deadline
        require(is_under_way, f"the query is {state} after a drain")
        time.sleep(0.01)


def save_pages(server: Server, path: Path) -> None:
    """One to a line, for DuckDB to add up: Python would take longer to parse them than the run."""
    with closing(server.connect()) as connection, path.open("wb") as file:
        after = 0
        while True:
            connection.request("GET", f"/v1/queries/q/results?after={after}&limit=10000")
            response = connection.getresponse()
            page = response.read()
            require(response.status == 200, f"the results gave {response.status}: {page[:400]!r}")
            following = json.loads(b"{" + page[page.rindex(b'"next"') :])["next"]
            if following == after:
                return
            file.writelines([page, b"\n"])
            after = following
