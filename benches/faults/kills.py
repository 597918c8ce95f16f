#!/usr/bin/env python3
"""Kills a loaded server with SIGKILL again and again. Nothing may be lost or doubled."""

import argparse
import random
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import require
from trial import Trial

MOMENTS = ["under load", "at a checkpoint's write", "under load", "in start-up"]
# So often, the queries may catch up. Nine deaths in a row during its replay would fail a query.
LIVES_PER_RECOVERY = 6


def wait_for_checkpoint_write(data: Path) -> bool:
    def written() -> int:
        file = data / "checkpoints" / "db"
        return file.stat().st_mtime_ns if file.exists() else 0

    before, deadline = written(), time.monotonic() + 0.5
    while written() == before and time.monotonic() < deadline:
        time.sleep(0.0002)
    return written() != before


def kill_often(trial: Trial, count: int) -> Counter[str]:
    """Counts each kill under the moment that it hit, which may not be the one it aimed at."""
    kills: Counter[str] = Counter()
    start_up_seconds = 0.02
    for number in range(count):
        moment = MOMENTS[number % len(MOMENTS)]
        if moment == "in start-up":
            time.sleep(random.uniform(0, start_up_seconds))
            is_hit = trial.server.port is None
        else:
            begun = time.monotonic()
            trial.server.wait_until_listening()
            start_up_seconds = time.monotonic() - begun
            if number % LIVES_PER_RECOVERY == 0:
                trial.catch_up()
            time.sleep(random.uniform(0.01, 0.2))
            is_hit = moment == "under load" or wait_for_checkpoint_write(trial.data)
        complaints = trial.restart().complaints()
        require(not complaints, f"the server logged {complaints}")
        kills[moment if is_hit else "under load"] += 1
        trial.check_workers()
    return kills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tidegate to test")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--memory", help="the server's; with 0B all state pages out")
    arguments = parser.parse_args()
    data = Path(tempfile.mkdtemp(prefix="tidegate-kills-"))
    print(f"data folder, kept if the check fails: {data}", flush=True)
    flags = ["--memory", arguments.memory] if arguments.memory else []
    trial = Trial(arguments.binary, data, flags)
    with trial.under_load():
        kills = kill_often(trial, arguments.kills)
        print("kills:", ", ".join(f"{count} {moment}" for moment, count in kills.items()))
    shutil.rmtree(data)


if __name__ == "__main__":
    main()
