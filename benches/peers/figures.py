"""What one run of an engine cost, and what it answered."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cache import installed, last_line, scratch_folder


@dataclass
class Figures:
    seconds: float = 0
    cpu_seconds: float = 0
    peak_rss_mb: int = 0
    # In the order of `workloads.ANSWER`.
    answer: list[int] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(line: str) -> "Figures":
        return Figures(**json.loads(line))


@contextmanager
def measured(pid: int) -> Iterator[Figures]:
    """The wall time and a process's CPU time over the block, and its peak memory by the end."""

    def cpu_seconds() -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    figures, used, start = Figures(), cpu_seconds(), time.perf_counter()
    yield figures
    figures.seconds, figures.cpu_seconds = time.perf_counter() - start, cpu_seconds() - used
    status = Path(f"/proc/{pid}/status").read_text()
    figures.peak_rss_mb = int(status.split("VmHWM:")[1].split()[0]) // 1024


def of_script(package: str, script: str, *arguments: object) -> Figures:
    """Those that a script of this folder prints, when it runs where the package is installed."""
    command = [installed(package) / "bin/python", Path(__file__).resolve().with_name(script)]
    with scratch_folder() as scratch:
        return Figures.from_json(last_line(*command, *arguments, cwd=scratch))
