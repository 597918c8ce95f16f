"""A workload on Spark's Structured Streaming, over each dataset in turn: WORKLOAD DATASET..."""

import json
import os
import sys
import time
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from cache import HEAP
from figures import Figures, measured
from pyspark.sql import SparkSession, functions  # type: ignore[import-not-found]
from workloads import ANSWER, EPOCH, WORKLOADS, Workload

SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.memory": HEAP,
    "spark.driver.extraJavaOptions": f"-XX:+UseParallelGC -Xms{HEAP}",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.local.dir": os.getcwd(),
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.files.maxPartitionBytes": "4g",  # two equal tasks for each micro-batch
    "spark.sql.session.timeZone": "UTC",
}


def read_events(spark: Any, key: str, data: Path, folder: Path) -> Any:
    parts = sorted(data.iterdir())
    folder.mkdir()
    for order, part in enumerate(parts):
        os.link(part, folder / part.name)
        written = time.time() - 100 + order  # it reads the oldest first
        os.utime(part, (written, written))
    # Spark has no drain. A far-off event, read with the last file, closes every window but its own.
    (folder / "last.ndjson").write_text(json.dumps({"ts": 2 * EPOCH, key: "", "amount": 0}))
    return (
        spark.readStream.schema(f"ts long, `{key}` string, amount double")
        .option("maxBytesPerTrigger", max(part.stat().st_size for part in parts) + 100)
        .json(str(folder))
        .withColumn("t", functions.timestamp_millis("ts"))
        .withWatermark("t", "5 seconds")
    )


def aggregate(events: Any, workload: Workload) -> Any:
    size, slide = f"{workload.seconds} seconds", f"{workload.slide} seconds"
    is_session = workload.window == "session"
    window = functions.session_window("t", size) if is_session else functions.window("t", slide)
    rows = events.groupBy(window, workload.key).agg(
        functions.count("*").alias("n"),
        functions.sum("amount").alias("total"),
        functions.max("amount").alias("peak"),
    )
    if workload.window == "sliding":  # from panes, so that an event updates one row and not twelve
        rows = rows.groupBy(functions.window("window", size, slide), workload.key).agg(
            functions.sum("n").alias("n"),
            functions.sum("total").alias("total"),
            functions.max("peak").alias("peak"),
        )
    bounds = {f"{side}_ms": f"{rows.columns[0]}.{side}" for side in ("start", "end")}
    return rows.withColumns({name: functions.unix_millis(at) for name, at in bounds.items()})


def run(spark: Any, workload: Workload, data: Path) -> Figures:
    folder = Path(mkdtemp(dir=os.getcwd()))
    sink = (
        aggregate(read_events(spark, workload.key, data, folder / "in"), workload)
        .observe("answer", *(functions.expr(sql).alias(name) for name, sql in ANSWER.items()))
        .writeStream.format("noop")
        .option("checkpointLocation", str(folder / "checkpoint"))
        .trigger(availableNow=True)
    )
    with measured(spark._jvm.ProcessHandle.current().pid()) as figures:
        query = sink.start()
        query.awaitTermination()
    reports = [json.loads(each.json)["observedMetrics"]["answer"] for each in query.recentProgress]
    figures.answer = [sum(report.get(name) or 0 for report in reports) for name in ANSWER]
    return figures


def main() -> None:
    name, *inputs = sys.argv[1:]
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
    runs = [run(spark, WORKLOADS[name], Path(data)) for data in inputs]
    spark.stop()
    print(runs[-1].to_json())


if __name__ == "__main__":
    main()
