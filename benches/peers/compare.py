#!/usr/bin/env python3
"""Runs four windowed aggregations on tidegate, Flink, Spark and DuckDB, and checks every answer."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from shutil import which

import flink
import on_tidegate
from figures import Figures, of_script
from harness import Broken
from tables import HEADER, Summary, print_line, print_summary
from workloads import ANSWER, WORKLOADS, batches, dataset

REPOSITORY = Path(__file__).resolve().parents[2]
ENGINES = ["duckdb", "flink", "spark", "tidegate"]
WARM_UP_EVENTS = 1_000_000


def parse_arguments() -> argparse.Namespace:
    def names(known: Collection[str], text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return text.split(",")

    def numbers(text: str) -> list[int]:
        return [int(number) for number in text.split(",")]

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--binary", type=Path, help="a release build of tidegate; by default cargo makes one")
    add("--events", type=int, default=10_000_000, help="default: 10000000")
    add("--runs", type=int, default=3, help="of each engine, in turn; default: 3")
    add("--connections", type=numbers, default=[4, 16], help="to tidegate; default: 4,16")
    for flag, known in (("--workloads", list(WORKLOADS)), ("--engines", ENGINES)):
        add(flag, type=partial(names, known), default=known, help=f"default: {','.join(known)}")
    args = parser.parse_args()
    if args.events < 100_000:
        parser.error("--events must be at least 100000")
    if min(args.runs, *args.connections) < 1:
        parser.error("--runs and --connections must be at least 1")
    if args.binary and not which(args.binary.resolve()):
        parser.error(f"{args.binary} is not an executable")
    if {"flink", "spark"} & set(args.engines) and not which("javac"):
        parser.error("Flink and Spark need JDK 17, and `javac` is not on the PATH")
    return args


def release_build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=REPOSITORY, check=True)
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "release/tidegate"


def own_engines(args: argparse.Namespace) -> dict[str, int]:
    """tidegate's name in the tables, for each number of connections."""
    return {f"tidegate-{count}": count for count in args.connections if "tidegate" in args.engines}


def jobs(name: str, args: argparse.Namespace) -> dict[str, Callable[[], Figures]]:
    """DuckDB always runs, and first: its answer is the reference."""
    workload = WORKLOADS[name]
    sizes = (min(args.events, WARM_UP_EVENTS), args.events)
    datasets = [dataset(events, workload.users) for events in sizes]
    jobs: dict[str, Callable[[], Figures]] = {}
    jobs["duckdb"] = partial(of_script, "duckdb", "on_duckdb.py", name, *datasets)
    bodies = list(batches(datasets[-1])) if own_engines(args) else []
    for engine, connections in own_engines(args).items():
        jobs[engine] = partial(on_tidegate.run, args.binary, workload, bodies, connections)
    if "flink" in args.engines:
        for api in ("datastream", "sql"):
            jobs[f"flink-{api}"] = partial(flink.run, api, workload, datasets)
    if "spark" in args.engines:
        jobs["spark"] = partial(of_script, "pyspark", "on_spark.py", name, *datasets)
    return jobs


def compare(name: str, args: argparse.Namespace) -> tuple[dict[str, Summary], bool]:
    """The medians of each engine whose answers were all right, and whether all engines' were."""
    engines = jobs(name, args)
    runs: dict[str, list[Figures]] = {engine: [] for engine in engines}
    for _ in range(args.runs):
        for engine in list(runs):
            try:
                figures = engines[engine]()
                runs[engine].append(figures)
                check(figures.answer, runs["duckdb"][0].answer)
                summary = Summary.of([figures], args.events)
                print_line(name, engine, f"{summary}  {figures.answer[0]:,} rows, checked")
            except (Broken, OSError) as failure:
                if engine == "duckdb":
                    sys.exit(f"there is no reference answer for {name}: {failure}")
                print_line(name, engine, f"FAILED: {failure}")
                del runs[engine]
    medians = {engine: Summary.of(each, args.events) for engine, each in runs.items()}
    return medians, len(runs) == len(engines)


def check(answer: list[int], reference: list[int]) -> None:
    sums = zip(ANSWER, answer, reference, strict=True)
    if wrong := [f"{what} {got} for {wanted}" for what, got, wanted in sums if got != wanted]:
        raise Broken(f"a wrong answer: {', '.join(wrong)}")


def main() -> int:
    args = parse_arguments()
    if own_engines(args) and not args.binary:
        args.binary = release_build()
    # Every engine gets the same two cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(HEADER, flush=True)
    outcomes = {name: compare(name, args) for name in args.workloads}
    print_summary({name: medians for name, (medians, _) in outcomes.items()}, [*own_engines(args)])
    return 0 if all(is_right for _, is_right in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
