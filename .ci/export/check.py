"""check.py BINARY SCRATCH [CASE...]: exported scripts must give tidegate's rows on Flink."""

import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import functions
import scale_out
from cases import CASES
from cluster import (
    Flink,
    call_verbatim,
    prepare,
    require_same,
    results,
    run_to_end,
    tally,
    wait_until,
    written,
)
from events import OWN_SETTINGS, SETTINGS, STREAMS
from harness import Broken, Server, require

BOUNDED_JOINS = {"WindowJoin", "IntervalJoin"}


def load(server: Server) -> None:
    for stream, events in STREAMS.items():
        server.call("PUT", f"/v1/streams/{stream}", SETTINGS | OWN_SETTINGS.get(stream, {}))
        call_verbatim(server, "POST", f"/v1/streams/{stream}/events", events)
    for name, spec in CASES.items():
        server.call("PUT", f"/v1/queries/{name}", spec)


def compare(server: Server, flink: Flink, scratch: Path, query: str) -> None:
    answer = prepare(server, query, scratch / query)
    if " JOIN " in answer["script"]:
        # Flink falls back on a plain join, which gives the same rows and never frees its state.
        joins = set(re.findall(r" (\w*Join)\(", flink.ask("explain", answer["script"])))
        require("Join" not in joins and bool(joins & BOUNDED_JOINS), f"Flink plans {joins}")
    run_to_end(flink, answer["script"])
    rows = written(answer["output"])
    if CASES[query].get("output") == "update":
        table = server.call("GET", f"/v1/queries/{query}/table")["rows"]
        held = tally(row["after"] for row in rows if row["op"] == "c")
        held.subtract(tally(row["before"] for row in rows if row["op"] == "d"))
        require_same(tally(entry["row"] for entry in table), held)
    else:
        require_same(tally(results(server, query)), tally(rows))


def millisecond(server: Server, flink: Flink, scratch: Path) -> None:
    """The events can tell: with the delay as the spec has it, Flink drops just one more."""
    answer = prepare(server, "tumbling", scratch / "millisecond")
    run_to_end(flink, answer["script"].replace("'5.001' SECOND", "'5' SECOND"))
    own, flinks = results(server, "tumbling"), written(answer["output"])
    lost = sum(row["n"] for row in own) - sum(row["n"] for row in flinks)
    require(lost == 1, f"Flink lost {lost} more events than tidegate, and not 1")


def start_endless(server: Server, flink: Flink, scratch: Path) -> Callable[[], None]:
    """Starts a script just as it was exported. What it gives checks the windows closed so far."""
    server.call("PUT", "/v1/queries/endless", CASES["tumbling"])
    answer = prepare(server, "endless", scratch / "endless")
    flink.ask("start", answer["script"])

    def check() -> None:
        own = results(server, "endless")
        wait_until(lambda: len(written(answer["output"])) >= len(own), "Flink has closed them")
        require_same(tally(own), tally(written(answer["output"])))

    return check


def main(binary: Path, scratch: Path, chosen: list[str]) -> int:
    with ExitStack() as stack:
        flink = stack.enter_context(closing(Flink(scratch)))
        server = Server(binary, scratch / "data")
        stack.callback(server.kill)
        server.wait_until_listening()
        load(server)
        # tidegate answers these while Flink is busy with the cases.
        answers = stack.enter_context(ThreadPoolExecutor(1)).submit(functions.own_answers, server)
        for name, spec in CASES.items():
            if spec.get("output") != "update":
                server.call("POST", f"/v1/queries/{name}/drain")

        checks: dict[str, Callable[[], None]] = {
            **{name: partial(compare, server, flink, scratch, name) for name in CASES},
            "every_function": functions.check_coverage,
            "functions_in_queries": partial(
                functions.check_queries, server, flink, scratch, answers
            ),
            "functions_in_exports": partial(
                functions.check_exports, server, flink, scratch, answers
            ),
            "millisecond": partial(millisecond, server, flink, scratch),
            "scale_out": partial(scale_out.check, binary, server, flink, scratch),
        }
        if not chosen or "endless" in chosen:
            checks["endless"] = start_endless(server, flink, scratch)
        failures = 0
        for name in chosen or checks:
            began = time.monotonic()
            try:
                checks[name]()
                print(f"ok {name} ({time.monotonic() - began:.1f} s)", flush=True)
            except Broken as broken:
                failures += 1
                print(f"FAILED {name}: {broken}", flush=True)
        require(not server.complaints(), f"the server logged {server.complaints()}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
