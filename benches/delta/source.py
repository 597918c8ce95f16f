#!/usr/bin/env python3
"""Checks the Delta source against tables that the `deltalake` package writes."""

import json
import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
import samples
from deltalake import ColumnProperties, TableFeatures, WriterProperties
from harness import require
from rig import Rig, run, same


def progress(status: Any) -> list[tuple[int, ...]]:
    """Each read's count of files, and the version and index of its start and of its end."""
    keys = [(end, key) for end in ("start", "end") for key in ("version", "index")]
    return [(it["files"], *(it[end][key] for end, key in keys)) for it in status["reads"][::-1]]


def data_files(rig: Rig, name: str) -> list[Path]:
    return sorted((rig.root / name).glob("*.parquet"), key=lambda file: file.stat().st_mtime_ns)


def log_file(rig: Rig, name: str, version: int, ending: str = "json") -> Path:
    return rig.root / name / "_delta_log" / f"{version:020}.{ending}"


def commit_file(rig: Rig, name: str, version: int, path: str, size: int) -> None:
    """Adds a file that `deltalake` would not write."""
    add = {"path": path, "size": size, "modificationTime": 1, "dataChange": True}
    log_file(rig, name, version).write_text(json.dumps({"add": add | {"partitionValues": {}}}))


def eight_files_are_read_as_five_then_three_then_none(rig: Rig) -> None:
    for number in range(8):
        rig.append("t", [number])
    rig.put_source("t", max_files_per_trigger=5, starting_version=0)
    status = rig.caught_up("t", 8)
    same(progress(status), [(5, 0, 0, 5, 0), (3, 5, 0, 8, 0)])
    same([entry["version"] for entry in rig.table("t").history()], list(range(7, -1, -1)))
    sizes = [file.stat().st_size for file in data_files(rig, "t")]
    same(sum(read["bytes"] for read in status["reads"]), sum(sizes))
    same(rig.ids("t"), list(range(8)))

    rig.put_source("whole", path="t", max_files_per_trigger=5)
    same(progress(rig.caught_up("whole", 8)), [(5, 7, 0, 7, 5), (3, 7, 5, 8, 0)])
    same(rig.ids("whole"), list(range(8)))
    rig.put_source("late", path="t", starting_version=3, max_bytes_per_trigger=max(sizes) + 1)
    same([read[0] for read in progress(rig.caught_up("late", 5))], [2, 2, 1])
    rig.put_source("ahead", path="t", starting_version=9)
    rig.says("sources/ahead", "retrying", "ends at version 7")

    rig.append("t", [8])
    rig.append("t", [9])
    for name, ids in {"t": range(10), "whole": range(10), "ahead": [9]}.items():
        rig.call("POST", f"sources/{name}/resume")
        rig.caught_up(name, len(ids))
        same(rig.ids(name), list(ids))


