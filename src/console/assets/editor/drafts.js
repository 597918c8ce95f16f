// What the editor starts from.

import { pretty } from "../lib/json.js";
import { pathOf } from "../lib/paths.js";
import { timeFields } from "../lib/times.js";

/** @import { JsonObject, Query, QuerySpec, TimeSpec } from "wire" */
/** @typedef {[number, "second" | "minute" | "hour" | "day" | "month" | "year"]} Window */

/**
 * @typedef {object} Draft
 * @property {string} name
 * @property {"sql" | "json"} language The one that is shown.
 * @property {string} sql
 * @property {string} json
 * @property {string} delay What SQL cannot say itself.
 * @property {string} output
 * @property {{sql?: string, json?: string}} offered The texts that the console made up itself.
 * @property {string} [base] The `etag` of the query that it began from.
 */

/** Words that, unquoted, are not read as a name in some place where a draft puts one. */
const RESERVED = new Set(
  `all and as between case cube current_date current_time current_timestamp distinct else false from
  ilike in is like localtimestamp not null or returning rollup select then top true when
  where`.split(/\s+/),
);

/**
 * A count for each minute, fitted to an event of the stream.
 * @param {string} stream
 * @param {JsonObject} [event]
 * @returns {Draft}
 */
export function newDraft(stream, event = {}) {
  const times = timeFields(event);
  const field = times[0] ?? "_timestamp";
  const key = Object.keys(event).find(
    (name) => typeof event[name] === "string" && !times.includes(name),
  );
  const time = { field: quoted(field) };
  return countingDraft(stream, { time, key: key && quoted(key), window: [1, "minute"] });
}

/**
 * It opens as JSON if it needs what the SQL tab cannot say.
 * @param {string} stream
 * @param {{time: TimeSpec, key?: string, window: Window, isAhead?: boolean}} parts `isAhead` if
 *   events may lie in the future.
 * @returns {Draft}
 */
export function countingDraft(stream, { time, key, window: [number, unit], isAhead }) {
  const total = key?.toLowerCase() === "n" ? "events" : "n";
  const interval = `INTERVAL '${number}' ${unit.toUpperCase()}`;
  const lines = [
    `SELECT ${key ? `${key}, ` : ""}count(*) AS ${total}`,
    `FROM TUMBLE(TABLE ${quoted(stream)}, DESCRIPTOR(${time.field}), ${interval})`,
    `GROUP BY window_start, window_end${key ? `, ${key}` : ""}`,
  ];
  const json = pretty({
    from: stream,
    time,
    watermark: { delay: "10s", ...(isAhead && { max_future: "off" }) },
    window: {
      type: "tumbling",
      size: /month|year/.test(unit) ? `${number} ${unit}` : `${number}${unit[0]}`,
    },
    ...(key && { group_by: [key] }),
    select: { [total]: "count(*)" },
  });
  // `DESCRIPTOR` takes no path.
  const fitsSql = pathOf(time.field ?? "").length === 1 && !time.format && !isAhead;
  const offered = { sql: fitsSql ? lines.join("\n") : "", json };
  const language = fitsSql ? "sql" : "json";
  return { name: "", language, ...offered, delay: "10s", output: "", offered };
}

/**
 * It opens as SQL only if that form can show all of the spec.
 * @param {Query} query
 * @returns {Draft}
 */
export function draftOf({ name, spec, etag }) {
  const { sql, output, watermark, ...others } = spec;
  const { delay, ...options } = watermark ?? {};
  const language = sql && Object.keys({ ...others, ...options }).length === 0 ? "sql" : "json";
  const texts = { sql: sql ?? "", json: pretty(spec) };
  return { name, language, ...texts, ...optionsOf(spec), offered: {}, base: etag };
}

/**
 * The fields beside the SQL.
 * @param {QuerySpec} spec
 */
export function optionsOf({ watermark, output }) {
  return {
    delay: String(watermark?.delay ?? ""),
    output: output === "append" ? "" : (output ?? ""),
  };
}

/** @param {string} name */
export function quoted(name) {
  const isPlain = /^[a-z_]\w*$/i.test(name) && !RESERVED.has(name.toLowerCase());
  return isPlain ? name : `\`${name.replaceAll("`", "``")}\``;
}
