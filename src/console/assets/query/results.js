// A query's rows, as a chart and as a table.

import { h, update } from "../lib/dom.js";
import { compact, count, counted, SECOND, span, time } from "../lib/format.js";
import { approximate } from "../lib/json.js";
import { once } from "../lib/once.js";
import { timeFields } from "../lib/times.js";
import { axis, Chart, line, timeAxis } from "../parts/chart.js";
import { bar, card, empty, notice, swatch } from "../parts/layout.js";
import { datum, keyText, namesOf } from "../parts/table.js";
import { isLarge, lookUp, rowFinder } from "./lookup.js";

/** @import { Palette } from "../lib/theme.js" */
/** @import { History } from "./history.js" */
/** @import { Row } from "./rows.js" */
/** @import { Query, TableRow } from "wire" */

/** The columns to choose from are those of this many rows. */
const ROWS_EXAMINED = 100;
const MOST_LINES = 6;
const MOST_BARS = 10;

/**
 * @param {Query} query
 * @param {History} history
 * @param {Palette} palette
 * @param {AbortSignal} left
 */
export function resultsCard(query, { rows: seen }, palette, left) {
  const chart = new Chart(left);
  const [legend, caveat] = [h("div", { class: "legend" }), h("div", { class: "stack" })];
  const [listing, tools] = [h("div"), h("div")];
  const choice = h("select", { "aria-label": "Column to chart", hidden: true, onchange: draw });
  const figure = h("div", { class: "figure", hidden: true }, chart.root, legend, caveat);
  /** @type {Row[]} */
  let rows = [];
  /** @type {ReturnType<typeof rowFinder> | undefined} */
  let finder;

  function draw() {
    const column = choice.value;
    const charted = rows.filter((row) => approximate(row.row[column]) !== null);
    // A window that is still filling would make every line end in a fall.
    const given = charted.filter((row) => row.kind !== "open");
    figure.hidden = charted.length === 0;
    if (figure.hidden) return chart.clear("");
    if (charted[0]?.key && !charted[0].window) {
      chart.clear(ranking(charted, column));
      const basis = `Ranks only the ${counted(rows.length, "group")} that changed last.`;
      update(legend);
      update(caveat, seen.isPartial && notice("warn", `${basis} Others may be larger.`));
    } else {
      update(legend, overTime(chart, given.length > 0 ? given : charted, column, palette));
      const basis = `Charts only ${counted(given.length, "recent row")}, and may miss a peak.`;
      update(caveat, seen.hasGaps && notice("warn", `${basis} The table has them all.`));
    }
  }

  /** @param {TableRow | undefined} example */
  function open(example) {
    if (finder || !example) return;
    finder = rowFinder(() => query, example, seen, left);
    listing.replaceChildren(finder.root);
    tools.replaceChildren(finder.tools);
  }

  async function openByLookup() {
    open((await lookUp(query.name, { limit: 1 }, left))?.rows[0]);
  }

  /** @param {Query} fresh */
  async function refresh(fresh) {
    query = fresh;
    rows = seen.all();
    // The numbers of an alert are only those of its latest row.
    const some = query.spec.alert ? [] : rows.slice(0, ROWS_EXAMINED);
    const times = timeFields(some[0]?.row ?? {});
    const numeric = namesOf(some).filter((name) =>
      some.some(
        ({ key, row }) => !Object.hasOwn(key ?? {}, name) && approximate(row[name]) !== null,
      ),
    );
    // A count since 1970 is seldom the one to chart.
    numeric.sort((a, b) => Number(times.includes(a)) - Number(times.includes(b)));
    update(
      choice,
      numeric.map((name) => h("option", { value: name }, name)),
    );
    choice.hidden = numeric.length === 0;
    draw();
    open(rows[0]);
    if (!finder && query.state_rows + query.last_seq > 0 && !isLarge(query)) await openByLookup();
    if (finder) return finder.refresh(`${query.last_seq} ${query.counts.counted}`);
    const search = h("button", { onclick: once(openByLookup) }, "Search its open rows");
    update(
      listing,
      empty("No results yet."),
      isLarge(query) && h("div", { class: "pager" }, search),
    );
  }

  const body = h("div", { class: "columns results" }, figure, listing);
  return { root: card("Results", [choice, tools], body), refresh };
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
    datum(keyText(it) || column),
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
  const rows = all.toSorted((a, b) => timeOf(a) - timeOf(b));
  const keys = [...new Set(rows.map(keyText))].sort();
  const hasLines = keys.length <= MOST_LINES && rows.every((row) => row.key);
  const times = hasLines ? [...new Set(rows.map(timeOf))] : rows.map(timeOf);
  const series = hasLines
    ? keys.map((key) => {
        const own = new Map(
          rows.filter((row) => keyText(row) === key).map((row) => [timeOf(row), row]),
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
      h("div", { class: "pair" }, datum(keyText(it) || column), datum(it.row[column])),
    );
    return (
      here[0] && [
        h("strong", {}, here[0].window ? span(here[0].window) : time(here[0].givenAt)),
        ...values,
      ]
    );
  };
  const values = rows.map((it) => approximate(it.row[column]) ?? 0);
  const extent = [Math.min(...values), Math.max(...values)].map((value) => count(value));
  chart.draw(
    `${column} over time, from ${extent.join(" to ")}. The table holds the same rows.`,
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
