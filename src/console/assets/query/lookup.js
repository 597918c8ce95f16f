// The table of a query's rows as they now stand, which can be searched by key and time.

import { isRefusal, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { span } from "../lib/format.js";
import { typedTime } from "../lib/times.js";
import { Finder, keyControls, keyOfFilter, timeControls } from "../parts/finder.js";
import { badge } from "../parts/layout.js";
import { columnsOf, keyText, table, viewColumn } from "../parts/table.js";

/** @import { Rows } from "./rows.js" */
/** @import { Query, RowPage, TableRow } from "wire" */
/** @typedef {TableRow & {final?: boolean}} Row */

/**
 * A lookup has the server index all results and go through the open rows, so the console makes
 * none of a large query until the user asks.
 * @param {Query} query
 */
export function isLarge({ last_seq, state_rows }) {
  return last_seq > 100_000 || state_rows > 10_000;
}

/**
 * @param {string} name
 * @param {Parameters<typeof read>[1]} parameters
 * @param {AbortSignal} left
 * @returns {Promise<RowPage | null>}
 */
export function lookUp(name, parameters, left) {
  return read(`queries/${name}/rows`, parameters).catch((error) => {
    // The server has held the request for seconds before it says so.
    if (left.aborted || !isRefusal(error, "index_building")) throw error;
    return lookUp(name, parameters, left);
  });
}

/**
 * @param {() => Query} query
 * @param {TableRow} example Shows the query's key, and whether it has windows.
 * @param {Rows} seen
 * @param {AbortSignal} left
 */
export function rowFinder(query, example, seen, left) {
  const { name, spec } = query();
  const hasTime = Boolean(example.window ?? spec.alert) || !example.key;
  const orders = [h("option", { value: "" }, "newest"), h("option", { value: "asc" }, "oldest")];
  const times = { ...timeControls(), First: h("select", { name: "order" }, orders) };

  /** @param {Row} row */
  function kind(row) {
    const kind = seen.kindOf(row) ?? (row.final ? "final" : "open");
    const isAmended = kind === "late" || kind === "correction";
    return badge(isAmended ? "warn" : ["on_time", "final"].includes(kind) ? "good" : "quiet", kind);
  }

  /** @type {Finder<Row, string>} */
  const finder = new Finder(
    {
      file: name,
      controls: { ...keyControls(Object.keys(example.key ?? {})), ...(hasTime && times) },
      async find(filter, cursor, limit) {
        // As JSON, a typed `true` or `null` would find only that text.
        const key = keyOfFilter(filter).map(({ field, text }) =>
          /^[[{]|:/.test(field) ? JSON.stringify({ [field]: text }) : `${field}:${text}`,
        );
        const [from, to] = [typedTime(filter.from), typedTime(filter.to)];
        const order = filter.order ?? (hasTime ? "desc" : "asc");
        const page = await lookUp(name, { key, from, to, order, cursor, limit }, left);
        return { items: page?.rows ?? [], next: page?.next_cursor ?? undefined };
      },
      glimpse: /** @returns {Row[] | undefined} */ () =>
        isLarge(query()) ? seen.all() : undefined,
      show: (rows) =>
        table("Results", rows, [
          ...columnsOf(rows),
          ["Kind", kind],
          viewColumn((row) => [`Row ${keyText(row)} ${row.window ? span(row.window) : ""}`, row]),
        ]),
      line: ({ window, key, row, final }) =>
        Object.entries({
          ...(window && { window_start: window.start, window_end: window.end }),
          ...key,
          ...row,
          _final: final,
        }),
      nothing: "It has no rows now.",
    },
    left,
  );
  return finder;
}
