// A query's rows, as a chart and as a table.

import { h, update } from "../lib/dom.js";
import { compact, count, counted, SECOND, span, time } from "../lib/format.js";
import { approximate, plain } from "../lib/json.js";
import { axis, Chart, line, timeAxis } from "../parts/chart.js";
import { badge, bar, card, empty, notice, swatch } from "../parts/layout.js";
import { columnsOf, datum, namesOf, table } from "../parts/table.js";

/** @import { Palette } from "../lib/theme.js" */
/** @import { Row } from "./rows.js" */

const ROWS_SHOWN = 100;
const MOST_LINES = 6;
const MOST_POINTS = 3000;
const MOST_BARS = 10;

/**
 * @param {Palette} palette
 * @param {AbortSignal} left
 */
export function resultsCard(palette, left) {
  const chart = new Chart(left);
  const [legend, listing] = [h("div", { class: "legend" }), h("div", { class: "listing" })];
  const choice = h("select", { "aria-label": "Column to chart", hidden: true, onchange: draw });
  /** @type {Row[]} */
  let rows = [];
  let isPartial = false;

  function draw() {
    const column = choice.value;
    const charted = rows.filter((row) => approximate(row.row[column]) !== null);
    // A window that is still filling would make every line end in a fall.
    const given = charted.filter((row) => row.kind !== "open");
    update(legend);
    if (charted.length === 0)
      chart.clear(rows.length > 0 ? "No column holds numbers." : "Nothing to chart yet.");
    else if (charted[0]?.key && !charted[0].window) {
      chart.clear(ranking(charted, column));
      const basis = `Ranks only the ${counted(rows.length, "group")} that changed last.`;
      update(legend, isPartial && notice("warn", `${basis} Others may be larger.`));
    } else update(legend, overTime(chart, given.length > 0 ? given : charted, column, palette));
  }

  /**
   * @param {Row[]} fresh
   * @param {boolean} mayLackRows
   */
  function refresh(fresh, mayLackRows) {
    rows = fresh;
    isPartial = mayLackRows;
    const shown = rows.slice(0, ROWS_SHOWN);
    const numeric = namesOf(shown).filter((name) =>
      shown.some(
        ({ key, row }) => !Object.hasOwn(key ?? {}, name) && approximate(row[name]) !== null,
      ),
    );
    update(
      choice,
      numeric.map((name) => h("option", { value: name }, name)),
    );
    choice.hidden = numeric.length === 0;
    update(
      listing,
      listOf(shown),
      rows.length > shown.length &&
        h("p", { class: "muted small" }, `Only ${count(ROWS_SHOWN)} rows are listed.`),
    );
    draw();
  }

  const body = h(
    "div",
    { class: "columns results" },
    h("div", { class: "figure" }, chart.root, legend),
    listing,
  );
  return { root: card("Results", choice, body), refresh };
}

/** @param {Row[]} rows */
function listOf(rows) {
  if (rows.length === 0) return empty("No results yet.");
  /** @param {Row} row */
  const kind = ({ kind }) =>
    badge(
      kind === "on_time" ? "good" : ["late", "correction"].includes(kind) ? "warn" : "quiet",
      kind,
    );
  return table("Results", rows, [...columnsOf(rows), ["Kind", kind]]);
}

/** @param {Row} row */
function keyOf({ key }) {
  return Object.values(key ?? {})
    .map(plain)
    .join(", ");
}

/**
 * The largest groups of a running aggregate.
 * @param {Row[]} rows
 * @param {string} column
 */
function ranking(rows, column) {
  /** @param {Row | undefined} it */
  const size = (it) => Math.abs(approximate(it?.row[column]) ?? 0);
  const top = rows.toSorted((a, b) => size(b) - size(a)).slice(0, MOST_BARS);
  const lines = top.flatMap((it) => [
    datum(keyOf(it) || column),
    bar(size(it) / (size(top[0]) || 1), "series-1"),
    datum(it.row[column]),
  ]);
  return h("div", { class: "ranking" }, lines);
}

/**
 * Draws a line for each key, or dots if there are many or none. Gives the legend.
 * @param {Chart} chart
 * @param {Row[]} all
 * @param {string} column
 * @param {Palette} shared
 */
function overTime(chart, all, column, shared) {
  /** @param {Row} row */
  const timeOf = (row) => (row.window ? Date.parse(row.window.end) : (row.givenAt ?? 0));
  const rows = all.slice(0, MOST_POINTS).sort((a, b) => timeOf(a) - timeOf(b));
  const keys = [...new Set(rows.map(keyOf))].sort();
  const hasLines = keys.length <= MOST_LINES && rows.every((row) => row.key);
  const times = hasLines ? [...new Set(rows.map(timeOf))] : rows.map(timeOf);
  const series = hasLines
    ? keys.map((key) => {
        const own = new Map(
          rows.filter((row) => keyOf(row) === key).map((row) => [timeOf(row), row]),
        );
        return times.map((time) => own.get(time));
      })
    : [rows];
  const names = hasLines ? keys : [""];
  const palette = shared.covering(names);
  const colours = names.map((name) => palette.of(name));

  chart.tipAt = ({ cursor }) => {
    const here = series.flatMap((rows) => rows[cursor.idx ?? -1] ?? []);
    const values = here.map((it) =>
      h("div", { class: "pair" }, datum(keyOf(it) || column), datum(it.row[column])),
    );
    return (
      here[0] && [
        h("strong", {}, here[0].window ? span(here[0].window) : time(here[0].givenAt)),
        ...values,
      ]
    );
  };
  chart.draw(
    `${column} over time. The table holds the same rows.`,
    [times, ...series.map((rows) => rows.map((it) => approximate(it?.row[column])))],
    {
      series: [{}, ...colours.map((name) => line(name, hasLines ? "joined" : "dots"))],
      scales: {
        x: { time: false, range: ({ data }) => timeRange(data[0]) },
        y: { range: (_, min, max) => [Math.min(0, min * 1.08), Math.max(0, max * 1.08) || 1] },
      },
      axes: [
        timeAxis({}),
        axis({ size: 48, space: 40, values: (_, ticks) => ticks.map((tick) => compact(tick)) }),
      ],
    },
    JSON.stringify([hasLines, colours]),
  );
  return names.map((name) => swatch(`dot ${palette.of(name)}`, name || column));
}

/**
 * uPlot would stretch a single time from zero to twice its value.
 * @param {ArrayLike<number>} times In ascending order.
 * @returns {[number, number]}
 */
function timeRange(times) {
  const [first = 0, last = 0] = [times[0], times[times.length - 1]];
  return first < last ? [first, last] : [first - 5 * SECOND, first + 5 * SECOND];
}
