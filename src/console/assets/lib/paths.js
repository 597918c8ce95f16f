// The fields of events, which may lie within objects.

/** @import { JsonObject, Query, Stream } from "wire" */

import { timeFields } from "./times.js";

/** @param {string} text Such as meta.`sent at`. */
export function pathOf(text) {
  const names = text.match(/`(?:[^`]|``)+`|[^.`]+/g) ?? [];
  return names.map((name) => name.replace(/^`|`$/g, "").replaceAll("``", "`"));
}

/**
 * @param {unknown} value
 * @returns {value is JsonObject}
 */
export function isObject(value) {
  // A number that keeps its digits is an object with no prototype.
  return value instanceof Object && !Array.isArray(value);
}

/**
 * @param {unknown} event
 * @param {string[]} path
 */
export function valueAt(event, path) {
  return path.reduce((holder, name) => (isObject(holder) ? holder[name] : undefined), event);
}

/**
 * @param {JsonObject} event
 * @param {string[]} path
 * @param {unknown} value
 * @returns {JsonObject} A copy.
 */
export function withValue(event, [name = "", ...rest], value) {
  const inner = event[name];
  const placed = rest.length > 0 ? withValue(isObject(inner) ? inner : {}, rest, value) : value;
  return { ...event, [name]: placed };
}

/**
 * Where a stream's events have their time: as the query or the stream says, or else by their look.
 * @param {Stream | undefined} stream
 * @param {Query | undefined} query
 * @param {JsonObject} [event]
 */
export function timePath(stream, query, event) {
  const own = valueAt(query?.spec.sources, [stream?.name ?? "", "time", "field"]);
  const named =
    (typeof own === "string" ? own : query?.spec.time?.field) ??
    stream?.settings.time?.field ??
    query?.spec.sql?.match(/DESCRIPTOR\s*\(\s*([^)]+?)\s*\)/i)?.[1];
  if (named && /^`?_(timestamp|append_time)`?$/.test(named)) return undefined;
  if (named && (!event || valueAt(event, pathOf(named)) !== undefined)) return pathOf(named);
  const [guess] = timeFields(event ?? {});
  return guess === undefined ? undefined : [guess];
}
