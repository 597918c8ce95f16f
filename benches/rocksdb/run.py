#!/usr/bin/env python3
"""Runs the job of `cargo bench -- many-groups` on Flink with RocksDB, in one JVM on loopback.

RocksDB gets 55% of the memory and the heap 25%. Flink reads two local files after a warm-up, with
Bloom filters and an incremental checkpoint every 10 s. Compare `events_per_second` with that
benchmark's "filling and closing the window". It needs a JDK, and the jars that .ci/flink fetches.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
WARM_UP_GROUPS = 200_000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=(__doc__ or "").replace("%", "%%"))
    parser.add_argument("groups", type=int, nargs="?", default=50_000_000)
    parser.add_argument("--memory-mb", type=int, default=1024)
    parser.add_argument("--seconds", type=int, default=7200, help="ends the job, if it still runs")
    parser.add_argument("--jars", type=Path, default=HERE / "../../target/ci-flink/pyflink/lib")
    return parser.parse_args()


def last_line(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} exited with {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stdout.strip().rpartition("\n")[2]


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="flink-rocksdb-") as scratch:
        classes = ["-cp", f"{scratch}:{args.jars}/*"]
        last_line("javac", "-proc:none", *classes, "-d", scratch, *HERE.glob("*.java"))
        last_line("java", *classes, "Events", min(args.groups, WARM_UP_GROUPS), f"{scratch}/warm")
        expected = last_line("java", *classes, "Events", args.groups, f"{scratch}/events")
        heap = args.memory_mb // 4
        jvm = ["-XX:+UseParallelGC", f"-Xms{heap}m", f"-Xmx{heap}m", f"-Djava.io.tmpdir={scratch}"]
        for package in ("lang", "nio", "time", "util"):
            jvm.append(f"--add-opens=java.base/java.{package}=ALL-UNNAMED")
        job = [scratch, args.memory_mb * 55 // 100, args.seconds]
        figures = json.loads(last_line("java", *jvm, *classes, "GroupsJob", *job))
    figures["events_per_second"] = round(figures["events_taken"] / figures["seconds"])
    answer = figures.pop("answer")
    print(json.dumps(figures, indent=1))
    if figures["is_finished"] and answer != json.loads(expected):
        sys.exit(f"Flink's answer is {answer}, not {expected}")


if __name__ == "__main__":
    main()
