// The plot of event time against processing time.

import { h, update } from "../lib/dom.js";
import { counted, duration, HOUR, lag, MINUTE, SECOND, span, time } from "../lib/format.js";
import { colour } from "../lib/theme.js";
import { Chart, timeAxis } from "../parts/chart.js";
import { card, swatch, toggle } from "../parts/layout.js";
import { Painter, place } from "./painter.js";
import { compose } from "./scene.js";

/** @import { Palette } from "../lib/theme.js" */
/** @import uPlot from "../vendor/uPlot.esm.js" */
/** @import { History } from "./history.js" */
/** @import { Scene } from "./scene.js" */

const ALL = Number.POSITIVE_INFINITY;
const SPANS = [30 * SECOND, 5 * MINUTE, HOUR, ALL];
/** The plot opens on the shortest span that holds this many events. */
const ENOUGH_EVENTS = 20;
const POINTER_REACH = 14;
const RULE = { show: true, stroke: () => colour("border"), width: 1 };
/** Grid lines would be taken for the bounds of windows. */
const UNRULED = { grid: { show: false }, border: RULE, ticks: { ...RULE, size: 4 }, gap: 3 };

/**
 * @param {Palette} palette
 * @param {AbortSignal} left
 */
export function timePlot(palette, left) {
  const chart = new Chart(left);
  const [tools, legend] = [h("div", { class: "actions" }), h("div", { class: "legend" })];
  const remark = h("p", { class: "muted small" });
  /** @type {{history?: History, scene?: Scene, span?: number, isFrozen?: boolean}} */
  const view = {};

  /** @type {import("../parts/chart.js").Options} */
  const options = {
    series: [{}, {}],
    scales: {
      x: { time: false, range: () => view.scene?.clock ?? [0, 1] },
      y: { range: () => view.scene?.time ?? [0, 1] },
    },
    axes: [
      timeAxis({ label: "processing time (UTC)", ...UNRULED }),
      timeAxis({ label: "event time", size: 66, space: 44, ...UNRULED }),
    ],
    cursor: { x: false, points: { show: false } },
    hooks: { draw: [(plot) => view.scene && new Painter(plot, view.scene, palette).paint()] },
  };
  chart.tipAt = (plot) => view.scene && tip(plot, view.scene);

  /** @param {typeof view} [change] */
  function draw(change) {
    const { history, isFrozen } = Object.assign(view, change);
    if (!history) return;
    const shown = view.span ?? fittingSpan(history);
    const spans = SPANS.map((span) =>
      toggle(span === ALL ? "All" : duration(span), span === shown, () =>
        draw({ span, isFrozen: false }),
      ),
    );
    update(
      tools,
      h("div", { class: "segments", role: "group", "aria-label": "Span" }, spans),
      toggle("Freeze", Boolean(isFrozen), () => draw({ isFrozen: !isFrozen })),
    );
    if (isFrozen) return;
    const scene = compose(history, shown);
    view.scene = scene;
    update(legend, scene && entries(scene, palette));
    update(remark, scene && remarks(scene, history.now));
    if (scene) chart.draw(describe(scene), [scene.clock, [null, null]], options);
    else chart.clear("No event with a readable time yet.");
  }

  const plot = h("div", { class: "time-plot" }, chart.root, legend);
  const root = card("Event time against processing time", tools, plot, remark);
  return { root, refresh: (/** @type {History} */ history) => draw({ history }) };
}

/** @param {History} history */
function fittingSpan({ arrivals }) {
  const [early, last] = [arrivals.at(-ENOUGH_EVENTS) ?? arrivals[0], arrivals.at(-1)];
  return SPANS.find((span) => !early || !last || last.clock - early.clock < span * 0.75) ?? ALL;
}

/**
 * @param {Scene} scene
 * @param {Palette} palette
 */
function entries({ arrivals, batches }, palette) {
  const names = [...new Set(arrivals.map((arrival) => arrival.partition))].sort();
  const named = names.filter((name) => palette.of(name) !== "series-other");
  const partitions = [
    ...named.map((name) => swatch(`dot ${palette.of(name)}`, names.length > 1 ? name : "event")),
    named.length < names.length && swatch("dot series-other", "other partitions"),
    batches.length > 0 && swatch("range series-other", "a batch's events"),
    swatch("dot large late", "late"),
  ];
  const lines = [
    swatch("line watermark", "watermark"),
    swatch("box window", "window"),
    swatch("diamond", "closes"),
    swatch("line dashed", "no lag"),
  ];
  return [h("div", {}, lines), h("div", {}, partitions)];
}

/**
 * @param {Scene} scene
 * @param {number} now
 */
function remarks({ clock, time: range, end }, now) {
  const isFar = range[1] < clock[0] || range[0] > clock[1];
  return [
    end < now && `Nothing has arrived lately, so the plot ends ${duration(now - end)} ago. `,
    isFar && `The ideal diagonal is off the plot: event times are ${lag(range[1], end)}.`,
  ];
}

/** @param {Scene} scene */
function describe({ arrivals, late, windows, steps }) {
  const closed = windows.filter((window) => window.closedAt).length;
  const events = `${counted(arrivals.length, "event")}, ${late.length} late`;
  const watermark = steps.length > 0 ? `rises to ${time(steps.at(-1)?.time)}` : "is not known";
  return `In view: ${events}. The watermark ${watermark}, and ${counted(closed, "window")} closed.`;
}

/**
 * @param {uPlot} plot
 * @param {Scene} scene
 */
function tip(plot, { arrivals, late, windows }) {
  const { left = 0, top = 0 } = plot.cursor;
  /**
   * @template {import("./history.js").Point} Mark
   * @param {Mark[]} marks
   */
  function nearest(marks, reach = POINTER_REACH / 2) {
    const distances = marks
      .map((mark) => place(plot, mark))
      .map(({ x, y }) => Math.hypot(x - left, y - top));
    return marks[distances.indexOf(distances.reduce((a, b) => Math.min(a, b), reach))];
  }
  /** @param {string[]} lines */
  const show = (...lines) => lines.map((text, index) => h(index ? "div" : "strong", {}, text));
  /** @param {import("./history.js").Point} it */
  const journey = (it) => [
    `happened at ${time(it.time, "milli")}`,
    `arrived ${duration(it.clock - it.time)} ${it.clock < it.time ? "earlier" : "later"}`,
  ];

  const lost = nearest(late);
  if (lost) return show("Late, and rejected", ...journey(lost));
  const closing = nearest(
    windows.flatMap((it) => (it.closedAt ? { ...it, clock: it.closedAt, time: it.end } : [])),
  );
  if (closing)
    return show(span(closing), `closed ${duration(closing.clock - closing.end)} from its end`);
  const event = nearest(arrivals, POINTER_REACH);
  return event && show(event.partition, ...journey(event));
}
