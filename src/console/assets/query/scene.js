// Chooses what the plot of event time against processing time shows, and its ranges.

import { SECOND } from "../lib/format.js";
import { pointOf } from "./history.js";

/** @import { Arrival, History, Point } from "./history.js" */

/**
 * @typedef {object} Scene
 * @property {[number, number]} clock The range of processing time.
 * @property {[number, number]} time The range of event time.
 * @property {number} end The latest processing time that anything is known of.
 * @property {Arrival[]} arrivals
 * @property {Point[]} late
 * @property {Batch[]} batches Those with events that `arrivals` lacks.
 * @property {Point[]} steps
 * @property {Frame[]} windows The earliest end first.
 *
 * @typedef {{clock: number, min: number, max: number, events: number}} Batch
 * @typedef {{start: number, end: number, closedAt?: number}} Frame
 */

/** A batch this large is drawn as a bar, since its events are only sampled. */
const DENSE_BATCH = 200;
const MOST_WINDOWS = 120;
const SHORTEST_SPAN = 10 * SECOND;

/**
 * @param {History} history
 * @param {number} span How much processing time to show at most.
 * @returns {Scene | undefined} Nothing if there is nothing to show.
 */
export function compose(history, span) {
  const [batches, late] = [batchesOf(history), lateOf(history)];
  const clocks = [history.arrivals, batches, late].flat().map((mark) => mark.clock);
  if (clocks.length === 0) return undefined;
  const [first, last] = extent(clocks);
  // When all has gone quiet, the last events say more than an empty plot would.
  const end = history.now - last < span * 0.75 ? Math.max(history.now, last) : last + span / 4;
  const width = Math.min(span, Math.max(SHORTEST_SPAN, (end - first) * 1.03));
  const start = Math.max(end - width, first - width * 0.03);

  /** @param {{clock: number}} mark */
  const isInView = (mark) => mark.clock >= start && mark.clock <= end;
  const before = history.steps.findLast((step) => step.clock < start);
  const marks = {
    arrivals: history.arrivals.filter(isInView),
    late: late.filter(isInView),
    batches: batches.filter(isInView),
    steps: [before ? { ...before, clock: start } : [], history.steps.filter(isInView)].flat(),
  };
  const windows = windowsOf(history).filter(({ closedAt }) => !closedAt || closedAt >= start);
  const time = timeRange(marks, windows, [start, end]);
  const overlapping = windows.filter((it) => it.end > time[0] && it.start < time[1]);
  const clock = /** @type {[number, number]} */ ([start, start + width * 1.015]);
  return { ...marks, clock, time, end, windows: overlapping.slice(-MOST_WINDOWS) };
}

/**
 * Holds the watermark and the bulk of the events. One with a wild time would flatten the rest, so
 * all else counts only if it is near.
 * @param {Pick<Scene, "arrivals" | "late" | "batches" | "steps">} marks
 * @param {Frame[]} windows
 * @param {[number, number]} diagonal
 * @returns {[number, number]}
 */
function timeRange({ arrivals, late, batches, steps }, windows, diagonal) {
  const times = [...arrivals, ...late].map((mark) => mark.time);
  const all = [...times, ...batches.map((batch) => batch.max)].sort((a, b) => a - b);
  const strays = Math.floor(all.length / 20);
  const core = [...all.slice(strays, all.length - strays), ...steps.map((step) => step.time)];
  const [low, high] = extent(core.length > 0 ? core : diagonal);
  const reach = Math.max(high - low, SHORTEST_SPAN) * 0.4;
  const closed = windows.filter((window) => window.closedAt).map((window) => window.end);
  const others = [...all, ...batches.map((batch) => batch.min), ...diagonal, ...closed];
  const [from, to] = extent([
    low,
    high,
    ...others.filter((it) => it > low - reach && it < high + reach),
  ]);
  const margin = Math.max((to - from) * 0.04, (SHORTEST_SPAN - (to - from)) / 2);
  return [from - margin, to + margin];
}

/**
 * @param {number[]} values
 * @returns {[number, number]}
 */
function extent(values) {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

/** @param {History} history */
function batchesOf({ reports, arrivals }) {
  const [first, last] = [arrivals[0], arrivals.at(-1)];
  /** @param {number} clock */
  const isSampled = (clock) => first && last && first.clock <= clock && clock <= last.clock;
  return reports.flatMap(({ processing_time, event_time: { min, max }, num_input_rows }) => {
    const clock = Date.parse(processing_time);
    if (!min || !max || (num_input_rows < DENSE_BATCH && isSampled(clock))) return [];
    return { clock, min: Date.parse(min), max: Date.parse(max), events: num_input_rows };
  });
}

/** @param {History} history */
function lateOf({ rejects }) {
  return rejects.flatMap(({ reason, event_time, processing_time }) =>
    reason === "late" && event_time ? pointOf(processing_time, event_time) : [],
  );
}

/** @param {History} history */
function windowsOf({ rows, standing }) {
  /** @type {Map<string, Frame>} */
  const frames = new Map();
  const next = { window: standing?.next_window, closedAt: undefined };
  for (const { window, closedAt } of [...rows.all(), next]) {
    const id = `${window?.start} ${window?.end}`;
    if (!window || frames.get(id)?.closedAt) continue;
    frames.set(id, { start: Date.parse(window.start), end: Date.parse(window.end), closedAt });
  }
  return [...frames.values()].sort((a, b) => a.end - b.end);
}
