"""The folder that keeps the pinned peers and the generated events between runs."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import require

CACHE = Path(os.environ.get("PEERS_CACHE", "~/.cache/tidegate-peers")).expanduser().resolve()
# Of a peer's JVM.
HEAP = os.environ.get("PEERS_HEAP", "4g")
PINS = {"apache-flink-libraries": "2.3.0", "pyspark": "4.3.0", "duckdb": "2.0.1"}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def last_line(*command: object, cwd: Path | None = None) -> str:
    """Of the output of a command that must succeed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    failure = f"{Path(words[0]).name} exited with {done.returncode}:\n{done.stderr[-3000:]}"
    require(done.returncode == 0, failure)
    return done.stdout.strip().rpartition("\n")[2]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """On the cache's disk, as the system's temporary folder may be memory, where a sync is free."""
    (CACHE / "tmp").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=CACHE / "tmp") as folder:
        yield Path(folder)


def installed(package: str) -> Path:
    """A virtual environment that holds the package at its pinned version."""
    version = PINS[package]
    environment = CACHE / f"{package}-{version}"
    receipt = f"lib/*/site-packages/{package.replace('-', '_')}-{version}.dist-info"
    if not any(environment.glob(receipt)):
        say(f"installing {environment.name}")
        last_line(sys.executable, "-m", "venv", environment)
        pip = [environment / "bin/python", "-m", "pip"]
        last_line(*pip, "install", "--use-pep517", f"{package}=={version}")
    return environment


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder, made whole by `fill` if it is missing, and read once into the page cache."""
    folder = CACHE / name
    if not folder.exists():
        say(f"generating {name}")
        with scratch_folder() as scratch:
            (scratch / name).mkdir()
            fill(scratch / name)
            (scratch / name).rename(folder)
    for path in folder.iterdir():
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    return folder
