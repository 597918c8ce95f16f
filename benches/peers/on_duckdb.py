"""A workload as one batch query, over each dataset in turn: WORKLOAD DATASET...

Or the answer that a file of tidegate's result pages adds up to: `pages` FILE.
"""

import os
import sys
from typing import Any

import duckdb
from figures import Figures, measured
from workloads import ANSWER, WORKLOADS, Workload

SUMS = "count(*) n, sum(amount) total, max(amount) peak"
PAGE = """{results: 'struct("window" struct(start timestamp, "end" timestamp),
                           "row" struct(n bigint, total double, peak double))[]'}"""
ROWS_OF_PAGES = f"""
    select epoch_ms(r."window".start) start_ms, epoch_ms(r."window"."end") end_ms, unnest(r."row")
    from (select unnest(results) r
          from read_json(?, format = 'newline_delimited', columns = {PAGE}))"""


def rows_of(workload: Workload) -> str:
    size, slide = workload.seconds * 1000, workload.slide * 1000
    if workload.window == "session":
        rows = f"""
            select k, min(ts) start_ms, max(ts) + {size} end_ms, {SUMS} from (
              select *, max(case when opens then ts end) over (partition by k order by ts) opened
              from (
                select *,
                  coalesce(ts - lag(ts) over (partition by k order by ts) > {size}, true) opens
                from events))
            group by k, opened"""
    else:
        rows = f"""
            select k, ts - ts % {slide} start_ms, start_ms + {slide} end_ms, {SUMS}
            from events group by all"""
    if workload.window == "sliding":
        rows = f"""
            select k, pane.start_ms - back start_ms, pane.start_ms - back + {size} end_ms,
              sum(n) n, sum(total) total, max(peak) peak
            from ({rows}) pane, range(0, {size}, {slide}) steps(back) group by 1, 2, 3"""
    return f"""
        with events as (
          select ts, "{workload.key}" k, amount from read_json(?, format = 'newline_delimited',
            columns = {{ts: 'bigint', "{workload.key}": 'varchar', amount: 'double'}}))
        {rows}"""


def add_up(database: Any, rows: str, files: str) -> Figures:
    query = f"select {', '.join(ANSWER.values())} from ({rows})"
    with measured(os.getpid()) as figures:
        figures.answer = database.execute(query, [files]).fetchone()
    return figures


def main() -> None:
    name, *inputs = sys.argv[1:]
    database = duckdb.connect(config={"threads": 2})
    database.execute("set enable_progress_bar = false")
    for data in inputs:
        if name == "pages":
            print(add_up(database, ROWS_OF_PAGES, data).to_json())
        else:
            print(add_up(database, rows_of(WORKLOADS[name]), f"{data}/*.ndjson").to_json())


if __name__ == "__main__":
    main()