def compaction_is_passed_over(rig: Rig) -> None:
    for number in range(3):
        rig.append("t", [number])
    rig.put_source("t")
    rig.caught_up("t", 3)
    same(rig.table("t").optimize.compact()["numFilesRemoved"], 3)
    rig.append("t", [3])
    same(rig.caught_up("t", 4)["reads"][0]["end"]["version"], 5)
    same(rig.ids("t"), [0, 1, 2, 3])

    rig.put_source("in_order", path="t")
    same(progress(rig.caught_up("in_order", 4)), [(4, 0, 0, 5, 0)])
    same(rig.ids("in_order"), [0, 1, 2, 3])

    rig.table("t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    rig.put_source("whole", path="t")
    rig.caught_up("whole", 4)
    same(sorted(rig.ids("whole")), [0, 1, 2, 3])
    rig.put_source("history", path="t", starting_version=0)
    rig.says("sources/history", "retrying", "VACUUM")


def deletes_and_updates_stop_it_unless_ignored(rig: Rig) -> None:
    rig.append("t", [0, 1, 2])
    rig.table("t").delete("id = 1")
    rig.append("t", [3])
    rig.table("t").update({"id": "20"}, predicate="id = 2")
    rig.append("t", [4])
    rig.table("t").delete("id = 4")
    rig.write("t", pa.table({"id": [5]}), mode="overwrite")
    rig.append("t", [6])
    rig.put_source("t", starting_version=0)
    rig.says("sources/t", "failed", "version 1 (DELETE) of the table deletes rows")
    same(rig.ids("t"), [0, 1, 2])
    rig.put_source("t", starting_version=0, ignore_deletes=True)
    rig.says("sources/t", "failed", "version 3 (UPDATE) of the table changes rows")
    same(rig.ids("t"), [0, 1, 2, 3])
    rig.put_source("t", starting_version=0, skip_change_commits=True)
    rig.caught_up("t", 6)
    same(rig.ids("t"), [0, 1, 2, 3, 4, 6])
    rig.put_source("whole", path="t")
    rig.caught_up("whole", 2)
    same(rig.ids("whole"), [5, 6])


def a_table_feature_stops_it_by_name(rig: Rig) -> None:
    rig.append("t", [0])
    rig.table("t").alter.add_feature(TableFeatures.DeletionVectors, True)
    rig.append("t", [1])
    rig.put_source("t", starting_version=0, skip_change_commits=True)
    rig.says("sources/t", "failed", "`deletionVectors`")
    same(rig.ids("t"), [0])
    rig.table("t").create_checkpoint()
    rig.put_source("whole", path="t")
    rig.says("sources/whole", "failed", "`deletionVectors`")


def types_are_read_exactly(rig: Rig) -> None:
    codecs: list[Any] = ["UNCOMPRESSED", "SNAPPY", "GZIP", "LZ4", "LZ4_RAW", "ZSTD", "BROTLI"]
    for codec in codecs:
        properties = WriterProperties(compression=codec)
        rig.write("t", samples.rows(samples.ALL), writer_properties=properties)
    rig.put_source("t", starting_version=0)
    rig.says("sources/t", "failed", "compressed with Brotli")
    same(rig.events("t"), samples.events(samples.ALL) * 6)

    rig.write("spark", samples.rows(samples.ALL))
    file = rig.root / "spark" / "old.parquet"
    pq.write_table(samples.rows(samples.ALL), file, use_deprecated_int96_timestamps=True)
    commit_file(rig, "spark", 1, file.name, file.stat().st_size)
    rig.put_source("spark", starting_version=1)
    rig.caught_up("spark", 2)
    same(rig.events("spark"), samples.events(samples.ALL))


def partition_values_become_fields(rig: Rig) -> None:
    rig.write("t", samples.rows(samples.PLAIN), partition_by=list(samples.PLAIN))
    rig.call("PUT", "streams/t", {"partition_field": "small"})
    for name in ("t", "checkpointed"):
        rig.put_source(name, path="t")
        rig.caught_up(name, 2)
        same(sorted(rig.events(name), key=lambda it: it["id"]), samples.events(samples.PLAIN))
        rig.table("t").create_checkpoint()
    records = rig.call("GET", "streams/t/records")["records"]
    require(any(record["partition"] == "300" for record in records), str(records))


def a_new_column_is_null_in_old_files(rig: Rig) -> None:
    rig.append("t", [0])
    rig.write("t", pa.table({"id": [1], "more": ["x"]}), schema_mode="merge")
    rig.put_source("t", starting_version=0)
    rig.put_source("whole", path="t")
    for name, first in {"t": {"id": 0}, "whole": {"id": 0, "more": None}}.items():
        rig.caught_up(name, 2)
        same(rig.events(name), [first, {"id": 1, "more": "x"}])


def a_cleaned_log_is_read_from_its_checkpoint(rig: Rig) -> None:
    rig.append("t", [0], configuration={"delta.logRetentionDuration": "interval 0 seconds"})
    rig.put_source("begun", path="t", max_files_per_trigger=1, trigger_interval="1h")
    rig.until("sources/begun", lambda it: it["reads"])
    for number in range(1, 6):
        rig.append("t", [number])
    rig.table("t").delete("id = 2")
    rig.table("t").create_checkpoint()
    rig.append("t", [6])
    rig.table("t").cleanup_metadata()
    require(not log_file(rig, "t", 1).exists(), "the log was not cleaned")
    rig.call("POST", "sources/begun/resume")
    rig.says("sources/begun", "failed", "no longer has version 1")

    checkpoint = log_file(rig, "t", 6, "checkpoint.parquet")
    rig.put_source("whole", path="t")
    rig.caught_up("whole", 6)
    actions = pq.read_table(checkpoint)
    for part, rows in enumerate([actions[:3], actions[3:]], 1):
        pq.write_table(rows, log_file(rig, "t", 6, f"checkpoint.{part:010}.{2:010}.parquet"))
    pq.write_table(actions[:3], log_file(rig, "t", 7, f"checkpoint.{1:010}.{2:010}.parquet"))
    checkpoint.unlink()
    rig.put_source("parts", path="t")
    rig.caught_up("parts", 6)
    same([rig.ids("whole"), rig.ids("parts")], [[0, 1, 3, 4, 5, 6]] * 2)


def another_table_in_its_place_stops_it(rig: Rig) -> None:
    rig.put_source("t")
    rig.says("sources/t", "retrying", "cannot open")
    rig.append("t", [0])
    rig.caught_up("t", 1)
    rig.append("other", [1])
    rig.append("other", [2])
    shutil.move(rig.root / "t", rig.root / "old")
    shutil.move(rig.root / "other", rig.root / "t")
    rig.says("sources/t", "failed", "another table")
    same(rig.ids("t"), [0])


def what_cannot_be_read_is_set_aside(rig: Rig) -> None:
    times = pa.array([0, 0, 2**62, 0], samples.TIME)
    rows = pa.table({"id": [0, 1, 2, None], "text": ["", "x" * 2**21, "", ""], "time": times})
    rig.write("t", rows[:1])
    odd, damaged = rig.root / "t" / "odd.parquet", rig.root / "t" / "damaged.parquet"
    pq.write_table(rows, odd)
    damaged.write_bytes(odd.read_bytes()[:-9])
    for version, file in enumerate([damaged, odd], 1):
        commit_file(rig, "t", version, file.name, file.stat().st_size)
    rig.call("PUT", "streams/t", {"columns": [{"name": "id", "type": "INT", "not_null": True}]})
    commit_file(rig, "t", 3, "gone.parquet", 100)
    rig.put_source("t", starting_version=0, skip_files=["damaged.parquet", "gone.parquet"])
    rig.caught_up("t", 2)
    places = ["damaged.parquet, from row 1 on", *(f"odd.parquet, row {row}" for row in (2, 3, 4))]
    places.append("gone.parquet, from row 1 on")
    same([reject["place"] for reject in rig.call("GET", "sources/t/rejects")["rejects"]], places)


def a_file_that_is_being_copied_is_waited_for(rig: Rig) -> None:
    for number in range(3):
        rig.append("t", [number])
    file = data_files(rig, "t")[1]
    whole = file.read_bytes()
    file.unlink()
    rig.put_source("t", starting_version=0)
    rig.says("sources/t", "retrying", "it is missing")
    half = whole[: len(whole) // 2]
    for part, mention in [
        (half, f"it has {len(half)} of"),
        (half.ljust(len(whole), b"\0"), "footer"),
    ]:
        file.write_bytes(part)
        rig.call("POST", "sources/t/resume")
        rig.says("sources/t", "retrying", mention)
    same(rig.ids("t"), [0])
    file.write_bytes(whole)
    rig.call("POST", "sources/t/resume")
    same(rig.caught_up("t", 3)["rejected"], 0)
    same(rig.ids("t"), [0, 1, 2])


def a_flipped_bit_is_caught_by_its_page_checksum(rig: Rig) -> None:
    count = 200_000
    rig.append("t", [-1])
    file = rig.root / "t" / "summed.parquet"
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    rows = pa.table({"id": range(count)})
    pq.write_table(rows, file, write_page_checksum=True, data_page_size=4096, **plain)
    whole = file.read_bytes()
    flipped = bytearray(whole)
    flipped[
        whole.rindex((count - 2222).to_bytes(8, "little") + (count - 2221).to_bytes(8, "little"))
    ] ^= 1
    file.write_bytes(flipped)
    commit_file(rig, "t", 1, file.name, len(whole))
    rig.put_source("t", starting_version=1)
    rig.says("sources/t", "retrying", "checksum")
    stored = rig.until("sources/t", lambda it: it["events"] > 0)["events"]
    require(stored <= count - 2222, f"{stored} rows were read")
    file.write_bytes(whole)
    rig.call("POST", "sources/t/resume")
    rig.caught_up("t", count)
    same(rig.ids("t"), list(range(count)))


def a_row_that_nests_too_deep_is_set_aside(rig: Rig) -> None:
    rig.write("t", pa.table({"id": [0, 1, 2], "lists": [None, [[[1]]], []]}))
    rig.flags += ["--max-nesting", "3"]
    rig.restart()
    rig.put_source("t")
    rig.caught_up("t", 2)
    same(rig.ids("t"), [0, 2])
    [reject] = rig.call("GET", "sources/t/rejects")["rejects"]
    same(reject["place"].split(", ")[1], "row 2")
    require("--max-nesting" in reject["detail"], reject["detail"])


def no_file_outside_the_table_is_read(rig: Rig) -> None:
    rig.append("other", [1])
    [file] = data_files(rig, "other")
    for name, path, state, mention in [
        ("up", f"../other/{file.name}", "failed", "not a path within"),
        ("absolute", file.as_uri(), "failed", "not a path within"),
        ("linked", f"link/{file.name}", "retrying", "symbolic link"),
    ]:
        rig.append(name, [0])
        (rig.root / name / "link").symlink_to(file.parent)
        commit_file(rig, name, 1, path, file.stat().st_size)
        rig.put_source(name, starting_version=0)
        rig.until(f"sources/{name}", lambda it: it["events"] > 0)
        rig.says(f"sources/{name}", state, mention)
        same(rig.ids(name), [0])


def kills_within_a_file_lose_and_double_nothing(rig: Rig) -> None:
    """strace kills the server as it reads on, so the moment does not depend on the clock."""
    count = 40_000
    rows = pa.table({"id": range(count), "text": [f"{number:0300}" for number in range(count)]})
    plain = ColumnProperties(dictionary_enabled=False)
    properties = WriterProperties(max_row_group_size=1500, default_column_properties=plain)
    rig.write("t", rows, writer_properties=properties)
    [file] = data_files(rig, "t")
    hidden = file.rename(rig.folder / "hidden")
    file.touch()
    rig.put_source("t")
    rig.says("sources/t", "retrying", "it has 0 of")
    rig.stop()
    hidden.rename(file)
    rig.die_at(file, "lseek", 80)
    file.rename(hidden)
    file.touch()
    rig.restart()
    stored = rig.call("GET", "sources/t")["events"]
    require(0 < stored < count, f"the kill came after {stored} events, so not within the file")
    hidden.rename(file)
    rig.caught_up("t", count)
    same(rig.ids("t"), list(range(count)))


if __name__ == "__main__":
    run(
        [
            eight_files_are_read_as_five_then_three_then_none,
            compaction_is_passed_over,
            deletes_and_updates_stop_it_unless_ignored,
            a_table_feature_stops_it_by_name,
            types_are_read_exactly,
            partition_values_become_fields,
            a_new_column_is_null_in_old_files,
            a_cleaned_log_is_read_from_its_checkpoint,
            another_table_in_its_place_stops_it,
            what_cannot_be_read_is_set_aside,
            a_file_that_is_being_copied_is_waited_for,
            a_flipped_bit_is_caught_by_its_page_checksum,
            a_row_that_nests_too_deep_is_set_aside,
            no_file_outside_the_table_is_read,
            kills_within_a_file_lose_and_double_nothing,
        ]
    )
