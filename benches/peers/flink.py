#!/usr/bin/env python3
"""Fetches Flink, and runs the jobs in `java/` on it.

`jars` prints the folder of its jars. `sql-jobs` serves `cargo bench -- --flink`.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cache import HEAP, installed, last_line, scratch_folder
from figures import Figures
from workloads import EPOCH, Workload, lanes

SOURCES = Path(__file__).resolve().with_name("java")


def jars() -> Path:
    return next(installed("apache-flink-libraries").glob("lib/*/site-packages/pyflink/lib"))


@contextmanager
def compiled(heap: str = HEAP) -> Iterator[tuple[list[str], Path]]:
    """The command that runs one of the classes, and a scratch folder for it."""
    with scratch_folder() as scratch:
        classes = ["-cp", f"{scratch}:{SOURCES}:{jars()}/*"]
        javac = ["javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", *classes, "-d", scratch]
        last_line(*javac, *SOURCES.glob("*.java"))
        java = ["java", *classes, "-XX:+UseParallelGC", f"-Xms{heap}", f"-Xmx{heap}"]
        for package in ("lang", "nio", "time", "util"):
            java.append(f"--add-opens=java.base/java.{package}=ALL-UNNAMED")
        yield [*java, f"-Djava.io.tmpdir={scratch}"], scratch


def run(api: str, workload: Workload, datasets: Sequence[Path]) -> Figures:
    """A workload over each dataset in turn, in one JVM. The figures are of the last."""
    window = [workload.window, workload.key, workload.seconds, workload.slide]
    with compiled() as (java, scratch):
        job = ["WindowsJob", api, *window, EPOCH, scratch, *map(lanes, datasets)]
        return Figures.from_json(last_line(*java, *job, cwd=scratch))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["jars", "sql-jobs"])
    if parser.parse_args().command == "jars":
        print(jars())
        return 0
    with compiled() as (java, scratch):
        return subprocess.run([*java, "SqlJobs", str(scratch)], cwd=scratch).returncode


if __name__ == "__main__":
    sys.exit(main())
