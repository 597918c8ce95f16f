#!/usr/bin/env python3
"""Runs the job of `cargo bench -- many-groups` on Flink with RocksDB, in one JVM on loopback.

RocksDB gets 55% of the memory and the heap 25%. Flink reads two local files after a warm-up, with
Bloom filters and an incremental checkpoint every 10 s. Compare `events_per_second` with that
benchmark's "filling and closing the window". It needs a JDK.
"""

import argparse
import json
import sys

import flink
from cache import last_line

WARM_UP_GROUPS = 200_000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=(__doc__ or "").replace("%", "%%"))
    parser.add_argument("groups", type=int, nargs="?", default=50_000_000)
    parser.add_argument("--memory-mb", type=int, default=1024)
    parser.add_argument("--seconds", type=int, default=7200, help="ends the job, if it still runs")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    with flink.compiled(heap=f"{args.memory_mb // 4}m") as (java, scratch):
        last_line(*java, "Events", min(args.groups, WARM_UP_GROUPS), scratch / "warm")
        expected = last_line(*java, "Events", args.groups, scratch / "events")
        job = ["GroupsJob", scratch, args.memory_mb * 55 // 100, args.seconds]
        figures = json.loads(last_line(*java, *job))
    figures["events_per_second"] = round(figures["events_taken"] / figures["seconds"])
    answer = figures.pop("answer")
    print(json.dumps(figures, indent=1))
    if figures["is_finished"] and answer != json.loads(expected):
        sys.exit(f"Flink's answer is {answer}, not {expected}")


if __name__ == "__main__":
    main()
