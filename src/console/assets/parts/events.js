// What the lists of a stream's events and of a query's rejects share.

import { plain } from "../lib/json.js";
import { isObject, pathOf, valueAt } from "../lib/paths.js";
import { typedTime } from "../lib/times.js";
import { textControl, timeControls } from "./finder.js";

/** @import { Line } from "../lib/csv.js" */
/** @import { Filter } from "./finder.js" */

export function eventControls() {
  return { Contains: textControl("text", "text, or field=value"), ...timeControls() };
}

/**
 * The test that `eventControls` ask for.
 * @param {Filter} filter
 * @returns {(event: unknown, time: number | null) => boolean}
 */
export function eventTest({ text = "", from, to }) {
  const [start, end] = [from, to].map((it) => Date.parse(typedTime(it) ?? ""));
  const [, name, wanted] = /^([^=]+?)\s*=\s*(.*)$/.exec(text) ?? [];
  const [path, needle] = [pathOf(name ?? ""), JSON.stringify(text).slice(1, -1).toLowerCase()];
  return (event, time) => {
    if ((from || to) && (time === null || time < Number(start) || time >= Number(end)))
      return false;
    const value = name ? valueAt(event, path) : undefined;
    if (value !== undefined) return plain(value) === wanted;
    return !text || plain(event).toLowerCase().includes(needle);
  };
}

/**
 * A column for each of an event's fields, after those of its envelope, whose names begin with `_`.
 * @param {Record<string, unknown>} envelope
 * @param {unknown} event
 * @returns {Line}
 */
export function eventLine(envelope, event) {
  /** @type {Line} */
  const outer = Object.entries(envelope).map(([name, value]) => [`_${name}`, value]);
  const taken = new Set(outer.map(([name]) => name));
  /** @type {Line} */
  const inner = Object.entries(isObject(event) ? event : {}).map(([name, value]) => [
    taken.has(name) ? `event.${name}` : name,
    value,
  ]);
  return [...outer, ...inner];
}
