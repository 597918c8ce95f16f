// Tables, of the console's own figures and of users' rows.

import { h } from "../lib/dom.js";
import { span } from "../lib/format.js";
import { approximate, plain } from "../lib/json.js";
import { once } from "../lib/once.js";
import { ask } from "./dialog.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { TableRow } from "wire" */

/**
 * @template Row
 * @typedef {[title: string, cell: (row: Row) => Child, look?: "number" | "wide" | "name" | "span"]} Column
 */

const MOST_COLUMNS = 40;
const LONGEST_TEXT = 400;

/**
 * It scrolls if it must, and so takes the keyboard's focus.
 * @template Row
 * @param {string} label
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function table(label, rows, columns) {
  const titles = columns.map(([title, , look]) => h("th", { scope: "col", class: look }, title));
  const lines = rows.map((row) => {
    const cells = columns.map(([, cell, look]) => h("td", { class: look }, cell(row)));
    return h("tr", {}, cells);
  });
  const head = h("thead", {}, h("tr", {}, titles));
  const whole = h("table", { "aria-label": label }, head, h("tbody", {}, lines));
  return h("div", { class: "scroller", tabindex: 0 }, whole);
}

/**
 * A value of the user's. An event may be a megabyte long, so it is cut.
 * @param {unknown} value
 */
export function datum(value) {
  const text = plain(value);
  const shown = text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}…` : text;
  const look = value === null ? "muted" : typeof value === "object" && approximate(value) === null;
  return h("bdi", { class: look === true ? "json" : look }, shown);
}

/**
 * A button on each row, which shows all of what the cells may have cut.
 * @template Row
 * @param {(row: Row) => [title: string, whole: unknown]} describe
 * @returns {Column<Row>}
 */
export function viewColumn(describe) {
  /** @param {Row} row */
  function button(row) {
    const [title, whole] = describe(row);
    const text = () => h("pre", { class: "boxed", tabindex: 0 }, JSON.stringify(whole, null, 2));
    const onclick = once(() => ask(title, text()));
    return h("button", { onclick, "aria-label": `View ${title.toLowerCase()}` }, "View");
  }
  return ["", button, "number"];
}

/**
 * The names in `rows`, those of the key first.
 * @param {TableRow[]} rows
 */
export function namesOf(rows) {
  return [...new Set(rows.flatMap(({ key, row }) => Object.keys({ ...key, ...row })))];
}

/**
 * A column for the window, if there is one, and one for each name.
 * @param {TableRow[]} rows
 * @returns {Column<TableRow>[]}
 */
export function columnsOf(rows) {
  /** @type {Column<TableRow>[]} */
  const columns = namesOf(rows).map((name) => {
    /** @param {TableRow} it A key that is not selected is absent from its `row`. */
    const holder = ({ key, row }) => [row, key].find((part) => part && Object.hasOwn(part, name));
    const isNumber = rows.some((it) => approximate(holder(it)?.[name]) !== null);
    /** @param {TableRow} it */
    const cell = (it) => holder(it) && datum(holder(it)?.[name]);
    return [name, cell, isNumber ? "number" : "name"];
  });
  const more = columns.splice(MOST_COLUMNS).length;
  if (more > 0) columns.push([`${more} more`, () => "…"]);
  if (rows.some((it) => it.window))
    columns.unshift(["Window", (it) => it.window && span(it.window), "span"]);
  return columns;
}

/** @param {Pick<TableRow, "key">} row */
export function keyText({ key }) {
  return Object.values(key ?? {})
    .map(plain)
    .join(", ");
}
