"""The four windowed aggregations, their events, and what an answer is."""

from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple

from cache import cached


class Workload(NamedTuple):
    window: Literal["tumbling", "sliding", "session"]
    key: str
    seconds: int
    slide: int
    users: int


WORKLOADS = {
    "tumbling": Workload("tumbling", "page", 10, 10, 100_000),
    "sliding": Workload("sliding", "page", 60, 5, 100_000),
    "session": Workload("session", "user", 10, 0, 100_000),
    "many-keys": Workload("tumbling", "user", 60, 60, 1_000_000),
}
EPOCH = 1_700_000_000_000
COUNTRIES = ["DE", "US", "GB", "FR", "IN", "BR", "JP", "CA"]
BATCH = 1000
MICRO_BATCHES = 5

# An answer is these sums over all result rows. Amounts are in cents, so that it is exact.
ANSWER = {
    "rows": "count(*)",
    "n": "sum(n)",
    "total": "sum(cast(floor(total * 100 + 0.5) as bigint))",
    "peak": "sum(cast(floor(peak * 100 + 0.5) as bigint))",
    "start": f"sum(start_ms - {EPOCH})",
    "end": f"sum(end_ms - {EPOCH})",
}


def dataset(events: int, users: int) -> Path:
    """The events in arrival order, cut into one file for each of Spark's micro-batches."""
    draw = Random(1).random

    def line(i: int) -> str:
        return (
            f'{{"ts":{EPOCH + i // 10 - int(draw() * 2001)},"user":"u{int(draw() * users)}",'
            f'"page":"/p/{1000 + int(draw() * 1000)}","country":"{COUNTRIES[int(draw() * 8)]}",'
            f'"amount":{int(draw() * 10000) / 100},"ok":{"true" if draw() < 0.9 else "false"},'
            f'"ref":"https://example.com/{chr(97 + i % 26)}/{chr(97 + i % 23)}"}}\n'
        )

    def fill(folder: Path) -> None:
        for part in range(MICRO_BATCHES):
            indexes = range(events * part // MICRO_BATCHES, events * (part + 1) // MICRO_BATCHES)
            with (folder / f"{part}.ndjson").open("w") as file:
                file.writelines(map(line, indexes))

    return cached(f"events-{events}-users-{users}", fill)


def batches(data: Path) -> Iterator[bytes]:
    """The lines of a dataset, as the bodies of requests."""

    def all_lines() -> Iterator[bytes]:
        for path in sorted(data.iterdir()):
            with path.open("rb", buffering=1 << 20) as file:
                yield from file

    lines = all_lines()
    while body := b"".join(islice(lines, BATCH)):
        yield body


def lanes(data: Path) -> Path:
    """The batches dealt into a file for each of Flink's readers. Each is in time order."""

    def fill(folder: Path) -> None:
        with (folder / "0.ndjson").open("wb") as first, (folder / "1.ndjson").open("wb") as second:
            for file, body in zip(cycle([first, second]), batches(data)):
                file.write(body)

    return cached(f"{data.name}-lanes", fill)
