"""Flink in a process of its own, and the rows that it and tidegate give."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlencode

from events import to_json, verbatim
from harness import Server, require

# These jobs are tiny, so the JVM's start is most of their cost.
JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms512m", "-Xmx2g", "-Dfile.encoding=UTF-8"]
# Flink logs each bad argument of some functions. A failure comes as an answer.
JVM += ["-Dlog4j2.level=OFF"]
JVM += [
    f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "nio", "time", "util")
]
PATIENCE_SECONDS = 300
WATCHING = ",\n  'source.monitor-interval' = '1 s'"

Row = dict[str, Any]
Verb = Literal["run", "start", "explain", "evaluate"]


class Flink:
    def __init__(self, scratch: Path) -> None:
        self._script = scratch / "script.sql"
        # The zone is not UTC, so that a script cannot pass by relying on the machine's.
        options = [f"-Djava.io.tmpdir={scratch}", "-Duser.timezone=Asia/Kolkata"]
        self._process = subprocess.Popen(
            ["java", *JVM, *options, "Runner"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=scratch,
        )

    def ask(self, verb: Verb, script: str, slots: int = 1) -> str:
        self._script.write_text(script)
        assert self._process.stdin and self._process.stdout
        print(verb, slots, self._script, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline().strip()
        require(answer.startswith("ok"), f"Flink failed: {answer or 'it is gone'}\n{script}")
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def call_verbatim(server: Server, method: str, path: str, body: object = None) -> Any:
    """A request in which, as in its answer, each number keeps its digits."""
    with closing(server.connect()) as connection:
        connection.request(method, path, None if body is None else to_json(body).encode())
        response = connection.getresponse()
        answer = json.loads(response.read(), parse_float=verbatim)
    require(response.status == 200, f"{method} {path} gave {response.status}: {answer}")
    return answer


def export(server: Server, query: str, folder: Path, **more: str) -> Any:
    parameters = urlencode({"target": "flink", "folder": str(folder), **more})
    return server.call("GET", f"/v1/queries/{query}/export?{parameters}")


def prepare(server: Server, query: str, folder: Path) -> Any:
    """Exports a query, and puts each stream where the script looks for it, as one file."""
    answer = export(server, query, folder)
    for wanted in answer["inputs"]:
        records = call_verbatim(server, "GET", f"/v1/streams/{wanted['stream']}/records")["records"]
        lines = records if wanted["format"] == "full" else [record["value"] for record in records]
        Path(wanted["location"]).mkdir(parents=True)
        file = Path(wanted["location"]) / "events.ndjson"
        file.write_text("".join(to_json(line) + "\n" for line in lines))
    return answer


def run_to_end(flink: Flink, script: str) -> None:
    """A job that does not watch for more files ends as a drain does. Its watermark is unchanged."""
    require(WATCHING in script, "the script does not watch its folders")
    flink.ask("run", script.replace(WATCHING, ""))


def results(server: Server, query: str) -> list[Row]:
    """The rows that a client holds, with the bounds of their windows as a script writes them."""
    rows: list[Row] = []
    for result in server.call("GET", f"/v1/queries/{query}/results?limit=100000")["results"]:
        if result["kind"] == "reset":
            rows.clear()
        else:
            bounds = {f"window_{name}": at for name, at in (result["window"] or {}).items()}
            rows.append(bounds | result["row"])
    return rows


def written(folder: str) -> list[Row]:
    """Files that Flink has yet to finish are hidden."""
    files = sorted(Path(folder).glob("part-*"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def plain(value: Any) -> Any:
    """With no `null` members, one form for each number, and doubles to 10 digits."""
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items() if member is not None}
    if isinstance(value, list):
        return [plain(element) for element in value]
    if isinstance(value, float):
        rounded = value if value.is_integer() else float(f"{value:.10g}")
        return int(rounded) if rounded.is_integer() else rounded
    return value


def tally(rows: Iterable[Row]) -> Counter[str]:
    return Counter(json.dumps(plain(row), sort_keys=True, ensure_ascii=False) for row in rows)


def require_same(own: Counter[str], flinks: Counter[str]) -> None:
    require(bool(own), "tidegate gave no rows, so there is nothing to compare")
    missing, extra = sorted(own - flinks), sorted(flinks - own)
    lines = [f"{len(missing)} of tidegate's rows are missing, and {len(extra)} others are there"]
    for one, other in zip(missing[:8], extra, strict=False):
        ours, theirs = json.loads(one), json.loads(other)
        names = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        lines += [f"  {name}: {ours.get(name)!r}, in Flink {theirs.get(name)!r}" for name in names]
    require(own == flinks, "\n".join(lines))


def wait_until(holds: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        require(time.monotonic() < deadline, f"gave up waiting until {what}")
        time.sleep(0.1)
