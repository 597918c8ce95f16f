// The parts of a query's page that are plain text and tables.

import { h } from "../lib/dom.js";
import {
  bytes,
  count,
  counted,
  duration,
  END_OF_TIME,
  lag,
  percent,
  rate,
  time,
} from "../lib/format.js";
import { judgeByCounts, toneOfCause } from "../lib/health.js";
import { badge, bar, empty, figure, liveRate, needsScope, notice } from "../parts/layout.js";
import { datum, table } from "../parts/table.js";

/** @import { Palette } from "../lib/theme.js" */
/** @import { History } from "./history.js" */
/** @import { PartitionWatermark, Query } from "wire" */

const LINES_SHOWN = 50;

/**
 * @param {Query} query
 * @param {History} history
 * @param {HTMLElement | null} remedy
 */
export function explanation(query, { standing }, remedy) {
  if (query.error && !standing) return notice("bad", query.error, "failed");
  const { cause, explanation } = standing ?? judgeByCounts(query) ?? {};
  if (!cause || !explanation) return null;
  const text = remedy ? explanation.replace(/POST \S+\/repair/, "Repair") : explanation;
  return notice(toneOfCause(cause), text, cause.replaceAll("_", " "), remedy);
}

/**
 * @param {Query} query
 * @param {number[]} rates
 * @param {History} history
 */
export function figures({ counts, state_rows, state_bytes, ...query }, rates, history) {
  const watermark = Date.parse((history.standing ?? query).watermark ?? "");
  const left = `${count(counts.filtered)} filtered, ${counted(counts.duplicates, "duplicate")}`;
  const rejected = h("span", { class: counts.rejected > 0 && "bad" }, count(counts.rejected));
  const isKnown = !Number.isNaN(watermark);
  return [
    figure("Rate", liveRate(rates), `${count(counts.read)} read`),
    figure("Counted", count(counts.counted), left),
    figure("Rejected", rejected, `${percent(counts.rejected / (counts.read || 1))} of those read`),
    figure(
      "Watermark",
      isKnown ? time(watermark) : "none",
      watermark < END_OF_TIME && lag(watermark, history.now),
    ),
    figure(
      "Results",
      count(query.result_count ?? 0),
      `${counted(state_rows, "row")} held, ${bytes(state_bytes)}`,
    ),
  ];
}

/**
 * @param {Query} query
 * @param {History} history
 * @param {Palette} palette
 */
export function partitions(query, { standing, now }, palette) {
  if (!standing) return needsScope("inspect");
  const { partitions, partition_count, held_by, held_by_source } = standing;
  if (partitions.length === 0) return empty("No partition has a watermark.");
  // Against the newest event and not the clock, so that a backfill's partitions can be compared.
  const newest = Math.max(
    ...partitions.map((it) => Date.parse(it.max_event_time ?? it.watermark ?? "0001-01-01")),
  );
  /** @param {PartitionWatermark} it */
  const behind = (it) => (it.watermark ? Math.max(0, newest - Date.parse(it.watermark)) : 0);
  const longest = Math.max(1, ...partitions.map(behind));
  /** @param {PartitionWatermark} it */
  const name = ({ source, partition, state }) => [
    h("i", { class: `dot ${palette.of(partition)}` }),
    datum(query.sources.length > 1 ? `${source}/${partition}` : partition),
    state !== "active" && badge("warn", state),
    state === "active" &&
      partition === held_by &&
      source === held_by_source &&
      partition_count > 1 &&
      badge("quiet", "slowest"),
  ];
  // A few stay in their places, which is easier to follow. Of many, the slowest come first.
  const rows =
    partition_count > 6
      ? partitions
      : partitions.toSorted((a, b) => a.partition.localeCompare(b.partition));
  return [
    table("Partitions", rows, [
      ["Partition", name, "wide"],
      ["Watermark", (it) => time(it.watermark, "second", newest)],
      [
        "Trails by",
        (it) =>
          it.watermark &&
          h(
            "span",
            { class: "measure" },
            bar(behind(it) / longest, palette.of(it.partition)),
            duration(behind(it)),
          ),
      ],
      [
        "Silent",
        (it) => (it.last_seen ? silence(now - Date.parse(it.last_seen)) : "always"),
        "number",
      ],
    ]),
    partition_count > partitions.length &&
      h("p", { class: "muted small" }, `The slowest of ${count(partition_count)}.`),
  ];
}

/** @param {number} millis */
function silence(millis) {
  return millis < 1000 ? h("span", { class: "muted" }, "–") : duration(millis);
}

/** @param {History} history */
export function progress({ reports }) {
  if (reports.length === 0) return empty("No micro-batch has run since the server started.");
  return table("Progress", reports.slice(-LINES_SHOWN).reverse(), [
    [
      "Batch",
      (it) => [
        count(it.batch_id),
        it.batches > 1 && h("span", { class: "muted" }, ` ×${count(it.batches)}`),
        it.backlog && badge("warn", "backlog"),
      ],
    ],
    ["At", (it) => time(it.processing_time, "milli")],
    ["Events", (it) => count(it.num_input_rows), "number"],
    ["Arriving", (it) => rate(it.input_rows_per_second ?? undefined), "number"],
    ["Processed", (it) => rate(it.processed_rows_per_second ?? undefined), "number"],
    ["Took", (it) => duration(it.duration_ms.total), "number"],
    ["Results", (it) => count(it.num_output_rows), "number"],
    ["Rejects", (it) => count(it.num_rejected_rows), "number"],
    ["Rows held", (it) => count(it.state.num_rows_total), "number"],
    ["Watermark", (it) => time(it.event_time.watermark, "milli"), "number"],
  ]);
}
